"""The variables of a TensorFlow 2 object graph: their checkpoint keys, and the handles that calls pass for them."""

import re
from collections import deque
from collections.abc import Iterator

from gstore import proto
from gstore.core.reader import BodyReader
from gstore.core.rows import NodeRow
from gstore.tf.variables.saver import callee

VALUE = "VARIABLE_VALUE"
_KEY_SUFFIX = f"/.ATTRIBUTES/{VALUE}"
_ESCAPE = re.compile(r"\.[.S]")
_UNESCAPED = {"..": ".", ".S": "/"}


def variable_keys(objects: proto.SavedObjectGraph, saved: proto.TrackableObjectGraph | None) -> dict[int, str]:
    """Return the checkpoint key of each variable that has one, by its object's id.

    `saved` is the checkpoint's own record of the objects. Without it, the keys are those that TensorFlow would write.
    """
    variables = [number for number, node in enumerate(objects.nodes) if node.HasField("variable")]
    if saved is None:
        paths = _paths(objects)
        return {number: paths[number] + _KEY_SUFFIX for number in variables if number in paths}
    keys = {}
    for number in variables:
        attributes = saved.nodes[number].attributes if number < len(saved.nodes) else ()
        for attribute in attributes:
            if attribute.name == VALUE:
                keys[number] = attribute.checkpoint_key
    return keys


def _paths(objects: proto.SavedObjectGraph) -> dict[int, str]:
    """Return the first of the shortest paths to each object, by id. An optimizer's slot extends its variable's path."""
    paths = {0: ""}
    pending = deque([0] if objects.nodes else [])
    while pending:
        parent = pending.popleft()
        for child in objects.nodes[parent].children:
            if child.node_id not in paths and 0 < child.node_id < len(objects.nodes):
                prefix = f"{paths[parent]}/" if parent else ""
                paths[child.node_id] = prefix + _escaped(child.local_name)
                pending.append(child.node_id)
    for optimizer, node in enumerate(objects.nodes):
        for slot in node.slot_variables:
            if optimizer in paths and slot.original_variable_node_id in paths:
                names = [paths[slot.original_variable_node_id], ".OPTIMIZER_SLOT", paths[optimizer]]
                paths.setdefault(slot.slot_variable_node_id, "/".join([*names, _escaped(slot.slot_name)]))
    return paths


def _escaped(name: str) -> str:
    """Escape the dots and slashes in one name of a path, as checkpoint keys do."""
    return name.replace(".", "..").replace("/", ".S")


def key_of(names: list[str]) -> str:
    """Return the checkpoint key of the variable that these names of children lead to."""
    return "/".join(map(_escaped, names)) + _KEY_SUFFIX


def path_of(key: str) -> str:
    """Return the path of the object that a checkpoint key stands for.

    >>> path_of("layers/0/a..b.Sc/.ATTRIBUTES/VARIABLE_VALUE")
    'layers/0/a.b/c'
    """
    return _ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], key.removesuffix(_KEY_SUFFIX))


def bound_objects(objects: proto.SavedObjectGraph) -> set[int]:
    """Return the ids of the objects that `tf.saved_model.load` passes to some function."""
    return {number for function in objects.concrete_functions.values() for number in function.bound_inputs}


def passed_for(objects: proto.SavedObjectGraph, body: BodyReader, calls: list[NodeRow]) -> Iterator[tuple[int, str]]:
    """Yield the id of each object bound to a called function, with the node that the call passes in its place."""
    sources: dict[int, list[str]] = {call.id: [] for call in calls}
    for edge in sorted(body.fanins(sources, control=False)):
        sources[edge.dst].append(edge.src)
    for call in calls:
        function = objects.concrete_functions.get(callee(call))
        if function is not None:
            yield from zip(reversed(function.bound_inputs), reversed(sources[call.id]), strict=False)
