"""Bringing two lines of work together: what they have in common, and the one three-way merge."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
