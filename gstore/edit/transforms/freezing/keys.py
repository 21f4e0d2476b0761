"""Giving a frozen signature's inputs and outputs nodes that are named for their keys."""

import re
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.wiring import Wiring
from gstore.core import inputs
from gstore.core.inputs import Input
from gstore.core.values import DType
from gstore.tf import signatures
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_./-]")


class Keyed(NamedTuple):
    """The nodes for a signature's inputs (`fed`) and outputs (`fetched`), and the name that each node gets."""

    fed: dict[Input, InlinedNode]
    fetched: dict[tuple[str, Input], InlinedNode]
    names: dict[InlinedNode, str]


def add_keyed_nodes(wiring: Wiring, signature: proto.SignatureDef) -> Keyed:
    """Cut the graph at each input that is no placeholder, and end it in an Identity for each output."""
    keyed = Keyed({}, {}, {})
    taken: set[str] = set()

    def name_for_key(node: InlinedNode, key: str) -> None:
        """Give a node a free name that is based on the key, unless it has a name already."""
        if node not in keyed.names:
            keyed.names[node] = naming.unused_name(_node_name(key), taken)
            taken.add(keyed.names[node])

    for key in sorted(signature.inputs):
        for read in signatures.tensors_of(signature.inputs[key]):
            if read not in keyed.fed:
                keyed.fed[read] = _placeholder(wiring, read, signature.inputs[key])
                name_for_key(keyed.fed[read], key)
    for key in sorted(signature.outputs):
        for read in signatures.tensors_of(signature.outputs[key]):
            keyed.fetched[key, read] = _last_node(wiring, read, key, keyed)
            name_for_key(keyed.fetched[key, read], key)
    return keyed


def _node_name(key: str) -> str:
    """Return a valid node name that is close to a signature's key.

    >>> _node_name("class ids:0"), _node_name("_private")
    ('class_ids_0', 'x_private')
    """
    name = _NOT_IN_A_NAME.sub("_", key)
    return name if name[:1].isalnum() else f"x{name}"


def _dtype(wiring: Wiring, output: InlinedOutput) -> DType | None:
    """Return an output's base type, or None if it is not known."""
    outputs = wiring.state.ops.outputs(output.node.op, output.node.attrs)
    dtype = outputs.dtype(output.port) if outputs else None
    return dtype.base if dtype else None


def _placeholder(wiring: Wiring, read: Input, info: proto.TensorInfo) -> InlinedNode:
    """Return the placeholder for a signature's input. A tensor of any other op is replaced by a new one."""
    cut = InlinedOutput(wiring.root.nodes[read.src], read.output_index)
    if cut.node.op in families.PLACEHOLDER:
        return cut.node
    shape = info.tensor_shape if info.name and info.HasField("tensor_shape") else {"unknown_rank": True}
    attrs = {"dtype": proto.AttrValue(type=_dtype(wiring, cut) or info.dtype), "shape": proto.AttrValue(shape=shape)}
    placeholder = wiring.new(wiring.root, read.src, "Placeholder", attrs)
    for node in wiring.nodes:
        node.inputs = [InlinedOutput(placeholder, 0) if output == cut else output for output in node.inputs]
    wiring.nodes.insert(0, placeholder)
    return placeholder


def _last_node(wiring: Wiring, read: Input, key: str, keyed: Keyed) -> InlinedNode:
    """Return the node for a signature's output: a new Identity, unless the tensor's node is named for the key."""
    if read in keyed.fed:
        source = InlinedOutput(keyed.fed[read], 0)
    else:
        source = InlinedOutput(wiring.root.nodes[read.src], read.output_index)
    has_its_name = read == Input(key, 0) and source.node.op not in families.VARIABLE
    if has_its_name and source.node not in keyed.names and source.node.op not in families.CALL:
        return source.node
    dtype = _dtype(wiring, source)
    if dtype is None:
        problem = f"has no output {read.output_index} of a known type, for the key {key!r}"
        raise source.node.refusal("unknown_op", problem)
    attrs = {"T": proto.AttrValue(type=dtype)}
    noted = wiring.attr(source.node, OUTPUT_SHAPES).list.shape[source.port : source.port + 1]
    if noted:
        attrs[OUTPUT_SHAPES] = proto.AttrValue(list={"shape": noted})
    identity = wiring.new(wiring.root, key, "Identity", attrs, [source])
    wiring.nodes.append(identity)
    return identity


def renamed(signature: proto.SignatureDef, keyed: Keyed) -> proto.SignatureDef:
    """Return a copy of the signature that names the tensors of the keyed nodes."""
    result = proto.SignatureDef()
    result.CopyFrom(signature)
    for info in result.inputs.values():
        _rename(info, {read: keyed.names[node] for read, node in keyed.fed.items()})
    for key, info in result.outputs.items():
        _rename(info, {read: keyed.names[node] for (its_key, read), node in keyed.fetched.items() if its_key == key})
    return result


def renamed_alias(alias: proto.SignatureDef, keyed: Keyed) -> proto.SignatureDef:
    """Return a copy of another signature over the same tensors, which names those of the keyed nodes."""
    fed = {read: keyed.names[node] for read, node in keyed.fed.items()}
    fetched = {read: keyed.names[node] for (_, read), node in keyed.fetched.items()}
    return with_tensors(alias, fed, fetched)


def with_tensors(signature: proto.SignatureDef, fed: dict[Input, str], fetched: dict[Input, str]) -> proto.SignatureDef:
    """Return a copy of a signature whose inputs and outputs name other tensors. A bare name means port 0."""
    result = proto.SignatureDef()
    result.CopyFrom(signature)
    for info in result.inputs.values():
        _rename(info, fed)
    for info in result.outputs.values():
        _rename(info, fetched)
    return result


def _rename(info: proto.TensorInfo, names: dict[Input, str]) -> None:
    """Point each tensor in `info`, including the components of a sparse or ragged one, at its new node."""
    for each in signatures.dense_infos(info):
        fields = [(each, "name"), *((each.coo_sparse, field.name) for field, _ in each.coo_sparse.ListFields())]
        for message, field in fields:
            if getattr(message, field):
                name = names[inputs.normalised(getattr(message, field))]
                setattr(message, field, name if ":" in name else f"{name}:0")
