"""The derived tables: rows that follow from a graph's head, and are kept for the SQL views or for speed.

No digest covers them. Each table has one module here. Start at `upkeep.py`, which lists them and keeps them current.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
