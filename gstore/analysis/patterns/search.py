"""Finding all matches in a body. The search starts from the pattern's rarest op, and reads only what is near."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gstore.analysis.patterns import tree
from gstore.analysis.patterns.matcher import LOOKED_THROUGH, Found, Matcher
from gstore.analysis.patterns.tree import Either, Op, Pattern
from gstore.core.arrays import ABSENT, ints, pick
from gstore.core.columns import Columns, arrangement
from gstore.core.errors import did_you_mean
from gstore.core.inputs import Input
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.tf.ops.registry import builtin_ops
from gstore.tf.state import State

_NODES_READ_WHOLE = 2000
_SHARE_WORTH_THE_INDEXES = 0.02  # of a body's nodes. With more candidates, its columns are quicker
_ROOTS_TRIED_FOR_A_MISS = 5000


class RowMatch(NamedTuple):
    body: str
    nodes: tuple[NodeRow, ...]  # that ops matched, the root first
    passed: tuple[NodeRow, ...]  # the identities in between
    tensors: dict[str, Input]

    @property
    def root(self) -> NodeRow:
        return self.nodes[0]


class _Start(NamedTuple):
    """Ops that a match may have some nodes above its root."""

    ops: tuple[str, ...]
    height: int


def bodies_under(state: State, body: str) -> list[str]:
    """The main graph stands for its functions too."""
    return [MAIN, *state.library] if body == MAIN else [body]


def matches(state: State, body: str, pattern: Pattern) -> list[RowMatch]:
    """At most one for each root, in graph order."""
    reader = state.body(body)
    candidates = _candidates(reader, pattern)
    if candidates is not None:
        return matches_at(state, body, pattern, candidates)
    columns = reader.columns()
    return _tried(Matcher(state, body, columns, pattern), state, body, _possible_roots(columns, pattern))


def matches_at(state: State, body: str, pattern: Pattern, roots: list[NodeRow]) -> list[RowMatch]:
    ops = _root_ops(pattern)
    roots = [row for row in roots if ops is None or row.op in ops]
    if not roots:
        return []
    roots = pick(roots, arrangement(ints(row.id for row in roots), state.reader.order(body)))
    columns = _above(state.body(body), roots, tree.depth(pattern))
    return _tried(Matcher(state, body, columns, pattern), state, body, range(len(roots)))


def _tried(matcher: Matcher, state: State, body: str, roots: Collection[int]) -> list[RowMatch]:
    found = [each for root in roots if (each := matcher.at(root))]
    columns = matcher.columns
    nodes = sorted({node for each in found for node in (*each.nodes, *each.passed)})
    rows = dict(zip(nodes, columns.rows(ints(nodes)), strict=True))
    edges = sorted({tensor.edge for each in found for tensor in each.tensors.values()} - {ABSENT})
    reads = {at: edge.input for at, edge in zip(edges, columns.edge_rows(ints(edges)), strict=True)}
    return [_with_rows(state, body, each, rows, reads) for each in found]


def _with_rows(
    state: State, body: str, found: Found, rows: Mapping[int, NodeRow], reads: Mapping[int, Input]
) -> RowMatch:
    tensors = {}
    for name, (node, port, edge) in found.tensors.items():
        tensors[name] = _output_of_root(state, body, rows[node], port) if edge == ABSENT else reads[edge]
    nodes, passed = (tuple(rows[node] for node in dict.fromkeys(each)) for each in (found.nodes, found.passed))
    return RowMatch(body, nodes, passed, tensors)


def _output_of_root(state: State, body: str, root: NodeRow, port: int) -> Input:
    outputs = state.ops.outputs(root.op, root.attrs)
    return state.ports(body).reading(root, port) if outputs and port < outputs.count else Input(root.name, port)


def _root_ops(pattern: Pattern) -> set[str] | None:
    """None if any op will do."""
    choices = [root.ops if isinstance(root, Op) else () for root in tree.roots(pattern)]
    return {op for ops in choices for op in ops} if all(choices) else None


def _possible_roots(columns: Columns, pattern: Pattern) -> list[int]:
    ops = _root_ops(pattern)
    is_possible = columns.stand_ins == StandIn.NO if ops is None else columns.is_op(ops)
    positions: list[int] = np.flatnonzero(is_possible).tolist()
    return positions


def _candidates(body: BodyReader, pattern: Pattern) -> list[NodeRow] | None:
    """The nodes that may be roots, or None if they are so many that the whole body should be read."""
    size = body.next_id()
    if size <= _NODES_READ_WHOLE:
        return None
    most = size * _SHARE_WORTH_THE_INDEXES
    counts = body.op_counts({op for part in tree.parts(pattern) if isinstance(part, Op) for op in part.ops})
    starts = _rarest(pattern, counts)
    if starts is None or _count(starts, counts) > most:
        return None
    found: dict[int, NodeRow] = {}
    for start in starts:
        level = body.search("", start.ops)
        for _ in range(start.height):
            level = readers(body, level)
            if len(level) > most:
                return None
        found |= {row.id: row for row in level}
    return list(found.values())


def _count(starts: list[_Start], counts: Mapping[str, int]) -> int:
    return sum(counts.get(op, 0) for start in starts for op in start.ops)


def _rarest(pattern: Pattern, counts: Mapping[str, int]) -> list[_Start] | None:
    """The fewest nodes of which every match has one. None if there are no such."""
    below = [_rarest(child, counts) for child in tree.children(pattern)]
    choices = [starts for starts in below if starts is not None]
    if isinstance(pattern, Either):
        return [start for starts in choices for start in starts] if len(choices) == len(below) else None
    if isinstance(pattern, Op):
        own = [[_Start(pattern.ops, 0)]] if pattern.ops else []
        choices = own + [[start._replace(height=start.height + 1) for start in starts] for starts in choices]
    return min(choices, key=lambda starts: _count(starts, counts), default=None)


def readers(body: BodyReader, rows: Collection[NodeRow]) -> list[NodeRow]:
    """The nodes that read some nodes, directly or through identities."""
    found: dict[int, NodeRow] = {}
    level = list(rows)
    while level:
        ids = {edge.dst for edge, _ in body.fanouts([row.name for row in level], control=False)}
        new = body.numbered(ids - found.keys())
        found |= {row.id: row for row in new}
        level = [row for row in new if row.op == LOOKED_THROUGH]
    return list(found.values())


def _above(body: BodyReader, roots: list[NodeRow], depth: int) -> Columns:
    """The roots, and then all that a match of this depth can look at. Identities do not count as levels."""
    rows = {row.name: row for row in roots}
    edges: list[Edge] = []
    level = roots
    for _ in range(depth):
        others: list[NodeRow] = []
        while level:
            inputs = body.fanins([row.id for row in level], control=False)
            edges += inputs
            sources = body.named({edge.src for edge in inputs} - rows.keys())
            rows |= {row.name: row for row in sources}
            others += [row for row in sources if row.op != LOOKED_THROUGH]
            level = [row for row in sources if row.op == LOOKED_THROUGH]
        level = others
    return Columns.of(list(rows.values()), edges)


def nearest_miss(state: State, body: str, pattern: Pattern) -> str:
    """Why a pattern that has no match has none."""
    misses = list(_misses(state, body, pattern))
    if misses:
        _, text = max(misses, key=lambda miss: miss[0])
        return text
    ops = sorted(_root_ops(pattern) or ())
    unknown = [op for op in ops if state.ops.get(op) is None]
    hint = did_you_mean(unknown[0], builtin_ops()) if unknown else ""
    return f"no node is {' or '.join(ops) or 'there'}{hint}"


def _misses(state: State, outermost: str, pattern: Pattern) -> Iterator[tuple[int, str]]:
    for body in bodies_under(state, outermost):
        columns = state.body(body).columns()
        matcher = Matcher(state, body, columns, pattern)
        for root in _possible_roots(columns, pattern)[:_ROOTS_TRIED_FOR_A_MISS]:
            matcher.at(root)
        if miss := matcher.nearest_miss:
            place = f" in function {body!r}" if body else ""
            problem = miss.problem.replace("{}", repr(columns.names[miss.node]), 1)
            yield miss.matched, f"the nearest miss is at {columns.names[miss.root]!r}{place}, where {problem}"
