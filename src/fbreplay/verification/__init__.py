"""Comparing a replica with its live primary, and fixing its rows."""
