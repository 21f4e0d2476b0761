"""Describing the nodes that an edit replaces, so that two graphs can be compared there without pairing each node.

Replaced are the node that gave a tensor, and those that only it needed, up to the nodes that the replacement reads.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from gstore.core import attr_sets
from gstore.core.inputs import ARGUMENT_PREFIX
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.core.values import DType
from gstore.edit.editor import Editor
from gstore.history.compare.canonical_nodes import canonical_nodes_of
from gstore.history.compare.checkpoint_digests import stored_values
from gstore.tf.library import functions_called
from gstore.tf.ops import families
from gstore.tf.state import State, StoredNode

_PASSING_ON = families.ENTER | {"Identity", "ReadVariableOp", "Cast", "Dequantize", "Reshape", "Transpose"}
_INDEX_TYPES = (DType.INT32, DType.INT64)


class Replacement(NamedTuple):
    """What takes the place of a tensor: some nodes that the edits have added, and the older nodes that those read."""

    nodes: dict[int, int]  # by id, the order in which each was found
    added: list[str]
    has_values: bool  # whether one of the added nodes is a constant, other than a shape or an axis


class ReplacedNode(NamedTuple):
    """One replaced node. `content` is equal in two graphs if the node and what it reads are the same in both."""

    row: NodeRow
    content: Hashable


def replacement(editor: Editor, body: str, names: Iterable[str], is_added: Callable[[str], bool]) -> Replacement:
    """Return the replacement that ends in the named nodes, which may be only staged."""
    nodes: dict[int, int] = {}
    added = []
    has_values = False
    pending = list(names)
    for name in pending:
        row = editor.staging.node_named(body, name)
        if row is None:  # a later edit adds it, and it may be anything
            has_values = True
        elif row.id not in nodes:
            nodes[row.id] = len(nodes)
            if is_added(name):
                added.append(name)
                has_values |= _holds_values(row)
                pending += staged_sources(editor, body, row)
    return Replacement(nodes, added, has_values)


def _holds_values(row: NodeRow) -> bool:
    """Return whether a node is a constant that may have been computed from weights."""
    value = attr_sets.values_of(row.attrs).get("value") if row.op == "Const" else None
    if value is None:
        return False
    return isinstance(value, attr_sets.Large) or attr_sets.peek(value).tensor.dtype not in _INDEX_TYPES


def staged_sources(editor: Editor, body: str, row: NodeRow) -> list[str]:
    """Return the names that a node's regular inputs read once what is staged is applied."""
    applied = {edge.pos: edge.input for edge in regular_inputs(editor.workspace.state, body, row)}
    draft = editor.staging.get(body, row.id)
    slots = {**applied, **draft.slots} if draft else applied
    return [read.src for _, read in sorted(slots.items()) if read]


def regular_inputs(state: State, body: str, row: NodeRow) -> list[Edge]:
    """Return a node's regular inputs, in order."""
    return sorted(state.body(body).fanins([row.id], control=False))


def replaced_nodes(state: State, body: str, roots: Iterable[str], new: Replacement) -> list[ReplacedNode]:
    """Return the named nodes and those that only they need, without any that the replacement has too."""
    reader = state.body(body)
    rows = [row for row in reader.require(roots) if row.id not in new.nodes]
    places = {row.name: place for place, row in enumerate(rows)}
    unseen_consumers: dict[str, set[str]] = {}
    for row in rows:  # the list grows
        for source in reader.require(edge.src for edge in regular_inputs(state, body, row)):
            if source.name in places or source.id in new.nodes:
                continue
            if source.name not in unseen_consumers:
                unseen_consumers[source.name] = {name for _, name in reader.fanouts([source.name], control=False)}
            unseen_consumers[source.name].discard(row.name)
            if not unseen_consumers[source.name]:
                places[source.name] = len(rows)
                rows.append(source)

    def described_input(edge: Edge) -> Hashable:
        """Return a key for an input: its place among the replaced or the new nodes, or else the weights behind it."""
        [source] = reader.require([edge.src])
        if source.name in places:
            return "replaced", places[source.name], edge.output_index
        if source.id in new.nodes:
            return "kept", new.nodes[source.id], edge.output_index
        return _weights_behind(state, StoredNode(body, source))

    def content(row: NodeRow) -> Hashable:
        """Return a key for a node's op, attributes and inputs. A node without inputs stands for its weights too."""
        canonical = canonical_nodes_of(state).of(row.op, row.attrs)
        reads = tuple(map(described_input, regular_inputs(state, body, row)))
        return canonical.op, canonical.attrs, reads or _weights_behind(state, StoredNode(body, row))

    return [ReplacedNode(row, content(row)) for row in rows]


def _weights_behind(state: State, start: StoredNode) -> tuple[str, ...]:
    """Return a key for each constant and variable that a node only passes on, through casts, reshapes and calls."""
    found: set[str] = set()
    seen = {start}
    pending = [start]
    for body, row in pending:
        variable = state.variables.of_handle(row.name) if row.op in families.VARIABLE and body == MAIN else None
        if variable:
            found |= stored_values(state, variable)
        elif row.op == "Const":
            found.add(repr(attr_sets.values_of(row.attrs).get("value")))
        unseen = set(_passed_on(state, body, row)) - seen
        seen |= unseen
        pending += unseen
    return tuple(sorted(found))


def _passed_on(state: State, body: str, row: NodeRow) -> Iterator[StoredNode]:
    """Yield the nodes whose value a node passes on: its first input, or for an argument what each caller gives."""
    if row.op in _PASSING_ON:
        yield from _source_of(state, StoredNode(body, row), 0)
    signature = state.library.signature(body) if row.stand_in == StandIn.ARGUMENT else None
    if signature:
        position = [argument.name for argument in signature.input_arg].index(row.name.removeprefix(ARGUMENT_PREFIX))
        for caller in state.cached("callers", lambda: _callers(state))[body]:
            takes_a_selector = caller.row.op in families.IF | families.CASE
            yield from _source_of(state, caller, position + takes_a_selector)


def _source_of(state: State, node: StoredNode, position: int) -> list[StoredNode]:
    """Return the node that one regular input reads, or nothing if there is no such input."""
    names = [edge.src for edge in regular_inputs(state, *node) if edge.pos == position]
    return [StoredNode(node.body, row) for row in state.body(node.body).named(names)]


def _callers(state: State) -> dict[str, list[StoredNode]]:
    """Return the nodes that run each function."""
    callers = defaultdict(list)
    calling_ops = families.CALL | families.FUNCTIONAL | set(state.library)
    for body in (MAIN, *state.library):
        for row in state.body(body).search("", calling_ops):
            for function in functions_called(row.op, row.attrs, state.reader.blob):
                callers[function].append(StoredNode(body, row))
    return callers
