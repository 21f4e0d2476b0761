"""Biases, normalization, losses, recurrent cells and optimizers."""

from collections.abc import Sequence

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import broadcast, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.windows import has_channels_first
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size


def _channel_axis(node: Operation) -> int:
    return 1 if has_channels_first(node) else -1


@rule("BiasAdd", "BiasAddV1")
def add_bias(node: Operation) -> ShapeInfo:
    data, bias = node.inputs
    [length] = of_rank(bias, 1)
    dims = small.ranked(data, 2)
    axis = _channel_axis(node)
    return ShapeInfo(small.replaced(dims, axis, same_size(dims[axis], length, f"cannot add the bias {bias} to {data}")))


@rule("BiasAddGrad")
def bias_gradient(node: Operation) -> ShapeInfo:
    [gradient] = node.inputs
    return ShapeInfo((None if gradient.dims is None else small.ranked(gradient, 2)[_channel_axis(node)],))


def _normalized(node: Operation, data: ShapeInfo, vectors: Sequence[ShapeInfo]) -> tuple[ShapeInfo, ShapeInfo]:
    """A batch normalization's data, and a vector with an element for each channel.

    The first of `vectors` is the scale. The others may be empty.
    """
    scale = vectors[0]
    [channels] = of_rank(scale, 1)
    for other in vectors[1:]:
        if channels is None and other.rank == 1 and other.elements:
            channels = other.elements
    axis = _channel_axis(node)
    dims = of_rank(data, len(node.text("data_format"))) if data.dims is None else small.ranked(data, 4)
    channels = same_size(dims[axis], channels, f"the channels of {data} do not fit the scale {scale}")
    return ShapeInfo(small.replaced(dims, axis, channels)), ShapeInfo((channels,))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(node: Operation) -> list[ShapeInfo]:
    data, vector = _normalized(node, node.inputs[0], node.inputs[1:])
    return [data, vector, vector, vector, vector, UNKNOWN][: node.output_count]


@rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(node: Operation) -> list[ShapeInfo]:
    gradient, data, *vectors = node.inputs[:5]
    data, vector = _normalized(node, ShapeInfo(shape_info.merged(gradient.dims, data.dims)), vectors)
    return [data, vector, vector, ShapeInfo((0,)), ShapeInfo((0,))]


@rule("BatchNormWithGlobalNormalization")
def old_batch_norm(node: Operation) -> ShapeInfo:
    return ShapeInfo(of_rank(node.inputs[0], 4))


@rule("Softmax", "LogSoftmax")
def softmax(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.ranked(node.inputs[0], 1))


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Operation) -> list[ShapeInfo]:
    logits, labels = node.inputs
    operands = [(None, None) if fact.dims is None else fact.dims for fact in (logits, labels)]
    dims = of_rank(ShapeInfo(broadcast(*operands)), 2)
    return [ShapeInfo(dims[:1]), ShapeInfo(dims)]


@rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(node: Operation) -> list[ShapeInfo]:
    logits, labels = node.inputs
    batch, classes = of_rank(logits, 2)
    problem = f"the logits {logits} and the labels {labels} differ in their batch"
    batch = same_size(batch, of_rank(labels, 1)[0], problem)
    return [ShapeInfo((batch,)), ShapeInfo((batch, classes))]


@rule("CTCLoss", "CTCLossV2")
def temporal_loss(node: Operation) -> list[ShapeInfo]:
    logits, _, _, lengths = node.inputs
    steps, batch, classes = of_rank(logits, 3)
    batch = same_size(batch, of_rank(lengths, 1)[0], f"{logits} and the lengths {lengths} differ in their batch")
    return [ShapeInfo((batch,)), ShapeInfo((steps, batch, classes))]


@rule("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def recurrent(node: Operation) -> list[ShapeInfo]:
    data, hidden, cell = node.inputs[:3]
    state = of_rank(hidden, 3)
    directions = 2 if node.text("direction") == "bidirectional" else 1
    output = ShapeInfo(small.replaced(of_rank(data, 3), -1, shape_info.product([directions, state[-1]])))
    last_cell = ShapeInfo(of_rank(cell, 3)) if node.text("rnn_mode") == "lstm" else UNKNOWN
    return [output, ShapeInfo(state), last_cell, UNKNOWN, UNKNOWN][: node.output_count]


@rule("CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3")
def recurrent_gradients(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo(fact.dims) for fact in node.inputs[:4]]


@rule("CudnnRNNParamsSize")
def recurrent_size(node: Operation) -> ShapeInfo:
    return ShapeInfo((1,))


@rule("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def recurrent_weights(node: Operation) -> ShapeInfo:
    return ShapeInfo((None,))


def _batch_and_units(data: ShapeInfo, state: ShapeInfo, rank: int) -> tuple[Size, Size]:
    batch, units = of_rank(state, 2)
    return same_size(of_rank(data, rank)[-2], batch, f"{data} and the state {state} differ in their batch"), units


@rule("LSTMBlockCell", "GRUBlockCell")
def block_cell(node: Operation) -> ShapeInfo:
    return ShapeInfo(_batch_and_units(node.inputs[0], node.inputs[1], rank=2))


@rule("BlockLSTM", "BlockLSTMV2")
def block_sequence(node: Operation) -> ShapeInfo:
    _, data, state = node.inputs[:3]
    return ShapeInfo((of_rank(data, 3)[0], *_batch_and_units(data, state, rank=3)))


# Where each optimizer takes its gradient. Their Resource twins have no outputs.
_GRADIENT_INPUT = {
    "ApplyAdaMax": 8,
    "ApplyAdadelta": 6,
    "ApplyAdagrad": 3,
    "ApplyAdagradDA": 3,
    "ApplyAdagradV2": 4,
    "ApplyAdam": 9,
    "ApplyAddSign": 6,
    "ApplyCenteredRMSProp": 8,
    "ApplyFtrl": 3,
    "ApplyFtrlV2": 3,
    "ApplyGradientDescent": 2,
    "ApplyMomentum": 3,
    "ApplyPowerSign": 6,
    "ApplyProximalAdagrad": 5,
    "ApplyProximalGradientDescent": 4,
    "ApplyRMSProp": 7,
}


@rule(*_GRADIENT_INPUT)
def apply_gradient(node: Operation) -> ShapeInfo:
    variable = node.inputs[0]
    gradient = node.inputs[_GRADIENT_INPUT[node.op]]
    if not shape_info.fit(variable.dims, gradient.dims):
        raise Mismatch(f"cannot apply the gradient {gradient} to the variable {variable}")
    return ShapeInfo(shape_info.merged(variable.dims, gradient.dims))


@rule("SparseApplyAdadelta", "SparseApplyAdagrad", "SparseApplyAdagradDA", "SparseApplyAdagradV2")
@rule("SparseApplyCenteredRMSProp", "SparseApplyFtrl", "SparseApplyFtrlV2", "SparseApplyMomentum")
@rule("SparseApplyProximalAdagrad", "SparseApplyProximalGradientDescent", "SparseApplyRMSProp")
def apply_sparse_gradient(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].dims)
