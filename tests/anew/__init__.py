"""`resync` and `seed`."""
