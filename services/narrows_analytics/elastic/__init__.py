"""Workers that come and go with the load, for a pipeline's Python boxes. See docs/scaling.md."""
