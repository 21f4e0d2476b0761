"""Creating a store's tables, or bringing them up to this release's format."""

import os
import threading
from pathlib import Path
from typing import Any

from sqlalchemy import StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from gstore.errors import NotFoundError, StoreError
from gstore.sql.database import CREATION, Database, Session

# Every revision under migrations/, oldest first. Knowing them spares each open the import of Alembic.
FORMATS = ("0001",)

_alembic_lock = threading.Lock()  # Alembic keeps its state in module globals
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_alembic_lock=threading.Lock()))


def scripts_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "_migrations" if (package / "_migrations/env.py").exists() else package.parent / "migrations"


def ensure_current(database: Database) -> None:
    with database.session() as session:
        found = _known_format(database, session)
    if found == FORMATS[-1]:
        return
    if found is None and (database.options.readonly or not database.options.create):
        raise NotFoundError.of("no_store", f"{database.label!r} holds no store yet; loading a graph creates one")
    with database.transaction(CREATION) as session:
        if _known_format(database, session) != FORMATS[-1]:  # another process may have been quicker
            _upgrade(database, session)
            database.mark_as_ours(session)


def _known_format(database: Database, session: Session) -> str | None:
    found = database.format_version(session)
    if found is not None and found not in FORMATS:
        problem = f"{database.label!r} has format {found!r}, which is newer than this gstore, and was left untouched"
        raise StoreError.of("newer_format", f"{problem}; upgrade gstore")
    return found


class _Borrowed:
    """Lends Alembic our connection, while the transaction and its lock stay ours."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return (lambda: None) if name in ("commit", "rollback", "close") else getattr(self._connection, name)


def _upgrade(database: Database, session: Session) -> None:
    with _alembic_lock:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(scripts_folder()).replace("%", "%%"))
        borrowed = _Borrowed(session.connection)
        engine = create_engine(
            database.sqlalchemy_url, creator=lambda: borrowed, poolclass=StaticPool, **database.engine_options
        )
        try:
            with engine.begin() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except DBAPIError as error:
            raise database.explain(error.orig if isinstance(error.orig, Exception) else error) from error
