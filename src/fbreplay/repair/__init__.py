"""The `repair`, `apply` and `skip` commands."""
