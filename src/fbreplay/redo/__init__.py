"""Quarantine entries, tried again."""
