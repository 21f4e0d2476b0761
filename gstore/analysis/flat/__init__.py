"""The flat view: what a signature computes, with calls inlined in memory and their plumbing left out."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
