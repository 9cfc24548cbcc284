"""Firebird's replication files: segments, the control file, replication.log and replication.conf."""
