"""Dropping the variables, tables and assets that a graph no longer needs after it was cut down. Start at `drop.py`."""
