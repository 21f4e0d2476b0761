"""Describing the object graph: the methods, variables, tables and assets that `tf.saved_model.load` gives to Python."""

from collections.abc import Hashable
from functools import cached_property

from google.protobuf.message import Message

from gstore import proto
from gstore.core import wire
from gstore.core.errors import FormatError
from gstore.history.compare.equivalence.bodies import Bodies
from gstore.history.compare.equivalence.contents import Contents
from gstore.history.compare.equivalence.isomorphism import Description, Vertex
from gstore.history.compare.variables import LAYER_CONFIG
from gstore.tf import assets
from gstore.tf.state import State

# Keras lists objects here, in no fixed order, only to have them saved. What a function uses is reached through it.
_KEEP_ALIVE_LISTS = frozenset({"_all_variables", "_misc_assets"})
_REPEATS_OF_A_FUNCTION = ("trace_", "capture_")  # the children that say again what its own fields say
# For each message, the fields that are noise, or that a link replaces.
_LEFT_OUT = {
    "SavedObject": ("children", "dependencies", "slot_variables", "saveable_objects"),
    "SavedUserObject": ("version", "metadata"),
    "SavedAsset": ("asset_file_def_index",),
    "SavedFunction": ("concrete_functions",),
    "SavedBareConcreteFunction": ("concrete_function_name",),
    "SavedConcreteFunction": ("bound_inputs",),
    "SavedVariable": ("name",),
    "SavedConstant": ("operation",),
    "CapturedTensor": ("name", "concrete_function"),
    "TensorSpecProto": ("name",),  # callers use the names of the arguments, which stay
}


class Objects:
    """The vertices for one model's object graph. Objects are given by their ids."""

    def __init__(self, state: State, bodies: Bodies, contents: Contents) -> None:
        self._state = state
        self._bodies = bodies
        self._contents = contents
        self._graph = state.meta_graph.object_graph

    def attributes(self) -> dict[str, int]:
        """Return the attributes of the loaded model, by name."""
        return self._children(self._graph.nodes[0]) if self._graph.nodes else {}

    def always_loaded(self) -> list[Vertex]:
        """Return the model's own object, and the tables and other resources, all of which a load initialises."""
        objects = enumerate(self._graph.nodes)
        return [self.vertex(number) for number, saved in objects if number == 0 or saved.HasField("resource")]

    def foreign_checkpoint(self) -> Hashable:
        """Return a key for the whole checkpoint if it gives the objects other ids than the model does, or else None.

        A load finds an object's values by its path, so they can be looked up by id only if the two agree.
        """
        for saved, checkpointed in zip(self._graph.nodes, self._checkpointed.nodes, strict=False):
            ids = {child.local_name: child.node_id for child in saved.children}
            if any(ids.get(child.local_name, child.node_id) != child.node_id for child in checkpointed.children):
                return self._contents.checkpoint
        return None

    def traces(self, number: int) -> list[str]:
        """Return the functions that calling an object can run, in the order in which a call tries them."""
        if not 0 <= number < len(self._graph.nodes):
            return []
        saved = self._graph.nodes[number]
        if saved.HasField("bare_concrete_function"):
            return [saved.bare_concrete_function.concrete_function_name]
        return list(saved.function.concrete_functions)

    def vertex(self, number: int) -> Vertex:
        """Return the vertex of an object, which need not exist."""
        return Vertex(self._object, (number,))

    def _object(self, number: int) -> Description:
        """Describe an object by its own fields, its values in the checkpoint, and all that it refers to."""
        if not 0 <= number < len(self._graph.nodes):
            return Description("a missing object", {"id": number})
        saved = self._graph.nodes[number]
        kind = saved.WhichOneof("kind") or "object"
        name = f"variable {saved.variable.name!r}" if kind == "variable" else f"a saved {kind.replace('_', ' ')}"
        own_fields = "arguments or defaults" if self.traces(number) else "type or settings"
        facts = {own_fields: _without_noise(saved), **self._values(number)}
        links = {f"attribute {key!r}": self.vertex(child) for key, child in self._children(saved).items()}
        for at, function in enumerate(self.traces(number)):
            links[f"trace {at}"] = Vertex(self._trace, (function,))
        for key, saveable in sorted(saved.saveable_objects.items()):
            links[f"the saving of {key!r}"] = self.vertex(saveable.save_function)  # a load runs it to learn the keys
            links[f"the restoring of {key!r}"] = self.vertex(saveable.restore_function)
        if kind == "constant":
            links["value"] = self._bodies.node(saved.constant.operation)
        elif kind == "captured_tensor":
            facts["port"] = saved.captured_tensor.name.partition(":")[2]
            node = saved.captured_tensor.name.partition(":")[0]
            function = saved.captured_tensor.concrete_function
            if function in self._state.library:
                links["value"] = self._bodies.node(node, function)
        elif kind == "asset":
            index = saved.asset.asset_file_def_index
            facts["file"] = tuple(map(self._contents.asset, assets.listed(self._state)[index : index + 1]))
        return Description(name, facts, links)

    def _children(self, saved: proto.SavedObject) -> dict[str, int]:
        """Return the objects that an object holds or depends on, by name."""
        is_function = saved.HasField("function") or saved.HasField("bare_concrete_function")
        children = {}
        for child in (*saved.dependencies, *saved.children):
            is_repeat = is_function and child.local_name.startswith(_REPEATS_OF_A_FUNCTION)
            if not is_repeat and child.local_name not in _KEEP_ALIVE_LISTS:
                children[child.local_name] = child.node_id
        return children

    def _trace(self, function: str) -> Description:
        """Describe a concrete function by the structure of its arguments and results, its body and its captures."""
        facts: dict[str, Hashable] = {}
        links = {"function": self._bodies.function(function)}
        if function in self._graph.concrete_functions:
            trace = self._graph.concrete_functions[function]
            facts["arguments or results"] = _without_noise(trace)
            links |= {f"capture {at}": self.vertex(number) for at, number in enumerate(trace.bound_inputs)}
        return Description(f"function {function!r}", facts, links)

    def _values(self, number: int) -> dict[str, Hashable]:
        """Return what the checkpoint holds for an object."""
        if number >= len(self._checkpointed.nodes):
            return {}
        checkpointed = self._checkpointed.nodes[number]
        attributes = [each for each in checkpointed.attributes if each.name != LAYER_CONFIG]
        values = {each.name: self._contents.tensors_under(each.checkpoint_key) for each in attributes}
        return {"values": frozenset(values.items()), "saver": wire.canonical(checkpointed.registered_saver)}

    @cached_property
    def _checkpointed(self) -> proto.TrackableObjectGraph:
        """The checkpoint's own record of the objects. It is empty if it cannot be read."""
        try:
            return self._state.checkpoint.object_graph()
        except FormatError:
            return proto.TrackableObjectGraph()


def _without_noise(message: Message) -> bytes:
    """Serialise a message without the fields in `_LEFT_OUT`, at any depth."""
    copy = type(message).FromString(message.SerializeToString())
    pending = [copy]
    while pending:
        each = pending.pop()
        for name in _LEFT_OUT.get(each.DESCRIPTOR.name, ()):
            each.ClearField(name)
        for field, value in each.ListFields():
            if field.message_type is None:
                continue
            if field.message_type.GetOptions().map_entry:
                pending += value.values()
            else:
                pending += [value] if isinstance(value, Message) else value
    return wire.canonical(copy)
