"""Copying one graph, the imported graph, into another, the host. Start at `splice.py`, which has the verb."""
