"""One pass of inference through a body, for one set of arguments."""

import heapq
from collections.abc import Collection, Container, Generator, Sequence
from functools import reduce

import numpy as np

from gstore.analysis.shapes import functional, kinds, shape_info
from gstore.analysis.shapes.functional import Answer, Misfit, Question
from gstore.analysis.shapes.kinds import Facts, InferredOutputs, Kind
from gstore.analysis.shapes.plan import Plan
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, ShapeInfo
from gstore.core.arrays import adjacency, inverse
from gstore.tf.ops import families
from gstore.tf.state import State

Steps = Generator[Question, Answer, None]


class Pass:
    """`facts` has each node's, by position.

    An annotation adds to what the rules give, unless it is in doubt: that of an edited node is, and so are those
    downstream, up to a node that is found to have kept its shape. If that shape has unknown sizes, the doubt goes on,
    but only for ops that have a rule: what follows may have been annotated with more than it says.
    """

    def __init__(self, state: State, plan: Plan, edited: Container[int]) -> None:
        """`edited` holds the ids of the nodes whose shapes an edit may have changed."""
        self._state = state
        self._edited = edited
        self.plan = plan
        self.facts: list[Facts | None] = [None] * len(plan.columns)
        self.doubted: set[int] = set()  # the nodes whose annotations were set aside
        self.changed: set[int] = set()  # those of them that put all their consumers in doubt
        self._unsure: set[int] = set()  # the nodes that put in doubt their consumers with a rule
        self.misfits: dict[int, Collection[Misfit]] = {}

    def give(self, arguments: Facts, changed: Sequence[bool], declared: Sequence[ShapeInfo]) -> None:
        """Set a function's arguments. What its header declares of them counts as their annotation."""
        for node, fact, is_changed, noted in zip(self.plan.arguments, arguments, changed, declared, strict=True):
            if is_changed:
                self.doubted.add(node)
                self.changed.add(node)
            else:
                fact = kinds.refined(fact, noted.dims)
                fact = fact._replace(element=kinds.refined(ShapeInfo(fact.element), noted.element).dims)
            self.facts[node] = (fact,)

    def inputs(self, node: int) -> Facts:
        plan = self.plan
        found = []
        for edge in range(plan.starts[node], plan.starts[node + 1]):
            outputs = self.facts[plan.sources[edge]]
            port = plan.ports[edge]
            found.append(outputs[port] if outputs and port < len(outputs) else UNKNOWN)
        return tuple(found)

    def answer(self) -> Answer:
        """What the body gives its caller."""
        results = tuple(next(iter(self.inputs(node)), UNKNOWN) for node in self.plan.results)
        is_changed = not self.doubted.isdisjoint(self.plan.results)
        return Answer(results, is_changed, frozenset(misfit for each in self.misfits.values() for misfit in each))

    def run(self) -> Steps:
        plan = self.plan
        for node in plan.order:
            kind = plan.kinds[node]
            if kind.runs_functions:
                yield from self._follow(node, kind)
            elif self.facts[node] is None:
                self._evaluate(node, kind)
        if plan.has_loops:
            yield from self._go_round_loops()

    def _evaluate(self, node: int, kind: Kind) -> None:
        outcome = self._merge(node, kind) if kind.op in families.MERGE else kind.by_rule(self.inputs(node))
        if outcome.mismatch:
            self.misfits[node] = [Misfit(self.plan.body, self.plan.columns.names[node], kind.op, outcome.mismatch)]
        self._settle(node, kind, outcome.facts, runs_a_change=False)

    def _follow(self, node: int, kind: Kind) -> Steps:
        changed = tuple(source in self.changed or source in self._unsure for source in self._sources(node))
        answer = yield from functional.follow(self._state, kind, self.inputs(node), changed)
        if answer.misfits:
            self.misfits[node] = answer.misfits
        self._settle(node, kind, kind.checked(answer.results or ()).facts, answer.is_changed)

    def _sources(self, node: int) -> Sequence[int]:
        return self.plan.sources[self.plan.starts[node] : self.plan.starts[node + 1]]

    def _settle(self, node: int, kind: Kind, inferred: Facts, runs_a_change: bool) -> None:
        """Keep a node's facts, with its annotation unless that is in doubt, and hand the doubt on."""
        is_edited = bool(self._edited) and self.plan.columns.ids.item(node) in self._edited
        reads_a_change = bool(self.changed) and not self.changed.isdisjoint(self._sources(node))
        is_unsure = bool(self._unsure) and not self._unsure.isdisjoint(self._sources(node))
        follows_a_change = runs_a_change or reads_a_change
        is_in_doubt = is_edited or follows_a_change or (is_unsure and kind.has_rule) or node in self.doubted
        if not is_in_doubt:
            self.facts[node] = kind.refined(inferred)
            if is_unsure:
                self._unsure.add(node)
            return
        self.facts[node] = inferred
        self.doubted.add(node)
        is_as_noted = kind.annotation == tuple(fact.dims for fact in inferred) and kind.is_all_in_annotation()
        if is_edited or (follows_a_change and not is_as_noted):
            self.changed.add(node)
        elif not is_as_noted or any(fact.elements is None for fact in inferred):
            self._unsure.add(node)

    def _merge(self, node: int, kind: Kind) -> InferredOutputs:
        """A Merge gives any of its inputs. In a loop, it also keeps what it gave on earlier turns."""
        inputs = zip(self._sources(node), self.inputs(node), strict=True)
        known = [fact for source, fact in inputs if self.facts[source] is not None or not self._closes_loop(source)]
        known += (self.facts[node] or ())[:1]
        value = reduce(shape_info.either, known) if known else UNKNOWN
        return kind.checked([value, SCALAR][: kind.count])

    def _closes_loop(self, source: int) -> bool:
        return self.plan.kinds[source].op in families.NEXT_ITERATION

    def _known_of(self, node: int) -> object:
        return self.facts[node], node in self.changed, node in self._unsure

    def _go_round_loops(self) -> Steps:
        """The first time through, each Merge knew only what enters its loop. Widen the facts until they hold."""
        plan = self.plan
        edges = plan.columns.edges.take(~plan.columns.edges.is_control)
        starts, consumers = adjacency(len(plan.columns), edges.src, edges.dst)
        ranks = inverse(np.array(plan.order), len(plan.columns)).tolist()
        waiting = set(np.flatnonzero(plan.columns.is_op(families.MERGE)).tolist())
        queue = sorted(ranks[node] for node in waiting)
        while queue:
            node = plan.order[heapq.heappop(queue)]
            waiting.remove(node)
            before = self._known_of(node)
            self.misfits.pop(node, None)
            kind = plan.kinds[node]
            if kind.runs_functions:
                yield from self._follow(node, kind)
            else:
                self._evaluate(node, kind)
            if before != self._known_of(node):
                for consumer in set(consumers[starts[node] : starts[node + 1]]) - waiting:
                    waiting.add(consumer)
                    heapq.heappush(queue, ranks[consumer])
