"""Finding the references that a change would leave dangling: to a node, to one of its ports, or to a function.

Each function is given the graph with the change already applied. If the change copies from a `source`, a reference that
dangles there too is allowed.
"""

from collections.abc import Collection, Iterator, Set
from typing import NamedTuple

from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault
from gstore.core.inputs import spell
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, NO_NODE, Edge, NodeRow, Reference
from gstore.core.system.lazy import np
from gstore.tf.library import functions_called
from gstore.tf.parts import Part, PartKind
from gstore.tf.references import is_debug_info
from gstore.tf.state import State

_REFERENCE_CAN_GO = Advice(
    "rename() updates such a reference, and remove() drops it",
    "`gstore rename` updates such a reference, and `gstore remove` drops it",
)
_SIGNATURE_CAN_GO = Advice(
    "rename() updates a signature, rewire() moves its outputs, and extract() drops what it can no longer serve",
    "`gstore rename` updates a signature, and `gstore extract` drops what it can no longer serve",
)
_NODE_MUST_STAY = Advice(
    "keep the node; rename() can give it another name",
    "keep the node; `gstore rename` can give it another name",
)


class _NamedReference(NamedTuple):
    """A Reference with its referrer's name in place of its id, since a file has ids of its own."""

    name: str
    referrer: str | None
    part: str


def references(body: BodyReader, changes: BodyDelta, lost_names: Set[str], source: State | None) -> Iterator[Fault]:
    """Yield a fault for each colocation or part that names a missing node.

    Either the change takes the node away, or it copies the reference from `source` without the node.
    """
    found = set(body.references(lost_names)) if lost_names else set()
    if source:
        found |= _to_absent_nodes(body, changes.references.opened())
    found = {each for each in found if not (each.part and is_debug_info(Part.of(each.part)))}
    if not found:
        return
    referrers = _referrer_names(body, found)
    excused = _dangling_in(source.body(body.name), {each.name for each in found}) if source else set()
    for reference in sorted(found):
        referrer = referrers.get(reference.referrer)
        if _NamedReference(reference.name, referrer, reference.part) in excused:
            continue
        if referrer is None:
            part = Part.of(reference.part)
            problem = f"{reference.name!r} would be gone, but {part} names it"
            yield Fault("dangling_reference", problem, (reference.name,), advice=_advice_for(part))
        else:
            problem = f"{reference.name!r} would be gone, but the colocation of {referrer!r} names it"
            yield Fault("dangling_reference", problem, (reference.name, referrer), advice=_REFERENCE_CAN_GO)


def _advice_for(part: Part) -> Advice:
    """Return the advice for a part that names a node which would be gone."""
    if part.kind is PartKind.COLLECTION:
        return _REFERENCE_CAN_GO
    return _SIGNATURE_CAN_GO if part.kind is PartKind.SIGNATURE else _NODE_MUST_STAY


def _to_absent_nodes(body: BodyReader, candidates: Collection[Reference]) -> set[Reference]:
    """Return the references among `candidates` that name a node which the body lacks."""
    present = {row.name for row in body.named({each.name for each in candidates})}
    return {each for each in candidates if each.name not in present}


def _referrer_names(body: BodyReader, found: Collection[Reference]) -> dict[int, str]:
    """Return the names of the nodes that hold these references, by id."""
    return {row.id: row.name for row in body.numbered({each.referrer for each in found} - {NO_NODE})}


def _dangling_in(body: BodyReader, names: Collection[str]) -> set[_NamedReference]:
    """Return the references to these names that dangle in a body."""
    found = _to_absent_nodes(body, body.references(names))
    referrers = _referrer_names(body, found)
    return {_NamedReference(each.name, referrers.get(each.referrer), each.part) for each in found}


