"""A lost index fails here. Work is counted, never timed."""

import re
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from checkpoints import checkpoint_of, noise, set_tensor, write_model
from graphs import commit, floats, graph_def

import gstore

# A search that fixes only these columns reads a whole body.
TOO_WIDE = re.compile(r"\((body=\?)( AND until=\?)?\)")
# Scans that cost nothing: of a list parameter or its ids, of the statement's own result, and of the smallest tables.
SMALL_SCAN = re.compile(r"VIRTUAL|SCAN named|CONSTANT ROW|(?i:subquery)|anon_|graphs|store_identity")


def everyday_work(graph):
    edits = [
        ("rename", "n5", "five"),
        ("set_attr", "n6", "_k", 1),
        ("add_control", "n7", "n1"),
        ("add_node", "z", "NoOp"),
    ]
    commit(graph, ("set_device", "n8", "/cpu:0"))
    commit(graph, *edits)
    view = graph.view(graph.head - 1)
    node = view["n6"]
    assert node.regular_fanins and node.regular_fanouts and node.has_fanin("n5")
    assert view.ancestors("n9", depth=3) and view.find("n12*")
    for each in view.find("n299?"):
        assert each.regular_fanins and len(each.controlled_fanouts) <= 1
    graph.log("five")
    graph.blame("n6")
    graph.diff(graph.head - 1)
    graph.revert(graph.head)


def chain(length):
    return graph_def("n0", "n1", *(f"n{i} Neg n{i - 1} ^n{i - 2}" for i in range(2, length)))


def costly_steps_on_sqlite(connection, sql, values):
    steps = [detail for *_, detail in connection.execute(f"EXPLAIN QUERY PLAN {sql}", values)]
    scans = [step for step in steps if step.startswith("SCAN") and not SMALL_SCAN.search(step)]
    if "max(" in sql:  # which reads only one end of a body
        return scans
    return scans + [step for step in steps if TOO_WIDE.search(step) and "parts" not in step]


def most_rows_in(plan):
    return max(map(int, re.findall(r'"(?:Actual Rows|Rows Removed by Filter)": (\d+)', plan)))


def test_hot_statements_use_an_index(engine, store, raw, statements, postgres_plan):
    graph = store.load("g", chain(3000))
    statements.clear()
    everyday_work(graph)
    assert_indexed(engine, raw, statements, postgres_plan, least=26)


def test_one_tensor_of_many_is_read_and_written_by_index(engine, store, raw, statements, postgres_plan, tmp_path):
    graph = store.load("g", write_model(tmp_path / "model", **{f"w{n}": noise(n, 2) for n in range(1000)}))
    statements.clear()
    assert checkpoint_of(graph).read("w500").tolist() == noise(500, 2).tolist()
    set_tensor(graph, "w7", noise(8, 2))
    assert any("blob_pieces.digest" in each.sql.partition("WHERE")[2] for each in statements)
    of_blobs = [each for each in statements if "FROM blob" in each.sql]
    assert_indexed(engine, raw, of_blobs, postgres_plan, least=5)


def assert_indexed(engine, raw, statements, postgres_plan, least):
    compiled = {each.sql: each.parameters for each in statements if isinstance(each.parameters, dict)}
    hot = {sql: values for sql, values in compiled.items() if re.match(r"\(?SELECT|UPDATE", sql)}
    assert len(hot) >= least
    for sql, values in hot.items():
        if engine == "sqlite":
            assert not costly_steps_on_sqlite(raw, sql, values), sql
        elif not sql.startswith("UPDATE"):  # explaining one would run it
            assert most_rows_in(postgres_plan(sql, values)) < 200, sql


def test_a_lookup_on_sqlite_is_one_statement_with_its_identity_check(tmp_path, before_statement):
    ran = []
    with gstore.open(tmp_path / "s.db") as store:
        view = store.load("g", chain(5)).view()
        with before_statement(lambda number, sql: ran.append(sql), action=None):
            assert view["n3"].op == "Neg"
    assert len(ran) == 1


