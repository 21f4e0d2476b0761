"""Ops that move blocks of an image between its spatial axes and its batch or its channels."""

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size


def _image(given: ShapeInfo) -> tuple[Size, ...]:
    if given.rank not in (4, None):
        raise Mismatch(f"needs a rank of 4, not {given}")
    return given.dims or (None,) * 4


@rule("SpaceToDepth", "DepthToSpace")
def space_and_depth(node: Operation) -> ShapeInfo:
    given = node.inputs[0]
    layout = node.text("data_format")
    if layout not in ("NHWC", "NCHW"):
        return UNKNOWN
    block = node.number("block_size")
    sizes = dict(zip(layout, _image(given), strict=True))
    shrinking = "HW" if node.op == "SpaceToDepth" else "C"
    for axis, factor in {"H": block, "W": block, "C": block * block}.items():
        size = sizes[axis]
        sizes[axis] = small.quotient(size, factor, given) if axis in shrinking else shape_info.product([size, factor])
    return ShapeInfo(tuple(sizes.values()))


@rule("SpaceToBatch", "SpaceToBatchND", "BatchToSpace", "BatchToSpaceND")
def space_and_batch(node: Operation) -> ShapeInfo:
    given = node.inputs[0]
    if node.op.endswith("ND"):
        blocks = small.vector(node.inputs[1])
        dims = small.ranked(given, 1 + len(blocks or ()))
    else:
        blocks = (node.number("block_size"),) * 2
        dims = _image(given)
    if blocks is None:
        return ShapeInfo((None,) * len(dims))
    margins = [small.total(*pair) for pair in small.pairs(node.inputs[-1], len(blocks))]
    spatial = zip(dims[1:], blocks, margins, strict=False)
    if node.op.startswith("Space"):
        batch = shape_info.product([dims[0], *blocks])
        sizes = [small.quotient(small.total(size, margin), block, given) for size, block, margin in spatial]
    else:
        batch = small.quotient(dims[0], shape_info.product(blocks), given)
        sizes = [
            small.total(shape_info.product([size, block]), shape_info.product([-1, cut]))
            for size, block, cut in spatial
        ]
    return ShapeInfo((batch, *sizes, *dims[1 + len(blocks) :]))
