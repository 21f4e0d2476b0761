"""Copying one graph, the imported graph, into another, the host. Start at `splice.py`, which has the verb."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
