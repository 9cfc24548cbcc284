"""Running a plan: batches of rows are sent and committed, and the replica is handed back."""
