"""Crashes, races and refusals, on real servers."""
