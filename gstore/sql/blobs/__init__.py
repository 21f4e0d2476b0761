"""Attribute sets and blobs, which all graphs share by content. Start at `interning.py`."""
