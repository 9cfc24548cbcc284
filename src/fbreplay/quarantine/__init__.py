"""The `quarantine` command: reading, retrying and dropping entries."""
