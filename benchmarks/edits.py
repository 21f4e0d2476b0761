"""Large edits, hubs, and long histories."""

import statistics
from collections.abc import Callable

from graph import Setting, each, megabytes, seconds
from ours import edges, move, opened, target

import gstore
from gstore.proto import GraphDef

HUB, REVISIONS = 100_000, 100_000


def committing(graph: gstore.Graph, edit: Callable[[gstore.Mutation], object]) -> float:
    def work() -> None:
        with graph.mutate("Benchmark") as m:
            edit(m)

    return seconds(work)


def wide(setting: Setting) -> dict[str, float]:
    leaves = [{"name": f"leaf{i}", "op": "Neg", "input": ["source"]} for i in range(HUB)]
    sink = {"name": "sink", "op": "NoOp", "input": [f"^leaf{i}" for i in range(HUB)]}
    hubs = gstore.open(target(setting)).load("hubs", GraphDef(node=[{"name": "source", "op": "Const"}, *leaves, sink]))
    graph = opened(setting)
    nodes = graph.view().find(op="MatMul")[:HUB]
    committing(hubs, lambda m: (m.set_attr("source", "_k", 0), m.add_control("leaf0", "leaf1")))  # compiles statements
    return {
        f"one mutation that moves {len(nodes):,} nodes, s": committing(
            graph, lambda m: [m.set_device(n.name, "") for n in nodes]
        ),
        f"set an attribute of a node with {HUB:,} consumers, ms": 1000
        * committing(hubs, lambda m: m.set_attr("source", "_k", 1)),
        f"add a control input to a node that has {HUB:,}, ms": 1000
        * committing(hubs, lambda m: m.add_control("sink", "source")),
        f"rename a node with {HUB:,} consumers, s": committing(hubs, lambda m: m.rename("source", "origin")),
    }


def surgery(setting: Setting) -> dict[str, float]:
    towers = setting.towers
    others = [name for tower in towers[:-1] for name in (f"{tower}/logits", f"train/{tower}")]
    return {
        "rename_scope of one tower, s": committing(opened(setting), lambda m: m.rename_scope(towers[-1], "spare")),
        "prune one tower away, s": committing(opened(setting), lambda m: m.prune(others)),
        "prune all but one tower away, s": committing(opened(setting), lambda m: m.prune(others[:2])),
        "the diff of that revision, s": seconds(lambda: _last_diff(opened(setting))),
    }


def _last_diff(graph: gstore.Graph) -> gstore.Diff:
    return graph.diff(graph.head - 1, graph.head)


def history(setting: Setting) -> dict[str, float]:
    """Two stores that differ only in the length of their history, measured in turns so that noise hits both."""
    tower, figures = setting.towers[0], {}
    quiet, sources = f"{tower}/encoder/layer_1/out", [f"{tower}/encoder/layer_{n}/out" for n in (2, 3)]

    def churn(graph: gstore.Graph) -> None:
        """Edit, rewire and rename the same node."""
        number = graph.head
        with graph.mutate("Churn") as m:
            m.set_attr(f"hot{number % 2}", "_step", number)
            m.set_fanin(f"hot{number % 2}", 0, sources[number % 2])
            m.set_name(f"hot{number % 2}", f"hot{(number + 1) % 2}")

    def aged(revisions: int) -> gstore.Graph:
        graph = gstore.open(setting.folder / f"history-{revisions}.db").load("net", setting.file)
        with graph.mutate("Add") as m:
            m.build("hot0", "Neg", sources[0])
        for _ in range(revisions):
            churn(graph)
        return graph

    def read_hot(graph: gstore.Graph, behind: int) -> object:
        view = graph.view(graph.head - behind)
        return edges(view[f"hot{view.revision % 2}"]), [view[name].regular_fanouts for name in sources]

    young, old = aged(10), aged(REVISIONS)
    for title, work in {
        "read a node at the head": lambda graph: edges(graph.view()[quiet]),
        "log of a rarely edited node": lambda graph: graph.log(quiet),
        "blame of a rarely edited node": lambda graph: graph.blame(quiet),
        "read the hot node and its sources' fanouts": lambda graph: read_hot(graph, 0),
        "the same, ten revisions behind": lambda graph: read_hot(graph, 10),
        "the last ten entries of the hot node's log": lambda graph: graph.log(f"hot{graph.head % 2}", limit=10),
        "blame of the hot node": lambda graph: graph.blame(f"hot{graph.head % 2}"),
        "commit to the hot node": churn,
        "commit to another node": lambda graph: move(graph, setting.probe),
    }.items():
        rounds = [[each(work, [graph] * 20)["ms each"] for graph in (old, young)] for _ in range(9)]
        figures[f"{title}, {REVISIONS:,} revisions against 10"] = statistics.median(a / b for a, b in rounds)

    with gstore.open(setting.folder / "growth.db") as store:
        store.load("net", setting.file)
    before = megabytes(setting, "growth.db")
    with gstore.open(setting.folder / "growth.db") as store:
        for number, name in enumerate(setting.sample(1000)):
            committing(store["net"], lambda m: m.set_attr(name, "_step", number))  # noqa: B023
    return figures | {
        "bytes added by a one-attribute commit": (megabytes(setting, "growth.db") - before) * 2**20 / 1000
    }


def patterns(setting: Setting) -> dict[str, float]:
    def matching(pattern: str) -> float:
        view = opened(setting).view(1)
        return seconds(lambda: view.match(pattern)[0])

    figures = {
        "match of three nodes that every layer has, s": matching("Tanh(Split(_, MatMul(x, w))[1])"),
        "match of three nodes that every tenth has, s": matching("LoopCond(Greater(Sum(*_), _))"),
    }
    count = len(opened(setting).view().match("Sigmoid(x)"))
    took = committing(opened(setting), lambda m: m.rewrite("Sigmoid(x)", "Tanh(Neg(x))"))
    opened(setting).restore(1)
    return figures | {f"rewrite of {count:,} matches, ms each": 1000 * took / count}
