"""How `tf.saved_model.load` finds a signature: as an object that names a function, the signature's wrapper.

The other loaders read the signature's definition, which names a call of that wrapper in the main graph.
"""

import keyword
from collections.abc import MutableSequence, Sequence

import numpy as np

from gstore import proto
from gstore.core import inputs
from gstore.core.rows import MAIN, NodeRow
from gstore.tf import calls
from gstore.tf.state import State

_SIGNATURES = "signatures"  # the root object's child that has a child for each signature
# What is left in the place of an object that was dropped. The message is shared, and must not be changed.
EMPTY_OBJECT = proto.SavedUserObject(identifier="_generic_user_object", version={"producer": 1, "min_consumer": 1})


def editable_objects(state: State) -> proto.SavedObjectGraph:
    """Return a copy of the object graph, to change and give to `with_object_graph`."""
    objects = proto.SavedObjectGraph()
    objects.CopyFrom(state.meta_graph.object_graph)
    return objects


def signature_map(objects: proto.SavedObjectGraph) -> proto.SavedObject:
    """Return the object whose children are the signatures, or an empty object if there is none."""
    children = objects.nodes[0].children if objects.nodes else ()
    ids = [child.node_id for child in children if child.local_name == _SIGNATURES]
    return objects.nodes[ids[0]] if ids and 0 <= ids[0] < len(objects.nodes) else proto.SavedObject()


def signature_objects(objects: proto.SavedObjectGraph) -> dict[str, proto.SavedBareConcreteFunction]:
    """Return the object of each signature, by key. Changing one changes the object graph."""
    links = [link for link in signature_map(objects).children if 0 <= link.node_id < len(objects.nodes)]
    found = {link.local_name: objects.nodes[link.node_id].bare_concrete_function for link in links}
    return {key: saved for key, saved in found.items() if saved.concrete_function_name in objects.concrete_functions}


def functions_of(saved: proto.SavedObject) -> list[str]:
    """Return the names of the concrete functions that an object offers."""
    names = [saved.bare_concrete_function.concrete_function_name, *saved.function.concrete_functions]
    return [name for name in names if name]


def endpoint_link(objects: proto.SavedObjectGraph, key: str) -> int | None:
    """Return the position of a signature's endpoint among the root's children, or None if it has none.

    An endpoint is a method of the model that is named like a signature. Keras's `TFSMLayer` runs it in place of that.
    """
    for position, link in enumerate(objects.nodes[0].children if objects.nodes else ()):
        exists = 0 <= link.node_id < len(objects.nodes)
        if link.local_name == key and exists and functions_of(objects.nodes[link.node_id]):
            return position
    return None


def unlink_endpoint(objects: proto.SavedObjectGraph, key: str) -> None:
    """Take a signature's endpoint off the model, if it has one. `TFSMLayer` then runs the signature."""
    position = endpoint_link(objects, key)
    if position is not None:
        del objects.nodes[0].children[position]


def rename_endpoint(objects: proto.SavedObjectGraph, old: str, new: str) -> None:
    """Make an endpoint follow its signature to a new key. It is unlinked if the model has other data of that name."""
    unlink_endpoint(objects, new)
    children = objects.nodes[0].children
    position = endpoint_link(objects, old)
    if position is not None and all(link.local_name != new for link in children):
        children[position].local_name = new
    else:
        unlink_endpoint(objects, old)


def captured_constants(state: State) -> set[str]:
    """Return the names of the top-level Const nodes whose values `tf.saved_model.load` passes to functions."""
    return {saved.constant.operation for saved in state.meta_graph.object_graph.nodes if saved.HasField("constant")}


def resource_initializers(objects: proto.SavedObjectGraph) -> list[str]:
    """Return the functions with which `tf.saved_model.load` fills tables and other resources."""
    links = [link for saved in objects.nodes if saved.HasField("resource") for link in saved.children]
    numbers = [link.node_id for link in links if link.local_name == "_initialize"]
    return [
        name for number in numbers if 0 <= number < len(objects.nodes) for name in functions_of(objects.nodes[number])
    ]


