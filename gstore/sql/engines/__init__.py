"""SQLite and PostgreSQL: connections, locks, and what each engine's errors mean.

Start at `sqlite.py` or `postgres.py`, which each implement `Database`. `location.py` says which engine a store uses.
"""
