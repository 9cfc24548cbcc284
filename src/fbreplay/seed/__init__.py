"""`seed`: a replica from a physical copy of the primary."""
