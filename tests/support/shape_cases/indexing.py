"""Cases for the ops that read or write the elements at given indices, or find indices."""

import numpy as np

from shape_cases import case


def zeros(draw, shape):
    return draw.fed(np.zeros(shape, "int32"))


def reference(draw, shape):
    return draw.variable(np.ones(shape, "float32"), is_resource=False)


@case("ResourceGather")
def gather_from_variable(draw):
    batch = draw.shape(0, 1)
    variable = draw.variable(np.ones([*batch, *draw.shape(1, 3)], "float32"))
    return [variable, zeros(draw, [*batch, *draw.shape(0, 2)]), "float32", len(batch)]


@case("ResourceGatherNd")
def gather_slices_from_variable(draw):
    shape = draw.shape(1)
    indices = zeros(draw, [*draw.shape(0, 2), draw.size(1, len(shape))])
    return [draw.variable(np.ones(shape, "float32")), indices, "float32"]


@case("ScatterUpdate", "ScatterAdd", "ScatterSub", "ScatterMul", "ScatterDiv", "ScatterMin", "ScatterMax")
def scatter_rows(draw):
    shape, outer = draw.shape(1), draw.shape(0, 2)
    return [reference(draw, shape), zeros(draw, outer), draw.tensor([*outer, *shape[1:]])]


@case("ScatterNdUpdate", "ScatterNdAdd", "ScatterNdSub", "ScatterNdMin", "ScatterNdMax")
@case("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMin", "TensorScatterMax")
@case("ScatterNd", "ScatterNdNonAliasingAdd")
def scatter_slices(draw):
    shape, outer = draw.shape(1), draw.shape(1, 2)
    depth = draw.size(1, len(shape))
    indices, updates = zeros(draw, [*outer, depth]), draw.tensor([*outer, *shape[depth:]])
    if draw.op == "ScatterNd":
        return [indices, updates, draw.ints(shape)]
    makes_a_copy = draw.op.startswith("Tensor") or draw.op == "ScatterNdNonAliasingAdd"
    return [draw.tensor(shape) if makes_a_copy else reference(draw, shape), indices, updates]


@case("StridedSliceAssign", "TensorStridedSliceUpdate", "StridedSliceGrad")
def write_slice(draw):
    shape = draw.shape(1)
    rows = draw.size(1, shape[0])
    if draw.op == "StridedSliceGrad":
        whole = draw.ints(shape)
    else:
        whole = reference(draw, shape) if draw.op == "StridedSliceAssign" else draw.tensor(shape)
    return [whole, draw.ints([0]), draw.ints([rows]), draw.ints([1]), draw.tensor([rows, *shape[1:]])]


@case("InplaceUpdate", "InplaceAdd", "InplaceSub")
def write_rows(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.ints([0]), draw.tensor([1, *shape[1:]])]


@case("UniqueV2", "UniqueWithCountsV2")
def unique_along_axis(draw):
    if draw.flag():
        return [draw.tensor(draw.shape(1, 1)), draw.ints([])]
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.ints([draw.axis(len(shape))])]


@case("ListDiff")
def difference(draw):
    return [draw.ints(draw.shape()), draw.ints(draw.shape())]


@case("LowerBound", "UpperBound")
def search_sorted(draw):
    rows = draw.size()
    return [draw.tensor([rows, draw.size()]), draw.tensor([rows, draw.size()])]


@case("DynamicPartition")
def partition(draw):
    outer = draw.shape(0, 2)
    return [draw.tensor([*outer, *draw.shape(0, 2)]), zeros(draw, outer), draw.size()]


@case("UnravelIndex")
def unravel(draw):
    return [zeros(draw, draw.shape(0, 1)), draw.ints(draw.shape(1))]
