"""Merging and pushing."""

import statistics

from graph import Setting, seconds
from ours import move, target

import gstore

ROUNDS = 5


def ten_edits(graph: gstore.Graph, scope: str, first_layer: int) -> None:
    """Two each of a device, an attribute, an op, a name and an inserted node, as ten commits."""
    for layer in (f"{scope}/layer_{number}" for number in (first_layer, first_layer + 1)):
        move(graph, f"{layer}/out")
        with graph.mutate() as m:
            m.set_attr(f"{layer}/dense/MatMul", "transpose_b", True)
        with graph.mutate() as m:
            m.set_op(f"{layer}/gate/Tanh", "Relu")
        with graph.mutate() as m:
            m.rename(f"{layer}/gate/axis", f"{layer}/gate/dimension")
        with graph.mutate() as m:
            m.rewire(f"{layer}/gate/Sigmoid", m.build(f"{layer}/gate/Neg", "Neg", f"{layer}/gate/Sigmoid"))


def merge_and_push(setting: Setting) -> dict[str, float]:
    """Each round has ten new edits on each side, half way up a tower."""
    store = gstore.open(target(setting))
    ours = store["net"].fork("ours", 1)
    theirs = ours.fork("theirs")
    other = gstore.open(setting.folder / "other.db")
    figures = {"fork, s": seconds(lambda: ours.fork("spare")), "first push, s": seconds(lambda: ours.push(other))}
    merges, pushes = [], []
    for turn in range(ROUNDS):
        ten_edits(ours, f"{setting.towers[0]}/encoder", 200 + 4 * turn)
        ten_edits(theirs, f"{setting.towers[0]}/encoder", 202 + 4 * turn)
        ours.push(other)
        merges.append(seconds(lambda: ours.merge(theirs)))
        pushes.append(seconds(lambda: ours.push(other)))
    for graph, scope in ((ours, "layer_250"), (theirs, "layer_260")):
        with graph.mutate() as m:  # this orders nodes that had no order, so the merge must search for a cycle
            m.add_control(f"{setting.towers[0]}/encoder/{scope}/out", f"{setting.towers[1]}/encoder/{scope}/out")
    figures["merge of an edge between two towers, ms"] = 1000 * seconds(lambda: ours.merge(theirs))
    return figures | {"merge, ms": 1000 * statistics.median(merges), "push, ms": 1000 * statistics.median(pushes)}
