"""The tensors at which `extract` cuts a graph, and the placeholders that are fed in their place."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gstore import proto
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.lookup import shapes_of
from gstore.core import inputs
from gstore.core.errors import Advice
from gstore.core.rows import NodeRow
from gstore.core.tensor import shape_to_proto
from gstore.core.values import DType, Shape
from gstore.edit.context import BodyOutput, EditContext
from gstore.edit.delta_builder import NewNode
from gstore.tf.signatures import tensors_of


class Cut(NamedTuple):
    """A tensor that is to be fed, with the type and shape of its placeholder."""

    row: NodeRow
    port: int
    dtype: DType
    shape: proto.TensorShapeProto

    @property
    def input(self) -> inputs.Input:
        """The tensor, as an input that reads it."""
        return inputs.Input(self.row.name, self.port)

    def placeholder(self, name: str, in_place_of: NodeRow | None = None) -> NewNode:
        """Return the placeholder node that is fed in the tensor's place."""
        attrs = {"dtype": proto.AttrValue(type=self.dtype), "shape": proto.AttrValue(shape=self.shape)}
        return NewNode(name, "Placeholder", attrs=attrs, in_place_of=in_place_of)


def plan_cut(context: EditContext, tensor: str, output: BodyOutput, given_type: DType | None) -> Cut:
    """Choose the type and shape of the placeholder for a tensor. Refuse a type that is wrong or unknown."""
    node = output.row.name
    if output.dtype and given_type and output.dtype.base != given_type.base:
        raise context.refusal(f"{tensor!r} is {output.dtype}, so its consumers cannot be fed a {given_type}", node)
    dtype = given_type or output.dtype
    if dtype is None:
        advice = Advice(f"give it, as in inputs={{{tensor!r}: 'float'}}", f"give it, as in --input {tensor}=float")
        raise context.refusal(f"the type of {tensor!r} is not known", node, advice=advice)
    port = output.input.output_index
    dims = shapes_of(context.state).dims(context.name, output.row, output.port or port)
    return Cut(output.row, port, dtype.base, shape_to_proto(Shape(dims)))


def placeholders(context: EditContext, cuts: Collection[Cut], staying: Collection[str]) -> Iterator[NewNode]:
    """Yield a placeholder for each cut. At port 0 of a node that is not `staying`, it takes the node's place."""
    taken: set[str] = set()
    for cut in cuts:
        if cut.port == 0 and cut.row.name not in staying:
            yield cut.placeholder(cut.row.name, in_place_of=None if cut.row.stand_in else cut.row)
            continue
        name = f"{cut.row.name}_{cut.port}"
        while name in taken or context.body.node(name):
            name += "_"
        taken.add(name)
        yield cut.placeholder(name)


def list_in_signatures(context: EditContext, added: Collection[NewNode]) -> None:
    """Make each new placeholder an input of the signatures whose outputs depend on it."""
    signatures = context.state.signatures
    if not added or not signatures:
        return
    columns = context.body.columns()
    positions = columns.positions([node.name for node in added])
    builder = context.new_delta()
    for key, signature in signatures.items():
        fetched = [read.src for info in signature.outputs.values() for read in tensors_of(info)]
        is_upstream = reached_mask(columns, columns.positions(fetched).values(), upstream=True)
        fed = {read.src for info in signature.inputs.values() for read in tensors_of(info)}
        needed = [node for node in added if is_upstream[positions[node.name]] and node.name not in fed]
        for node in needed:
            input_key = node.name
            while input_key in signature.inputs:
                input_key += "_"
            signature.inputs[input_key].CopyFrom(_tensor_info(node))
        if needed:
            problem = f"the signature {key!r} now takes {sorted(signature.inputs)}, which its clients must send"
            context.warn("signature_changed", problem, *(node.name for node in needed))
            builder.write(signatures.with_signature(key, signature))
    builder.apply()


def _tensor_info(placeholder: NewNode) -> proto.TensorInfo:
    """Return the entry that lists a new placeholder among a signature's inputs."""
    dtype, shape = placeholder.attrs["dtype"], placeholder.attrs["shape"]
    assert dtype is not None and shape is not None
    return proto.TensorInfo(name=f"{placeholder.name}:0", dtype=dtype.type, tensor_shape=shape.shape)
