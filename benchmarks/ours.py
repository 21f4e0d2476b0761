"""Loading and reading with gstore, at its default settings."""

import random
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from graph import Setting, each, megabytes, seconds

import gstore


def target(setting: Setting) -> str:
    if setting.postgres:
        return f"{setting.postgres}{'&' if '?' in setting.postgres else '?'}dbname=gstore_benchmark_{setting.nodes}"
    return str(setting.folder / "gstore.db")


def opened(setting: Setting) -> gstore.Graph:
    return gstore.open(target(setting))["net"]


def empty_store(setting: Setting) -> None:
    for file in setting.folder.glob("gstore.db*"):
        file.unlink()
    if setting.postgres:
        import psycopg

        with psycopg.connect(setting.postgres, autocommit=True) as server:
            server.execute(f"DROP DATABASE IF EXISTS gstore_benchmark_{setting.nodes}")
            server.execute(f"CREATE DATABASE gstore_benchmark_{setting.nodes}")


def disk_megabytes(setting: Setting) -> float:
    if not setting.postgres:
        return megabytes(setting, "gstore.db")
    with gstore.open(target(setting)) as store:
        return store.sql("SELECT pg_database_size(current_database())")[0][0] / 2**20


def load(setting: Setting) -> dict[str, float]:
    empty_store(setting)
    with gstore.open(target(setting)) as store:
        store.load("net", setting.file)
    return {"disk MB": disk_megabytes(setting)}


def edges(node: gstore.Node) -> object:
    return node.op, node.regular_fanins, node.controlling_fanins, node.regular_fanouts, node.controlled_fanouts


def first_answer(setting: Setting) -> None:
    assert opened(setting).view()[setting.probe].regular_fanouts


def lookup(setting: Setting) -> dict[str, float]:
    view = opened(setting).view()
    return each(lambda name: edges(view[name]), setting.sample(3000))


def order(setting: Setting) -> None:
    assert opened(setting).view(1).topological_order()


def frames(setting: Setting) -> None:
    assert opened(setting).view(1).frames()[f"{setting.towers[0]}/encoder/layer_9/while/Merge"].name


def export(setting: Setting) -> None:
    opened(setting).view(1).export(setting.folder / "exported.pb")


def summary(setting: Setting) -> None:
    assert opened(setting).view(1).summary().outputs


def visit(setting: Setting) -> None:
    assert sum(1 for node in opened(setting).view(1).values() if edges(node))


def fork(setting: Setting) -> None:
    opened(setting).fork("fork", 1)


def move_products(m: gstore.Mutation) -> None:
    for node in m.view.find(op="MatMul"):
        m.set_device(node, "/cpu:1")


def move_many(setting: Setting) -> None:
    """After `fork`."""
    with gstore.open(target(setting))["fork"].mutate("Move") as m:
        move_products(m)


def extract(setting: Setting) -> None:
    """After `fork`."""
    with gstore.open(target(setting))["fork"].mutate("Extract") as m:
        m.extract([setting.output])


def move(graph: gstore.Graph, name: str) -> None:
    with graph.mutate("Move") as m:
        m.set_device(name, f"/cpu:{uuid.uuid4().int % 1000}" if m.view[name].device == "/cpu:1" else "/cpu:1")


def commit(setting: Setting) -> dict[str, float]:
    graph = opened(setting)
    move(graph, setting.probe)  # the first edit also imports what editing needs
    return each(lambda name: move(graph, name), setting.sample(300))


def insert(setting: Setting) -> dict[str, float]:
    def add_after(name: str) -> None:
        with graph.mutate("Add") as m:
            m.build(f"{name}/{uuid.uuid4().hex}", "Relu", name)

    graph = opened(setting)
    add_after(setting.probe)
    return each(add_after, setting.sample(300))


def neighbour_diff(setting: Setting) -> dict[str, float]:
    graph = opened(setting)
    for name in setting.sample(50):
        move(graph, name)
    graph.diff(graph.head - 1)
    return each(lambda number: graph.diff(number - 1, number), random.choices(range(2, graph.head + 1), k=500))


def command(setting: Setting, *arguments: str) -> float:
    line = [sys.executable, "-m", "gstore", "--store", target(setting), *arguments]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def queries(setting: Setting) -> dict[str, float]:
    def cold(**tests: object) -> float:
        view = opened(setting).view()
        return seconds(lambda: view.find(**tests)[0])

    view, tower = opened(setting).view(), setting.towers[0]
    with tempfile.TemporaryDirectory() as folder:
        drawn = command(setting, "draw", "net", setting.probe, "-o", str(Path(folder, "around.svg")))
    return {
        "find by op (1 node in 130), s": cold(op="LoopCond"),
        "find by name prefix (one tower), s": cold(name=f"{tower}/*"),
        "find by device (1 node in 6), s": cold(device=""),
        "find by attribute (1 node in 13), s": cold(attrs={"num_split": 2}),
        "ancestors of one tower's output, s": seconds(lambda: view.ancestors(f"{tower}/logits")),
        "every node with its edges, s": seconds(lambda: sum(1 for node in view.values() if edges(node))),
        "gstore info, s": command(setting, "info", "net"),
        "gstore draw, two hops to SVG, s": drawn,
        "gstore --help, s": min(command(setting, "--help") for _ in range(5)),
    }


def structure(setting: Setting) -> dict[str, float]:
    return {f"gstore repeats --scopes on {setting.nodes:,} nodes, s": command(setting, "repeats", "net", "--scopes")}


def shapes(setting: Setting) -> dict[str, float]:
    view = opened(setting).view(1)
    known = sum(shape.dims is not None for node in view.values() for shape in node.output_shapes)
    return {"tensors of known rank": known}
