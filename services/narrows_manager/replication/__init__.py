"""What the manager decides about replication: what is learned, and how metrics steer it."""
