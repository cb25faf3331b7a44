"""narrows beside other databases, and beside its own targets."""
