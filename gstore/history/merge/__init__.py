"""Bringing two lines of work together: what they have in common, and the one three-way merge."""
