"""A lost index fails here. Work is counted, never timed."""

import re

from graphs import commit, graph_def

import gstore

# A search that fixes only these columns reads a whole body.
TOO_WIDE = re.compile(r"\((body=\?)( AND until=\?)?\)")


def everyday_work(graph):
    commit(
        graph, ("rename", "n5", "five"), ("set_attr", "n6", "k", 1), ("add_control", "n7", "n1"), ("add_node", "z", "X")
    )
    view = graph.view(graph.head - 1)
    node = view["n6"]
    node.regular_fanins, node.regular_fanouts, node.has_fanin("n5"), view.ancestors("n9", depth=3), view.find("n12*")
    [(each.regular_fanins, each.controlled_fanouts) for each in view.find("n299?")]
    graph.log("five"), graph.blame("n6"), graph.diff(graph.head - 1), graph.revert(graph.head)


def chain(length):
    return graph_def("n0", "n1", *(f"n{i} Neg n{i - 1} ^n{i - 2}" for i in range(2, length)))


def test_hot_statements_use_an_index(engine, store, raw, statements, postgres_plan):
    graph = store.load("g", chain(3000))
    statements.clear()
    everyday_work(graph)
    hot = {
        sql: values for sql, values, _ in statements if re.match(r"\(?SELECT|UPDATE", sql) and isinstance(values, dict)
    }
    assert len(hot) > 25
    for sql, values in hot.items():
        if engine == "sqlite":
            steps = [row[3] for row in raw.execute(f"EXPLAIN QUERY PLAN {sql}", values)]
            scans = [
                step for step in steps if step.startswith("SCAN") and "VIRTUAL" not in step and "graphs" not in step
            ]
            wide = [step for step in steps if TOO_WIDE.search(step) and "parts" not in step and "max(" not in sql]
            assert not scans + wide, sql
        elif "SELECT" in sql[:7]:
            plan = postgres_plan(sql, values)
            assert max(map(int, re.findall(r'"(?:Actual Rows|Rows Removed by Filter)": (\d+)', plan))) < 200, sql


def test_a_lookup_an_edit_and_a_diff_cost_the_same_in_a_large_graph(memory, steps):
    small, large = (memory.load(f"g{length}", chain(length)) for length in (120, 20_000))
    assert steps(lambda: large.view()["n50"].regular_fanouts) <= 1.2 * steps(
        lambda: small.view()["n50"].regular_fanouts
    )
    edit = "rename", "n5", "five"
    assert steps(lambda: commit(large, edit)) <= 1.2 * steps(lambda: commit(small, edit))
    assert steps(lambda: large.diff(1)) <= 1.2 * steps(lambda: small.diff(1))


def test_a_long_history_costs_nothing_near_the_head(steps):
    def churn(graph):
        old, new = f"hot{graph.head % 2}", f"hot{(graph.head + 1) % 2}"
        commit(
            graph,
            ("set_attr", old, "k", graph.head),
            ("set_fanin", old, 0, "ab"[graph.head % 2]),
            ("set_name", old, new),
        )

    def work(graph):
        for view in (graph.view(), graph.view(graph.head - 10)):
            assert (
                view[f"hot{view.revision % 2}"].regular_fanins and view["a"].regular_fanouts + view["b"].regular_fanouts
            )
        graph.log("a"), graph.blame("a"), graph.log(limit=3), churn(graph)

    counts = []
    for revisions in (12, 600):
        with gstore.open(":memory:") as store:
            graph = store.load("g", graph_def("a", "b", "hot1 Neg a"))
            for _ in range(revisions):
                churn(graph)
            counts.append(steps(lambda graph=graph: work(graph)))
    assert counts[1] <= 1.2 * counts[0]
