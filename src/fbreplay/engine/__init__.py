"""The Firebird client: connections, the catalog and the replicator. No other package touches the driver."""
