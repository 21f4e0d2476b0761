"""Replacing what a pattern matches. The foldings build on it too. Start at `rewrite.py`, which has the verb."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
