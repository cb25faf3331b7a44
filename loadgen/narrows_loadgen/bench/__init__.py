"""`narrows bench`: narrows beside its peers, in one run on one machine."""
