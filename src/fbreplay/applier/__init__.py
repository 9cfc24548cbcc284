"""Takes a replica over from the server, sends it a plan, commits, recovers, and hands it back."""
