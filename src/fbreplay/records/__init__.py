"""Record images and the values in them. No I/O."""
