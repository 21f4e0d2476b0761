"""A signature as both loaders see it, open for a change to its inputs and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

from gstore import proto
from gstore.core.delta import PartWrites
from gstore.core.errors import Advice, NotFoundError, did_you_mean, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.transforms.functions import write_functions
from gstore.edit.transforms.signatures.wrapper import Wrapper, read_wrapper
from gstore.tf import wrappers
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops.families import CALL
from gstore.tf.references import NameOccurrence, Role

_RESERVED_START = "__saved_model"
_READ_ONLY = "_read_only_resource_inputs"  # on a call: indexes of its inputs


@dataclass
class OpenSignature:
    """A signature's definition and wrapper, which are changed together in memory and stored by `write`.

    Until then, `definition` names the call's ports as they were. A model without an object graph has no `wrapper`. In a
    model whose main graph is inlined, the wrapper has no calls.
    """

    context: EditContext
    key: str
    definition: proto.SignatureDef
    wrapper: Wrapper | None

    def rename_input(self, old: str, new: str) -> None:
        """Move an input, with its default value, to a new key."""
        self._require("input", old)
        self.check_new_input(new, in_place_of=old)
        self.definition.inputs[new].CopyFrom(self.definition.inputs[old])
        del self.definition.inputs[old]
        if old in self.definition.defaults:
            self.definition.defaults[new].CopyFrom(self.definition.defaults[old])
            del self.definition.defaults[old]
        if self.wrapper:
            self.wrapper.arguments[new] = self.wrapper.arguments.pop(old)

    def rename_output(self, old: str, new: str) -> None:
        """Move an output to a new key."""
        self._require("output", old)
        self.check_new_output(new)
        self.definition.outputs[new].CopyFrom(self.definition.outputs[old])
        del self.definition.outputs[old]
        if self.wrapper:
            result = self.wrapper.results.pop(old)
            self.wrapper.results[new] = result
            if result.spec.tensor_spec_value.name:
                result.spec.tensor_spec_value.name = new

    def add_input(self, key: str, info: proto.TensorInfo, fed: Input) -> str | None:
        """Add an input, whose `info` names the placeholder `fed`.

        Return the name of the wrapper's new argument, if any.
        """
        self.check_new_input(key)
        self.definition.inputs[key].CopyFrom(info)
        return self.wrapper.add_argument(key, info, fed) if self.wrapper else None

    def add_output(self, key: str, info: proto.TensorInfo, in_wrapper: str = "") -> None:
        """Add an output. `in_wrapper` is the tensor as the wrapper's nodes would read it.

        If the main graph calls the wrapper, `info` needs no name.
        """
        self.check_new_output(key)
        self.definition.outputs[key].CopyFrom(info)
        if self.wrapper:
            port = self.wrapper.add_result(key, info, in_wrapper)
            if not info.name:
                self.definition.outputs[key].name = f"{self.wrapper.calls[0].name}:{port}"

    def remove_input(self, key: str) -> None:
        """Remove an input, which the wrapper's nodes must no longer read. Its placeholder stays."""
        self._require("input", key)
        del self.definition.inputs[key]
        if key in self.definition.defaults:
            del self.definition.defaults[key]
        if self.wrapper:
            del self.wrapper.arguments[key]

    def remove_output(self, key: str) -> None:
        """Remove an output. The nodes that compute it stay."""
        self._require("output", key)
        del self.definition.outputs[key]
        if self.wrapper:
            del self.wrapper.results[key]

    def check_new_input(self, key: str, in_place_of: str | None = None) -> None:
        """Refuse a key that a new input cannot have. `in_place_of` is the key that it replaces, if any."""
        self._check_new("input", key, self.definition.inputs)
        self.check_parameter(key, in_place_of)

    def check_parameter(self, key: str, in_place_of: str | None) -> None:
        """Refuse an input key that `tf.saved_model.load` could not make a Python parameter of its own."""
        if not wrappers.can_be_parameter(key):
            problem = f"tf.saved_model.load makes each input a Python parameter, which {key!r} cannot be"
            raise self.context.refusal(problem)
        for other in sorted(set(self.definition.inputs) - {in_place_of}):
            if wrappers.sanitized(other) == wrappers.sanitized(key):
                problem = f"tf.saved_model.load would take both {other!r} and {key!r} for {wrappers.sanitized(key)!r}"
                raise self.context.refusal(problem)

    def check_new_output(self, key: str) -> None:
        """Refuse a key that a new output cannot have."""
        self._check_new("output", key, self.definition.outputs)

    def write(self, other_parts: PartWrites | None = None) -> None:
        """Store the signature, with the wrapper's arguments and results in the order that their keys now give.

        `other_parts` are written along with it.
        """
        state = self.context.state
        with self.context.trusted_edit():
            builder = self.context.new_delta()
            builder.write(state.signatures.with_signature(self.key, self.definition))
            builder.write(other_parts or {})
            builder.apply()
            if self.wrapper:
                _write_wrapper(self.context, self.wrapper)

    def _check_new(self, side: str, key: str, taken: Mapping[str, proto.TensorInfo]) -> None:
        """Refuse a key that is empty or taken. `side` is "input" or "output"."""
        if not key:
            raise self.context.refusal(f"an {side}'s key cannot be empty")
        if key in taken:
            raise self.context.refusal(f"signature {self.key!r} already has an {side} {key!r}")

    def _require(self, side: str, key: str) -> None:
        """Raise unless both the definition and the wrapper have the key. `side` is "input" or "output"."""
        keys = sorted(self.definition.inputs if side == "input" else self.definition.outputs)
        if key not in keys:
            hint = did_you_mean(key, keys) or f"; it has {listed(keys) or 'none'}"
            raise NotFoundError.of("no_key", f"signature {self.key!r} has no {side} {key!r}{hint}")
        if self.wrapper and key not in (self.wrapper.arguments if side == "input" else self.wrapper.results):
            raise self.context.refusal(f"tf.saved_model.load does not see the {side} {key!r} of signature {self.key!r}")