def test_a_lookup_an_edit_and_a_diff_cost_the_same_in_a_large_graph(memory, steps):
    small = memory.load("small", chain(120))
    large = memory.load("large", chain(20_000))
    for work in (
        lambda graph: graph.view()["n50"].regular_fanouts,
        lambda graph: commit(graph, ("rename", "n5", "five")),
        lambda graph: graph.diff(1),
    ):
        assert steps(partial(work, large)) <= 1.2 * steps(partial(work, small))


@pytest.mark.slow
def test_a_long_history_costs_nothing_near_the_head(steps):
    def churn(graph):
        old = f"hot{graph.head % 2}"
        new = f"hot{(graph.head + 1) % 2}"
        source = "b" if graph.head % 2 else "a"
        commit(graph, ("set_attr", old, "_k", graph.head), ("set_fanin", old, 0, source), ("set_name", old, new))

    def work(graph):
        for view in (graph.view(), graph.view(graph.head - 10)):
            assert view[f"hot{view.revision % 2}"].regular_fanins
            assert view["a"].regular_fanouts + view["b"].regular_fanouts
        graph.log("a")
        graph.blame("a")
        graph.log(limit=3)
        churn(graph)

    def steps_after(revisions):
        with gstore.open(":memory:") as store:
            graph = store.load("g", graph_def(*floats("a Placeholder", "b Placeholder", "hot1 Neg a")))
            for _ in range(revisions):
                churn(graph)
            return steps(partial(work, graph))

    assert steps_after(600) <= 1.2 * steps_after(12)


def hub_of(store, fan_in, prefix):
    """A node that reads, or with the prefix "^" waits for, many identities."""
    names = [f"n{i}" for i in range(fan_in)]
    hub = " ".join(["hub Foo", *(prefix + name for name in names)])
    return store.load(f"g{fan_in}", graph_def("x Placeholder", *(f"{name} Identity x" for name in names), hub))


@pytest.mark.parametrize("prefix", ["", "^"])
def test_a_bypass_and_the_diff_of_a_device_cost_the_same_at_any_fan_in(memory, steps, prefix):
    def work(graph):
        commit(graph, ("set_device", "hub", "/cpu:0"))
        assert [change.field for change in graph.diff(1).nodes[0].changes] == ["device"]
        commit(graph, ("bypass", "n3"), check=prefix == "^")  # the check of a node reads all its regular inputs

    small, large = hub_of(memory, 50, prefix), hub_of(memory, 5000, prefix)
    assert steps(partial(work, large)) <= 1.2 * steps(partial(work, small))
    assert prefix + "x" in large.view()["hub"].inputs


@pytest.mark.parametrize("view", ["v_nodes", "v_edges", "v_attrs"])
def test_a_query_of_one_graph_on_sqlite_does_not_read_the_others(tmp_path, view):
    with gstore.open(tmp_path / "s.db"), closing(sqlite3.connect(tmp_path / "s.db")) as connection:
        plan = connection.execute(f"EXPLAIN QUERY PLAN SELECT * FROM {view} WHERE graph = 'small'")
        assert {step for *_, step in plan if step.startswith("SCAN")} <= {f"SCAN {view}"}


@pytest.mark.parametrize(
    ("view", "column"), [("v_nodes", "name"), ("v_edges", "consumer"), ("v_edges", "source"), ("v_attrs", "node")]
)
@pytest.mark.parametrize("name", ["n5", "six"])
def test_a_query_by_name_on_sqlite_costs_the_same_in_a_large_graph(tmp_path, view, column, name):
    def steps_with(length):
        with gstore.open(tmp_path / f"{length}.db") as store:
            graph = store.load("g", chain(length))
            commit(graph, *(("set_attr", node, "_k", 1) for node in ("n5", "n6")))
            commit(graph, ("rename", "n6", "six"))
        taken = []
        with closing(sqlite3.connect(tmp_path / f"{length}.db")) as connection:
            connection.set_progress_handler(lambda: taken.append(1), 1)
            assert connection.execute(f"SELECT * FROM {view} WHERE {column} = ?", [name]).fetchall()
        return len(taken)

    assert steps_with(2000) <= 1.2 * steps_with(20)


