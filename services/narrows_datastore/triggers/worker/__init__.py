"""What runs in the worker process that judges triggers."""
