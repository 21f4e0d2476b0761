"""Finding all matches in a body. The search starts from the pattern's rarest op, and reads only what is near."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from gstore.analysis.patterns import tree
from gstore.analysis.patterns.candidates import may_match
from gstore.analysis.patterns.matcher import IDENTITY, Matcher, PartialMatch, StepBudget
from gstore.analysis.patterns.tree import Either, Op, Pattern
from gstore.core.arrays import ABSENT, Mask, ints, pick
from gstore.core.columns import Columns, positions_in_graph_order
from gstore.core.errors import did_you_mean
from gstore.core.inputs import Input
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.tf.ops.registry import builtin_ops
from gstore.tf.state import State

_NODES_READ_WHOLE = 2000
_SHARE_WORTH_THE_INDEXES = 0.005  # of a body's nodes. With more candidates, its columns are quicker
_STEPS_FOR_A_MISS = 20_000  # in each body


class RowMatch(NamedTuple):
    """A match of a pattern, as rows of one body. `tensors` has the tensor that each name stands for."""

    body: str
    nodes: tuple[NodeRow, ...]  # the nodes that ops matched, the root first
    identities: tuple[NodeRow, ...]  # the Identity nodes between them
    tensors: dict[str, Input]

    @property
    def root(self) -> NodeRow:
        """The node that the pattern's outermost op matched."""
        return self.nodes[0]


class _Start(NamedTuple):
    """Ops to start a search from, which a match has `height` nodes upstream of its root."""

    ops: tuple[str, ...]
    height: int


def bodies_under(state: State, body: str) -> list[str]:
    """Return the bodies that a question about `body` covers. The main graph stands for its functions too."""
    return [MAIN, *state.library] if body == MAIN else [body]


def matches_under(
    state: State, outermost: str, pattern: Pattern, most: int | None = None, steps: int | None = None
) -> dict[str, list[RowMatch]]:
    """Return a pattern's matches in each body that a question about `outermost` covers, with `most` as in `matches`.

    With `steps`, a search that needs more raises StoreError.
    """
    budget = StepBudget(steps)
    return {body: matches(state, body, pattern, budget, most) for body in bodies_under(state, outermost)}


def matches(
    state: State, body: str, pattern: Pattern, budget: StepBudget | None = None, most: int | None = None
) -> list[RowMatch]:
    """Return a pattern's matches in a body, in graph order, with at most one for each root.

    With `most`, the search stops once it has that many.
    """
    reader = state.body(body)
    candidates = _candidate_roots(reader, pattern)
    if candidates is not None:
        return matches_at(state, body, pattern, candidates, budget, most)
    columns = reader.columns()
    is_root = _may_be_root(columns, pattern)
    roots = np.flatnonzero(is_root & may_match(state, columns, pattern)).tolist() if is_root.any() else []
    if not roots:
        return []
    matcher = Matcher(state, body, columns, pattern, budget or StepBudget())
    return _matches_at_positions(matcher, state, body, roots, most)


def matches_at(
    state: State,
    body: str,
    pattern: Pattern,
    roots: list[NodeRow],
    budget: StepBudget | None = None,
    most: int | None = None,
) -> list[RowMatch]:
    """Return a pattern's matches at these roots, in graph order. Only the nodes near them are read."""
    ops = _root_ops(pattern)
    roots = [row for row in roots if ops is None or row.op in ops]
    if not roots:
        return []
    roots = pick(roots, positions_in_graph_order(ints(row.id for row in roots), state.reader.order(body)))
    columns = _columns_upstream(state.body(body), roots, tree.depth(pattern))
    matcher = Matcher(state, body, columns, pattern, budget or StepBudget())
    return _matches_at_positions(matcher, state, body, range(len(roots)), most)


def _matches_at_positions(
    matcher: Matcher, state: State, body: str, roots: Collection[int], most: int | None = None
) -> list[RowMatch]:
    """Try the matcher at each of these positions, and return the matches as rows."""
    found = list(islice(filter(None, map(matcher.at, roots)), most and min(most, len(roots))))
    columns = matcher.columns
    nodes = sorted({node for each in found for node in (*each.nodes, *each.identities)})
    rows = dict(zip(nodes, columns.rows(ints(nodes)), strict=True))
    edges = sorted({tensor.edge for each in found for tensor in each.tensors.values()} - {ABSENT})
    reads = {at: edge.input for at, edge in zip(edges, columns.edge_rows(ints(edges)), strict=True)}
    return [_row_match(state, body, each, rows, reads) for each in found]


def _row_match(
    state: State, body: str, found: PartialMatch, rows: Mapping[int, NodeRow], reads: Mapping[int, Input]
) -> RowMatch:
    """Turn a match of positions into a match of rows."""
    tensors = {}
    for name, (node, port, edge) in found.tensors.items():
        tensors[name] = _output_of_root(state, body, rows[node], port) if edge == ABSENT else reads[edge]
    nodes = tuple(rows[node] for node in dict.fromkeys(found.nodes))
    identities = tuple(rows[node] for node in dict.fromkeys(found.identities))
    return RowMatch(body, nodes, identities, tensors)