def test_a_name_leads_to_its_node_of_each_revision_as_it_passes_between_nodes(store):
    graph = store.load("g", graph_def("s/a First", "s/b Second"))
    commit(graph, ("rename", "s/a", "s/c"), check=False)
    commit(graph, ("rename", "s/b", "s/a"), check=False)
    commit(graph, ("rename", "s/a", "s/b"), ("rename", "s/c", "s/a"), check=False)
    by_revision = {
        1: {"s/a": "First", "s/b": "Second"},
        2: {"s/c": "First", "s/b": "Second"},
        3: {"s/c": "First", "s/a": "Second"},
        4: {"s/a": "First", "s/b": "Second"},
    }
    for revision, ops in by_revision.items():
        view = graph.view(revision)
        assert {name: view[name].op for name in ("s/a", "s/b", "s/c") if name in view} == ops
        assert sorted((node.name, node.op) for node in view.find("s/*")) == sorted(ops.items())
    assert [entry.number for entry in graph.log("s/c")] == [4, 2, 1]


def test_a_lookup_by_name_does_not_read_the_history_of_other_nodes(engine, store, raw, statements, postgres_plan):
    graph = store.load("g", chain(3000))  # after which PostgreSQL believes that no row is closed
    commit(graph, *(("rename", f"n{i}", f"m{i}") for i in range(100, 350)))
    statements.clear()
    assert graph.view(1)["n50"].regular_fanouts and graph.view()["n50"].controlled_fanouts
    by_name = [each for each in statements if "names" in each.parameters]
    assert_indexed(engine, raw, by_name, postgres_plan, least=1)


def test_the_last_entries_of_a_busy_nodes_log_take_as_few_rows_in_a_long_history(memory, statements):
    def rows_after(revisions):
        graph = memory.load(f"g{revisions}", graph_def(*floats("a Placeholder", "b Placeholder", "hot Neg a")))
        for number in range(revisions):
            edit = ("set_attr", "hot", "_k", number) if number % 3 else ("set_fanin", "hot", 0, "ba"[number % 2])
            commit(graph, edit)
        for limit in (0, 1, 5, 10**30):
            assert graph.log("hot", limit=limit) == graph.log("hot")[:limit]
        statements.clear()
        graph.log("hot", limit=5)
        return sum(len(each.rows) for each in statements)

    assert rows_after(150) == rows_after(30)


def library_of(count):
    def function(number):
        ends = {"input_arg": [{"name": "a", "type": 1}], "output_arg": [{"name": "r", "type": 1}]}
        nodes = [{"name": f"b{i}", "op": "Relu", "input": ["a"] + ["^b0"] * (i > 0)} for i in range(1 + number % 3)]
        return {"signature": {"name": f"f{number}", **ends}, "node_def": nodes, "ret": {"r": "b0:activations:0"}}

    return gstore.proto.GraphDef(library={"function": list(map(function, range(count)))})


def test_many_functions_are_read_with_no_more_statements_than_a_few(store, statements):
    def statements_for(count):
        original = library_of(count)
        graph = store.load(f"g{count}", original)
        with graph.mutate() as m:
            m.function("f20").remove("b1")
            m.function("f23").sort()
        statements.clear()
        assert graph.view(1).to_graph_def() == original
        ran = len(statements)
        exported = graph.view().to_graph_def().library.function
        assert [node.name for node in exported[20].node_def] == ["b0", "b2"]
        assert [node.name for node in exported[23].node_def] == [
            name for name in graph.view(1).functions["f23"].topological_order() if name.startswith("b")
        ]
        return ran

    assert statements_for(200) == statements_for(30)
    assert store.verify()
