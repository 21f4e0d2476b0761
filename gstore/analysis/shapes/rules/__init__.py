"""The rules, a family of ops to a file. Importing this fills the table."""

from gstore.analysis.shapes.rules import blocks, checkpoints, convolutions, einsum, elementwise, images, indexing, joining, layout, lists, matrices, networks, reductions, resources, sampling, sizes, slicing, sources, sparse, strings

__all__ = [
    "blocks",
    "checkpoints",
    "convolutions",
    "einsum",
    "elementwise",
    "images",
    "indexing",
    "joining",
    "layout",
    "lists",
    "matrices",
    "networks",
    "reductions",
    "resources",
    "sampling",
    "sizes",
    "slicing",
    "sources",
    "sparse",
    "strings",
]
