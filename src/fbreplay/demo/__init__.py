"""A real stuck replica, made on the embedded engine."""
