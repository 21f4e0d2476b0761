"""Copying one graph into another. `splice.py` has the verb."""
