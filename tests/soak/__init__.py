"""Seeded random workloads, replayed in part by fbreplay and in part by the server. See docs/soak.md."""
