"""Committed changes, as change events or as SQL."""
