"""Patterns of nodes: reading them, and finding where a graph has them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
