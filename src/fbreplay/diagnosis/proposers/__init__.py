"""Proposers: each turns a failure into remedies for it. `table` says which proposer serves which cause."""
