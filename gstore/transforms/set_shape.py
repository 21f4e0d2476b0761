"""Changing a placeholder's shape."""

from gstore import proto
from gstore.core.rows import NodeRow
from gstore.core.tensor import shape_from_proto, shape_to_proto
from gstore.edit.parameters import NODE, SHAPE
from gstore.edit.site import Site
from gstore.edit.verbs import verb
from gstore.tf.ops import families
from gstore.values import Shape


@verb(node=NODE, shape=SHAPE)
def set_shape(site: Site, node: NodeRow, shape: Shape) -> None:
    if node.op not in families.PLACEHOLDER:
        raise site.refusal(f"{node.name!r} is a {node.op}, and only a placeholder has a shape to set", node.name)
    attrs = site.state.ops.attrs(node.op, node.attrs)
    if shape == shape_from_proto(attrs.get("shape", proto.AttrValue()).shape):
        return
    step = site.step()
    step.set_attrs([node], {"shape": proto.AttrValue(shape=shape_to_proto(shape))})
    step.apply()
    site.keep_annotations_true()
