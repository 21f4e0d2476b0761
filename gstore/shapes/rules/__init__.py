"""The rules, a family of ops to a file. Importing this fills the table."""

from gstore.shapes.rules import convolutions, einsum, elementwise, images, matrices, networks, reductions, sources

__all__ = ["convolutions", "einsum", "elementwise", "images", "matrices", "networks", "reductions", "sources"]
