"""The benchmark; scripts/bench runs it."""
