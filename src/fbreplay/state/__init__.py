"""What fbreplay keeps on disk: the decision log, the quarantine, and the record of a run."""
