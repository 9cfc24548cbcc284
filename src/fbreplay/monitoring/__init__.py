"""`status`: every feed of every replica on the host, for people and for monitoring systems."""
