"""Decoding, resizing and cropping images, picking boxes, and the features of sound."""

from gstore.analysis.shapes import shape_math
from gstore.analysis.shapes.constraints import listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, ShapeInfo

_VECTOR = ShapeInfo((None,))


@rule("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad")
@rule("ScaleAndTranslate")
def resize(node: Operation) -> ShapeInfo:
    """Infer a resize, which takes its height and width from its second input.

    A size of 0 counts as unknown. It is what a constant holds whose file of values was left behind.
    """
    batch, _, _, channels = of_rank(node.inputs[0], 4)
    height, width = listed_sizes(node.inputs[1], 2)
    return ShapeInfo((batch, height or None, width or None, channels))


@rule("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(node: Operation) -> ShapeInfo:
    """Infer ExtractGlimpse, which cuts a window of the given size from each image."""
    images, size, offsets = node.inputs
    batch, _, _, channels = of_rank(images, 4)
    batch = same_size(batch, of_rank(offsets, 2)[0], f"{images} and the offsets {offsets} differ in their batch")
    return ShapeInfo((batch, *listed_sizes(size, 2), channels))


@rule("ResizeBicubicGrad", "ResizeBilinearGrad", "ScaleAndTranslateGrad")
def resize_gradient(node: Operation) -> ShapeInfo:
    """Infer the gradient of a resize, which is shaped like the original images."""
    return ShapeInfo(of_rank(node.inputs[1], 4))


@rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(node: Operation) -> ShapeInfo:
    """Infer a projective transform, which takes its height and width from its third input."""
    batch, _, _, channels = of_rank(node.inputs[0], 4)
    return ShapeInfo((batch, *listed_sizes(node.inputs[2], 2), channels))


@rule("CropAndResize")
def crop_and_resize(node: Operation) -> ShapeInfo:
    """Infer CropAndResize, which gives an image of the crop size for each box."""
    images, boxes, indices, size = node.inputs
    counts = [info.dims[0] for info in (boxes, indices) if info.dims]
    count = next((each for each in counts if each is not None), None)
    return ShapeInfo((count, *listed_sizes(size, 2), of_rank(images, 4)[-1]))


@rule("CropAndResizeGradImage")
def crop_gradient(node: Operation) -> ShapeInfo:
    """Infer the image gradient of CropAndResize, whose shape is listed in its fourth input."""
    return ShapeInfo(listed_sizes(node.inputs[3], 4))


@rule("AdjustContrast", "AdjustContrastv2", "AdjustHue", "AdjustSaturation", "DrawBoundingBoxes", "DrawBoundingBoxesV2")
def adjust(node: Operation) -> ShapeInfo:
    """Infer an op that adjusts colours or draws boxes, which keeps the shape of its images."""
    return ShapeInfo(shape_math.known_dims(node.inputs[0], 3))


@rule("HSVToRGB", "RGBToHSV")
def convert_colours(node: Operation) -> ShapeInfo:
    """Infer a conversion between RGB and HSV, which keeps the shape and has three channels."""
    return ShapeInfo(shape_math.replace_axis(shape_math.known_dims(node.inputs[0], 1), -1, 3))


@rule("DecodeBmp", "DecodeJpeg", "DecodePng")
def decode(node: Operation) -> ShapeInfo:
    """Infer the decoding of one image: an unknown height and width, and the channels that the node asks for."""
    return ShapeInfo((None, None, node.number("channels") or None))


@rule("DecodeAndCropJpeg")
def decode_and_crop(node: Operation) -> ShapeInfo:
    """Infer DecodeAndCropJpeg, whose height and width are those of its crop window."""
    _, _, height, width = listed_sizes(node.inputs[1], 4)
    return ShapeInfo((height, width, node.number("channels") or None))


@rule("DecodeGif")
def decode_gif(node: Operation) -> ShapeInfo:
    """Infer DecodeGif: an unknown number of frames of unknown size, with three channels."""
    return ShapeInfo((None, None, None, 3))


@rule("DecodeImage")
def decode_image(node: Operation) -> ShapeInfo:
    """Infer DecodeImage, which gives one image, unless it expands animations and its rank is unknown."""
    return UNKNOWN if node.flag("expand_animations") else decode(node)


@rule("EncodeJpeg", "EncodeJpegVariableQuality", "EncodeWav")
def encode(node: Operation) -> ShapeInfo:
    """Infer the encoding of one JPEG image or sound, which gives a scalar string."""
    return SCALAR


@rule("EncodePng")
def encode_png(node: Operation) -> ShapeInfo:
    """Infer EncodePng, which gives one string for each image of a batch."""
    return ShapeInfo(shape_math.known_dims(node.inputs[0], 3)[:-3])


@rule("ExtractJpegShape")
def jpeg_shape(node: Operation) -> ShapeInfo:
    """Infer ExtractJpegShape, a vector of the height, width and channels."""
    return ShapeInfo((3,))


@rule("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox")
def sample_box(node: Operation) -> list[ShapeInfo]:
    """Infer the sampling of a bounding box: a slice's begin and size, and the box itself."""
    return [ShapeInfo((3,)), ShapeInfo((3,)), ShapeInfo((1, 1, 4))]


@rule("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionWithOverlaps")
def non_max_suppression(node: Operation) -> ShapeInfo:
    """Infer non-max suppression, which gives an unknown number of indices."""
    return _VECTOR


@rule("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def non_max_suppression_with_count(node: Operation) -> list[ShapeInfo]:
    """Infer non-max suppression that gives vectors, which may be padded to the largest size, and a scalar count."""
    picked = ShapeInfo((node.inputs[2].scalar,)) if node.flag("pad_to_max_output_size") else _VECTOR
    return [picked] * (node.output_count - 1) + [SCALAR]


@rule("CombinedNonMaxSuppression")
def combined_non_max_suppression(node: Operation) -> list[ShapeInfo]:
    """Infer CombinedNonMaxSuppression: the boxes, scores, classes and number of detections of each image."""
    _, scores, per_class, in_all = node.inputs[:4]
    batch, _, classes = of_rank(scores, 3)
    count = in_all.scalar
    if node.flag("pad_per_class"):
        count = min(count, per_class.scalar * classes) if count and per_class.scalar and classes else None
    return [ShapeInfo((batch, count, 4)), ShapeInfo((batch, count)), ShapeInfo((batch, count)), ShapeInfo((batch,))]


@rule("DecodeWav")
def decode_wav(node: Operation) -> list[ShapeInfo]:
    """Infer DecodeWav: the samples by channel, in the sizes that the node asks for, and a scalar sample rate."""
    wanted = (node.number("desired_samples"), node.number("desired_channels"))
    return [ShapeInfo(tuple(size if size > 0 else None for size in wanted)), SCALAR]


@rule("AudioSpectrogram")
def spectrogram(node: Operation) -> ShapeInfo:
    """Infer AudioSpectrogram, whose axes are the channels, the frames and the frequency bins."""
    samples, channels = of_rank(node.inputs[0], 2)
    window = node.number("window_size")
    stride = node.number("stride")
    if window < 2 or stride < 1:
        return UNKNOWN
    frames = None if samples is None else max(0, 1 + (samples - window) // stride)
    padded_window = 2 ** (window - 1).bit_length()
    return ShapeInfo((channels, frames, padded_window // 2 + 1))


@rule("Mfcc")
def mfcc(node: Operation) -> ShapeInfo:
    """Infer Mfcc, which replaces a spectrogram's frequency bins by its coefficients."""
    return ShapeInfo(shape_math.replace_axis(of_rank(node.inputs[0], 3), -1, node.number("dct_coefficient_count")))
