"""What state a replica is in, why, and which commands repair it."""
