"""Trying a pattern at one node, by backtracking. Nodes are known by their positions in the columns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from gstore.analysis.patterns.tree import Anything, Either, Named, Op, Pattern, Port, names, parts
from gstore.analysis.search import AttrTest
from gstore.core import limits
from gstore.core.arrays import ABSENT, group_starts
from gstore.core.columns import Columns
from gstore.core.errors import Advice
from gstore.core.rows import MAIN, StandIn
from gstore.core.values import DType
from gstore.tf.state import State

IDENTITY = "Identity"
_ALSO_COMMUTATIVE = {"Add", "Maximum", "Minimum"}  # TensorFlow leaves Add out, since it also joins strings


class MatchedOutput(NamedTuple):
    """A node's output that a part of the pattern is tried against."""

    node: int
    port: int
    edge: int  # the edge that reads the output, or ABSENT for the root


class PartialMatch(NamedTuple):
    """A match, or the part of one that has been tried so far."""

    nodes: tuple[int, ...]  # the nodes that ops matched, the root first
    identities: tuple[int, ...]  # the Identity nodes between them
    tensors: Mapping[str, MatchedOutput]


class Miss(NamedTuple):
    """The reason why a try failed. `problem` has {} where the name of `node` goes."""

    matched: int  # how many nodes had matched by then
    root: int
    node: int
    problem: str


class StepBudget:
    """The steps of backtracking that a search has left, in all the bodies that it covers.

    Each root adds some, up to the limit. So one root may be dear, but the whole search is linear in the graph.
    `total` is a caller's own bound on the steps at all the roots together.
    """

    def __init__(self, total: int | None = None) -> None:
        self.left = limits.PATTERN_STEPS
        self.total = total
        self.taken = 0

    def start_root(self) -> None:
        """Add the steps that one more root is allowed."""
        self.left = min(self.left + limits.PATTERN_MEAN_STEPS, limits.PATTERN_STEPS)


def _names_also_outside(in_pattern: Mapping[str, int], op: Op) -> list[str]:
    """Return the names in an op that the rest of the pattern has too, given how often the whole has each."""
    return [name for name, count in names(op).items() if count < in_pattern[name]]


def may_commute(state: State, op: str) -> bool:
    """Return whether an op's inputs may be reordered, at least for some types."""
    definition = state.ops.get(op)
    return definition is not None and (definition.is_commutative or op in _ALSO_COMMUTATIVE)


