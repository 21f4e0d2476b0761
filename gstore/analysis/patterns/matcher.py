"""Trying a pattern at one node, by backtracking. Nodes are positions in some columns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from gstore.analysis.patterns.tree import Anything, Either, Named, Op, Pattern, Port, parts
from gstore.analysis.search import AttrTest
from gstore.core import limits
from gstore.core.arrays import ABSENT, group_starts
from gstore.core.columns import Columns
from gstore.core.errors import Advice
from gstore.core.rows import MAIN, StandIn
from gstore.core.values import DType
from gstore.tf.state import State

LOOKED_THROUGH = "Identity"
_COMMUTES_UNMARKED = {"Add", "Maximum", "Minimum"}  # Add is not marked, because it also joins strings


class MatchedOutput(NamedTuple):
    node: int
    port: int
    edge: int  # that reads it, or ABSENT for the root


class Found(NamedTuple):
    """A match, or the part of one that has been tried so far."""

    nodes: tuple[int, ...]  # that ops matched, the root first
    passed: tuple[int, ...]  # the identities in between
    tensors: Mapping[str, MatchedOutput]


class Miss(NamedTuple):
    """Why a try failed. `problem` has {} where the name of `node` goes."""

    matched: int  # how many nodes had matched by then
    root: int
    node: int
    problem: str


class Matcher:
    """`nearest_miss` is that of all tries so far."""

    def __init__(self, state: State, body: str, columns: Columns, pattern: Pattern) -> None:
        self.columns = columns
        self.nearest_miss: Miss | None = None
        self._state = state
        self._body = body
        self._pattern = pattern
        self._regular = np.flatnonzero(~columns.edges.is_control)
        self._starts = group_starts(columns.edges.dst[self._regular], len(columns))
        ops = [part for part in parts(pattern) if isinstance(part, Op)]
        self._tests = {
            op: {key: cache(AttrTest(state, key, value).passes) for key, value in op.attrs.items()} for op in ops
        }
        self._commutes = cache(self._is_commutative)
        self._root = self._steps = 0

    def at(self, root: int) -> Found | None:
        """The first match, where inputs are tried in their own order first."""
        self._root = root
        self._steps = 0
        return next(self._matches(self._pattern, MatchedOutput(root, 0, ABSENT), Found((), (), {}), None), None)

    def _matches(self, pattern: Pattern, tensor: MatchedOutput, found: Found, port: int | None) -> Iterator[Found]:
        """`port` is the one that an enclosing part has picked."""
        self._count_a_step()
        match pattern:
            case Op():
                for source, passed in self._sources(tensor):
                    so_far = found._replace(passed=found.passed + passed) if passed else found
                    yield from self._op_matches(pattern, source, so_far, port or 0)
            case Anything(name=name):
                if port is None or self._resolved(tensor).port == port:
                    yield from self._bound(name, tensor, found)
                else:
                    self._missed(found, tensor.node, f"{{}} is not read at port {port}")
            case Either(options=options):
                for option in options:
                    yield from self._matches(option, tensor, found, port)
            case Port(port=picked, pattern=inner):
                yield from self._matches(
                    inner, tensor._replace(port=picked) if tensor.edge == ABSENT else tensor, found, picked
                )
            case Named(name=name, pattern=inner):
                for each in self._matches(inner, tensor, found, port):
                    yield from self._bound(name, self._matched(tensor, found, each), each)

    def _count_a_step(self) -> None:
        self._steps += 1
        if self._steps > limits.PATTERN_STEPS:
            problem = f"the pattern takes over {limits.PATTERN_STEPS:,} steps at {self.columns.names[self._root]!r}"
            raise limits.exceeded(
                problem, advice=Advice("give it fewer alternatives, or fewer inputs that may be reordered")
            )

    def _op_matches(self, op: Op, tensor: MatchedOutput, found: Found, port: int) -> Iterator[Found]:
        node = tensor.node
        problem = self._problem(op, tensor, port)
        if problem:
            self._missed(found, node, problem)
            return
        inputs = self.inputs(node)
        found = Found((*found.nodes, node), found.passed, found.tensors)
        may_reorder = self._commutes(self.columns.ops[node], self.columns.attrs[node])
        for order in permutations(inputs, len(op.inputs)) if may_reorder else [inputs]:
            yield from self._all_match(op.inputs, order, found)

    def _problem(self, op: Op, tensor: MatchedOutput, port: int) -> str | None:
        """What rules a node out, apart from its inputs."""
        node = tensor.node
        its_op = self.columns.ops[node]
        if self.columns.stand_ins.item(node) != StandIn.NO or (op.ops and its_op not in op.ops):
            return f"{{}} is {its_op}, not {' or '.join(op.ops) or 'a node'}"
        if tensor.port != port:
            return f"{{}} is read at port {tensor.port}, not {port}"
        count = self._starts.item(node + 1) - self._starts.item(node)
        if count < len(op.inputs) or (count > len(op.inputs) and not op.takes_more):
            return f"{{}} has {count} regular inputs, not {len(op.inputs)}"
        for key, passes in self._tests[op].items():
            if not passes(its_op, self.columns.attrs[node]):
                return f"{{}} does not have {key}={op.attrs[key]!r:.60}"
        return None

    def _all_match(
        self, patterns: Sequence[Pattern], tensors: Sequence[MatchedOutput], found: Found
    ) -> Iterator[Found]:
        if not patterns:
            yield found
            return
        for each in self._matches(patterns[0], tensors[0], found, None):
            yield from self._all_match(patterns[1:], tensors[1:], each)

    def _bound(self, name: str | None, tensor: MatchedOutput, found: Found) -> Iterator[Found]:
        if name is None:
            yield found
        elif name not in found.tensors:
            yield Found(found.nodes, found.passed, {**found.tensors, name: tensor})
        elif self._resolved(found.tensors[name])[:2] == self._resolved(tensor)[:2]:
            yield found
        else:
            self._missed(found, tensor.node, f"{{}} is not the tensor that {name} stands for")

    def _matched(self, tensor: MatchedOutput, before: Found, after: Found) -> MatchedOutput:
        """The output of the first node that a part has matched, which may lie behind identities."""
        first = after.nodes[len(before.nodes) :][:1]
        return next((source for source, _ in self._sources(tensor) if (source.node,) == first), tensor)

    def _missed(self, found: Found, node: int, problem: str) -> None:
        """Of equally near ones, the first root's counts, and there what lies behind an identity."""
        best = self.nearest_miss
        is_behind_best = best and best.root == self._root and found.passed[-1:] == (best.node,)
        if best is None or len(found.nodes) > best.matched or is_behind_best:
            self.nearest_miss = Miss(len(found.nodes), self._root, node, problem)

    def inputs(self, node: int) -> list[MatchedOutput]:
        edges = self._regular[self._starts.item(node) : self._starts.item(node + 1)].tolist()
        return [MatchedOutput(self.columns.edges.src.item(edge), self._port(edge), edge) for edge in edges]

    def _port(self, edge: int) -> int:
        index: int = self.columns.edges.output_index.item(edge)
        if self._body == MAIN:
            return index
        [read] = self.columns.edge_rows(np.array([edge]))
        port = self._state.ports(self._body).port(self.columns.row(self.columns.edges.src.item(edge)), read.input)
        return index if port is None else port

    def _sources(self, tensor: MatchedOutput) -> Iterator[tuple[MatchedOutput, tuple[int, ...]]]:
        """A tensor, and then those that identities pass on as it, each with the identities in between."""
        passed: tuple[int, ...] = ()
        yield tensor, passed
        while tensor.edge != ABSENT and self.columns.ops[tensor.node] == LOOKED_THROUGH and tensor.node not in passed:
            self._count_a_step()
            passed += (tensor.node,)
            inputs = self.inputs(tensor.node)
            if not inputs:
                return
            tensor = inputs[0]
            yield tensor, passed

    def _resolved(self, tensor: MatchedOutput) -> MatchedOutput:
        *_, (source, _) = self._sources(tensor)
        return source

    def _is_commutative(self, op: str, attrs: bytes) -> bool:
        definition = self._state.ops.get(op)
        if definition is None or not (definition.is_commutative or op in _COMMUTES_UNMARKED):
            return False
        outputs = self._state.ops.outputs(op, attrs)
        return outputs is None or outputs.dtype(0) != DType.STRING
