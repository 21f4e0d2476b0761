"""Creating a store's tables, or bringing them up to this release's format."""

import os
import threading
from pathlib import Path
from typing import Any

from gstore.core.system.cleanup import on_fork
from gstore.sql.lazy import sa
from gstore.sql.session import Session

# Every revision under migrations/, oldest first. With this list, opening a store need not import Alembic.
FORMATS = ("0001", "0002", "0003")
FIRST, CURRENT = FORMATS[0], FORMATS[-1]

# What the migrations make of an empty SQLite database. Importing Alembic takes longer than loading most models.
SQLITE_TABLES = Path(__file__).with_name("sqlite_tables.sql")

_alembic_lock = threading.RLock()  # Alembic keeps its state in module globals


def _new_lock_in_child() -> None:
    """Replace the lock in a forked child, where the thread that may have held it does not exist."""
    global _alembic_lock
    _alembic_lock = threading.RLock()


on_fork(after_in_child=_new_lock_in_child)


def scripts_folder() -> Path:
    """Return the folder of the migrations: inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "_migrations"
    return installed if (installed / "env.py").exists() else package.parent / "migrations"


class _BorrowedConnection:
    """A connection lent to Alembic. It ignores commit, rollback and close, so the transaction stays ours."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        if name in ("commit", "rollback", "close"):
            return lambda: None
        return getattr(self._connection, name)


def create_on_sqlite(session: Session) -> None:
    """Make an empty SQLite database a store of the current format, inside the session's transaction."""
    for statement in SQLITE_TABLES.read_text(encoding="utf-8").split(";\n"):
        session.execute(statement)
    session.execute("INSERT INTO store_identity (identity) VALUES (?)", [os.urandom(16).hex()])
    session.execute("ANALYZE sqlite_master")  # makes the planner read the statistics


def upgrade(session: Session, found: str | None, dialect_url: str, **engine_options: Any) -> None:
    """Run the migrations after the format `found`, inside the session's transaction."""
    with _alembic_lock:
        from alembic import command  # noqa: PLC0415  (slow, and only a migration needs it)
        from alembic.config import Config  # noqa: PLC0415  (slow, and only a migration needs it)

        config = Config()
        config.set_main_option("script_location", str(scripts_folder()).replace("%", "%%"))
        borrowed = _BorrowedConnection(session.connection)
        engine = sa.create_engine(dialect_url, creator=lambda: borrowed, poolclass=sa.StaticPool, **engine_options)
        try:
            with engine.begin() as connection:
                config.attributes["connection"] = connection
                if found:  # release 1.0 could leave a store's version in another schema's table
                    command.stamp(config, found)
                command.upgrade(config, "head")
        except sa.exc.DBAPIError as error:
            cause = error.orig if isinstance(error.orig, Exception) else error
            raise session.explain(cause) from error