def open_signature(context: EditContext, key: str | None) -> OpenSignature:
    """Open the signature `key` for editing, or the default signature if `key` is None."""
    context = context.within(MAIN)
    context.refresh_types_and_annotations()
    chosen = context.state.signatures.choose(key)
    if chosen is None:
        advice = Advice("give it one with add_signature()", "give it one with `gstore signature GRAPH add`")
        raise NotFoundError.of("no_signature", "the graph has no signature", advice=advice)
    require_served(context, chosen)
    return OpenSignature(context, chosen, context.state.signatures[chosen], read_wrapper(context, chosen))


def check_signature_key(context: EditContext, key: str) -> None:
    """Refuse a signature key that is empty, or that TensorFlow reserves."""
    if not key or key.startswith(_RESERVED_START):
        raise context.refusal(f"a signature's key cannot be empty, or start with {_RESERVED_START!r}")


def require_served(context: EditContext, key: str) -> None:
    """Raise unless the model has this signature, and it is one for clients."""
    context.state.signatures.require(key)
    if key not in context.state.signatures.served:
        raise context.refusal(f"{key!r} is not a signature for clients; TensorFlow's loaders need it as it is")


def _write_wrapper(context: EditContext, wrapper: Wrapper) -> None:
    """Store a wrapper and its objects, and update the main graph's calls of it."""
    wrapper.put_in_order()
    wrappers.unlink_endpoint(wrapper.objects, wrapper.key)  # it keeps the old inputs and outputs
    builder = context.new_delta()
    write_functions(context.state, builder, [wrapper.function])
    builder.write(context.state.meta_graph.with_object_graph(wrapper.objects))
    for call in wrapper.calls:
        _order_inputs(context, builder, wrapper, call)
        _retype(context, builder, wrapper, call)
    _renumber_ports(context, builder, wrapper)
    builder.apply()


def _order_inputs(context: EditContext, builder: DeltaBuilder, wrapper: Wrapper, call: NodeRow) -> None:
    """Put a call's inputs in the order of the wrapper's arguments."""
    had = [edge.input for edge in sorted(context.body.fanins([call.id], control=False))]
    if len(had) < wrapper.first_bound:
        raise context.refusal(f"{call.name!r} has {len(had)} inputs, which do not fit its function", call.name)
    reads = [each.fed if each.position is None else had[each.position] for each in wrapper.sorted_arguments().values()]
    builder.set_inputs(call, [*filter(None, reads), *had[wrapper.first_bound :], *wrapper.newly_bound])


def _retype(context: EditContext, builder: DeltaBuilder, wrapper: Wrapper, call: NodeRow) -> None:
    """Bring the call's lists of types and shapes in line with its function."""
    attrs = context.state.ops.attrs(call.op, call.attrs)
    signature = wrapper.function.signature
    changes = {}
    if call.op in CALL:
        changes["Tin"] = proto.AttrValue(list={"type": [each.type for each in signature.input_arg]})
        changes["Tout"] = proto.AttrValue(list={"type": [each.type for each in signature.output_arg]})
    if _READ_ONLY in attrs:
        shift = len(wrapper.arguments) - wrapper.first_bound
        changes[_READ_ONLY] = proto.AttrValue(list={"i": [index + shift for index in attrs[_READ_ONLY].list.i]})
    if OUTPUT_SHAPES in attrs:
        shapes = dict(enumerate(attrs[OUTPUT_SHAPES].list.shape))
        for result in wrapper.results.values():
            if result.spec.HasField("tensor_spec_value"):
                shapes.setdefault(result.ports[0], result.spec.tensor_spec_value.shape)
        unknown = proto.TensorShapeProto(unknown_rank=True)
        ordered = [shapes.get(port, unknown) for port in wrapper.sorted_ports()]
        changes[OUTPUT_SHAPES] = proto.AttrValue(list={"shape": ordered})
    builder.set_attrs([call], changes)


def _renumber_ports(context: EditContext, builder: DeltaBuilder, wrapper: Wrapper) -> None:
    """Make every node and part that reads a call of the wrapper follow its results to their new ports."""
    new_ports = {old: new for new, old in enumerate(wrapper.sorted_ports())}
    names = {call.name for call in wrapper.calls}

    def moved(call: str, port: int, reader: str) -> int:
        """Return the new number of a call's port. Refuse if the port is gone, since `reader` reads it."""
        if port not in new_ports:
            raise context.refusal(f"'{call}:{port}' cannot go, since {reader} reads it", call)
        return new_ports[port]

    def renumbered(occurrence: NameOccurrence) -> str:
        """Return the occurrence's text, with the new port if it names a call's output."""
        if occurrence.name not in names or occurrence.role is Role.NOTED:
            return occurrence.text
        port = moved(occurrence.name, occurrence.port or 0, str(occurrence.part))
        return occurrence.text if port == (occurrence.port or 0) else f"{occurrence.name}:{port}"

    for edge, consumer in context.body.fanouts(names, control=False):
        port = moved(edge.src, edge.output_index, repr(consumer))
        if port != edge.output_index:
            builder.redirect({edge: Input(edge.src, port)})
    builder.rewrite_occurrences(names, renumbered)
