"""Copying a graph, or a whole store, to another store. Start at `revisions.py`."""
