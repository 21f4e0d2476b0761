"""SQLAlchemy, imported on first use. A process whose statements are all shipped compiled never needs it."""

from typing import TYPE_CHECKING

from gstore.core.system.lazy import LazyModule

if TYPE_CHECKING:
    import sqlalchemy as sa
else:
    sa = LazyModule("sqlalchemy")

__all__ = ["sa"]
