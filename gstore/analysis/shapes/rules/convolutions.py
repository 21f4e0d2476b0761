"""Convolutions and pooling, with their gradients."""

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.constraints import listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.windows import Image, ImageLayout, has_channels_first, output_extents
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo

DENSE = ("Conv2D", "Conv3D", "_FusedConv2D", "_FusedConv3D")
DEPTHWISE = ("DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative")


def _dilations(node: Operation) -> list[int]:
    """Return the `dilations` attribute, or an empty list if the node has none."""
    return node.numbers("dilations") if "dilations" in node.attrs else []


def _convolved(node: Operation, layout: ImageLayout) -> ShapeInfo:
    """Return the shape of a convolution's result. Raise Mismatch if the channels do not fit the filter."""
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
    extents = output_extents(node, layout, tuple(window), layout.spatial(node.numbers("strides")), _dilations(node))
    if node.op == "Conv3D" and layout.channels_first and set(_dilations(node)) - {1}:
        extents = (None,) * 3  # TensorFlow's inference misreads these dilations, and refuses the true sizes
    return layout.info(Image(image.batch, extents, filters))


@rule(*DENSE, *DEPTHWISE)
def convolution(node: Operation) -> ShapeInfo:
    """Infer a 2D, 3D or depthwise convolution: the batch, the window's positions, and the filter's output channels.

    Conv2D also takes several batch axes, though only with XLA. Its result is then unknown.
    """
    has_more_batch_axes = node.op == "Conv2D" and (node.inputs[0].rank or 0) > 4
    return UNKNOWN if has_more_batch_axes else _convolved(node, ImageLayout.of(node))


@rule("Conv")
def convolution_of_any_rank(node: Operation) -> ShapeInfo:
    """Infer Conv like a 2D or 3D convolution, if it has one batch axis."""
    data, kernel = node.inputs
    rank = data.rank or kernel.rank
    if node.number("groups") < 1:
        raise Mismatch("its groups must be 1 or more")
    if rank not in (4, 5) or node.number("batch_dims") != 1:
        return UNKNOWN
    return _convolved(node, ImageLayout(rank, has_channels_first(node)))


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(node: Operation) -> ShapeInfo:
    """Infer a convolution's input gradient, whose shape is listed in its first input."""
    sizes, kernel, gradient = node.inputs
    layout = ImageLayout.of(node)
    if node.op == "Conv2DBackpropInput":
        problem = f"the channels of {gradient} do not fit the filter {kernel}"
        same_size(layout.image(gradient).channels, of_rank(kernel, 4)[-1], problem)
    batch = layout.image(gradient).batch
    if node.op == "Conv2DBackpropInput" and sizes.elements == 2:  # only the height and the width
        return layout.info(Image(batch, listed_sizes(sizes, 2), None))
    wanted = ShapeInfo(listed_sizes(sizes, layout.rank))
    image = layout.image(wanted)
    batch = same_size(image.batch, batch, f"{gradient} and the result {wanted} differ in their batch")
    return layout.info(image._replace(batch=batch))


@rule("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(node: Operation) -> ShapeInfo:
    """Infer a convolution's filter gradient, whose shape is listed in its second input."""
    return ShapeInfo(listed_sizes(node.inputs[1], ImageLayout.of(node).rank))


@rule("Dilation2D")
def dilation(node: Operation) -> ShapeInfo:
    """Infer Dilation2D, which slides a window over the image and keeps its channels."""
    data, kernel = node.inputs
    layout = ImageLayout.of(node)
    image = layout.image(data)
    height, width, depth = of_rank(kernel, 3)
    channels = same_size(image.channels, depth, f"the channels of {data} do not fit the filter {kernel}")
    extents = output_extents(
        node, layout, (height, width), layout.spatial(node.numbers("strides")), node.numbers("rates")
    )
    return layout.info(Image(image.batch, extents, channels))


@rule("ExtractImagePatches", "ExtractVolumePatches")
def patches(node: Operation) -> ShapeInfo:
    """Infer patch extraction, which flattens each window of the image into the channels."""
    is_2d = node.op == "ExtractImagePatches"
    layout = ImageLayout(4 if is_2d else 5, channels_first=False)
    image = layout.image(node.inputs[0])
    window = layout.spatial(node.numbers("ksizes"))
    rates = node.numbers("rates") if is_2d else []
    extents = output_extents(node, layout, window, layout.spatial(node.numbers("strides")), rates)
    return layout.info(Image(image.batch, extents, shape_info.product([*window, image.channels])))


@rule("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2", "MaxPoolWithArgmax")
def pool(node: Operation) -> ShapeInfo:
    """Infer pooling, which keeps the batch and gives one element for each position of its window."""
    layout = ImageLayout.of(node)
    image = layout.image(node.inputs[0])
    if node.op == "MaxPoolV2":
        window, strides = (listed_sizes(info, layout.rank) for info in node.inputs[1:])
    else:
        window, strides = tuple(node.numbers("ksize")), tuple(node.numbers("strides"))
    if any(size is not None and size < 1 for size in window):
        raise Mismatch(f"the sizes of its window {list(window)} must be positive")
    extents = output_extents(node, layout, layout.spatial(window), layout.spatial(strides))
    depth = layout.channel(window)  # a maximum may be taken over channels too
    if node.op in ("MaxPool", "MaxPoolV2") and image.channels == 0 and node.text("padding") == "VALID":
        raise Mismatch(f"cannot pool {node.inputs[0]}, which has no channels")
    channels = None
    if image.channels is not None and depth is not None and depth > 0 and depth == layout.channel(strides):
        channels = image.channels // depth
    return layout.info(Image(image.batch, extents, channels))


@rule("FractionalAvgPool", "FractionalMaxPool")
def fractional_pool(node: Operation) -> list[ShapeInfo]:
    """Infer fractional pooling: an image and two vectors of boundaries, all of unknown sizes."""
    return [ShapeInfo((None,) * 4), ShapeInfo((None,)), ShapeInfo((None,))]


@rule("AvgPoolGrad", "AvgPool3DGrad", "FractionalAvgPoolGrad")
def gradient_of_given_shape(node: Operation) -> ShapeInfo:
    """Infer the gradient of average pooling, whose shape is listed in its first input."""
    return ShapeInfo(listed_sizes(node.inputs[0], ImageLayout.of(node).rank))


@rule("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", "MaxPoolGradWithArgmax", "FractionalMaxPoolGrad")
@rule("Conv3DBackpropInput", "Dilation2DBackpropInput", "LRN", "LRNGrad")
def image_like_first(node: Operation) -> ShapeInfo:
    """Infer LRN and the gradients that give an image shaped like their first input."""
    return ShapeInfo(of_rank(node.inputs[0], ImageLayout.of(node).rank))


@rule("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad", "Conv3DBackpropFilter", "Dilation2DBackpropFilter")
def like_second(node: Operation) -> ShapeInfo:
    """Infer the filter gradients and second-order pooling gradients that are shaped like their second input."""
    return ShapeInfo(node.inputs[1].dims)
