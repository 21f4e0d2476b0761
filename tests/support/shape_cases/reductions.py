"""Cases for the ops that reduce along axes or over segments, and those that scan or search."""

import numpy as np

from shape_cases import case, worked

worked("TopK", [[None, 5]], ["[?,2]", "[?,2]"], k=2)


@case("Mean", "EuclideanNorm", "Max", "Min", "Prod", "Sum", "All", "Any")
def reduction(draw):
    shape = draw.shape(1)
    axes = [axis - len(shape) * draw.flag() for axis in draw.sample(range(len(shape)), draw.randint(0, len(shape)))]
    return [draw.tensor(shape, "bool" if draw.op in ("All", "Any") else "float32"), draw.ints(axes), draw.flag()]


@case("Max", "Min", "Prod", "Sum")
def reduced_values(draw):
    draw.reveal(getattr(draw.raw, draw.op)(input=draw.ints(draw.shape(1)), axis=0, keep_dims=True))


@case("ArgMax", "ArgMin", "Cumsum", "Cumprod", "CumulativeLogsumexp")
def along_an_axis(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.ints(draw.axis(len(shape)))]


@case("L2Loss")
def total(draw):
    return [draw.tensor(draw.shape())]


@case("SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum")
def segments(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.tensor(shape[:1], "int32")]


@case("SparseSegmentMean", "SparseSegmentSqrtN", "SparseSegmentSum")
def sparse_segments(draw):
    return [draw.tensor(draw.shape(1)), draw.fed([0, 0], "int32"), draw.fed([0, 0], "int32")]


@case("SparseSegmentMeanWithNumSegments", "SparseSegmentSqrtNWithNumSegments", "SparseSegmentSumWithNumSegments")
@case("SparseSegmentMeanGrad", "SparseSegmentSqrtNGrad", "SparseSegmentSumGrad")
def counted_segments(draw):
    return [*sparse_segments(draw), draw.ints(draw.size())]


@case("UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd", "UnsortedSegmentSum")
def unsorted_segments(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.tensor(shape[: draw.size(1, len(shape))], "int32"), draw.ints(draw.size(2))]


@case("TopKV2", "NthElement")
def top(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.ints(draw.randrange(shape[-1]))]


@case("InTopK", "InTopKV2")
def in_top(draw):
    shape = draw.shape(2, 2)
    return [draw.tensor(shape), draw.tensor(shape[:1], "int32"), 1]


@case("Bincount", "DenseBincount")
def bin_count(draw):
    return [draw.tensor(draw.shape(1, 2), "int32"), draw.ints(draw.size()), np.ones(0, "float32")]


@case("HistogramFixedWidth")
def histogram(draw):
    return [draw.tensor(draw.shape()), [0.0, 2.0], draw.ints(draw.size())]
