"""What runs in a pipeline's own process: compiling, the boxes, and their tasks."""
