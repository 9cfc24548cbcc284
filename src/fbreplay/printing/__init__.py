"""The `print` command: segments as lines, as JSON Lines or as statistics."""
