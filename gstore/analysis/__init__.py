"""Questions about a graph, as plain functions. None of them recurses: real graphs run a million nodes deep."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
