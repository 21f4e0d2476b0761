"""How a graph is held in memory: rows, columns, attributes and tensors, and the interface for reading one.

Nothing here knows of SQL or of a model's file formats. Only `blobs` reads files, whose bytes it does not look into.
"""
