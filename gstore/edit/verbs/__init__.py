"""Declaring an edit, and the primitive edits that stage a change to one node. Start at `declare.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