def ports(state: State, body: BodyReader, changes: BodyDelta, source: State) -> Iterator[Fault]:
    """Yield a fault for each input that reads an output which its node lacks, as after a change of op."""
    replaced = _replaced_nodes(changes)
    exists = state.ports(body.name).exists
    untouched = [edge for edge, _ in body.fanouts(replaced, control=False) if edge.key not in changes.edges]
    valid_before = [edge for edge in untouched if exists(replaced[edge.src], edge.input)]
    opened = [edge for edge in changes.edges.opened() if not edge.is_control]

    broken = _without_port(state, body.name, valid_before + opened)
    consumers = {row.id: row.name for row in body.numbered({edge.dst for edge in broken})}
    for edge in broken:
        consumer = consumers[edge.dst]
        if not _is_broken_in(source, body.name, consumer, edge):
            tensor = spell(*edge.input, in_function=body.name != MAIN)
            problem = f"{consumer!r} would read {tensor!r}, and there is no such output"
            yield Fault("dangling_reference", problem, (consumer, edge.src))


def _replaced_nodes(changes: BodyDelta) -> dict[str, NodeRow]:
    """Return, by name, each old node that is replaced by one that may have other outputs.

    The replacement is either the same node after a change, or another node that takes the name.
    """
    before = {row.name: row for row in changes.nodes.closed()}
    name_takers = [row for row in changes.nodes.opened() if row.name in before]
    return {row.name: before[row.name] for row in name_takers if not row.runs_like(before[row.name])}


def _without_port(state: State, body: str, edges: list[Edge]) -> list[Edge]:
    """Return the edges whose source node exists but lacks the output that they read."""
    sources = {row.name: row for row in state.body(body).named({edge.src for edge in edges})}
    exists = state.ports(body).exists
    return [edge for edge in edges if edge.src in sources and not exists(sources[edge.src], edge.input)]


def _is_broken_in(source: State, body: str, consumer: str, edge: Edge) -> bool:
    """Return whether the consumer of this name reads the same missing output in `source` too."""
    in_source = source.body(body).node(consumer)
    if in_source is None:
        return False
    same_inputs = [each for each in source.body(body).between(edge.src, in_source.id) if each.input == edge.input]
    return bool(_without_port(source, body, same_inputs))


def calls(state: State, delta: Delta, source: State) -> Iterator[Fault]:
    """Yield a fault for each node, body or saved object that needs a function which is gone."""
    changed_headers = {part.name for part in map(Part.of, delta.parts) if part.kind is PartKind.FUNCTION}
    for name in sorted(changed_headers | set(delta.bodies)):
        if name != MAIN and name not in state.library and state.body(name).count():
            yield Fault("dangling_reference", f"the function {name!r} would have nodes and no definition")

    gone = {name for name in changed_headers | set(source.library) if name not in state.library}
    if not gone:
        return
    for body in (MAIN, *state.library):
        for row, function in _callers(state, body, gone):
            if not _lacks_function_too(source, body, row, function):
                problem = f"{row.name!r} would call the function {function!r}, which would be gone"
                yield Fault("dangling_reference", problem, (row.name,), body)
    excused = _named_by_objects(source) - set(source.library)
    for function in sorted((gone & _named_by_objects(state)) - excused):
        yield Fault("dangling_reference", f"the function {function!r} would be gone, but the object graph names it")


def _named_by_objects(state: State) -> set[str]:
    """Return the names of the functions that the object graph lists."""
    return set(state.meta_graph.object_graph.concrete_functions)


def _callers(state: State, body: str, functions: set[str]) -> Iterator[tuple[NodeRow, str]]:
    """Yield each node of a body that calls one of the functions, with that function's name."""
    columns = state.body(body).columns()
    read_blob = state.reader.blob
    calls_by_attr = columns.attrs.where(lambda attrs: functions_called("", attrs, read_blob) & functions)
    for row in columns.rows(np.flatnonzero(columns.is_op(functions) | calls_by_attr)):
        for function in sorted(functions_called(row.op, row.attrs, read_blob) & functions):
            yield row, function


def _lacks_function_too(source: State, body: str, row: NodeRow, function: str) -> bool:
    """Return whether the node of this name calls the same missing function in `source` too."""
    in_source = source.body(body).node(row.name)
    if in_source is None or function in source.library:
        return False
    return function in functions_called(in_source.op, in_source.attrs, source.reader.blob)
