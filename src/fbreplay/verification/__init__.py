"""Comparing a replica with its live primary, and mending its rows."""
