"""References that a change would leave pointing at nothing: to a node, to one of its ports, or to a function.

Each function is given the graph with the change laid over it. Where the change copies from a `source`, a reference
that dangles there too is the source's own, and is let through.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault
from gstore.core.inputs import spell
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, NO_NODE, Edge, NodeRow, Reference
from gstore.tf.library import functions_called
from gstore.tf.parts import Part, PartKind
from gstore.tf.references import is_debug_info
from gstore.tf.state import State

_IT_CAN_GO = Advice(
    "rename() updates such a reference, and remove() drops it",
    "`gstore rename` updates such a reference, and `gstore remove` drops it",
)
_SIGNATURE_CAN_GO = Advice(
    "rename() updates a signature, rewire() moves its outputs, and extract() drops what it can no longer serve",
    "`gstore rename` updates a signature, and `gstore extract` drops what it can no longer serve",
)
_IT_MUST_STAY = Advice(
    "keep the node; rename() can give it another name",
    "keep the node; `gstore rename` can give it another name",
)


class _NamedReference(NamedTuple):
    """A Reference with its holder's name. A file has ids of its own, so those cannot be compared."""

    name: str
    holder: str | None
    part: str


def references(body: BodyReader, changes: BodyDelta, lost_names: set[str], source: State | None) -> Iterator[Fault]:
    """Colocations and parts that name a node which the change takes away, or which they come back without."""
    found = set(body.references(lost_names)) if lost_names else set()
    if source:
        found |= _to_absent_nodes(body, changes.references.opened())
    found = {each for each in found if not (each.part and is_debug_info(Part.of(each.part)))}
    if not found:
        return
    holders = _holder_names(body, found)
    excused = _dangling_in(source.body(body.name), {each.name for each in found}) if source else set()
    for reference in sorted(found):
        holder = holders.get(reference.referrer)
        if _NamedReference(reference.name, holder, reference.part) in excused:
            continue
        if holder is None:
            part = Part.of(reference.part)
            problem = f"{reference.name!r} would be gone, but {part} names it"
            yield Fault("dangling_reference", problem, (reference.name,), advice=_advice_for(part))
        else:
            problem = f"{reference.name!r} would be gone, but the colocation of {holder!r} names it"
            yield Fault("dangling_reference", problem, (reference.name, holder), advice=_IT_CAN_GO)


def _advice_for(part: Part) -> Advice:
    if part.kind is PartKind.COLLECTION:
        return _IT_CAN_GO
    return _SIGNATURE_CAN_GO if part.kind is PartKind.SIGNATURE else _IT_MUST_STAY


def _to_absent_nodes(body: BodyReader, candidates: Collection[Reference]) -> set[Reference]:
    present = {row.name for row in body.named({each.name for each in candidates})}
    return {each for each in candidates if each.name not in present}


def _holder_names(body: BodyReader, held: Collection[Reference]) -> dict[int, str]:
    return {row.id: row.name for row in body.numbered({each.referrer for each in held} - {NO_NODE})}


def _dangling_in(body: BodyReader, names: Collection[str]) -> set[_NamedReference]:
    found = _to_absent_nodes(body, body.references(names))
    holders = _holder_names(body, found)
    return {_NamedReference(each.name, holders.get(each.referrer), each.part) for each in found}


def ports(state: State, body: BodyReader, changes: BodyDelta, source: State) -> Iterator[Fault]:
    """Inputs that read an output which their source no longer has, such as that of an earlier op."""
    replaced = _replaced(changes)
    exists = state.ports(body.name).exists
    untouched = [edge for edge, _ in body.fanouts(replaced, control=False) if edge.key not in changes.edges]
    sound_before = [edge for edge in untouched if exists(replaced[edge.src], edge.input)]
    opened = [edge for edge in changes.edges.opened() if not edge.is_control]

    broken = _without_port(state, body.name, sound_before + opened)
    consumers = {row.id: row.name for row in body.numbered({edge.dst for edge in broken})}
    for edge in broken:
        consumer = consumers[edge.dst]
        if not _is_broken_in(source, body.name, consumer, edge):
            tensor = spell(*edge.input, in_function=body.name != MAIN)
            problem = f"{consumer!r} would read {tensor!r}, and there is no such output"
            yield Fault("dangling_reference", problem, (consumer, edge.src))


def _replaced(changes: BodyDelta) -> dict[str, NodeRow]:
    """The old holder of each name whose new holder may have other outputs. That may be another node."""
    before = {row.name: row for row in changes.nodes.closed()}
    namesakes = [row for row in changes.nodes.opened() if row.name in before]
    return {row.name: before[row.name] for row in namesakes if not row.runs_like(before[row.name])}


def _without_port(state: State, body: str, edges: list[Edge]) -> list[Edge]:
    sources = {row.name: row for row in state.body(body).named({edge.src for edge in edges})}
    exists = state.ports(body).exists
    return [edge for edge in edges if edge.src in sources and not exists(sources[edge.src], edge.input)]


def _is_broken_in(source: State, body: str, consumer: str, edge: Edge) -> bool:
    namesake = source.body(body).node(consumer)
    if namesake is None:
        return False
    same_inputs = [each for each in source.body(body).between(edge.src, namesake.id) if each.input == edge.input]
    return bool(_without_port(source, body, same_inputs))


def calls(state: State, delta: Delta, source: State) -> Iterator[Fault]:
    """Nodes and objects that need a function which is gone."""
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
    return set(state.meta_graph.object_graph.concrete_functions)


def _callers(state: State, body: str, functions: set[str]) -> Iterator[tuple[NodeRow, str]]:
    columns = state.body(body).columns()
    read_blob = state.reader.blob
    calls_by_attr = columns.attrs.where(lambda attrs: functions_called("", attrs, read_blob) & functions)
    for row in columns.rows(np.flatnonzero(columns.is_op(functions) | calls_by_attr)):
        for function in sorted(functions_called(row.op, row.attrs, read_blob) & functions):
            yield row, function


def _lacks_function_too(source: State, body: str, row: NodeRow, function: str) -> bool:
    namesake = source.body(body).node(row.name)
    if namesake is None or function in source.library:
        return False
    return function in functions_called(namesake.op, namesake.attrs, source.reader.blob)
