"""Copying partitions up. The ledger and outbox are a child's; the rest is a parent's."""
