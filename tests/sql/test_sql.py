"""The SQL views, users' queries and their parameters, and copying a store, on both engines."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from graphs import EXAMPLE, FLOAT, commit, commit_unchecked, node, refused, with_function

import gstore


def test_the_sql_views_show_the_head(store, load):
    graph = load("a Split", node("b Neg a:1 ^a", "/cpu:0", T=FLOAT))
    commit_unchecked(graph, ("rename", "b", "it's"), message="Why", author="ada")
    graph.tag("v1")
    assert store.sql("SELECT * FROM v_nodes ORDER BY name") == [
        ("g0", "", "a", "Split", "", 0),
        ("g0", "", "it's", "Neg", "/cpu:0", 0),
    ]
    edges = store.sql("SELECT * FROM v_edges ORDER BY is_control")
    assert edges.columns == ("graph", "function", "source", "port", "output", "consumer", "input_index", "is_control")
    assert edges == [("g0", "", "a", 1, None, "it's", 0, 0), ("g0", "", "a", None, None, "it's", None, 1)]
    assert store.sql("SELECT * FROM v_attrs WHERE node = :name", {"name": "it's"}) == [
        ("g0", "", "it's", "T", "type", "float")
    ]
    when = f"{graph.revision().time:%Y-%m-%dT%H:%M:%SZ}"
    assert store.sql("SELECT time, author, message FROM v_revisions WHERE revision = ?", [2]) == [(when, "ada", "Why")]
    assert store.sql("SELECT tag, revision, ':x ? 5%' FROM v_tags WHERE tag LIKE 'v%';") == [("v1", 2, ":x ? 5%")]
    store.load("f", with_function())
    assert store.sql("SELECT function, output FROM v_edges WHERE consumer = 'return:ids'") == [("f", "idx:0")]


def test_a_query_cannot_write_attach_or_make_files(store, tmp_path):
    store.load("g", EXAMPLE)
    before = store.verify()
    file = tmp_path / "made"
    for query in (
        "DELETE FROM nodes",
        "SELECT 1; DELETE FROM nodes",
        "COMMIT; DELETE FROM nodes",
        "WITH gone AS (DELETE FROM nodes RETURNING id) SELECT * FROM gone",
        "CREATE TEMP TABLE t (x int)",
        "PRAGMA journal_mode = DELETE",
        f"ATTACH '{file}' AS other",
        f"VACUUM INTO '{file}'",
        f"COPY (SELECT 1) TO '{file}'",
        f"SELECT lo_export(lo_from_bytea(0, 'x'), '{file}')",
        "SELECT :absent",
    ):
        with refused("bad_query"):
            store.sql(query)
    assert store.verify() == before and not file.exists()
    assert commit(store["g"], ("rename", "features", "x")).revision == 2


def test_a_query_can_be_given_a_time_limit(store):
    with refused("limit"):
        store.sql("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n", timeout=0.05)


def test_a_copy_has_the_whole_history_and_goes_on(store, other_engine, new_target):
    graph = store.load("g", EXAMPLE)
    target = new_target(other_engine)
    commit(graph, ("prune", ["probabilities"]))
    graph.tag("v1")
    graph.fork("gone")
    store.drop("gone")
    store.copy(target)
    with gstore.open(target) as copy:
        assert (copy.verify(), copy["g"].log(), copy.dropped()) == (store.verify(), graph.log(), store.dropped())
        assert copy["g"].view("v1").to_graph_def() == graph.view().to_graph_def()
        copy.load("more", with_function())
        assert list(copy.verify()) == ["g", "more"]
    with refused("exists"):
        store.copy(target)


@pytest.mark.parametrize(
    ("query", "parameters", "rows"),
    [
        ("SELECT name FROM v_nodes WHERE :op IS NULL OR op = :op", {"op": "Neg"}, [("s/b",)]),
        ("SELECT count(*) FROM v_nodes WHERE :op IS NULL OR op = :op", {"op": None}, [(2,)]),
        ("SELECT substr(name, 1, :n), count(*) FROM v_nodes GROUP BY substr(name, 1, :n)", {"n": 2}, [("s/", 2)]),
        ("SELECT ?2 - ?1, ? * ?3", [1, 5, 300], [(4, 90_000)]),
        ("SELECT :a + :b + :a", [1, 10], [(12,)]),
        ("SELECT revision FROM v_revisions WHERE revision = ?", [np.int64(1)], [(1,)]),
        ("SELECT revision FROM v_revisions WHERE revision = ?", np.array([1], np.uint8), [(1,)]),
        ("SELECT revision FROM v_revisions WHERE revision < ?", [np.float32(1.5)], [(1,)]),
        ("SELECT name FROM v_nodes WHERE op = ?", [np.str_("Neg")], [("s/b",)]),
        ("SELECT count(*) FROM v_nodes WHERE stand_in = ?", [np.False_], [(2,)]),
        ("SELECT count(*) FROM v_nodes WHERE ?", [True], [(2,)]),
        ("SELECT count(*) FROM v_nodes WHERE ? IS NULL", [float("nan")], [(2,)]),
        ("SELECT count(*) FROM v_revisions WHERE time < ?", [datetime(2999, 1, 1, tzinfo=UTC)], [(1,)]),
        ("SELECT ?", [datetime(2026, 3, 1, 9, tzinfo=timezone(timedelta(hours=2)))], [("2026-03-01T07:00:00Z",)]),
        ("SELECT ?", [np.datetime64("2026-03-01T09:00", "ns")], [("2026-03-01T09:00:00Z",)]),
    ],
)
def test_parameters_mean_the_same_on_both_engines(store, load, query, parameters, rows):
    load("s/a", "s/b Neg s/a")
    assert store.sql(query, parameters) == rows


@pytest.mark.parametrize("parameters", [[], [1, 2], [2**63], ["a\0b"], ["\udc80"], [object()], "x", {"a": 1}])
def test_parameters_that_do_not_fit_are_refused_on_both_engines(store, parameters):
    with refused("bad_query"):
        store.sql("SELECT ?", parameters)


def test_a_prefix_covers_every_name_that_starts_with_it(load):
    last = "\U0010ffff"
    before_surrogates = "\ud7ff"
    names = ["s/a", f"s/{last}z", "s0", f"{last}{last}x", f"{before_surrogates}x", "\ue000"]
    view = load(*names).view()
    for prefix in ("s/", f"s/{last}", last, before_surrogates, "s"):
        assert [found.name for found in view.find(f"{prefix}*")] == [name for name in names if name.startswith(prefix)]
