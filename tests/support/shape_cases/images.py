"""Cases for the ops on images, bounding boxes and sound."""

import numpy as np

from shape_cases import case, worked

worked("AdjustContrast", [[None, 4, 4, 3], [], [], []], ["[?,4,4,3]"])


def images(draw):
    return draw.tensor([*draw.shape(3, 3), 3])


def size(draw):
    return draw.ints(draw.shape(2, 2))


@case("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad")
def resize(draw):
    return [images(draw), size(draw)]


@case("ScaleAndTranslate")
def scale(draw):
    return [images(draw), size(draw), [1.0, 1.0], [0.0, 0.0]]


@case("ResizeBicubicGrad", "ResizeBilinearGrad", "ScaleAndTranslateGrad")
def resize_gradient(draw):
    transform = [[1.0, 1.0], [0.0, 0.0]] if "Scale" in draw.op else []
    return [draw.tensor([2, *draw.shape(2, 2), 3]), draw.tensor([2, *draw.shape(2, 2), 3]), *transform]


@case("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(draw):
    shape = draw.shape(4, 4)
    return [draw.tensor(shape), size(draw), draw.tensor([shape[0], 2])]


@case("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def project(draw):
    return [images(draw), draw.tensor([1, 8]), size(draw), *([0.0] if "V3" in draw.op else []), "NEAREST"]


@case("CropAndResize")
def crop(draw):
    count = draw.size()
    return [images(draw), draw.tensor([count, 4]), draw.fed([0] * count, "int32"), size(draw)]


@case("CropAndResizeGradImage")
def crop_gradient(draw):
    return [draw.tensor([1, 2, 2, 3]), draw.tensor([1, 4]), [0], draw.ints([*draw.shape(3, 3), 3]), "float32"]


@case("AdjustContrastv2", "AdjustHue", "AdjustSaturation")
def retouch(draw):
    return [images(draw), 0.5]


@case("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_boxes(draw):
    colours = [draw.tensor([1, 4])] if "V2" in draw.op else []
    return [draw.tensor([2, *draw.shape(2, 2), 3]), draw.tensor([2, 1, 4]), *colours]


@case("HSVToRGB", "RGBToHSV")
def convert_colours(draw):
    return [images(draw)]


@case("DecodeJpeg", "DecodePng", "DecodeImage", "EncodeJpeg", "EncodePng", "DecodeAndCropJpeg", "ExtractJpegShape")
def coded(draw):
    encode = draw.raw.EncodePng if "Png" in draw.op else draw.raw.EncodeJpeg
    contents = encode(image=draw.tf.ones([*draw.shape(2, 2), 3], "uint8"))
    if not draw.op.startswith("Decode"):
        return [contents] if draw.op == "ExtractJpegShape" else None
    window = [[0, 0, 1, 1]] if "Crop" in draw.op else []
    animations = ["uint8", draw.flag()] if draw.op == "DecodeImage" else []
    return [contents, *window, draw.choice([0, 1, 3]), *animations]


@case("DecodeBmp", "DecodeGif", runs=False)
def decode(draw):
    return [draw.fed(b"")]


@case("EncodeJpegVariableQuality")
def encode(draw):
    return [draw.tensor([2, 2, 3], "uint8"), 90]


@case("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox")
def sample_box(draw):
    more = [0.1, [1, 2]] if "Stateless" in draw.op else [0.1] if "V2" in draw.op else []
    return [[9, 9, 3], np.array([[[0, 0, 1, 1]]], "float32"), *more]


@case("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionWithOverlaps")
@case("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress(draw):
    more = {"": [0.5], "V2": [0.5], "V4": [0.5, 0.0, draw.flag()], "V5": [0.5, 0.0, 0.0, draw.flag()]}
    settings = more.get(draw.op.removeprefix("NonMaxSuppression"), [0.5, 0.0])
    return [draw.tensor([4, 4]), draw.tensor([4]), draw.ints(draw.size()), *settings]


@case("CombinedNonMaxSuppression")
def suppress_by_class(draw):
    batch, boxes, classes = draw.shape(3, 3)
    tensors = [draw.tf.ones([batch, boxes, 1, 4]), draw.tf.ones([batch, boxes, classes])]
    return [*tensors, draw.size(), draw.size(1, 9), 0.5, 0.0, draw.flag()]


@case("DecodeWav", "EncodeWav")
def sound(draw):
    contents = draw.raw.EncodeWav(audio=draw.tensor(draw.shape(2, 2)), sample_rate=8000)
    draw.raw.DecodeWav(contents=contents, desired_channels=draw.choice([-1, 1]), desired_samples=draw.choice([-1, 7]))


@case("AudioSpectrogram", "Mfcc")
def features_of_sound(draw):
    samples = draw.tensor([draw.size(300, 400), draw.size()])
    spectrogram = draw.raw.AudioSpectrogram(input=samples, window_size=draw.size(200, 300), stride=draw.size(20, 50))
    draw.raw.Mfcc(spectrogram=spectrogram, sample_rate=8000, dct_coefficient_count=draw.size())
