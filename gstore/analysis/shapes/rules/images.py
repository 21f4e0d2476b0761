"""Decoding, resizing and cropping images, picking boxes, and the features of sound."""

from gstore.analysis.shapes import small
from gstore.analysis.shapes.demands import listed_sizes, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, UNKNOWN, ShapeInfo

_VECTOR = ShapeInfo((None,))


@rule("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad")
@rule("ScaleAndTranslate")
def resize(node: Operation) -> ShapeInfo:
    """A size of 0 says nothing. It is what a constant holds whose file of values was left behind."""
    batch, _, _, channels = of_rank(node.inputs[0], 4)
    height, width = listed_sizes(node.inputs[1], 2)
    return ShapeInfo((batch, height or None, width or None, channels))


@rule("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(node: Operation) -> ShapeInfo:
    images, size, offsets = node.inputs
    batch, _, _, channels = of_rank(images, 4)
    batch = same_size(batch, of_rank(offsets, 2)[0], f"{images} and the offsets {offsets} differ in their batch")
    return ShapeInfo((batch, *listed_sizes(size, 2), channels))


@rule("ResizeBicubicGrad", "ResizeBilinearGrad", "ScaleAndTranslateGrad")
def resize_gradient(node: Operation) -> ShapeInfo:
    return ShapeInfo(of_rank(node.inputs[1], 4))


@rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def project(node: Operation) -> ShapeInfo:
    batch, _, _, channels = of_rank(node.inputs[0], 4)
    return ShapeInfo((batch, *listed_sizes(node.inputs[2], 2), channels))


@rule("CropAndResize")
def crop_and_resize(node: Operation) -> ShapeInfo:
    images, boxes, indices, size = node.inputs
    counts = [fact.dims[0] for fact in (boxes, indices) if fact.dims]
    count = next((each for each in counts if each is not None), None)
    return ShapeInfo((count, *listed_sizes(size, 2), of_rank(images, 4)[-1]))


@rule("CropAndResizeGradImage")
def crop_gradient(node: Operation) -> ShapeInfo:
    return ShapeInfo(listed_sizes(node.inputs[3], 4))


@rule("AdjustContrast", "AdjustContrastv2", "AdjustHue", "AdjustSaturation", "DrawBoundingBoxes", "DrawBoundingBoxesV2")
def retouch(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.ranked(node.inputs[0], 3))


@rule("HSVToRGB", "RGBToHSV")
def convert_colours(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.replaced(small.ranked(node.inputs[0], 1), -1, 3))


@rule("DecodeBmp", "DecodeJpeg", "DecodePng")
def decode(node: Operation) -> ShapeInfo:
    return ShapeInfo((None, None, node.number("channels") or None))


@rule("DecodeAndCropJpeg")
def decode_window(node: Operation) -> ShapeInfo:
    _, _, height, width = listed_sizes(node.inputs[1], 4)
    return ShapeInfo((height, width, node.number("channels") or None))


@rule("DecodeGif")
def decode_frames(node: Operation) -> ShapeInfo:
    return ShapeInfo((None, None, None, 3))


@rule("DecodeImage")
def decode_any(node: Operation) -> ShapeInfo:
    return UNKNOWN if node.flag("expand_animations") else decode(node)


@rule("EncodeJpeg", "EncodeJpegVariableQuality", "EncodeWav")
def encode(node: Operation) -> ShapeInfo:
    return SCALAR


@rule("EncodePng")
def encode_each(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.ranked(node.inputs[0], 3)[:-3])


@rule("ExtractJpegShape")
def jpeg_shape(node: Operation) -> ShapeInfo:
    return ShapeInfo((3,))


@rule("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox")
def sample_box(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((3,)), ShapeInfo((3,)), ShapeInfo((1, 1, 4))]


@rule("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionWithOverlaps")
def suppress(node: Operation) -> ShapeInfo:
    return _VECTOR


@rule("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress_and_count(node: Operation) -> list[ShapeInfo]:
    picked = ShapeInfo((node.inputs[2].scalar,)) if node.flag("pad_to_max_output_size") else _VECTOR
    return [picked] * (node.output_count - 1) + [SCALAR]


@rule("CombinedNonMaxSuppression")
def suppress_by_class(node: Operation) -> list[ShapeInfo]:
    _, scores, per_class, in_all = node.inputs[:4]
    batch, _, classes = of_rank(scores, 3)
    count = in_all.scalar
    if node.flag("pad_per_class"):
        count = min(count, per_class.scalar * classes) if count and per_class.scalar and classes else None
    return [ShapeInfo((batch, count, 4)), ShapeInfo((batch, count)), ShapeInfo((batch, count)), ShapeInfo((batch,))]


@rule("DecodeWav")
def decode_sound(node: Operation) -> list[ShapeInfo]:
    wanted = (node.number("desired_samples"), node.number("desired_channels"))
    return [ShapeInfo(tuple(size if size > 0 else None for size in wanted)), SCALAR]


@rule("AudioSpectrogram")
def spectrogram(node: Operation) -> ShapeInfo:
    samples, channels = of_rank(node.inputs[0], 2)
    window = node.number("window_size")
    stride = node.number("stride")
    if window < 2 or stride < 1:
        return UNKNOWN
    frames = None if samples is None else max(0, 1 + (samples - window) // stride)
    padded_window = 2 ** (window - 1).bit_length()
    return ShapeInfo((channels, frames, padded_window // 2 + 1))


@rule("Mfcc")
def cepstrum(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.replaced(of_rank(node.inputs[0], 3), -1, node.number("dct_coefficient_count")))
