"""Where the boxes of a pipeline run, in a tree of sites."""
