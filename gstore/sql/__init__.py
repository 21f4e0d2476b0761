"""The storage layer: tables, connections, locks, reads and writes.

Start at `tables.py` for the schema and `database.py` for an open store, then at `read/` and `write/`. Outside this
package, only the migrations hold SQL.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
