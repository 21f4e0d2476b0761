"""Changing a placeholder's shape."""

from gstore import proto
from gstore.analysis.baked_sizes.constants import baked_size_faults
from gstore.analysis.baked_sizes.flow import SizeChange, size_flows
from gstore.analysis.baked_sizes.reshapes import constant_target
from gstore.core.rows import MAIN, NodeRow
from gstore.core.tensor import shape_from_proto, shape_to_proto
from gstore.core.values import DType, Shape
from gstore.edit.constants import constant
from gstore.edit.context import EditContext
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NODE, SHAPE
from gstore.tf.ops import families


@verb(node=NODE, shape=SHAPE)
def set_shape(context: EditContext, node: NodeRow, shape: Shape) -> None:
    """Change a placeholder's shape, with the Reshapes that pass a changed size on.

    A checked commit is refused if other constants seem to hold one of the old sizes.
    """
    if node.op not in families.PLACEHOLDER:
        raise context.refusal(f"{node.name!r} is a {node.op}, and only a placeholder has a shape to set", node.name)
    attrs = context.state.ops.attrs(node.op, node.attrs)
    old = shape_from_proto(attrs.get("shape", proto.AttrValue()).shape)
    if shape == old:
        return
    if not context.is_function:
        change = SizeChange(node.name, old.dims, shape.dims)
        _open_reshapes(context, change)
        _refuse_baked_sizes(context, change)
    builder = context.new_delta()
    builder.set_attrs([node], {"shape": proto.AttrValue(shape=shape_to_proto(shape))})
    builder.apply()
    context.refresh_annotations()


def _refuse_baked_sizes(context: EditContext, change: SizeChange) -> None:
    """Refuse a checked commit if constants seem to hold a size that a placeholder loses."""
    for fault in baked_size_faults(context.state, change):
        context.within(fault.function).refuse_if_checked(fault.kind, fault.message, *fault.nodes, advice=fault.advice)


def _open_reshapes(context: EditContext, change: SizeChange) -> None:
    """Put -1 into the target of each Reshape that only passes a changed size on, unless other nodes read it too."""
    builder = context.new_delta()
    targets: dict[tuple[str, NodeRow], tuple[int, ...]] = {}
    for flow in size_flows(context.state, change):
        for reshape, target in flow.opened_targets().items():
            position = constant_target(flow.plan, reshape)
            assert position is not None
            body, row = flow.state.origin(MAIN, flow.columns.row(position))
            reshape_body, _ = flow.state.origin(MAIN, flow.columns.row(reshape))
            readers = list(context.state.body(body).fanouts([row.name], control=False))
            if body == reshape_body and len(readers) == 1:
                targets[body, row] = target
    for (body, row), target in targets.items():
        dtype = DType(context.state.ops.attrs(row.op, row.attrs)["value"].tensor.dtype)
        builder.within(body).set_attrs([row], {"value": constant(list(target), dtype)})
    if targets:
        builder.apply()
