"""Giving a variable or a constant another shape, with all that records that shape.

Start at `variables.py`, which changes a variable's own nodes and values. `following.py` later brings the constants
downstream in line, once every variable of the mutation has its new shape.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
