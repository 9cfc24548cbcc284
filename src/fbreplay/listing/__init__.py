"""Segments shown to people and to scripts: what `print` selects, says and counts."""
