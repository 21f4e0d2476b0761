"""Convolutions and pooling, with their gradients."""

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.demands import listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.windows import Image, ImageLayout, has_channels_first, slid
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo

DENSE = ("Conv2D", "Conv3D", "_FusedConv2D", "_FusedConv3D")
DEPTHWISE = ("DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative")


def _dilations(node: Operation) -> list[int]:
    return node.numbers("dilations") if "dilations" in node.attrs else []


def _convolved(node: Operation, layout: ImageLayout) -> ShapeInfo:
    data, kernel = node.inputs[:2]
    image = layout.image(data)
    *window, depth, filters = of_rank(kernel, layout.rank)
    problem = f"the channels of {data} do not fit the filter {kernel}"
    if node.op in DEPTHWISE:
        filters = shape_info.product([same_size(image.channels, depth, problem), filters])
    elif image.channels and depth:
        groups, left_over = divmod(image.channels, depth)
        if left_over or (filters or 0) % groups:
            raise Mismatch(problem)
    extents = slid(node, layout, tuple(window), layout.spatial(node.numbers("strides")), _dilations(node))
    if node.op == "Conv3D" and layout.channels_first and set(_dilations(node)) - {1}:
        extents = (None,) * 3  # TensorFlow's inference misreads these dilations, and refuses the true sizes
    return layout.fact(Image(image.batch, extents, filters))


@rule(*DENSE, *DEPTHWISE)
def convolution(node: Operation) -> ShapeInfo:
    """Conv2D takes several batch axes, though only with XLA."""
    has_more_batch_axes = node.op == "Conv2D" and (node.inputs[0].rank or 0) > 4
    return UNKNOWN if has_more_batch_axes else _convolved(node, ImageLayout.of(node))


@rule("Conv")
def convolution_of_any_rank(node: Operation) -> ShapeInfo:
    data, kernel = node.inputs
    rank = data.rank or kernel.rank
    if rank not in (4, 5) or node.number("batch_dims") != 1:
        return UNKNOWN
    return _convolved(node, ImageLayout(rank, has_channels_first(node)))


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(node: Operation) -> ShapeInfo:
    sizes, _, gradient = node.inputs
    layout = ImageLayout.of(node)
    batch = layout.image(gradient).batch
    if node.op == "Conv2DBackpropInput" and sizes.elements == 2:  # only the height and the width
        return layout.fact(Image(batch, listed_sizes(sizes, 2), None))
    wanted = ShapeInfo(listed_sizes(sizes, layout.rank))
    image = layout.image(wanted)
    batch = same_size(image.batch, batch, f"{gradient} and the result {wanted} differ in their batch")
    return layout.fact(image._replace(batch=batch))


@rule("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(node: Operation) -> ShapeInfo:
    return ShapeInfo(listed_sizes(node.inputs[1], ImageLayout.of(node).rank))


@rule("Dilation2D")
def dilation(node: Operation) -> ShapeInfo:
    data, kernel = node.inputs
    layout = ImageLayout.of(node)
    image = layout.image(data)
    height, width, depth = of_rank(kernel, 3)
    channels = same_size(image.channels, depth, f"the channels of {data} do not fit the filter {kernel}")
    extents = slid(node, layout, (height, width), layout.spatial(node.numbers("strides")), node.numbers("rates"))
    return layout.fact(Image(image.batch, extents, channels))


@rule("ExtractImagePatches", "ExtractVolumePatches")
def patches(node: Operation) -> ShapeInfo:
    is_flat = node.op == "ExtractImagePatches"
    layout = ImageLayout(4 if is_flat else 5, channels_first=False)
    image = layout.image(node.inputs[0])
    window = layout.spatial(node.numbers("ksizes"))
    rates = node.numbers("rates") if is_flat else []
    extents = slid(node, layout, window, layout.spatial(node.numbers("strides")), rates)
    return layout.fact(Image(image.batch, extents, shape_info.product([*window, image.channels])))


@rule("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2", "MaxPoolWithArgmax")
def pool(node: Operation) -> ShapeInfo:
    layout = ImageLayout.of(node)
    image = layout.image(node.inputs[0])
    if node.op == "MaxPoolV2":
        window, strides = (listed_sizes(fact, layout.rank) for fact in node.inputs[1:])
    else:
        window, strides = tuple(node.numbers("ksize")), tuple(node.numbers("strides"))
    extents = slid(node, layout, layout.spatial(window), layout.spatial(strides))
    depth = layout.channel(window)  # a maximum may be taken over channels too
    is_plain = depth is not None and depth > 0 and depth == layout.channel(strides)
    channels = image.channels // depth if is_plain and depth and image.channels is not None else None
    return layout.fact(Image(image.batch, extents, channels))


@rule("FractionalAvgPool", "FractionalMaxPool")
def fractional_pool(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((None,) * 4), ShapeInfo((None,)), ShapeInfo((None,))]


@rule("AvgPoolGrad", "AvgPool3DGrad", "FractionalAvgPoolGrad")
def gradient_of_given_shape(node: Operation) -> ShapeInfo:
    return ShapeInfo(listed_sizes(node.inputs[0], ImageLayout.of(node).rank))


@rule("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", "MaxPoolGradWithArgmax", "FractionalMaxPoolGrad")
@rule("Conv3DBackpropInput", "Dilation2DBackpropInput", "LRN", "LRNGrad")
def image_like_first(node: Operation) -> ShapeInfo:
    return ShapeInfo(of_rank(node.inputs[0], ImageLayout.of(node).rank))


@rule("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad", "Conv3DBackpropFilter", "Dilation2DBackpropFilter")
def like_second(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[1].dims)
