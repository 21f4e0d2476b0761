"""How a graph is held in memory: rows, columns, attributes and tensors, and the interface for reading one.

Nothing here knows of SQL or of a model's file formats. Only `blobs` reads files, whose bytes it does not look into.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
