"""Replacing what a pattern matches, and the foldings that are built on that."""
