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


class ExecutedStatement(NamedTuple):
    """A statement that ran, with the rows that it returned."""

    sql: str
    parameters: Any
    rows: list


@pytest.fixture
def statements(monkeypatch):
    """Return a list that collects every statement that runs from now on, apart from lone identity checks."""
    seen = []
    execute = Session.execute

    def note(sql, parameters, rows):
        """Add a statement to the list, unless it only checks the store's identity or changes a setting."""
        is_identity_check = sql.startswith("SELECT (SELECT store_identity")
        if not is_identity_check and "set_config" not in sql:
            seen.append(ExecutedStatement(sql, parameters, rows))

    def watched(session, sql, parameters=(), **options):
        """Run one statement and record it."""
        rows = execute(session, sql, parameters, **options)
        note(sql, parameters, rows)
        return rows

    monkeypatch.setattr(Session, "execute", watched)
    if os.environ.get("GSTORE_TEST_POSTGRES"):
        from gstore.sql.engines.postgres_session import PostgresSession

        execute_together = PostgresSession.execute_together

        def watched_together(session, *statements):
            """Run several statements at once and record each."""
            results = execute_together(session, *statements)
            for statement, rows in zip(statements, results, strict=True):
                note(*statement, rows)
            return results

        monkeypatch.setattr(PostgresSession, "execute_together", watched_together)
    return seen


@pytest.fixture
def steps(monkeypatch):
    """Return a function that runs some work and counts the steps of SQLite's virtual machine, in tens."""
    taken = []
    execute = Session.execute

    def counted(session, *arguments, **options):
        """Run one statement with the counter switched on."""
        session.connection.set_progress_handler(lambda: taken.append(None), 10)
        return execute(session, *arguments, **options)

    def count(work):
        """Run `work` and return its count."""
        with monkeypatch.context() as patch:
            patch.setattr(Session, "execute", counted)
            taken.clear()
            work()
            return len(taken)

    return count


@pytest.fixture
def postgres_plan(target):
    """Return a function that runs a query with the settings of gstore's own connections, and gives its plan."""

    def plan_of(sql, parameters):
        """Run a query and return its plan as JSON text."""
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
        """Run a statement on this connection."""
        self._session.execute(sql)

    @property
    def backend_pid(self):
        """The process id of the PostgreSQL backend that serves this connection."""
        return self._session.connection.info.backend_pid


@pytest.fixture
def before_statement(monkeypatch):
    """Return a context manager that runs an action just before a chosen statement. COPY counts as one statement."""

    @contextmanager
    def intercepting(wanted, action):
        """Run `action(connection)` ahead of the block's first statement that `wanted(number, sql)` picks."""
        numbers = itertools.count()
        has_acted = False

        def intercepted(original):
            """Wrap a method of Session that runs a statement."""

            def method(session, subject, *arguments, **options):
                """Run the action if this is the wanted statement, and then the statement."""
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
