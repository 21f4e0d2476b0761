"""Writing revisions, and dropping graphs. Start at `commit.py`, which owns the order of a commit's steps."""
