"""`narrows demo`: one workload, run under each replication strategy, with its bytes counted."""
