"""The rules, a family of ops to a file. Importing this fills the table."""

from gstore.shapes.rules import sources

__all__ = ["sources"]
