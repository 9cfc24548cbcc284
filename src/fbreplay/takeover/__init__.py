"""Owning a replica and writing to it safely: the lock, the commit protocol, the transaction and the row lookup."""
