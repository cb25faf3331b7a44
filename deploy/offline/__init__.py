"""Stand-ins for a machine with no Docker engine and no image registry."""
