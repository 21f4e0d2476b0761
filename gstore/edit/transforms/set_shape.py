"""Changing a placeholder's shape."""

from gstore import proto
from gstore.core.errors import Advice, listed
from gstore.core.rows import NodeRow
from gstore.core.tensor import shape_from_proto, shape_to_proto
from gstore.core.values import Shape
from gstore.edit.context import EditContext
from gstore.edit.transforms.baked_sizes import baked_constants
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NODE, SHAPE
from gstore.tf.ops import families

_NAMES_SHOWN = 20


@verb(node=NODE, shape=SHAPE)
def set_shape(context: EditContext, node: NodeRow, shape: Shape) -> None:
    """Change a placeholder's shape, and warn of constants that seem to hold one of its old sizes."""
    if node.op not in families.PLACEHOLDER:
        raise context.refusal(f"{node.name!r} is a {node.op}, and only a placeholder has a shape to set", node.name)
    attrs = context.state.ops.attrs(node.op, node.attrs)
    old = shape_from_proto(attrs.get("shape", proto.AttrValue()).shape)
    if shape == old:
        return
    builder = context.new_delta()
    builder.set_attrs([node], {"shape": proto.AttrValue(shape=shape_to_proto(shape))})
    builder.apply()
    context.refresh_annotations()
    new_sizes = dict(enumerate(shape.dims or ()))
    for axis, size in enumerate(old.dims or ()):
        if size and new_sizes.get(axis) != size and not context.is_function:
            _warn_of_baked_size(context, node.name, axis, size)


def _warn_of_baked_size(context: EditContext, placeholder: str, axis: int, size: int) -> None:
    """Warn if constants seem to hold `size`, the placeholder's old size along `axis`."""
    constants = baked_constants(context.state, placeholder, axis, size)
    if constants:
        which = f"the size {size} of axis {axis}" if axis else f"the batch size {size}"
        problem = (
            f"tracing seems to have baked {which} of {placeholder!r} into the constants"
            f" {listed(constants, _NAMES_SHOWN)}, so another size may fail or give wrong numbers"
        )
        advice = Advice("change those too, or export the model again with that size open")
        context.warn("baked_size", problem, *constants, advice=advice)
