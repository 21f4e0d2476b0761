"""A fixture that gives new SQLite stores their tables without Alembic, which would take longer than most tests."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest

import gstore
from gstore.sql import migrate

STORAGE_TESTS = Path(__file__).parent.parent / "sql"


@pytest.fixture(scope="session")
def replay_migrations(tmp_path_factory):
    """Return a function that fills an empty SQLite database with what the migrations made of another one."""
    path = tmp_path_factory.mktemp("empty") / "store.db"
    gstore.open(path).close()
    with closing(sqlite3.connect(path)) as template:
        statements = [line for line in template.iterdump() if line not in ("BEGIN TRANSACTION;", "COMMIT;")]

    def replay(connection):
        for statement in statements:
            connection.execute(statement)
        connection.execute("UPDATE store_identity SET identity = ?", [uuid.uuid4().hex])
        connection.execute("ANALYZE sqlite_master")  # makes the planner read the statistics

    return replay


@pytest.fixture(autouse=True)
def quick_stores(request, replay_migrations):
    """Replay the migrations for each new SQLite store. The tests of storage run the real ones."""
    run_migrations = migrate.upgrade

    def upgrade(session, found, dialect_url, **options):
        if found is None and dialect_url == "sqlite://":
            replay_migrations(session.connection)
        else:
            run_migrations(session, found, dialect_url, **options)

    with pytest.MonkeyPatch.context() as patch:
        if STORAGE_TESTS not in request.path.parents:
            patch.setattr(migrate, "upgrade", upgrade)
        yield
