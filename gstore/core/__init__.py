"""How a graph is held in memory: rows, columns and attributes. Nothing here knows of files or SQL."""
