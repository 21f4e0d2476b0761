"""Leading the edges of an expanded graph past its plumbing."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from gstore.analysis.flat import size
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.core import limits
from gstore.tf import effects
from gstore.tf.effects import Effects
from gstore.tf.ops import families

Waits = dict[InlinedNode, None]  # a set that keeps its order


class Passed(NamedTuple):
    """What a port of some plumbing really gives, and what it waits for on the way."""

    output: InlinedOutput
    waits: Waits


class Plumbing:
    """What each copy of plumbing stands for.

    TensorFlow makes a function's results wait for every read in it. Such a wait is passed on only where the order
    matters: behind an effect, a branch or a loop, or behind a read in a graph that also writes.
    """

    def __init__(self, copies: list[InlinedNode], judge: Effects, keeps_every_wait: bool = False) -> None:
        real = [copy for copy in copies if not copy.is_pass_through]
        self.effects = [copy for copy in real if not copy.row.stand_in and judge.of(copy.op, copy.attrs)]
        self._ordered = _downstream(
            copies, real if keeps_every_wait else _where_order_starts(real, self.effects, judge)
        )
        self._waits: dict[InlinedNode, Waits] = {}
        self._ports: dict[InlinedNode, list[Passed]] = {}
        self._edge_count = 0
        for copy in _sources_first([copy for copy in copies if copy.is_pass_through]):
            self._settle(copy)

    def passed(self, output: InlinedOutput) -> Passed:
        copy, port = output
        if not copy.is_pass_through:
            return Passed(output, {})
        if port >= len(self._ports[copy]):
            raise copy.refusal("bad_output_index", f"has no output {port}")
        return self._ports[copy][port]

    def bypass(self, copy: InlinedNode) -> None:
        """Make a copy read, and wait for, no plumbing. Its control edges to other copies stay as they are."""
        passed = [self.passed(output) for output in copy.inputs]
        copy.inputs = [each.output for each in passed]
        own = dict.fromkeys(control for control in copy.controls if not control.is_pass_through)
        through_controls = [self._waits[control] for control in copy.controls if control.is_pass_through]
        inherited = self._joined([*through_controls, *(each.waits for each in passed)])
        read = {output.node for output in copy.inputs}
        copy.controls = [*own, *(each for each in inherited if each not in own and each not in read)]

    def _settle(self, copy: InlinedNode) -> None:
        own = self._joined(map(self._implied_by, copy.controls))
        passed = [self.passed(output) for output in copy.inputs]
        self._ports[copy] = [Passed(each.output, self._joined([each.waits, own])) for each in passed]
        self._waits[copy] = self._joined([own, *(self._implied_by(output.node) for output in copy.inputs)])

    def _implied_by(self, awaited: InlinedNode) -> Waits:
        if awaited.is_pass_through:
            return self._waits[awaited]
        return {awaited: None} if awaited in self._ordered else {}

    def _joined(self, sets: Iterable[Waits]) -> Waits:
        joined: Waits = {}
        for waits in sets:
            joined |= waits
        self._edge_count += len(joined)
        if self._edge_count > limits.EXPANDED_CONTROL_EDGES:
            raise size.too_large(f"the calls hand on more than {limits.EXPANDED_CONTROL_EDGES:,} control edges")
        return joined


def _where_order_starts(real: list[InlinedNode], with_effect: list[InlinedNode], judge: Effects) -> list[InlinedNode]:
    starts = with_effect + [copy for copy in real if copy.op in families.CONTROL_FLOW]
    has_writer = any(judge.touches_state(copy.op, copy.attrs) for copy in with_effect)
    if has_writer:
        may_read = effects.READ | families.FUNCTIONAL | families.VARIABLE - {"VarHandleOp"}
        starts += [copy for copy in real if copy.op in may_read]
    return starts


def _downstream(copies: list[InlinedNode], starts: list[InlinedNode]) -> set[InlinedNode]:
    if not starts:
        return set()
    consumers = defaultdict(list)
    for copy in copies:
        for source in copy.sources():
            consumers[source].append(copy)
    return reached(starts, consumers.__getitem__)


def reached(starts: Iterable[InlinedNode], neighbours: Callable[[InlinedNode], list[InlinedNode]]) -> set[InlinedNode]:
    """These copies, and all that they lead to."""
    found: set[InlinedNode] = set()
    pending = list(starts)
    while pending:
        copy = pending.pop()
        if copy not in found:
            found.add(copy)
            pending += neighbours(copy)
    return found


def _sources_first(plumbing: list[InlinedNode]) -> list[InlinedNode]:
    sources = {copy: [source for source in copy.sources() if source.is_pass_through] for copy in plumbing}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise error.args[1][0].refusal("cycle", "is on a cycle") from None
