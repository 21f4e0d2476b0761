"""Replacing what a pattern matches. The foldings build on it too. Start at `rewrite.py`, which has the verb."""
