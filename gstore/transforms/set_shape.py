"""Changing a placeholder's shape, and whatever was noted down from the old one."""

import numpy as np

from gstore import proto
from gstore.analysis.reach import Closure
from gstore.core import attr_sets, inputs
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.rows import NodeRow
from gstore.core.tensor import shape_from_proto, shape_to_proto
from gstore.edit.parameters import NODE, SHAPE
from gstore.edit.site import Site
from gstore.edit.step import Step
from gstore.edit.verbs import verb
from gstore.tf.ops import families
from gstore.values import Shape

_OUTPUT_SHAPES = "_output_shapes"
_INPUT_SHAPES = "_input_shapes"


@verb(node=NODE, shape=SHAPE)
def set_shape(site: Site, node: NodeRow, shape: Shape) -> None:
    if node.op not in families.PLACEHOLDER:
        raise site.refusal(f"{node.name!r} is a {node.op}, and only a placeholder has a shape to set", node.name)
    attrs = site.state.ops.attrs(node.op, node.attrs)
    old_shape = shape_from_proto(attrs.get("shape", proto.AttrValue()).shape)
    if shape == old_shape:
        return
    columns = site.body.columns()
    downstream = Closure(columns, upstream=False)
    downstream.add(columns.positions([node.name]).values())

    step = site.step()
    step.set_attrs([node], {"shape": proto.AttrValue(shape=shape_to_proto(shape))})
    _drop_annotations(step, columns, downstream.mask)
    library = site.state.library
    for function in library.reached_from(library.named_by_nodes(columns, downstream.mask)):
        _drop_function_annotations(site, step, function)
    if not site.is_function:
        for key, signature in site.state.signatures.items():
            _update_signature(signature, columns, downstream.mask, node.name, old_shape, shape)
            step.write(site.state.signatures.with_signature(key, signature))
    step.apply()


def _drop_annotations(step: Step, columns: Columns, among: Mask) -> None:
    is_annotated = columns.attrs.where(lambda attrs: _OUTPUT_SHAPES in attr_sets.values_of(attrs))
    step.set_attrs(columns.rows(np.flatnonzero(among & is_annotated)), {_OUTPUT_SHAPES: None})


def _drop_function_annotations(site: Site, step: Step, function: str) -> None:
    columns = site.state.body(function).columns()
    _drop_annotations(step.within(function), columns, np.ones(len(columns), bool))
    header = site.state.library.header(function)
    if _INPUT_SHAPES in header.attr:
        del header.attr[_INPUT_SHAPES]
    for argument in header.arg_attr.values():
        if _OUTPUT_SHAPES in argument.attr:
            del argument.attr[_OUTPUT_SHAPES]
    step.write(site.state.library.with_header(header))


def _update_signature(
    signature: proto.SignatureDef, columns: Columns, downstream: Mask, placeholder: str, old: Shape, new: Shape
) -> None:
    """Note the new shape, and forget the sizes downstream. Their ranks hold if the placeholder's does."""
    tensors = [*signature.inputs.values(), *signature.outputs.values()]
    sources = [inputs.parse(tensor.name).src for tensor in tensors]
    positions = columns.positions(sources)
    keeps_rank = old.dims is not None and new.dims is not None and len(old.dims) == len(new.dims)
    for source, tensor in zip(sources, tensors, strict=True):
        is_downstream = source in positions and downstream[positions[source]]
        if source == placeholder:
            tensor.tensor_shape.CopyFrom(shape_to_proto(new))
        elif is_downstream and not tensor.tensor_shape.unknown_rank:
            unknown = Shape([None] * len(tensor.tensor_shape.dim)) if keeps_rank else Shape(None)
            tensor.tensor_shape.CopyFrom(shape_to_proto(unknown))
