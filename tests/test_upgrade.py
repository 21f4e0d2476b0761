"""A store and a program of release 1.0 go on working: as it is, after the upgrade, and after one that was killed."""

import gzip
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config
from make_format_fixture import contents
from released import FIXTURES

import gstore
from gstore.sql.migrate import FIRST, scripts_folder

EXPECTED = json.loads((FIXTURES / "0001.json").read_text())
# Opens the store for writing, and dies just before the first statement that holds some text.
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
gstore.open(sys.argv[1])
"""


def copy_to_postgres(path, url):
    """Make the tables of format 1, and fill them with the file's rows."""
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection, closing(sqlite3.connect(path)) as source:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(scripts_folder()))
        command.upgrade(config, FIRST)
        tables = sqlalchemy.MetaData()
        tables.reflect(connection, only=lambda name, _: name != "alembic_version")
        for name, table in tables.tables.items():
            columns = table.c.keys()
            rows = source.execute(f"SELECT {', '.join(columns)} FROM {name}")
            connection.execute(table.insert(), [dict(zip(columns, row, strict=True)) for row in rows])
        for name in ("graphs", "bodies", "attr_sets", "blobs"):
            connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}")


@pytest.fixture
def released(engine, target, tmp_path):
    path = tmp_path / "released.db"
    path.write_bytes(gzip.decompress((FIXTURES / "0001.db.gz").read_bytes()))
    if engine == "sqlite":
        return str(path)
    copy_to_postgres(path, target)
    return target


def format_of(target):
    with gstore.open(target, readonly=True) as store:
        [(version,)] = store.sql("SELECT version_num FROM alembic_version")
    return version


def test_a_program_of_release_1_0_prints_what_it_did_then(released):
    def printed(job):
        line = [sys.executable, FIXTURES / "program_of_1_0.py", released, job]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    as_it_is = printed("read")
    assert format_of(released) == FIRST
    assert as_it_is + printed("write") == (FIXTURES / "program_of_1_0.txt").read_text()
    assert format_of(released) != FIRST


@pytest.mark.parametrize("statement", ["CREATE TABLE blob_pieces", "VIEW v_edges", "FROM parts", "COMMIT"])
def test_an_upgrade_that_is_killed_leaves_the_old_store_whole(released, statement):
    killed = subprocess.run([sys.executable, "-c", KILLED_UPGRADE, released, statement])
    assert killed.returncode == -signal.SIGKILL
    assert format_of(released) == FIRST
    with gstore.open(released, readonly=True) as store:
        assert store.verify() == EXPECTED["digests"]
    with gstore.open(released) as store:
        assert contents(store) == EXPECTED
    assert format_of(released) != FIRST
