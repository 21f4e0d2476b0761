"""Declaring an edit, and the primitive edits that stage a change to one node. Start at `declare.py`."""
