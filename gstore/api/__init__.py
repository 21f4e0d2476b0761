"""The objects that users hold: Store, Graph, View, Node and Mutation. Start at `store.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
