"""Turning one signature of a model into a graph that needs no checkpoint, no objects and no calls.

Start at `freeze.py`, which has the verb.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
