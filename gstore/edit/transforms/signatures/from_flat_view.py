"""Giving a TensorFlow 2 model a new signature, whose wrapper is a copy of a part of another signature's flat view."""

import numpy as np

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.analysis.flat.state import FlatState, flattened
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets, inputs
from gstore.core.errors import Advice, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.signatures.exposing import described_tensor
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.transforms.signatures.wrapper import Wrapper
from gstore.tf import signatures, wrappers
from gstore.tf.effects import Effects
from gstore.tf.ops import families


def add_signature_from_flat_view(
    context: EditContext, key: str, fed: dict[str, str], fetched: dict[str, str], base: str | None
) -> None:
    """Add a signature whose inputs and outputs are tensors of the flat view of the signature `base`."""
    original = open_signature(context, base)
    if original.wrapper is None or not original.wrapper.calls:
        raise context.refusal(
            f"the loaders do not run one function for signature {original.key!r}", advice=FREEZE_FIRST
        )
    flat = flattened(context.state, MAIN, original.key)
    fed_reads, fetched_reads = (_reads(flat, original, each) for each in (fed, fetched))
    if len(set(fed_reads.values())) < len(fed_reads):
        raise context.refusal("two of the inputs are the same tensor")
    infos = {read: described_tensor(context, flat, read) for read in (*fed_reads.values(), *fetched_reads.values())}
    rows = _needed_rows(context, flat, set(fed_reads.values()), list(fetched_reads.values()))

    with context.trusted_edit():
        wrapper = _empty_wrapper(context, key, original.wrapper, {row.name for row in rows})
        texts = _bind(context, wrapper, original.wrapper, flat, rows)
        opened = OpenSignature(context, key, proto.SignatureDef(method_name=signatures.PREDICT), wrapper)
        for name, read in fed_reads.items():
            texts[read] = _add_input(opened, name, infos[read])
        copier = _Copier(flat, wrapper.function, texts, rows)
        for name, read in fetched_reads.items():
            opened.add_output(name, infos[read], copier.text(read))
        opened.write()


def _reads(flat: FlatState, original: OpenSignature, given: dict[str, str]) -> dict[str, Input]:
    """Return the tensor of the flat view that each name means. A key of the signature stands for its tensor."""
    definition = flat.signatures[original.key]
    by_key = {key: info.name for key, info in (*definition.outputs.items(), *definition.inputs.items()) if info.name}
    texts = {key: text if flat.body(MAIN).node(text) else by_key.get(text, text) for key, text in given.items()}
    return {key: inputs.normalised(text) for key, text in texts.items()}


def _needed_rows(context: EditContext, flat: FlatState, fed: set[Input], fetched: list[Input]) -> list[NodeRow]:
    """Return the nodes between the inputs and the outputs. Refuse if they need another input."""
    columns = flat.body(MAIN).columns()
    edges = columns.edges
    positions = columns.positions({read.src for read in (*fed, *fetched)})
    is_fed = np.zeros(len(edges), bool)
    for read in fed:
        is_fed |= (edges.src == positions[read.src]) & (edges.is_control | (edges.output_index == read.output_index))
    ends = [positions[read.src] for read in fetched if read not in fed]
    rows = columns.rows(np.flatnonzero(reached_mask(columns, ends, upstream=True, followed=~is_fed)))
    unfed = [row.name for row in rows if row.op in families.PLACEHOLDER and flat.origin(MAIN, row).body == MAIN]
    if unfed:
        problem = f"the outputs also need {listed(unfed)}"
        raise context.refusal(problem, *unfed, advice=Advice("make those inputs of the signature too"))
    return rows


