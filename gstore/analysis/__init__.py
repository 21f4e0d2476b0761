"""Questions about one state of a graph, as plain functions that use no SQL.

Start at `order.py` and `reach.py` for the graph algorithms, and at `checks/gate.py` for `View.check`. `shapes/` infers
shapes, `flat/` inlines function calls, `patterns/` matches patterns and `render/` draws. No walk over a graph recurses,
since real graphs run a million nodes deep.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
