"""Edits to signatures that reach both loaders. `opened.py` is the way in for a change to inputs or outputs."""
