"""The pure parts of running a pipeline."""
