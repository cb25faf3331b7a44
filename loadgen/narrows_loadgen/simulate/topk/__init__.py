"""`narrows simulate topk`: the algorithms on lists that are made up, or read from files."""