def keyword_specs(specs: proto.SavedConcreteFunction) -> proto.DictValue:
    """Return the specs of a wrapper's inputs, by their sanitized keys. Changing them changes `specs`."""
    members = specs.canonicalized_input_signature.tuple_value.values
    return members[1].dict_value if len(members) == 2 else proto.DictValue()


def input_specs(objects: proto.SavedObjectGraph, key: str) -> dict[str, proto.StructuredValue]:
    """Return the specs of a signature's inputs, by key, in the order of its wrapper's arguments.

    Changing one changes the object graph.
    """
    saved = signature_objects(objects)[key]
    fields = keyword_specs(objects.concrete_functions[saved.concrete_function_name]).fields
    return {name: fields[field] for name, field in zip(saved.argument_keywords, sorted(fields), strict=False)}


def fed_nodes(state: State, key: str) -> dict[str, str]:
    """Return the node of the main graph that a session feeds for each input of a signature."""
    infos = state.signatures[key].inputs if key in state.signatures else {}
    return {name: inputs.parse(info.name).src for name, info in infos.items() if info.name}


def mirrored_placeholders(state: State) -> set[str]:
    """Return the signatures' input nodes for which every wrapper declares the same type and shape as its signature."""
    objects = editable_objects(state)
    alike: dict[str, bool] = {}
    for key in signature_objects(objects):
        specs = input_specs(objects, key)
        for name, node in fed_nodes(state, key).items():
            spec = specs.get(name, proto.StructuredValue()).tensor_spec_value
            info = state.signatures[key].inputs[name]
            alike[node] = alike.get(node, True) and (spec.dtype, spec.shape) == (info.dtype, info.tensor_shape)
    return {node for node, is_alike in alike.items() if is_alike}


def sanitized(key: str) -> str:
    """Return an input's key as the name of a Python parameter. A wrapper's arguments are sorted by these names.

    >>> sorted(["9z", "a-c", "a_b", "Zed"], key=sanitized)
    ['Zed', 'a_b', 'a-c', '9z']
    """
    name = "".join(character if character.isalnum() else "_" for character in key)
    return name if name[:1].isalpha() else f"arg_{name}"


def can_be_parameter(key: str) -> bool:
    """Return whether an input's key, once sanitized, can name a parameter of a Python method.

    >>> [can_be_parameter(key) for key in ("image bytes", "class", "self")]
    [True, False, False]
    """
    name = sanitized(key)
    return name.isidentifier() and not keyword.iskeyword(name) and name != "self"


def set_keywords(saved: proto.SavedBareConcreteFunction, keys: Sequence[str]) -> None:
    """Set the input keys of a signature's object, which must be given in the order of the wrapper's arguments."""
    if len(keys) != len(saved.argument_keywords):
        saved.allowed_positional_arguments = 1 if len(keys) == 1 else 0
    saved.argument_keywords[:] = keys
    parameters = _keyword_parameters(saved.function_spec)
    del parameters[:]
    parameters.extend(proto.StructuredValue(string_value=sanitized(key)) for key in keys)


def _keyword_parameters(spec: proto.FunctionSpec) -> MutableSequence[proto.StructuredValue]:
    """Return a function spec's list of keyword-only parameters, to change in place.

    Older exporters declare `**kwargs`, or nothing at all. The list is then empty, and changing it has no effect.
    """
    fields = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}
    takes_any = "varkw" in fields and bool(fields["varkw"].string_value)
    return [] if takes_any or "kwonlyargs" not in fields else fields["kwonlyargs"].list_value.values


def top_level_calls(state: State, function: str) -> list[NodeRow]:
    """Return the calls of a function in the main graph. A wrapper has one, or none once the main graph is inlined."""
    columns = state.body(MAIN).columns()
    rows = columns.rows(np.flatnonzero(calls.may_be_call(state, columns)))
    return [row for row in rows if (callee := calls.callee(state, row.op, row.attrs)) and callee.name == function]
