"""Keeping a signature's outputs apart from its inputs. TensorFlow Serving refuses to fetch a tensor that is fed."""

from collections.abc import Iterator
from contextlib import contextmanager

from gstore import proto
from gstore.analysis.checks.serving import fed_and_fetched
from gstore.analysis.flat.naming import unused_name
from gstore.core import inputs
from gstore.core.inputs import Input
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.tf import signatures

_SPARSE_FIELDS = ("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name")


@contextmanager
def separating_fed_outputs(context: EditContext) -> Iterator[None]:
    """After the block, give an Identity to each output that is also an input, in the signatures that it changed."""
    if context.is_function:
        yield
        return
    before = dict(context.state.signatures)
    yield
    for key in context.state.signatures.served:
        definition = context.state.signatures[key]
        if definition == before.get(key):
            continue
        for tensor in fed_and_fetched(definition):
            _fetch_a_copy(context, key, definition, tensor)


def identity_to_fetch(context: EditContext, fed: Input, dtype: DType) -> NewNode:
    """Return a new Identity of a fed tensor, which a signature can fetch in its place."""
    name = unused_name(f"{fed.src}/Output", set(context.body.columns().names))
    return NewNode(name, "Identity", [fed], {"T": proto.AttrValue(type=dtype)})


def _fetch_a_copy(context: EditContext, key: str, definition: proto.SignatureDef, tensor: Input) -> None:
    """Add an Identity of a tensor, and store the signature with outputs that name the Identity instead."""
    row = context.body.node(tensor.src)
    dtype = context.ports.dtype(row, tensor) if row else None
    if dtype is None:
        problem = f"signature {key!r} would both feed and fetch {tensor.src!r}, whose type is not known"
        raise context.refusal(problem, tensor.src)
    identity = identity_to_fetch(context, tensor, dtype.base)
    for output in definition.outputs.values():
        for info in signatures.dense_infos(output):
            _replace_tensor(info, tensor, f"{identity.name}:0")
    builder = context.new_delta()
    builder.add([identity])
    builder.write(context.state.signatures.with_signature(key, definition))
    builder.apply()


def _replace_tensor(info: proto.TensorInfo, old: Input, new: str) -> None:
    """Make a dense or sparse TensorInfo name the tensor `new` wherever it names `old`."""
    fields = [(info, "name"), *((info.coo_sparse, field) for field in _SPARSE_FIELDS)]
    for message, field in fields:
        text = getattr(message, field)
        if text and inputs.normalised(text) == old:
            setattr(message, field, new)
