"""Changing a placeholder's shape, and whatever was noted down from the old one."""

import numpy as np

from gstore import proto
from gstore.analysis.reach import Closure
from gstore.core import attr_sets, inputs, parts, wire
from gstore.core.columns import Columns, Mask
from gstore.core.rows import MAIN, Delta, NodeRow
from gstore.core.tensor import shape_from_proto, shape_to_proto
from gstore.edit.rewrites import refusal
from gstore.edit.staging import with_attrs
from gstore.edit.workspace import Workspace
from gstore.tf.ops import families
from gstore.values import Shape

_ANNOTATION = "_output_shapes"


def set_shape(workspace: Workspace, body: str, row: NodeRow, shape: Shape) -> None:
    if row.op not in families.PLACEHOLDER:
        raise refusal(body, f"{row.name!r} is a {row.op}, and only a placeholder has a shape to set", row.name)
    graph, step = workspace.graph, Delta()
    before = shape_from_proto(workspace.ops.attrs(row.op, row.attrs).get("shape", proto.AttrValue()).shape)
    if before == shape:
        return
    table = graph.body(body).columns()
    downstream = Closure(table, upstream=False)
    downstream.add(table.positions([row.name]).values())
    _drop_annotations(step, body, table, downstream.mask)
    value = attr_sets.store("shape", proto.AttrValue(shape=shape_to_proto(shape)), graph.blobs)
    step.bodies[body].nodes.put(row.id, row, with_attrs(row, {"shape": value, _ANNOTATION: None}))

    for function in workspace.state.library.reached_from(
        workspace.state.library.named_by_nodes(table, downstream.mask)
    ):
        called = graph.body(function).columns()
        _drop_annotations(step, function, called, np.ones(len(called), bool))
        header = proto.FunctionDef.FromString(graph.part(parts.FUNCTION + function) or b"")
        for attrs, key in [
            (header.attr, "_input_shapes"),
            *((each.attr, _ANNOTATION) for each in header.arg_attr.values()),
        ]:
            if key in attrs:
                del attrs[key]
        workspace.put_part(step, parts.FUNCTION + function, wire.canonical(header))
    for key in graph.keys_under(parts.SIGNATURE) if body == MAIN else ():
        fragment = proto.MetaGraphDef.FromString(graph.part(parts.SIGNATURE + key) or b"")
        _follow_in_signature(fragment.signature_def[key], table, downstream.mask, row.name, before, shape)
        workspace.put_part(step, parts.SIGNATURE + key, wire.canonical(fragment))
    workspace.apply(step, as_spelled=True)


def _drop_annotations(step: Delta, body: str, table: Columns, among: Mask) -> None:
    for row in table.rows(np.flatnonzero(among & table.attrs.where(lambda attrs: _ANNOTATION.encode() in attrs))):
        step.bodies[body].nodes.put(row.id, row, with_attrs(row, {_ANNOTATION: None}))


def _follow_in_signature(
    signature: proto.SignatureDef, table: Columns, downstream: Mask, name: str, old: Shape, new: Shape
) -> None:
    """Without shape inference the sizes downstream are not known. Their ranks hold if the placeholder's does."""
    infos = [(inputs.parse(info.name).src, info) for info in (*signature.inputs.values(), *signature.outputs.values())]
    positions = table.positions([source for source, _ in infos])
    same_rank = old.dims is not None and new.dims is not None and len(old.dims) == len(new.dims)
    for source, info in infos:
        if source == name:
            info.tensor_shape.CopyFrom(shape_to_proto(new))
        elif source in positions and downstream[positions[source]] and not info.tensor_shape.unknown_rank:
            info.tensor_shape.CopyFrom(
                shape_to_proto(Shape([None] * len(info.tensor_shape.dim) if same_rank else None))
            )
