"""Fixtures that watch or disturb gstore's SQL. No other test module knows its private `Session`."""

import itertools
import os
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import pytest

from gstore.sql.connect import connect
from gstore.sql.database import OpenOptions
from gstore.sql.engines import location
from gstore.sql.session import Session


class Ran(NamedTuple):
    sql: str
    parameters: Any
    rows: list


@pytest.fixture
def statements(monkeypatch):
    """The SQL, parameters and result of every statement that runs from now on, apart from a guard that runs alone."""
    seen = []
    execute = Session.execute

    def note(sql, parameters, rows):
        is_guard = sql.startswith("SELECT (SELECT store_identity")
        if not is_guard and "set_config" not in sql:
            seen.append(Ran(sql, parameters, rows))

    def watched(session, sql, parameters=(), **options):
        rows = execute(session, sql, parameters, **options)
        note(sql, parameters, rows)
        return rows

    monkeypatch.setattr(Session, "execute", watched)
    if os.environ.get("GSTORE_TEST_POSTGRES"):
        from gstore.sql.engines.postgres_session import PostgresSession

        execute_together = PostgresSession.execute_together

        def watched_together(session, *statements):
            results = execute_together(session, *statements)
            for statement, rows in zip(statements, results, strict=True):
                note(*statement, rows)
            return results

        monkeypatch.setattr(PostgresSession, "execute_together", watched_together)
    return seen


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps of SQLite's virtual machine in some work."""
    taken = []
    execute = Session.execute

    def counted(session, *arguments, **options):
        session.connection.set_progress_handler(lambda: taken.append(None), 10)
        return execute(session, *arguments, **options)

    def count(work):
        with monkeypatch.context() as patch:
            patch.setattr(Session, "execute", counted)
            taken.clear()
            work()
            return len(taken)

    return count


@pytest.fixture
def postgres_plan(target):
    """Runs a query with the settings of gstore's own connections, and gives its plan as JSON text."""

    def plan_of(sql, parameters):
        options = OpenOptions(timeout=0, readonly=True, create=False, cache_bytes=0)
        with closing(connect(location.parse(target), options)) as database, database.reading() as session:
            [(plan,)] = session.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", parameters)
        return plan

    return plan_of


class Intercepted:
    """The connection on which a statement is about to run."""

    def __init__(self, session):
        self._session = session

    def execute(self, sql):
        self._session.execute(sql)

    @property
    def backend_pid(self):
        return self._session.connection.info.backend_pid


@pytest.fixture
def before_statement(monkeypatch):
    """A context in which `action(connection)` runs ahead of the first statement that `wanted(number, sql)` picks.

    COPY counts as one statement.
    """

    @contextmanager
    def intercepting(wanted, action):
        numbers = itertools.count()
        has_acted = False

        def intercepted(original):
            def method(session, subject, *arguments, **options):
                nonlocal has_acted
                if not has_acted and wanted(next(numbers), str(subject)):
                    has_acted = True
                    action(Intercepted(session))
                return original(session, subject, *arguments, **options)

            return method

        with monkeypatch.context() as patch:
            patch.setattr(Session, "execute", intercepted(Session.execute))
            patch.setattr(Session, "insert", intercepted(Session.insert))
            yield

    return intercepting
