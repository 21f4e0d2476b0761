"""Cases for the ops that measure, fill, reshape, slice, join and otherwise rearrange tensors."""

import math

import numpy as np

from shape_cases import case, worked

worked("Flatten", [[None, 3, 4, 5]], ["[?,60]"])


def sizes(draw, shape):
    """A small tensor that is put back into a shape by `revealed`."""
    return draw.tf.constant(np.reshape(draw.choices([1, 2], k=math.prod(shape)), shape), "int32")


def revealed(draw, tensor):
    draw.reveal(draw.raw.Reshape(tensor=tensor, shape=[-1]))


@case("Shape", "Size", "Rank")
def measure(draw):
    revealed(draw, getattr(draw.raw, draw.op)(input=draw.tensor(draw.shape())))


@case("ZerosLike", "OnesLike", "Where", "DeepCopy", "GuaranteeConst", "Diag", "MatrixDiag", "RandomShuffle")
def one_tensor(draw):
    return [draw.tensor(draw.shape(1, 3))]


@case("ShapeN", "Pack")
def alike(draw):
    shape = draw.shape()
    return [
        [draw.tensor(shape) for _ in range(draw.size())],
        *([draw.axis(len(shape) + 1)] if draw.op == "Pack" else []),
    ]


@case("Fill")
def fill(draw):
    return [draw.ints(draw.shape()), 1.0]


@case("RandomUniform", "RandomStandardNormal", "TruncatedNormal", "Empty")
def of_shape(draw):
    return [draw.ints(draw.shape()), "float32"]


@case("Range")
def count(draw):
    sign = draw.choice([1, -1])
    return [draw.ints(sign * each) for each in (draw.size(), draw.size(4, 9), draw.size())]


@case("Reshape")
def reshape(draw):
    shape = draw.shape(1)
    target = draw.sample(shape, len(shape))
    if draw.flag():
        target[draw.axis(len(target))] = -1
    return [draw.tensor(shape), draw.ints(target)]


@case("ExpandDims")
def expand(draw):
    shape = draw.shape()
    return [draw.tensor(shape), draw.ints(draw.axis(len(shape) + 1))]


@case("Squeeze")
def squeeze(draw):
    shape = draw.shape()
    return [draw.tensor(shape), [axis for axis, size in enumerate(shape) if size == 1 and draw.flag()]]


@case("Transpose", "ConjugateTranspose", "InvertPermutation")
def transpose(draw):
    shape = draw.shape(2)
    order = draw.ints(draw.sample(range(len(shape)), len(shape)))
    return [order] if draw.op == "InvertPermutation" else [draw.tensor(shape), order]


@case("Tile")
def tile(draw):
    shape = draw.shape()
    return [draw.tensor(shape), draw.ints([draw.size(0) for _ in shape])]


@case("BroadcastTo", "BroadcastArgs", "BroadcastGradientArgs")
def broadcast(draw):
    shape = draw.shape(1)
    smaller = [draw.choice([1, size]) for size in shape[draw.size(0, 1) :]]
    return [draw.tensor(smaller) if draw.op == "BroadcastTo" else draw.ints(smaller), draw.ints(shape)]


@case("Pad", "PadV2", "MirrorPad")
def pad(draw):
    shape = draw.shape(1)
    extra = {"Pad": [], "PadV2": [0.0], "MirrorPad": ["SYMMETRIC"]}[draw.op]
    return [draw.tensor(shape), draw.ints([[draw.size(0, size), draw.size(0, size)] for size in shape]), *extra]


@case("Unpack", "Split", "SplitV", "Concat", "ConcatV2", "ReverseV2")
def along_axis(draw):
    shape = draw.shape(1, 2)
    axis = draw.axis(len(shape))
    given = sizes(draw, shape) if draw.flag() else draw.tensor(shape, "int32")
    arguments = {
        "Unpack": [given, shape[axis], axis],
        "Split": [draw.ints(axis), given, shape[axis]],
        "SplitV": [given, draw.ints([1, draw.choice([-1, shape[axis] - 1])]), draw.ints(axis), 2],
        "Concat": [draw.ints(axis), [given, draw.tensor(shape, "int32")]],
        "ConcatV2": [[given, draw.tensor(shape, "int32")], draw.ints(axis)],
        "ReverseV2": [given, draw.ints([axis])],
    }
    return arguments[draw.op]


@case("Slice")
def slice_(draw):
    shape = draw.shape(1)
    begins = [draw.size(0, size) for size in shape]
    lengths = [draw.size(-1, size - begin) for size, begin in zip(shape, begins, strict=True)]
    return [draw.tensor(shape), draw.ints(begins), draw.ints(lengths)]


