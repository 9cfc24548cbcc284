"""The `apply` and `skip` commands."""