def _output_of_root(state: State, body: str, root: NodeRow, port: int) -> Input:
    """Return the input that would read one output of a match's root."""
    outputs = state.ops.outputs(root.op, root.attrs)
    if outputs and port < outputs.count:
        return state.ports(body).reading(root, port)
    return Input(root.name, port)


def _root_ops(pattern: Pattern) -> set[str] | None:
    """Return the ops that a match's root may have, or None if any op will do."""
    choices = [root.ops if isinstance(root, Op) else () for root in tree.roots(pattern)]
    return {op for ops in choices for op in ops} if all(choices) else None


def _may_be_root(columns: Columns, pattern: Pattern) -> Mask:
    """Mark the nodes whose op lets them be the root of a match."""
    ops = _root_ops(pattern)
    is_possible: Mask = columns.stand_ins == StandIn.NO if ops is None else columns.is_op(ops)
    return is_possible


def _candidate_roots(body: BodyReader, pattern: Pattern) -> list[NodeRow] | None:
    """Return the nodes that may be roots, found by index, or None if reading the whole body is quicker."""
    size = body.next_id()
    if size <= _NODES_READ_WHOLE:
        return None
    most = size * _SHARE_WORTH_THE_INDEXES
    counts = body.op_counts({op for part in tree.parts(pattern) if isinstance(part, Op) for op in part.ops})
    starts = _rarest_starts(pattern, counts)
    if starts is None or _count_nodes(starts, counts) > most:
        return None
    found: dict[int, NodeRow] = {}
    for start in starts:
        level = body.search("", start.ops)
        for _ in range(start.height):
            level = consumers_through_identities(body, level)
            if len(level) > most:
                return None
        found |= {row.id: row for row in level}
    return list(found.values())


def _count_nodes(starts: list[_Start], counts: Mapping[str, int]) -> int:
    """Count the nodes that have the ops of these starts."""
    return sum(counts.get(op, 0) for start in starts for op in start.ops)


def _rarest_starts(pattern: Pattern, counts: Mapping[str, int]) -> list[_Start] | None:
    """Return the starts that cover the fewest nodes while every match includes one of those nodes.

    The result is None if a match needs no particular op.
    """
    of_children = [_rarest_starts(child, counts) for child in tree.children(pattern)]
    choices = [starts for starts in of_children if starts is not None]
    if isinstance(pattern, Either):
        if len(choices) < len(of_children):  # one alternative needs no particular op
            return None
        return [start for starts in choices for start in starts]
    if isinstance(pattern, Op):
        of_inputs = choices
        choices = [[_Start(pattern.ops, height=0)]] if pattern.ops else []
        for starts in of_inputs:
            choices.append([start._replace(height=start.height + 1) for start in starts])
    return min(choices, key=lambda starts: _count_nodes(starts, counts), default=None)


def consumers_through_identities(body: BodyReader, rows: Collection[NodeRow]) -> list[NodeRow]:
    """Return the nodes that read these nodes, directly or through Identity nodes."""
    found: dict[int, NodeRow] = {}
    level = list(rows)
    while level:
        ids = {edge.dst for edge, _ in body.fanouts([row.name for row in level], control=False)}
        new = body.numbered(ids - found.keys())
        found |= {row.id: row for row in new}
        level = [row for row in new if row.op == IDENTITY]
    return list(found.values())


def _columns_upstream(body: BodyReader, roots: list[NodeRow], depth: int) -> Columns:
    """Return columns of the roots, followed by every node that a match of this depth can look at.

    Identity nodes do not count as levels.
    """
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
            others += [row for row in sources if row.op != IDENTITY]
            level = [row for row in sources if row.op == IDENTITY]
        level = others
    return Columns.of(list(rows.values()), edges)


def nearest_miss(state: State, body: str, pattern: Pattern) -> str:
    """Explain why a pattern has no match, by describing the try that got furthest."""
    misses = list(_nearest_miss_per_body(state, body, pattern))
    if misses:
        _, text = max(misses, key=lambda miss: miss[0])
        return text
    ops = sorted(_root_ops(pattern) or ())
    unknown = [op for op in ops if state.ops.get(op) is None]
    hint = did_you_mean(unknown[0], builtin_ops()) if unknown else ""
    return f"no node is {' or '.join(ops) or 'there'}{hint}"


def _nearest_miss_per_body(state: State, outermost: str, pattern: Pattern) -> Iterator[tuple[int, str]]:
    """Yield each body's nearest miss, as the number of nodes that matched and a description."""
    budget = StepBudget()
    for body in bodies_under(state, outermost):
        columns = state.body(body).columns()
        matcher = Matcher(state, body, columns, pattern, budget)
        enough = budget.taken + _STEPS_FOR_A_MISS
        for root in np.flatnonzero(_may_be_root(columns, pattern)).tolist():
            matcher.at(root)
            if budget.taken > enough:
                break
        if miss := matcher.nearest_miss:
            place = f" in function {body!r}" if body else ""
            problem = miss.problem.replace("{}", repr(columns.names[miss.node]), 1)
            yield miss.matched, f"the nearest miss is at {columns.names[miss.root]!r}{place}, where {problem}"
