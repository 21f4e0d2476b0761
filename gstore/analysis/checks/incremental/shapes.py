"""Following a change of shapes downstream in the main graph, for as long as the shapes differ.

A region of nodes is inferred from the shapes that its inputs had before. If no shape changes at the region's lower
edge, none changes beyond it. Otherwise the region grows.
"""

from collections.abc import Collection, Iterator

from gstore.analysis.checks.incremental.body_change import Altered, BodyChange, Budget, OverBudget
from gstore.analysis.checks.incremental.frames import ROOT, NearbyFrames
from gstore.analysis.checks.incremental.knowledge import ShapesById
from gstore.analysis.checks.incremental.upstream_shapes import UpstreamShapes
from gstore.analysis.checks.shapes import pass_findings
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.kinds import keeps_any_shape, runs_functions
from gstore.analysis.shapes.passes import Pass
from gstore.core import attr_sets
from gstore.core.columns import Columns
from gstore.core.errors import Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.annotations import OUTPUT_SHAPES, has_annotation
from gstore.tf.ops import families
from gstore.tf.state import State


def reshaped_nodes(change: BodyChange) -> set[int]:
    """Return the ids of the changed nodes that may have new shape findings, or may give other shapes than before."""
    state = change.new_state
    found = change.rewired(with_controls=False)
    found.update(node for node, pair in change.altered.items() if not _is_shape_neutral(state, pair))
    found.update(node for node, row in change.added.items() if has_annotation(row.attrs) or not keeps_any_shape(row.op))
    return found


def _is_shape_neutral(state: State, pair: Altered) -> bool:
    """Return whether an altered node is sure to give the same shapes, whatever its inputs are."""
    old, new = pair
    was, now = attr_sets.values_of(old.attrs), attr_sets.values_of(new.attrs)
    if was.get(OUTPUT_SHAPES) != now.get(OUTPUT_SHAPES) or old.stand_in or new.stand_in:
        return False
    changed_keys = {key for key in was.keys() | now.keys() if was.get(key) != now.get(key)}
    if old.op == new.op and all(key.startswith("_") for key in changed_keys):
        return not runs_functions(state, new.op)  # a call passes such attributes on to its function
    return all(keeps_any_shape(row.op) and _gives_floats(state, row) for row in pair)


def _gives_floats(state: State, row: NodeRow) -> bool:
    """Return whether a node's first output is of a floating type, whose values inference does not follow."""
    outputs = state.ops.outputs(row.op, row.attrs)
    dtype = outputs.dtype(0) if outputs else None
    return dtype is not None and dtype.is_floating


class ChangedRegion:
    """The nodes of the main graph that a change of shapes reaches.

    Making one raises OverBudget if the whole model must be inferred: the region is large, or it calls a function.
    """

    def __init__(self, change: BodyChange, seeds: set[int], known: ShapesById) -> None:
        self._change = change
        self._old = UpstreamShapes(change.old_state, known)
        self._new_inference = Inference(change.new_state, {})
        self._budget = Budget(change.after)
        self._frames = NearbyFrames(change.before, self._budget)
        self._rows: dict[int, NodeRow] = {}
        self._add(seeds)
        self._pass = self._grow()

    def findings(self, state: State) -> Iterator[Fault]:
        """Yield the region's shape findings, in the state before the change or in the one after it."""
        if state is self._change.new_state:
            inferred, rows = self._pass, list(self._rows.values())
        else:
            rows = self._change.before.numbered(self._rows)
            inferred = self._infer(state, self._old.inference, rows)
        names = {row.name for row in rows}
        return (fault for fault in pass_findings(inferred) if fault.nodes[0] in names)

    def new_shapes(self) -> ShapesById:
        """Return the shapes that the region's nodes have after the change."""
        by_id = zip(self._pass.plan.columns.ids.tolist(), self._pass.outputs, strict=True)
        return {node: outputs or () for node, outputs in by_id if node in self._rows}

    def _grow(self) -> Pass:
        """Extend the region until no shape changes at its lower edge, and return the pass through it."""
        levels = 1
        self._close_loops(list(self._rows.values()))
        while True:
            self._budget.spend(len(self._rows))
            self._pass = self._infer(self._change.new_state, self._new_inference, list(self._rows.values()))
            level = self._add(self._consumers(self._with_other_shapes()))
            if not level:
                return self._pass
            added = list(level)
            for _ in range(levels - 1):  # doubling keeps a long walk from inferring the region again at each level
                level = self._add(self._consumers(level))
                added += level
            self._close_loops(added)
            levels *= 2

    def _add(self, ids: Collection[int]) -> list[NodeRow]:
        """Add nodes to the region, with the added nodes that they read. Return those that it lacked."""
        change = self._change
        found = []
        while missing := set(ids) - self._rows.keys():
            self._budget.spend(len(missing))
            rows = change.after.numbered(missing)
            if any(runs_functions(change.new_state, row.op) for row in rows):
                raise OverBudget
            self._rows.update((row.id, row) for row in rows)
            found += rows
            names = {edge.src for node in missing for edge in change.new_inputs.get(node, ()) if not edge.is_control}
            ids = [row.id for row in change.after.named(names) if row.id in change.added] if change.added else []
        return found

    def _consumers(self, rows: Collection[NodeRow]) -> set[int]:
        """Return the ids of the nodes that read these."""
        return {edge.dst for edge, _ in self._change.after.fanouts([row.name for row in rows], control=False)}

    def _with_other_shapes(self) -> list[NodeRow]:
        """Return the region's old nodes whose shapes differ from those that they had before."""
        old_rows = self._change.before.numbered(self._rows.keys() - self._change.added.keys())
        self._old.learn(old_rows)
        new_shapes = self.new_shapes()
        return [self._rows[row.id] for row in old_rows if new_shapes[row.id] != self._old.known[row.id]]

    def _close_loops(self, rows: list[NodeRow]) -> None:
        """Add the rest of each while loop that one of these nodes is in, since a loop's shapes depend on themselves."""
        change = self._change
        old_rows = change.before.numbered([row.id for row in rows if row.id not in change.added])
        if not old_rows or not change.before.may_have_ops(families.NEXT_ITERATION):
            return
        in_loops = [self._rows[row.id] for row in old_rows if self._frames.passed_on_by(row) != ROOT]
        walked = {row.id for row in in_loops}
        while in_loops:
            consumers = self._consumers(in_loops) - walked
            walked |= consumers
            self._add(consumers)
            in_loops = [self._rows[node] for node in consumers if not self._leaves_all_loops(self._rows[node])]

    def _leaves_all_loops(self, row: NodeRow) -> bool:
        """Return whether a node is the Exit of an outermost loop."""
        old_rows = self._change.before.numbered([row.id]) if row.op in families.EXIT else []
        return any(self._frames.passed_on_by(old) == ROOT for old in old_rows)

    def _infer(self, state: State, inference: Inference, rows: list[NodeRow]) -> Pass:
        """Infer some nodes of a state, from the shapes that the other nodes which they read had before the change."""
        body = state.body(MAIN)
        edges = body.fanins([row.id for row in rows], control=False)
        outside = body.named({edge.src for edge in edges} - {row.name for row in rows})
        self._old.learn(self._change.before.numbered([row.id for row in outside if row.id not in self._old.known]))
        given = {position: self._old.known[row.id] for position, row in enumerate(outside)}
        return inference.of_columns(MAIN, Columns.of(outside + rows, edges), given)
