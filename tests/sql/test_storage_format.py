"""A store written by any release opens whole in this one."""

import gzip
import json
import shutil

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from graphs import commit
from make_format_fixture import contents
from released import FIXTURES

import gstore
from gstore.sql.migrate import FORMATS, scripts_folder
from gstore.sql.tables import schema


@pytest.mark.parametrize("version", sorted(path.stem for path in FIXTURES.glob("*.json")))
def test_a_released_store_opens_verifies_and_exports_unchanged(version, tmp_path, target):
    (tmp_path / "old.db").write_bytes(gzip.decompress((FIXTURES / f"{version}.db.gz").read_bytes()))
    expected = json.loads((FIXTURES / f"{version}.json").read_text())
    with gstore.open(tmp_path / "old.db") as old:
        assert contents(old) == expected
        old.copy(target)
    with gstore.open(target) as moved:
        assert contents(moved) == expected
        commit(moved["saved"], ("rename", "y", "z"))
        moved.verify(expected["digests"]["saved"])


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*-objects.zip")), ids=lambda path: path.stem)
def test_a_released_store_finds_its_weights_in_their_folder(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    with gstore.open("store.db") as old:
        assert old.weights == "weights"
        assert contents(old) == json.loads((tmp_path / "expected.json").read_text())


def test_the_known_formats_are_the_migrations():
    newest_first = ScriptDirectory(str(scripts_folder())).walk_revisions()
    assert [script.revision for script in newest_first] == list(reversed(FORMATS))


def test_the_migrations_give_the_schema_that_the_statements_expect(engine, store, target):
    url = f"sqlite:///{target}" if engine == "sqlite" else target.replace("postgresql:", "postgresql+psycopg:")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        declared = schema(connection.dialect.name)
        assert compare_metadata(MigrationContext.configure(connection), declared) == []
        inspector = sqlalchemy.inspect(connection)
        for name, table in declared.tables.items():  # Alembic compares neither keys nor partial indexes
            assert inspector.get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
            made = {}
            for index in inspector.get_indexes(name):
                where = index.get("dialect_options", {}).get(f"{connection.dialect.name}_where")
                made[index["name"]] = str(where).strip("()").removesuffix("::text")
            assert made == {index.name: str(index.dialect_options["sqlite"]["where"]) for index in table.indexes}
