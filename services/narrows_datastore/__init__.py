"""The datastore: stores rows, answers queries, and copies partitions up when that pays."""
