"""Writing revisions, and dropping graphs. Start at `commit.py`, which owns the order of a commit's steps."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
