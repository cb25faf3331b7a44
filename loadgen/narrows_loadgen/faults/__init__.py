"""`narrows faults`: writers and readers on a fleet that is made to fail, and a checker."""
