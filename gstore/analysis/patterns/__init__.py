"""Patterns of nodes, such as `Relu(BiasAdd(x, _))`: parsing them, and finding where a graph has them.

Start at `tree.py`, which defines a pattern. `syntax.py` parses one, `matcher.py` tries it at one node, and `search.py`
finds all its matches.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
