"""A process imports only what its job needs, and all that it needs."""

import json
import runpy
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

import pytest
from graphs import EXAMPLE, ROOT, commit

import gstore

HEAVY = {"numpy", "sqlalchemy", "google.protobuf"}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("cold") / "s.db"
    with gstore.open(path) as store:
        graph = store.load("g", EXAMPLE)
        commit(graph.fork("f"), ("rename", "features", "x"))
        commit(graph, ("set_device", "hidden/kernel", "/cpu:0"))
    return path


def heavy_imports(path, job):
    program = f"import sys, gstore; store = gstore.open(sys.argv[1]); {job}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, path], check=True, stdout=subprocess.PIPE, text=True)
    return HEAVY.intersection(done.stdout.split())


def test_a_lookup_imports_nothing_heavy(path):
    job = "node = store['g'].view(1)['features']; assert node.regular_fanouts and node.op and not node.inputs"
    assert heavy_imports(path, job) == set()


@pytest.mark.parametrize(
    ("command", "needed"), [("list", set()), ("tag g", set()), ("log g", {"google.protobuf", "numpy"})]
)
def test_a_reading_command_imports_only_what_it_needs(path, command, needed):
    job = f"from gstore.cli import main; main(['--store', sys.argv[1], *{command.split()}], standalone_mode=False)"
    assert heavy_imports(path, job) <= needed


def test_everyday_edits_and_their_history_need_no_sqlalchemy(tmp_path):
    with gstore.open(tmp_path / "s.db") as store:
        store.load("g", EXAMPLE)
    job = """graph = store['g']
for step in range(100):
    with graph.mutate() as m:
        m.set_attr('features', '_step', step)
with graph.mutate() as m:
    m.rename('features', 'x')
assert graph.log('x') and graph.blame('x') and graph.diff(1)"""
    assert "sqlalchemy" not in heavy_imports(tmp_path / "s.db", job)


def test_moving_a_node_imports_no_numpy_and_no_transformation(tmp_path):
    with gstore.open(tmp_path / "s.db") as store:
        store.load("g", EXAMPLE)
    job = """
with store['g'].mutate() as m:
    m.set_device('features', '/cpu:1')
assert m.revision == 2 and not any(name.startswith('gstore.edit.transforms.') for name in sys.modules)"""
    assert heavy_imports(tmp_path / "s.db", f"exec({job!r})") == {"google.protobuf"}


def test_a_night_of_work_on_a_model_needs_no_sqlalchemy(tmp_path):
    with gstore.open(tmp_path / "s.db") as store:
        store.load("g", ROOT / "examples/monday").fork("serving")
    job = f"""graph, serving = store['g'], store['serving']
with serving.mutate() as m:
    m.freeze('serving_default')
    m.fold_batch_norms()
graph.update({str(ROOT / "examples/tuesday")!r})
assert graph.diff(1).significant and graph.view().layers() and not graph.view().check() and serving.rebase(graph)"""
    assert "sqlalchemy" not in heavy_imports(tmp_path / "s.db", job)


def test_a_rebase_knows_the_edits_without_an_earlier_mutation(path):
    assert heavy_imports(path, "assert store['f'].preview.rebase('g')") == HEAVY - {"sqlalchemy"}


def test_the_shipped_statements_are_those_that_the_source_gives(path):
    """They are compared as SQLite's programs, since versions of SQLAlchemy spell a statement differently."""
    compiled = runpy.run_path(ROOT / "scripts" / "compile_statements.py")["compiled"]()
    shipped = json.loads((ROOT / "gstore" / "sql" / "compiled.json").read_text())
    with closing(sqlite3.connect(path)) as connection:

        def programs(texts):
            return {
                key: connection.execute(f"EXPLAIN {sql}", defaultdict(int)).fetchall() for key, sql in texts.items()
            }

        assert programs(shipped) == programs(compiled), "run scripts/compile_statements.py"


def test_the_shipped_tables_are_those_that_the_migrations_make():
    made = runpy.run_path(ROOT / "scripts" / "compile_statements.py")["tables"]()
    shipped = (ROOT / "gstore" / "sql" / "sqlite_tables.sql").read_text()
    assert sorted(shipped.split()) == sorted(made.split()), "run scripts/compile_statements.py"


def test_a_load_into_a_new_store_needs_no_sqlalchemy(tmp_path):
    assert "sqlalchemy" not in heavy_imports(tmp_path / "new.db", f"store.load('g', {str(EXAMPLE)!r})")


def test_a_lookup_command_imports_nothing_for_archives_or_urls(path):
    job = """from gstore.cli import main; main(['--store', sys.argv[1], 'log', 'g'], standalone_mode=False)
assert not {'fsspec', 'tarfile', 'gstore.formats.remote_paths'} & sys.modules.keys()"""
    heavy_imports(path, f"exec({job!r})")