def _empty_wrapper(context: EditContext, key: str, original: Wrapper, node_names: set[str]) -> Wrapper:
    """Return a wrapper without inputs or outputs, whose object is described as that of the original is."""
    objects = wrappers.editable_objects(context.state)
    name = unused_name(f"__inference_signature_wrapper_{wrappers.sanitized(key)}_0", set(context.state.library))
    saved = objects.nodes.add().bare_concrete_function
    saved.CopyFrom(wrappers.signature_objects(objects)[original.key])
    saved.concrete_function_name = name
    wrappers.set_keywords(saved, [])
    wrappers.signature_map(objects).children.add(node_id=len(objects.nodes) - 1, local_name=key)
    specs = objects.concrete_functions[name]
    specs.CopyFrom(objects.concrete_functions[original.function.signature.name])
    specs.ClearField("bound_inputs")
    wrappers.keyword_specs(specs).Clear()
    function = proto.FunctionDef(signature={"name": name, "is_stateful": True})
    function.node_def.extend(proto.NodeDef(name=each) for each in sorted(node_names))  # so that no argument takes one
    return Wrapper(key, function, objects, calls=[], arguments={}, results={}, first_bound=0)


def _bind(
    context: EditContext, wrapper: Wrapper, original: Wrapper, flat: FlatState, rows: list[NodeRow]
) -> dict[Input, str]:
    """Bind the variables, tables and constants among `rows` as the original does, and add the wrapper's call.

    Return the name of the argument that stands for each.
    """
    given = [edge.input for edge in sorted(context.body.fanins([original.calls[0].id], control=False))]
    numbers = original.objects.concrete_functions[original.function.signature.name].bound_inputs
    declared = original.function.signature.input_arg
    top_level = {row.name for row in rows if flat.origin(MAIN, row).body == MAIN}
    texts = {}
    for read, number, argument in zip(
        given[original.first_bound :], numbers, declared[original.first_bound :], strict=True
    ):
        if read.src in top_level and read not in texts:
            texts[read] = wrapper.add_bound_argument(argument, number, read)

    name = unused_name("StatefulPartitionedCall", set(context.body.columns().names))
    callee = proto.AttrValue(func={"name": wrapper.function.signature.name})
    builder = context.new_delta()
    builder.add([NewNode(name, "StatefulPartitionedCall", attrs={"f": callee})])
    builder.apply()
    wrapper.calls = context.require([name])
    return texts


def _add_input(opened: OpenSignature, key: str, info: proto.TensorInfo) -> str:
    """Give the signature an input with a placeholder of its own. Return the name of the wrapper's argument."""
    wanted = f"{wrappers.sanitized(opened.key)}_{wrappers.sanitized(key)}"
    name = unused_name(wanted, set(opened.context.body.columns().names))
    attrs = {"dtype": proto.AttrValue(type=info.dtype), "shape": proto.AttrValue(shape=info.tensor_shape)}
    builder = opened.context.new_delta()
    builder.add([NewNode(name, "Placeholder", attrs=attrs)])
    builder.apply()
    named = proto.TensorInfo(name=f"{name}:0", dtype=info.dtype, tensor_shape=info.tensor_shape)
    argument = opened.add_input(key, named, Input(name, 0))
    assert argument is not None
    return argument


class _Copier:
    """Copies nodes of a flat view into a function. `arguments` has the tensors that the function is given."""

    def __init__(
        self, flat: FlatState, function: proto.FunctionDef, arguments: dict[Input, str], rows: list[NodeRow]
    ) -> None:
        self._flat = flat
        self._arguments = arguments
        self._ports = flat.stored.ports(function.signature.name)
        copied = {row.name: row for row in rows if flat.origin(MAIN, row).body != MAIN}
        effects = Effects(flat)
        del function.node_def[:]
        for row in copied.values():
            node = function.node_def.add(name=row.name, op=row.op, device=row.device)
            node.MergeFromString(attr_sets.to_wire(row.attrs, flat.reader.blob))
            node.attr.pop("_class", None)
            for edge in flat.body(MAIN).inputs([row.id]):
                if not edge.is_control:
                    node.input.append(self.text(edge.input))
                elif edge.src in copied:
                    node.input.append(f"^{edge.src}")
            if effects.of(row.op, row.attrs):
                function.signature.control_output.append(row.name)
                function.control_ret[row.name] = row.name

    def text(self, read: Input) -> str:
        """Return the text by which the function's nodes read a tensor of the flat view."""
        read = Input(read.src, read.output_index)
        if read in self._arguments:
            return self._arguments[read]
        [row] = self._flat.body(MAIN).require([read.src])
        return inputs.spell(*self._ports.reading(row, read.output_index), in_function=True)
