"""What it takes to build a statement, for the modules whose statements are shipped compiled."""

from typing import TYPE_CHECKING

from gstore.core.system.lazy import LazyModule

if TYPE_CHECKING:
    import sqlalchemy as sa

    from gstore.sql.read import selects
else:
    sa = LazyModule("sqlalchemy")
    selects = LazyModule("gstore.sql.selects")

__all__ = ["sa", "selects"]
