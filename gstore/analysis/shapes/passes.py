"""One pass of inference through a body, for one set of arguments."""

import heapq
from collections.abc import Collection, Container, Generator, Sequence
from functools import reduce

import numpy as np

from gstore.analysis.shapes import functional, kinds, shape_info
from gstore.analysis.shapes.functional import FunctionQuery, FunctionResult, ShapeMismatch
from gstore.analysis.shapes.kinds import InferredOutputs, Kind, ShapeInfos
from gstore.analysis.shapes.plan import Plan
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, ShapeInfo
from gstore.core.arrays import adjacency, inverse
from gstore.tf.ops import families
from gstore.tf.state import State

PassGenerator = Generator[FunctionQuery, FunctionResult, None]


class Pass:
    """One pass of inference through a body. `outputs` has what is known of each node's outputs, by position.

    A node's annotation adds to what its rule gives, unless the node is dirty. An edited node is dirty, and so are the
    nodes downstream, up to one that is found to have kept its shape. If that shape has unknown sizes, the nodes after
    it are dirty too, but only those that have a rule: they may have been annotated with more than that shape says.
    """

    def __init__(self, state: State, plan: Plan, edited: Container[int]) -> None:
        """Prepare a pass. `edited` holds the ids of the nodes whose shapes an edit may have changed."""
        self._state = state
        self._edited = edited
        self.plan = plan
        self.outputs: list[ShapeInfos | None] = [None] * len(plan.columns)
        self.dirty: set[int] = set()  # the nodes whose annotations are ignored
        self.changed: set[int] = set()  # the dirty nodes that make all their consumers dirty
        self._maybe_changed: set[int] = set()  # the nodes that make their consumers dirty if those have a rule
        self.mismatches: dict[int, Collection[ShapeMismatch]] = {}

    def set_arguments(self, arguments: ShapeInfos, changed: Sequence[bool], declared: Sequence[ShapeInfo]) -> None:
        """Set a function's arguments. The shapes that its header declares count as their annotation."""
        for node, info, is_changed, annotated in zip(self.plan.arguments, arguments, changed, declared, strict=True):
            if is_changed:
                self.dirty.add(node)
                self.changed.add(node)
            else:
                info = kinds.refined(info, annotated.dims)
                element = kinds.refined(ShapeInfo(info.element), annotated.element)
                info = info._replace(element=element.dims)
            self.outputs[node] = (info,)

    def inputs(self, node: int) -> ShapeInfos:
        """Return what is known so far of a node's regular inputs."""
        plan = self.plan
        found = []
        for edge in range(plan.starts[node], plan.starts[node + 1]):
            outputs = self.outputs[plan.sources[edge]]
            port = plan.ports[edge]
            found.append(outputs[port] if outputs and port < len(outputs) else UNKNOWN)
        return tuple(found)

    def answer(self) -> FunctionResult:
        """Return the function's results and mismatches, once the pass has run."""
        results = tuple(next(iter(self.inputs(node)), UNKNOWN) for node in self.plan.results)
        is_changed = not self.dirty.isdisjoint(self.plan.results)
        mismatches = frozenset(mismatch for of_node in self.mismatches.values() for mismatch in of_node)
        return FunctionResult(results, is_changed, mismatches)

    def run(self) -> PassGenerator:
        """Infer every node in order, yielding a query for each function that a node runs."""
        plan = self.plan
        for node in plan.order:
            if self.outputs[node] is not None:  # it is an argument, or was given
                continue
            kind = plan.kinds[node]
            if kind.runs_functions:
                yield from self._evaluate_caller(node, kind)
            else:
                self._evaluate(node, kind)
        if plan.has_loops:
            yield from self._widen_loops()

    def _evaluate(self, node: int, kind: Kind) -> None:
        """Infer a node that runs no function, and record its outputs and any mismatch."""
        outputs = self._merge(node, kind) if kind.op in families.MERGE else kind.by_rule(self.inputs(node))
        if outputs.mismatch:
            self.mismatches[node] = [
                ShapeMismatch(self.plan.body, self.plan.columns.names[node], kind.op, outputs.mismatch)
            ]
        self._record(node, kind, outputs.infos, runs_a_change=False)

    def _evaluate_caller(self, node: int, kind: Kind) -> PassGenerator:
        """Infer a node that runs functions, and record its outputs and the mismatches in those functions."""
        sources = self.plan.sources_of(node)
        changed = tuple(source in self.changed or source in self._maybe_changed for source in sources)
        answer = yield from functional.infer_outputs(self._state, kind, self.inputs(node), changed)
        mismatches = answer.mismatches
        if problem := functional.selector_problem(kind, self.inputs(node)):
            mismatches |= {ShapeMismatch(self.plan.body, self.plan.columns.names[node], kind.op, problem)}
        if mismatches:
            self.mismatches[node] = mismatches
        self._record(node, kind, kind.checked(answer.results or ()).infos, answer.is_changed)

    def _record(self, node: int, kind: Kind, inferred: ShapeInfos, runs_a_change: bool) -> None:
        """Record a node's outputs, and whether its consumers are dirty. Its annotation counts unless it is dirty."""
        follows_no_edit = not (self._edited or self.dirty or runs_a_change)
        if follows_no_edit:
            self.outputs[node] = kind.refined(inferred)
            return
        is_edited = bool(self._edited) and self.plan.columns.ids.item(node) in self._edited
        sources = self.plan.sources_of(node) if self.changed or self._maybe_changed else ()
        reads_a_change = not self.changed.isdisjoint(sources)
        reads_maybe_changed = not self._maybe_changed.isdisjoint(sources)
        follows_a_change = runs_a_change or reads_a_change
        is_dirty = is_edited or follows_a_change or (reads_maybe_changed and kind.has_rule) or node in self.dirty
        if not is_dirty:
            self.outputs[node] = kind.refined(inferred)
            if reads_maybe_changed:
                self._maybe_changed.add(node)
            return
        self.outputs[node] = inferred
        self.dirty.add(node)
        matches_annotation = kind.annotation == tuple(info.dims for info in inferred) and kind.annotation_suffices()
        if is_edited or (follows_a_change and not matches_annotation):
            self.changed.add(node)
        elif not matches_annotation or any(info.elements is None for info in inferred):
            self._maybe_changed.add(node)

    def _merge(self, node: int, kind: Kind) -> InferredOutputs:
        """Infer a Merge, which gives any one of its inputs.

        In a loop, what it gave in earlier iterations counts too.
        """
        inputs = zip(self.plan.sources_of(node), self.inputs(node), strict=True)
        known = [
            info for source, info in inputs if self.outputs[source] is not None or not self._is_next_iteration(source)
        ]
        known += (self.outputs[node] or ())[:1]
        value = reduce(shape_info.either, known) if known else UNKNOWN
        return kind.checked([value, SCALAR][: kind.count])

    def _is_next_iteration(self, source: int) -> bool:
        """Return whether a node is a NextIteration, whose edge leads back to the start of its loop."""
        return self.plan.kinds[source].op in families.NEXT_ITERATION

    def _state_of(self, node: int) -> object:
        """Return all that a node's consumers depend on, to tell whether inferring it again changed anything."""
        return self.outputs[node], node in self.changed, node in self._maybe_changed

    def _widen_loops(self) -> PassGenerator:
        """Infer the version 1 loops again, until their shapes hold in every iteration.

        The first time through, each Merge knew only the value that enters its loop.
        """
        plan = self.plan
        edges = plan.columns.edges.take(~plan.columns.edges.is_control)
        starts, consumers = adjacency(len(plan.columns), edges.src, edges.dst)
        ranks = inverse(np.array(plan.order), len(plan.columns)).tolist()
        waiting = set(np.flatnonzero(plan.columns.is_op(families.MERGE)).tolist())
        queue = sorted(ranks[node] for node in waiting)
        while queue:
            node = plan.order[heapq.heappop(queue)]
            waiting.remove(node)
            before = self._state_of(node)
            self.mismatches.pop(node, None)
            kind = plan.kinds[node]
            if kind.runs_functions:
                yield from self._evaluate_caller(node, kind)
            else:
                self._evaluate(node, kind)
            if before != self._state_of(node):
                for consumer in set(consumers[starts[node] : starts[node + 1]]) - waiting:
                    closes_a_cycle = ranks[consumer] <= ranks[node] and plan.kinds[consumer].op not in families.MERGE
                    if closes_a_cycle:  # only a Merge widens shapes, so going round any other cycle may never end
                        continue
                    waiting.add(consumer)
                    heapq.heappush(queue, ranks[consumer])
