"""gstore's side of the writing jobs. Each run has a store of its own, and only the job itself is timed."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ours
from edits import committing
from graph import Setting, each_after_first, racing, seconds

import gstore


@contextmanager
def spare_graph(setting: Setting) -> Iterator[gstore.Graph]:
    """Yield the graph as it was loaded, in a store that is newly opened, so that nothing is cached."""
    if setting.postgres:
        with gstore.open(ours.target(setting)) as store:
            store["net"].fork("spare", 1)
        with gstore.open(ours.target(setting)) as store:
            yield store["spare"]
            store.drop("spare")
        return
    with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
        path = Path(folder, "spare.db")
        with gstore.open(ours.target(setting)) as store:
            store.copy(path)
        with gstore.open(path) as store:
            yield store["net"]


def timed_mutation(setting: Setting, edit: Callable[[gstore.Mutation], object]) -> dict[str, float]:
    with spare_graph(setting) as graph:
        return {"seconds": committing(graph, edit)}


def commit(setting: Setting) -> dict[str, float]:
    with spare_graph(setting) as graph:
        return each_after_first(lambda name: ours.move(graph, name), setting.sample(300))


def insert(setting: Setting) -> dict[str, float]:
    def add_after(source: str, name: str) -> None:
        with graph.mutate("Add") as m:
            m.build(name, "Relu", source)

    with spare_graph(setting) as graph:
        return each_after_first(lambda names: add_after(*names), setting.additions(300))


def move_each(graph: gstore.Graph, names: list[str]) -> None:
    """Commit once for each node, as one of several writers."""
    for name in names:
        ours.move(graph, name)


def writers(setting: Setting) -> dict[str, float]:
    with spare_graph(setting) as graph:
        return racing(move_each, graph, setting)


def move(setting: Setting) -> dict[str, float]:
    return timed_mutation(setting, ours.move_products)


def diff(setting: Setting) -> dict[str, float]:
    with spare_graph(setting) as graph:
        committing(graph, ours.move_products)
        return {"seconds": seconds(lambda: str(graph.diff(graph.head - 1))[0])}


def build(setting: Setting) -> dict[str, float]:
    def add_chain(m: gstore.Mutation) -> None:
        for source, name in setting.chain():
            m.add_node(name, "Relu", [source], attrs={"T": gstore.DType.FLOAT})

    return timed_mutation(setting, add_chain)


def extract(setting: Setting) -> dict[str, float]:
    return timed_mutation(setting, lambda m: m.extract([setting.output]))


def fork(setting: Setting) -> dict[str, float]:
    with spare_graph(setting) as graph:
        return {"seconds": seconds(lambda: graph.fork(f"fork_{uuid.uuid4().hex}"))}
