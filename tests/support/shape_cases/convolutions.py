"""Cases for convolutions and pooling, with their gradients."""

from shape_cases import case, worked

_STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME", "num_args": 1}
worked("_FusedConv2D", [[None, 9, 9, 3], [3, 3, 3, 8], [8]], ["[?,5,5,8]"], **_STRIDED)
for _op in ("_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative"):
    worked(_op, [[None, 9, 9, 3], [3, 3, 3, 2], [6]], ["[?,5,5,6]"], **_STRIDED)
worked(
    "_FusedConv3D", [[1, 5, 5, 5, 3], [3, 3, 3, 3, 8]], ["[1,3,3,3,8]"], strides=[1] * 5, padding="VALID", num_args=0
)
worked("Conv3DBackpropInput", [[1, 5, 5, 5, 3], None, None], ["[1,5,5,5,3]"])
worked("Conv3DBackpropFilter", [None, [3, 3, 3, 3, 8], None], ["[3,3,3,3,8]"])


class Sliding:
    """A random image and a window that fits it."""

    def __init__(self, draw, channels_first=False, may_pad_explicitly=False):
        count = 3 if "3D" in draw.op or "Volume" in draw.op else 2
        self.channels_first = channels_first
        self.channels = draw.size()
        self.window = [draw.size(1, 3) for _ in range(count)]
        self.shape = self.axes(draw.size(), [draw.size(5, 9) for _ in range(count)], self.channels)
        self.attrs = {
            "strides": self.axes(1, [draw.size(1, 3)] * count, 1),
            "padding": draw.choice(["SAME", "VALID", "EXPLICIT"][: 2 + may_pad_explicitly]),
        }
        if self.attrs["padding"] == "EXPLICIT":
            pairs = self.axes([0, 0], [[draw.randrange(size), draw.randrange(size)] for size in self.window], [0, 0])
            self.attrs["explicit_paddings"] = [amount for pair in pairs for amount in pair]
        if channels_first:
            self.attrs["data_format"] = "NCDHW" if count == 3 else "NCHW"

    def axes(self, batch, spatial, channels):
        return [batch, channels, *spatial] if self.channels_first else [batch, *spatial, channels]


@case("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv")
def convolution(draw, channels_first=False):
    sliding = Sliding(draw, channels_first, may_pad_explicitly="2" in draw.op)
    kernel = [*sliding.window, sliding.channels, draw.size()]
    if draw.op == "Conv2D" and draw.flag():
        kernel[-2:] = [1, sliding.channels * draw.size()]
    if draw.op == "Conv2D" or (channels_first and draw.op != "Conv3D"):
        sliding.attrs["dilations"] = sliding.axes(1, [draw.size(1, 2) for _ in sliding.window], 1)
    return {"input": draw.tensor(sliding.shape), "filter": draw.tensor(kernel), **sliding.attrs}


@case("Conv2D", "Conv3D", "DepthwiseConv2dNative", runs=False)
def convolution_with_channels_first(draw):
    return convolution(draw, channels_first=True)


@case("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
@case("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def convolution_gradient(draw):
    sliding = Sliding(draw)
    kernel = [*sliding.window, sliding.channels, draw.size()]
    forward = getattr(draw.raw, draw.op.partition("Backprop")[0])
    arguments = {"input": draw.tensor(sliding.shape), "filter": draw.tensor(kernel), **sliding.attrs}
    arguments["out_backprop"] = forward(**arguments)
    replaced = "input" if "Input" in draw.op else "filter"
    del arguments[replaced]
    return arguments | {f"{replaced}_sizes": draw.ints(sliding.shape if replaced == "input" else kernel)}


@case("Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilation(draw):
    sliding = Sliding(draw)
    arguments = {"input": draw.tensor(sliding.shape), "filter": draw.tensor([*sliding.window, sliding.channels])}
    arguments |= {"rates": [1, draw.size(1, 2), 1, 1], **sliding.attrs}
    return arguments | ({"out_backprop": draw.raw.Dilation2D(**arguments)} if "Backprop" in draw.op else {})


@case("ExtractImagePatches")
@case("ExtractVolumePatches", is_as_precise=False)
def patches(draw):
    sliding = Sliding(draw)
    rates = [[1, draw.size(1, 2), 1, 1]] if "Image" in draw.op else []
    window = sliding.axes(1, sliding.window, 1)
    return [draw.tensor(sliding.shape), window, sliding.attrs["strides"], *rates, sliding.attrs["padding"]]


@case("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2", "MaxPoolWithArgmax")
def pool(draw, channels_first=False):
    sliding = Sliding(draw, channels_first, may_pad_explicitly=draw.op == "MaxPool")
    data = {"value" if draw.op == "AvgPool" else "input": draw.tensor(sliding.shape)}
    return {**data, "ksize": sliding.axes(1, sliding.window, 1), **sliding.attrs}


@case("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", runs=False)
def pool_with_channels_first(draw):
    return pool(draw, channels_first=True)


@case("AvgPoolGrad", "AvgPool3DGrad", "MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", "MaxPoolGradWithArgmax")
@case("MaxPoolGradGrad", "MaxPoolGradGradV2")
@case("MaxPool3DGradGrad")
def pool_gradient(draw):
    sliding = Sliding(draw)
    image = draw.tensor(sliding.shape)
    attrs = [sliding.axes(1, sliding.window, 1), sliding.attrs["strides"], sliding.attrs["padding"]]
    if "Argmax" in draw.op:
        return [image, *draw.tf.nn.max_pool_with_argmax(image, *attrs), *attrs]
    pooled = (draw.tf.nn.max_pool3d if "3D" in draw.op else draw.tf.nn.max_pool2d)(image, *attrs)
    if "Avg" in draw.op:
        return [draw.ints(sliding.shape), pooled, *attrs]
    return [image, pooled, image if "GradGrad" in draw.op else pooled, *attrs]


@case("FractionalAvgPool", "FractionalMaxPool", "FractionalAvgPoolGrad", "FractionalMaxPoolGrad", is_as_precise=False)
def fractional_pool(draw):
    shape = Sliding(draw).shape
    image = draw.tensor(shape)
    pooled = getattr(draw.raw, draw.op.removesuffix("Grad"))(value=image, pooling_ratio=[1.0, 1.5, 1.5, 1.0])
    if draw.op.endswith("Grad"):
        return [draw.ints(shape, "int64"), *pooled] if "Avg" in draw.op else [image, pooled[0], *pooled]
    return None


@case("LRN", "LRNGrad")
def local_response(draw):
    return [draw.tensor(draw.shape(4, 4))] * (3 if draw.op == "LRNGrad" else 1)
