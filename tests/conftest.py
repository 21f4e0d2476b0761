"""Fixtures for all tests.

Every test that takes `store` or `target` runs on a real SQLite file, and on PostgreSQL when there is a server.
"""

import gc
import itertools
import json
import os
import shlex
import uuid

import pytest
import servers
from click.testing import CliRunner
from graphs import graph_def
from places import monday, temporary, tuesday  # noqa: F401  (fixtures)
from sessions import before_statement, postgres_plan, statements, steps  # noqa: F401  (fixtures)

import gstore
from gstore.cli import main

SERVER = os.environ.get("GSTORE_TEST_POSTGRES")
ENGINES = ["sqlite", pytest.param("postgres", marks=pytest.mark.skipif(not SERVER, reason="no PostgreSQL server"))]


def pytest_collection_finish():
    """Keep the garbage collector from going through all modules and tests again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def postgres_database():
    """Yield the URL of a new database with an English locale, since the C locale would hide collation bugs."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(SERVER, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
        yield f"{SERVER}{'&' if '?' in SERVER else '?'}dbname={name}"
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def new_target(request, tmp_path):
    """Return a function that gives the path or URL for a new store on an engine."""

    def make(engine):
        """Return a new file name for SQLite, or the URL of a new schema for PostgreSQL."""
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
    """Run the test once on each database engine."""
    return request.param


@pytest.fixture(params=ENGINES)
def other_engine(request):
    """Run the test once for each engine of a second store."""
    return request.param


@pytest.fixture
def target(engine, new_target):
    """Return the path or URL for a new store, on each engine."""
    return new_target(engine)


@pytest.fixture
def store(target):
    """Yield an open, empty store, on each engine."""
    with gstore.open(target) as opened:
        yield opened


@pytest.fixture
def memory():
    """Yield a store in memory, for tests that no engine can affect."""
    with gstore.open(":memory:") as opened:
        yield opened


@pytest.fixture(scope="session")
def s3_server():
    """Yield a real S3 server, which all tests share. A test that kills one starts its own."""
    if not servers.find_program("weed"):
        pytest.skip("SeaweedFS is not installed")
    with servers.S3() as server:
        yield server.start()


@pytest.fixture
def use_s3(monkeypatch):
    """Return a function that leads gstore to an S3 server, and returns a URL on it that nothing is under yet."""
    s3fs = pytest.importorskip("s3fs")

    def use(server):
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        return f"s3://{server.bucket}/{uuid.uuid4().hex}"

    return use


@pytest.fixture
def s3(s3_server, use_s3):
    """Return a URL on the shared S3 server that nothing is under yet."""
    return use_s3(s3_server)


def loader(store):
    """Return a function that loads its arguments, as nodes, into a new graph of the store."""
    numbers = itertools.count()
    return lambda *nodes, **options: store.load(f"g{next(numbers)}", graph_def(*nodes), **options)


@pytest.fixture
def load(store):
    """Return a function that loads nodes as a new graph, on each engine."""
    return loader(store)


@pytest.fixture
def quick(memory):
    """Return a function that loads nodes as a new graph in memory."""
    return loader(memory)


@pytest.fixture
def raw(target):
    """Yield a direct connection to the store's database, which bypasses gstore."""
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
    """Return a function that runs a command line in an empty folder, and asserts its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)

    def invoked(line, status=0, stdin=None):
        """Run a command line, assert its exit status, and return click's result."""
        result = CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoked


@pytest.fixture
def run(invoke):
    """Return a function that runs a command line like `invoke`, and returns its output."""

    def printed(line, status=0, stdin=None):
        """Return a command's output, parsed if it is JSON, or its error if it failed and printed nothing else."""
        result = invoke(line, status, stdin)
        if status and not result.stdout:
            return result.stderr
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return printed


@pytest.fixture(scope="module")
def tf():
    """TensorFlow. A test that asks for it is skipped where it is not installed."""
    return pytest.importorskip("tensorflow")


@pytest.fixture
def v1(tf):
    """TensorFlow 1's interface, with its control flow."""
    tf.compat.v1.disable_control_flow_v2()
    yield tf.compat.v1
    tf.compat.v1.enable_control_flow_v2()
