"""`resync`: a new position, and the primary's rows at that position, with no full copy."""
