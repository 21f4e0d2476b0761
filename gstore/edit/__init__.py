"""Changing a graph. Every edit becomes a Delta, which one validator checks and one writer writes."""