class Matcher:
    """Tries one pattern at the nodes of one body. `nearest_miss` is the failed try that has got furthest so far."""

    def __init__(self, state: State, body: str, columns: Columns, pattern: Pattern, budget: StepBudget) -> None:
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
        self._shared_names = cache(partial(_names_also_outside, names(pattern)))
        self._budget = budget
        self._root = 0

    def at(self, root: int) -> PartialMatch | None:
        """Return the first match at this root, or None. Commutative inputs are tried in their own order first."""
        self._root = root
        self._budget.start_root()
        output = MatchedOutput(root, port=0, edge=ABSENT)
        nothing_yet = PartialMatch((), (), {})
        return next(self._matches(self._pattern, output, nothing_yet, port=None), None)

    def _matches(
        self, pattern: Pattern, tensor: MatchedOutput, found: PartialMatch, port: int | None
    ) -> Iterator[PartialMatch]:
        """Yield each way to extend `found` by matching a part of the pattern against a tensor.

        `port` is the output port that an enclosing `Port` has picked, if any.
        """
        self._count_a_step()
        match pattern:
            case Op():
                for source, identities in self._through_identities(tensor):
                    so_far = found._replace(identities=found.identities + identities) if identities else found
                    yield from self._op_matches(pattern, source, so_far, port or 0)
            case Anything(name=name):
                if port is None or self._behind_identities(tensor).port == port:
                    yield from self._bind(name, tensor, found)
                else:
                    self._record_miss(found, tensor.node, f"{{}} is not read at port {port}")
            case Either(options=options):
                for option in options:
                    yield from self._matches(option, tensor, found, port)
            case Port(port=picked, pattern=inner):
                is_root = tensor.edge == ABSENT  # no edge fixes the root's port, so the pattern does
                output = tensor._replace(port=picked) if is_root else tensor
                yield from self._matches(inner, output, found, picked)
            case Named(name=name, pattern=inner):
                for each in self._matches(inner, tensor, found, port):
                    yield from self._bind(name, self._first_matched_output(tensor, found, each), each)

    def _count_a_step(self) -> None:
        """Count one step of backtracking, and raise if the search has none left."""
        self._budget.left -= 1
        self._budget.taken += 1
        if self._budget.total is not None and self._budget.taken > self._budget.total:
            raise limits.exceeded(f"the search was stopped after {self._budget.total:,} steps")
        if self._budget.left < 0:
            problem = (
                f"the pattern takes too many steps to match, and was stopped at {self.columns.names[self._root]!r}"
            )
            advice = Advice("give it fewer alternatives, or fewer inputs that may be reordered")
            raise limits.exceeded(problem, advice=advice)

    def _op_matches(self, op: Op, tensor: MatchedOutput, found: PartialMatch, port: int) -> Iterator[PartialMatch]:
        """Yield each way in which an `Op` and its inputs match the node that gives a tensor.

        The rest of the pattern can tell two ways apart only by the names that it shares with the op. Of ways that are
        alike in those, the first is enough.
        """
        node = tensor.node
        problem = self._problem(op, tensor, port)
        if problem:
            self._record_miss(found, node, problem)
            return
        inputs = self.inputs(node)
        found = PartialMatch((*found.nodes, node), found.identities, found.tensors)
        may_reorder = self._commutes(self.columns.ops[node], self.columns.attrs[node])
        orders = permutations(inputs, len(op.inputs)) if may_reorder else [inputs]
        shared_names = self._shared_names(op)
        yielded = set()
        for order in orders:
            for each in self._inputs_match(op.inputs, order, found):
                shared_tensors = tuple(map(each.tensors.get, shared_names))
                if shared_tensors not in yielded:
                    yielded.add(shared_tensors)
                    yield each
                if not shared_names:
                    return

    def _problem(self, op: Op, tensor: MatchedOutput, port: int) -> str | None:
        """Say why a node cannot match an `Op` whatever its inputs are, or return None if it may."""
        node = tensor.node
        node_op = self.columns.ops[node]
        is_stand_in = self.columns.stand_ins.item(node) != StandIn.NO
        if is_stand_in or (op.ops and node_op not in op.ops):
            return f"{{}} is {node_op}, not {' or '.join(op.ops) or 'a node'}"
        if tensor.port != port:
            return f"{{}} is read at port {tensor.port}, not {port}"
        count = self._starts.item(node + 1) - self._starts.item(node)
        if count < len(op.inputs) or (count > len(op.inputs) and not op.takes_more):
            return f"{{}} has {count} regular inputs, not {len(op.inputs)}"
        for key, passes in self._tests[op].items():
            if not passes(node_op, self.columns.attrs[node]):
                return f"{{}} does not have {key}={op.attrs[key]!r:.60}"
        return None

    def _inputs_match(
        self, patterns: Sequence[Pattern], tensors: Sequence[MatchedOutput], found: PartialMatch
    ) -> Iterator[PartialMatch]:
        """Yield each way in which every pattern matches the tensor in the same place."""
        if not patterns:
            yield found
            return
        for each in self._matches(patterns[0], tensors[0], found, None):
            yield from self._inputs_match(patterns[1:], tensors[1:], each)

    def _bind(self, name: str | None, tensor: MatchedOutput, found: PartialMatch) -> Iterator[PartialMatch]:
        """Yield `found` with a name bound to a tensor, or nothing if the name already stands for another tensor."""
        if name is None:
            yield found
        elif name not in found.tensors:
            yield PartialMatch(found.nodes, found.identities, {**found.tensors, name: tensor})
        elif self._is_same_tensor(found.tensors[name], tensor):
            yield found
        else:
            self._record_miss(found, tensor.node, f"{{}} is not the tensor that {name} stands for")

    def _is_same_tensor(self, one: MatchedOutput, other: MatchedOutput) -> bool:
        """Return whether two outputs are the same once Identity nodes are skipped."""
        one = self._behind_identities(one)
        other = self._behind_identities(other)
        return one.node == other.node and one.port == other.port

    def _first_matched_output(self, tensor: MatchedOutput, before: PartialMatch, after: PartialMatch) -> MatchedOutput:
        """Return the output of the first node that a part has matched, which may lie behind Identity nodes."""
        new_nodes = after.nodes[len(before.nodes) :]
        for source, _ in self._through_identities(tensor):
            if new_nodes and source.node == new_nodes[0]:
                return source
        return tensor

    def _record_miss(self, found: PartialMatch, node: int, problem: str) -> None:
        """Keep a failed try as `nearest_miss` if it matched more nodes than any before.

        Of equally near misses, the first root's counts, and at that root the miss behind an Identity.
        """
        best = self.nearest_miss
        is_behind_best = best and best.root == self._root and found.identities[-1:] == (best.node,)
        if best is None or len(found.nodes) > best.matched or is_behind_best:
            self.nearest_miss = Miss(len(found.nodes), self._root, node, problem)

    def inputs(self, node: int) -> list[MatchedOutput]:
        """Return the outputs that a node's regular inputs read, in order."""
        edges = self._regular[self._starts.item(node) : self._starts.item(node + 1)].tolist()
        return [MatchedOutput(self.columns.edges.src.item(edge), self._port(edge), edge) for edge in edges]

    def _port(self, edge: int) -> int:
        """Return the output port that an edge reads. In a function, that follows from the output's name."""
        index: int = self.columns.edges.output_index.item(edge)
        if self._body == MAIN:
            return index
        [read] = self.columns.edge_rows(np.array([edge]))
        source = self.columns.row(self.columns.edges.src.item(edge))
        port = self._state.ports(self._body).port(source, read.input)
        return index if port is None else port

    def _through_identities(self, tensor: MatchedOutput) -> Iterator[tuple[MatchedOutput, tuple[int, ...]]]:
        """Yield a tensor and then each tensor behind it in a chain of Identity nodes, with the nodes skipped."""
        identities: tuple[int, ...] = ()
        yield tensor, identities
        while tensor.edge != ABSENT and self.columns.ops[tensor.node] == IDENTITY and tensor.node not in identities:
            self._count_a_step()
            identities += (tensor.node,)
            inputs = self.inputs(tensor.node)
            if not inputs:
                return
            tensor = inputs[0]
            yield tensor, identities

    def _behind_identities(self, tensor: MatchedOutput) -> MatchedOutput:
        """Return the tensor at the start of the chain of Identity nodes that gives this tensor."""
        *_, (source, _) = self._through_identities(tensor)
        return source

    def _is_commutative(self, op: str, attrs: bytes) -> bool:
        """Return whether the inputs of a node with this op and these attributes may be reordered."""
        if not may_commute(self._state, op):
            return False
        outputs = self._state.ops.outputs(op, attrs)
        return outputs is None or outputs.dtype(0) != DType.STRING
