"""Ops that move blocks of an image between its spatial axes and its batch or its channels."""

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import of_rank
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo


@rule("SpaceToDepth", "DepthToSpace")
def space_and_depth(node: Operation) -> ShapeInfo:
    """Infer SpaceToDepth, which divides height and width by the block size and grows the channels, or its inverse."""
    given = node.inputs[0]
    layout = node.text("data_format")
    if layout not in ("NHWC", "NCHW"):
        return UNKNOWN
    block = node.number("block_size")
    sizes = dict(zip(layout, of_rank(given, 4), strict=True))
    shrinking = "HW" if node.op == "SpaceToDepth" else "C"
    for axis, factor in {"H": block, "W": block, "C": block * block}.items():
        size = sizes[axis]
        sizes[axis] = (
            shape_math.quotient(size, factor, given) if axis in shrinking else shape_info.product([size, factor])
        )
    return ShapeInfo(tuple(sizes.values()))


@rule("SpaceToBatch", "SpaceToBatchND", "BatchToSpace", "BatchToSpaceND")
def space_and_batch(node: Operation) -> ShapeInfo:
    """Infer SpaceToBatch, which pads and divides the spatial sizes and grows the batch, or its inverse, which crops."""
    given = node.inputs[0]
    if node.op.endswith("ND"):
        blocks = shape_math.vector_values(node.inputs[1])
        dims = shape_math.known_dims(given, 1 + len(blocks or ()))
    else:
        blocks = (node.number("block_size"),) * 2
        dims = of_rank(given, 4)
    if blocks is None:
        return ShapeInfo((None,) * len(dims))
    margins = [shape_math.total(*pair) for pair in shape_math.padding_pairs(node.inputs[-1], len(blocks))]
    spatial = zip(dims[1:], blocks, margins, strict=False)
    if node.op.startswith("Space"):
        batch = shape_info.product([dims[0], *blocks])
        sizes = [shape_math.quotient(shape_math.total(size, margin), block, given) for size, block, margin in spatial]
    else:
        batch = shape_math.quotient(dims[0], shape_info.product(blocks), given)
        sizes = []
        for size, block, crop in spatial:
            uncropped = shape_info.product([size, block])
            sizes.append(shape_math.total(uncropped, shape_info.product([-1, crop])))
    return ShapeInfo((batch, *sizes, *dims[1 + len(blocks) :]))
