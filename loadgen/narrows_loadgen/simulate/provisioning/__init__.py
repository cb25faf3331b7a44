"""Runs the provisioning policies against simulated queues and hosts. See docs/provisioning.md."""
