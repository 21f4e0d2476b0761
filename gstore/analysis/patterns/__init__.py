"""Patterns of nodes: reading them, and finding where a graph has them."""
