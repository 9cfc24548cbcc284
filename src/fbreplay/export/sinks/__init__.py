"""The places that an export can write to. Each file has one `Sink`."""
