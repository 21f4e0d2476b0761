"""Every test that takes `store` or `target` runs on a real SQLite file, and on PostgreSQL when there is a server."""

import itertools
import json
import os
import shlex
import uuid

import pytest
from click.testing import CliRunner
from graphs import graph_def
from sessions import before_statement, postgres_plan, statements, steps  # noqa: F401  (fixtures)

import gstore
from gstore.cli import main

SERVER = os.environ.get("GSTORE_TEST_POSTGRES")
ENGINES = ["sqlite", pytest.param("postgres", marks=pytest.mark.skipif(not SERVER, reason="no PostgreSQL server"))]


@pytest.fixture(scope="session")
def postgres_database():
    """A server in the C locale would hide collation bugs."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(SERVER, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
        yield f"{SERVER}{'&' if '?' in SERVER else '?'}dbname={name}"
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def new_target(request, tmp_path):
    def make(engine):
        name = f"store_{uuid.uuid4().hex}"
        if engine == "sqlite":
            return str(tmp_path / f"{name}.db")
        import psycopg

        url = request.getfixturevalue("postgres_database")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}&options=-csearch_path%3D{name}"

    return make


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(params=ENGINES)
def other_engine(request):
    return request.param


@pytest.fixture
def target(engine, new_target):
    return new_target(engine)


@pytest.fixture
def store(target):
    with gstore.open(target) as opened:
        yield opened


@pytest.fixture
def memory():
    """For what no engine can affect."""
    with gstore.open(":memory:") as opened:
        yield opened


def loader(store):
    numbers = itertools.count()
    return lambda *nodes, **options: store.load(f"g{next(numbers)}", graph_def(*nodes), **options)


@pytest.fixture
def load(store):
    return loader(store)


@pytest.fixture
def quick(memory):
    return loader(memory)


@pytest.fixture
def raw(target):
    """A connection behind gstore's back."""
    if target.endswith(".db"):
        import sqlite3

        connection = sqlite3.connect(target, isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(target, autocommit=True)
    yield connection
    connection.close()


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and requires its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)

    def invoked(line, status=0, stdin=None):
        result = CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoked


@pytest.fixture
def run(invoke):
    """As `invoke`, but gives the output: parsed if it is JSON, and the error if the command printed nothing else."""

    def printed(line, status=0, stdin=None):
        result = invoke(line, status, stdin)
        if status and not result.stdout:
            return result.stderr
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return printed
