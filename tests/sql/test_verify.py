"""`verify` notices any row that was changed, added or deleted outside gstore."""

import pytest
from checkpoints import noise, write_checkpoint
from graphs import commit, floats, graph_def, loop, meta_graph, refused, with_function

import gstore
from gstore.sql.tables import ALL_TABLES, COPIED_TABLES


@pytest.fixture
def filled(store, tmp_path):
    write_checkpoint(tmp_path / "net", w=noise(0, 3000), b=noise(1, 3))
    graph = store.load("g", meta_graph(), checkpoint=tmp_path / "net", metadata={"accuracy": 0.5})
    commit(graph, ("rename", "w", "v"), ("set_attr", "y", "_k", bytes(999)))
    commit(graph, ("set_device", "loss", "/cpu:0"))
    graph.tag("v1")
    store.load("gone", with_function())
    store.drop("gone")
    return store


def changed(value):
    return value + {int: 1000, str: "x", bytes: b"x"}[type(value)]


def with_changes(row, positions):
    return tuple(changed(value) if at in positions else value for at, value in enumerate(row))


@pytest.mark.parametrize("table", COPIED_TABLES, ids=str)
@pytest.mark.sampled
def test_changing_adding_or_deleting_any_row_is_noticed(engine, filled, raw, table):
    mark = "?" if engine == "sqlite" else "%s"
    columns = table.c.keys()
    rows = raw.execute(f"SELECT {', '.join(columns)} FROM {table.name} ORDER BY 1, 2").fetchall()

    def insert(row):
        raw.execute(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES ({', '.join([mark] * len(row))})", row)

    def delete(row):
        raw.execute(f"DELETE FROM {table.name} WHERE {' AND '.join(f'{name} = {mark}' for name in columns)}", row)

    def assert_noticed():
        with refused("altered"):
            filled.verify()

    for row in {rows[0], rows[-1]}:
        delete(row)
        assert_noticed()
        for at in range(len(row)):
            other = with_changes(row, {at})
            insert(other)
            assert_noticed()
            delete(other)
        insert(row)
    last_key = columns.index(table.primary_key[-1])
    texts = {at for at, name in enumerate(columns) if name in ("name", "label")}  # some are unique
    extra = with_changes(rows[0], {last_key, *texts})
    insert(extra)
    assert_noticed()
    delete(extra)
    filled.verify()


@pytest.mark.parametrize(
    ("tampering", "revision"),
    [
        ("UPDATE revisions SET author = 'eve' WHERE number = 2", 2),
        ("UPDATE nodes SET device = 0 WHERE since = 3", 3),
        ("DELETE FROM blob_chunks WHERE length(data) BETWEEN 999 AND 1010", 2),
    ],
)
def test_the_first_altered_revision_is_named(filled, raw, tampering, revision):
    raw.execute(tampering)
    with refused("altered", f"revision {revision} of graph 'g'"):
        filled.verify()


def test_a_digest_kept_elsewhere_must_still_be_in_the_chain(filled):
    kept = filled.verify()["g"]
    commit(filled["g"], ("set_op", "y", "Add"))
    assert filled.verify(kept)["g"] == filled["g"].revision().digest != kept
    filled.drop("g")
    filled.load("g", meta_graph())
    with refused("altered", "no revision has the digest"):
        filled.verify(kept)


def test_reading_rows_that_form_no_graph_advises_verifying(target, filled, raw):
    raw.execute("DELETE FROM nodes WHERE id = 0")
    with gstore.open(target) as store, refused("damaged", "verify()") as caught:
        list(store["g"].view())
    assert caught.value.text(for_command=True).endswith("run `gstore verify`")


def test_a_failure_of_the_database_is_not_listed_as_a_fault_of_a_graph(filled, before_statement):
    failure = gstore.StoreError.of("cancelled", "the server cancelled a statement")

    def fail(session):
        raise failure

    joins_numbers = before_statement(lambda number, sql: "group_concat" in sql or "string_agg" in sql, fail)
    with joins_numbers, pytest.raises(gstore.StoreError) as caught:
        filled.verify()
    assert caught.value is failure


ANNOTATED = """
node { name: "x" op: "Placeholder" attr { key: "_output_shapes" value { list { shape { dim { size: 2 } } } } } }
"""


@pytest.mark.parametrize("road", ["load", "edit", "fork", "push", "copy"])
def test_a_flag_that_denies_shape_annotations_is_noticed_however_the_graph_came(memory, target, raw, road):
    source = memory.load("g", ANNOTATED.encode())
    if road == "copy":
        memory.copy(target)
    with gstore.open(target) as store:
        if road == "push":
            source.push(store)
        elif road == "edit":
            commit(store.load("g", graph_def("x")), ("set_attr", "x", "_output_shapes", [gstore.Shape([2])]))
        elif road == "fork":
            store.load("origin", ANNOTATED.encode()).fork("g")
            store.drop("origin")
        elif road == "load":
            store.load("g", ANNOTATED.encode())
        store.verify()
        raw.execute("UPDATE annotation_marks SET is_annotated = 0")
        with refused("altered", "'g' has shape annotations"):
            store.verify()


@pytest.mark.parametrize("table", [table for table in ALL_TABLES if table.is_derived], ids=str)
def test_a_derived_row_that_belongs_to_no_graph_is_noticed(filled, raw, table):
    values = ["999" if kind in (int, "big") else "''" for kind in table.columns.values()]
    raw.execute(f"INSERT INTO {table} ({', '.join(table.columns)}) VALUES ({', '.join(values)})")
    with refused("altered"):
        filled.verify()


@pytest.mark.parametrize(
    "tampering",
    [
        "DELETE FROM snapshots WHERE section = 'frame enters'",
        "DELETE FROM snapshots WHERE section = 'frame parents'",
        "DELETE FROM snapshots WHERE section = 'ops'",
        "UPDATE snapshots SET revision = 2 WHERE section = 'stand_ins'",
        "UPDATE snapshots SET digest = 'x' WHERE section = 'order'",
        "UPDATE snapshots SET data = (SELECT data FROM snapshots WHERE section = 'ids') WHERE section = 'order'",
    ],
)
def test_a_change_to_one_section_of_a_snapshot_is_noticed(monkeypatch, store, raw, tampering):
    monkeypatch.setenv("GSTORE_TEST_SNAPSHOT_NODES", "1")
    store.load("g", graph_def(*floats("x Placeholder"), *loop("l", "x")))
    store.verify()
    raw.execute(tampering)
    with refused("altered", "snapshot"):
        store.verify()