@case("StridedSlice")
def strided_slice(draw):
    shape = draw.shape(1)
    count = draw.size(1, len(shape))
    ellipsis = draw.choice([0, 1 << draw.randrange(count)])
    new_axes, picked = (draw.getrandbits(count) & draw.getrandbits(count) for _ in range(2))
    is_picked = [picked >> place & 1 for place in range(count)]
    begins = [draw.size(-1, 0) if each else draw.size(-5, 5) for each in is_picked]
    strides = [1 if each else draw.choice([1, 2, -1, -2]) for each in is_picked]
    bounds = map(draw.ints, (begins, [draw.size(-5, 5) for _ in begins], strides))
    return [draw.tensor(shape), *bounds, draw.getrandbits(count), draw.getrandbits(count), ellipsis, new_axes, picked]


@case("StridedSlice", "Gather", "Transpose", "Tile")
def values_moved(draw):
    given = draw.raw.Transpose(x=sizes(draw, [3, 2]), perm=[1, 0])
    revealed(draw, draw.raw.Tile(input=draw.raw.Gather(params=given, indices=[1, 0])[::-1, 1:], multiples=[1, 2]))


@case("Gather", "GatherV2", "GatherNd")
def gather(draw):
    shape = draw.shape(1)
    indices = draw.fed(np.zeros([*draw.shape(0, 2), draw.size(1, len(shape))], "int32"))
    return [draw.tensor(shape), indices, *([draw.ints(draw.axis(len(shape)))] if draw.op == "GatherV2" else [])]


@case("OneHot")
def one_hot(draw):
    shape = draw.shape()
    return [draw.tensor(shape, "int32"), draw.ints(draw.size()), 1.0, 0.0, draw.size(-1, len(shape))]


@case("Unique", "UniqueWithCounts")
def unique(draw):
    return [draw.tensor(draw.shape(1, 1))]


@case("DynamicStitch", "ParallelDynamicStitch")
def stitch(draw):
    row = draw.shape(0, 2)
    return [[draw.ints([0, 2]), draw.ints(1)], [draw.tensor([2, *row]), draw.tensor(row)]]


@case("SpaceToDepth", "DepthToSpace")
def depth(draw):
    return [draw.tensor([4 * size for size in draw.shape(4, 4)]), 2]


@case("SpaceToBatchND", "BatchToSpaceND")
def batch(draw):
    blocks = draw.raw.Reshape(tensor=draw.ints([2, 2]), shape=[2])  # TensorFlow needs their number
    return [draw.tensor([4 * size for size in draw.shape(3, 4)]), blocks, draw.ints([[1, 1], [0, 2]])]


@case("SpaceToBatch", "BatchToSpace")
def batch_of_images(draw):
    return [draw.tensor([4 * size for size in draw.shape(4, 4)]), draw.ints([[1, 1], [0, 2]]), 2]


@case("MirrorPadGrad")
def unpad(draw):
    shape = draw.shape(1)
    paddings = [[draw.size(0, size), draw.size(0, size)] for size in shape]
    padded = [size + sum(pair) for size, pair in zip(shape, paddings, strict=True)]
    return [draw.tensor(padded), draw.ints(paddings), "SYMMETRIC"]


@case("DataFormatDimMap", "DataFormatVecPermute")
def data_format(draw):
    shape = draw.shape() if draw.op == "DataFormatDimMap" else draw.choice([[4], [4, 2]])
    return [draw.tensor(shape, "int32")]


@case("Reverse")
def reverse(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.ints([draw.flag() for _ in shape], "bool")]


@case("ReverseSequence")
def reverse_sequence(draw):
    shape = draw.shape(2)
    return [draw.tensor(shape), draw.tensor(shape[:1], "int64"), draw.size(1, len(shape) - 1)]


@case("Roll")
def roll(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.ints(draw.size()), draw.ints(draw.axis(len(shape)))]


@case("DebugGradientIdentity", "DebugIdentityV2", "ToBool")
def any_tensor(draw):
    return [draw.tensor(draw.shape())]


@case("CheckNumerics", "CheckNumericsV2")
def checked(draw):
    return [draw.tensor(draw.shape()), "message"]


@case("Print")
def printed(draw):
    return {"input": draw.tensor(draw.shape()), "data": [0], "first_n": 0}


@case("Bitcast")
def bitcast(draw):
    before, after = (np.dtype(draw.choice(["uint8", "int16", "float32", "int32"])) for _ in range(2))
    parts = [after.itemsize // before.itemsize] if after.itemsize > before.itemsize else []
    return [draw.tensor([*draw.shape(), *parts], before), after]


@case("LinSpace")
def evenly_spaced(draw):
    return [0.0, 1.0, draw.ints(draw.size())]


@case("ConcatOffset")
def offsets(draw):
    shape = draw.shape(1)
    return [draw.ints(draw.axis(len(shape))), [draw.ints(shape) for _ in range(draw.size(2))]]


@case("EnsureShape")
def ensure_shape(draw):
    shape = draw.shape()
    return [draw.tensor(shape), draw.partial(shape) or [None] * len(shape)]


@case("ParallelConcat", runs=False)
def parallel_concat(draw):
    count, row = draw.size(), draw.shape()
    return [[np.ones([1, *row], "float32")] * count, [count, *row]]
