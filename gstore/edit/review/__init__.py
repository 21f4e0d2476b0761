"""The checks that a mutation passes before it is committed. Start at `before_commit.py`."""
