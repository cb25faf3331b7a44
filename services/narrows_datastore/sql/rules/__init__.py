"""One rewrite each. `planner.py` gives their order. Any of them may be left out."""
