"""A store of an older format opens whole: from a temporary copy, after the upgrade, and after one that was killed."""

import gzip
import json
import pickle
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config
from graphs import commit, refused
from make_format_fixture import contents
from released import FIXTURES

import gstore
from gstore.sql.migrate import CURRENT, FIRST, FORMATS, scripts_folder

OLDER_FORMATS = FORMATS[:-1]
# Upgrades the store, and dies just before the first statement that holds some text.
KILLED_UPGRADE = """
import os, signal, sys
import sqlalchemy, gstore
from gstore.sql.session import Session

def die_at(sql):
    if sys.argv[2] in sql:
        os.kill(os.getpid(), signal.SIGKILL)

execute = Session.execute
Session.execute = lambda session, sql, *more, **options: die_at(sql) or execute(session, sql, *more, **options)
sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", lambda *details: die_at(details[2]))
gstore.upgrade(sys.argv[1])
"""


def copy_to_postgres(path, url, version):
    """Make the tables of a format, and fill them with the file's rows."""
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection, closing(sqlite3.connect(path)) as source:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(scripts_folder()))
        command.upgrade(config, version)
        tables = sqlalchemy.MetaData()
        tables.reflect(connection, only=lambda name, _: name != "alembic_version")
        for name, table in tables.tables.items():
            columns = table.c.keys()
            rows = source.execute(f"SELECT {', '.join(columns)} FROM {name}").fetchall()
            connection.execute(table.delete())  # a migration may have inserted an identity
            if rows:
                connection.execute(table.insert(), [dict(zip(columns, row, strict=True)) for row in rows])
        for name in ("graphs", "bodies", "attr_sets", "blobs"):
            connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}")


def expected_contents(version):
    return json.loads((FIXTURES / f"{version}.json").read_text())


def released_file(folder, version):
    path = folder / "released.db"
    path.write_bytes(gzip.decompress((FIXTURES / f"{version}.db.gz").read_bytes()))
    return path


@pytest.fixture
def released(engine, target, tmp_path):
    """Gives the location of the store that a release wrote, on each engine."""

    def location_of(version):
        path = released_file(tmp_path, version)
        if engine == "sqlite":
            return str(path)
        copy_to_postgres(path, target, version)
        return target

    return location_of


def format_of(target):
    url = f"sqlite:///{target}" if target.endswith(".db") else target.replace("postgresql:", "postgresql+psycopg:")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()


@pytest.mark.parametrize("version", OLDER_FORMATS)
def test_a_released_store_is_upgraded_and_then_verifies_and_exports_unchanged(released, version):
    location = released(version)
    assert gstore.upgrade(location) is True
    assert not gstore.upgrade(location)
    assert format_of(location) == CURRENT
    with gstore.open(location) as store:
        expected = expected_contents(version)
        assert contents(store) == expected
        commit(store["saved"], ("rename", "y", "z"))
        store.verify(expected["digests"]["saved"])


@pytest.mark.parametrize("readonly", [False, True])
def test_an_older_file_opens_but_an_older_store_on_a_server_is_refused(released, engine, readonly):
    location = released(FIRST)
    if engine == "postgres":
        with refused("old_format", "gstore.upgrade()"):
            gstore.open(location, readonly=readonly)
    else:
        with gstore.open(location, readonly=readonly) as store:
            assert contents(store) == expected_contents(FIRST)
    is_upgraded = engine == "sqlite" and not readonly
    assert format_of(location) == (CURRENT if is_upgraded else FIRST)


def test_a_reader_of_an_older_file_works_on_a_copy_that_it_cannot_write(tmp_path):
    path = released_file(tmp_path, FIRST)
    before = path.read_bytes()
    with pytest.warns(gstore.GraphWarning, match="temporary copy"), gstore.open(path, readonly=True) as store:
        view = store["saved"].view()
        assert pickle.loads(pickle.dumps(view)) == view
        assert str(path) in repr(store)
        with refused("read_only"):
            commit(store["saved"], ("rename", "y", "z"))
    assert path.read_bytes() == before


def test_the_command_upgrades_a_store_once_and_makes_none(invoke, tmp_path):
    assert "no store" in invoke("upgrade", status=1).stderr
    released_file(tmp_path, FIRST).rename("gstore.db")
    assert "`gstore upgrade`" in invoke("list").stderr
    assert invoke("upgrade").stdout == "Upgraded the store\n"
    assert json.loads(invoke("upgrade --json").stdout) == {"upgraded": False}
    assert invoke("list").stderr == ""


@pytest.mark.parametrize("statement", ["CREATE TABLE blob_pieces", "VIEW v_edges", "FROM parts", "COMMIT"])
@pytest.mark.sampled
def test_an_upgrade_that_is_killed_leaves_the_old_store_whole(released, statement):
    location = released(FIRST)
    killed = subprocess.run([sys.executable, "-c", KILLED_UPGRADE, location, statement])
    assert killed.returncode == -signal.SIGKILL
    assert format_of(location) == FIRST
    assert gstore.upgrade(location)
    with gstore.open(location) as store:
        assert contents(store) == expected_contents(FIRST)
