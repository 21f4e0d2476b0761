"""How a graph is held in memory: rows, columns, deltas, attributes and tensors, and the errors of all packages.

Start at `rows.py`, which defines nodes and edges. Then read `reader.py`, the interface for reading a graph, and
`delta.py`, which describes a change to one. `columns.py` holds a whole body as arrays.

Nothing here knows of SQL or of a model's file formats. `blobs.py` reads files, but does not interpret their bytes.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
