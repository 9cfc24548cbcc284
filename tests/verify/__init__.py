"""Comparing a replica with its primary, and fixing it."""
