"""The things that an edit can change, named so that they can be found again in a later state of the same graph.

A target is a node, a part or a variable. Its details are the values that can each be changed alone.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gstore import proto
from gstore.core.delta import Delta
from gstore.core.fields import EXTRAS, field_of, fields_of
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN
from gstore.history.compare.matching import changed_variables
from gstore.history.compare.variables import content_of
from gstore.history.node_keys import body_in
from gstore.tf.checkpoint import layout
from gstore.tf.parts import FINGERPRINT, KERAS_METADATA, WARMUP_REQUESTS, Part, PartKind
from gstore.tf.references import is_debug_info
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

Details = dict[Hashable, object]
PRESENT = "present"  # a detail of every target that exists

# The other parts, such as the saver and the object graph, only follow edits to these or to nodes.
_EDITED_KINDS = (PartKind.SIGNATURE, PartKind.COLLECTION, PartKind.ASSETS, PartKind.FUNCTION, PartKind.FILE)
_FOLLOWING_FILES = (FINGERPRINT, KERAS_METADATA, WARMUP_REQUESTS)


@dataclass(frozen=True)
class NodeTarget:
    """A node, which keeps its id through renames."""

    storage_name: str
    id: int


@dataclass(frozen=True)
class PartTarget:
    """A part. A function's header goes by the function's storage name."""

    part: Part


@dataclass(frozen=True)
class VariableTarget:
    """A variable by the id of its handle, since exports change keys. A tensor without a handle goes by its key."""

    handle: int | None
    key: str = ""


class ControlFrom(NamedTuple):
    """The detail for a node's control input from the node with this id."""

    source: int


Target = NodeTarget | PartTarget | VariableTarget


def changed_targets(before: State, after: State, delta: Delta) -> Iterator[Target]:
    """Yield the targets that may differ between two states of one graph, which `delta` leads between."""
    storage_names = after.reader.storage_names()
    for body, changes in delta.bodies.items():
        yield from (NodeTarget(storage_names.old(body), node) for node in sorted(changes.node_ids()))
    for part in filter(is_edited_part, map(Part.of, delta.parts)):
        state = after if after.reader.digest(part.key) else before
        yield part_target(state, part)
    for old, new in changed_variables(before, after, delta):
        if new:
            yield _variable_target(after, new)
        elif old:
            yield _variable_target(before, old)


def is_edited_part(part: Part) -> bool:
    """Return whether a change to this part is work in itself. The checkpoint is judged by its variables instead."""
    only_follows = part in _FOLLOWING_FILES or is_debug_info(part) or layout.is_of_checkpoint(part.key)
    return part.kind in _EDITED_KINDS and not only_follows


def part_target(state: State, part: Part) -> PartTarget:
    """Return the target for a part of a state."""
    is_header = part.kind is PartKind.FUNCTION
    return PartTarget(part._replace(name=state.reader.storage_names().old(part.name)) if is_header else part)


def part_in(state: State, target: PartTarget) -> Part:
    """Return the part that a target stands for in a state."""
    part = target.part
    is_header = part.kind is PartKind.FUNCTION
    return part._replace(name=state.reader.storage_names().new(part.name)) if is_header else part


def _variable_target(state: State, variable: ModelVariable) -> VariableTarget:
    """Return the target for a variable of a state."""
    handles = state.body(MAIN).named(variable.nodes)
    return VariableTarget(min(handles).id) if handles else VariableTarget(None, variable.key or variable.name)


def variable_in(state: State, target: VariableTarget) -> ModelVariable | None:
    """Return the variable that a target stands for in a state, or None."""
    if target.handle is None:
        return state.variables.find(target.key)
    handles = state.body(MAIN).numbered([target.handle])
    return state.variables.of_handle(handles[0].name) if handles else None


def details_in(state: State, targets: Collection[Target]) -> dict[Target, Details]:
    """Return the details of each of the targets that a state has."""
    found: dict[Target, Details] = {}
    nodes = defaultdict(list)
    for target in targets:
        if isinstance(target, NodeTarget):
            nodes[target.storage_name].append(target.id)
        elif isinstance(target, VariableTarget):
            if variable := variable_in(state, target):
                found[target] = {PRESENT: True, "value": content_of(state, variable)}
        elif state.reader.digest(part_in(state, target).key):
            found[target] = {PRESENT: True, **_part_details(state, part_in(state, target))}
    for storage_name, ids in nodes.items():
        for node, details in _node_details(body_in(state.reader, storage_name), ids).items():
            found[NodeTarget(storage_name, node)] = details
    return found


def _node_details(body: BodyReader, ids: list[int]) -> dict[int, Details]:
    """Return the fields of some nodes, by id. An input holds its source's id, so that no rename changes it."""
    found: dict[int, Details] = {}
    for row in body.numbered(ids):
        found[row.id] = {field: value for field, value in fields_of(row).items() if field != EXTRAS and value != ""}
        found[row.id][PRESENT] = True
    edges = body.inputs(list(found))
    sources = {row.name: row.id for row in body.named({edge.src for edge in edges})}
    for edge in edges:
        if edge.is_control:
            found[edge.dst][ControlFrom(sources[edge.src])] = True
        else:
            output = "" if body.name == MAIN else edge.suffix  # in the main graph, "x" and "x:0" are the same
            found[edge.dst][field_of(edge)] = (sources[edge.src], edge.output_index, output)
    return found


def _part_details(state: State, part: Part) -> Details:
    """Return each value in a part's message by its path, or the digest of a file."""
    if part.kind is PartKind.FILE:
        return {"content": state.reader.digest(part.key)}
    message_type = proto.FunctionDef if part.kind is PartKind.FUNCTION else proto.MetaGraphDef
    return dict(_leaves(message_type.FromString(state.reader.part(part.key) or b""), ()))


def _leaves(value: Any, path: tuple[object, ...]) -> Iterator[tuple[Hashable, object]]:
    """Yield the path and value of each plain field in a message. A map's entries and a list's members count singly."""
    if hasattr(value, "ListFields"):
        for field, inner in value.ListFields():
            yield from _leaves(inner, (*path, field.name))
    elif hasattr(value, "items"):
        for key, inner in value.items():
            yield (*path, key), True
            yield from _leaves(inner, (*path, key))
    elif isinstance(value, str | bytes | int | float):
        yield path, repr(value)  # as text, a NaN equals itself
    else:
        for position, member in enumerate(value):
            if hasattr(member, "ListFields"):
                yield from _leaves(member, (*path, position))
            else:
                yield (*path, repr(member)), True
