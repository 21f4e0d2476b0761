"""Biases, normalization, losses, recurrent cells and optimizers."""

from collections.abc import Sequence

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import broadcast, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.windows import has_channels_first
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size
from gstore.tf.ops.registry import builtin_ops


def _channel_axis(node: Operation) -> int:
    """Return the axis of the channels in the node's data format."""
    return 1 if has_channels_first(node) else -1


@rule("BiasAdd", "BiasAddV1")
def add_bias(node: Operation) -> ShapeInfo:
    """Infer BiasAdd, which keeps the data's shape and needs a bias for each channel."""
    data, bias = node.inputs
    [length] = of_rank(bias, 1)
    dims = shape_math.known_dims(data, 3 if has_channels_first(node) else 2)
    axis = _channel_axis(node)
    channels = same_size(dims[axis], length, f"cannot add the bias {bias} to {data}")
    return ShapeInfo(shape_math.replace_axis(dims, axis, channels))


@rule("BiasAddGrad")
def bias_gradient(node: Operation) -> ShapeInfo:
    """Infer BiasAddGrad, a vector with an element for each channel."""
    [gradient] = node.inputs
    return ShapeInfo((None if gradient.dims is None else shape_math.known_dims(gradient, 2)[_channel_axis(node)],))


def _normalized(node: Operation, data: ShapeInfo, vectors: Sequence[ShapeInfo]) -> tuple[ShapeInfo, ShapeInfo]:
    """Return the shapes of a batch normalization's data, and of a vector with an element for each channel.

    Each of `vectors` must be such a vector.
    """
    axis = _channel_axis(node)
    dims = of_rank(data, len(node.text("data_format")))
    channels = dims[axis]
    for vector in vectors:
        [length] = of_rank(vector, 1)
        channels = same_size(channels, length, f"the channels of {data} do not fit the vector {vector}")
    return ShapeInfo(shape_math.replace_axis(dims, axis, channels)), ShapeInfo((channels,))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(node: Operation) -> list[ShapeInfo]:
    """Infer a fused batch normalization: the data's shape, four vectors by channel, and any unknown scratch space."""
    data, scale, offset, *statistics = node.inputs
    keeps_averages = "exponential_avg_factor" in node.attrs and node.attrs["exponential_avg_factor"].f != 1
    reads_statistics = keeps_averages or not node.flag("is_training")
    data, vector = _normalized(node, data, [scale, offset, *statistics] if reads_statistics else [scale, offset])
    return [data, vector, vector, vector, vector, UNKNOWN][: node.output_count]


@rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(node: Operation) -> list[ShapeInfo]:
    """Infer a batch normalization's gradients for the data, the scale and the offset, and two empty outputs."""
    gradient, data, *vectors = node.inputs[:5]
    data, vector = _normalized(node, ShapeInfo(shape_info.merged(gradient.dims, data.dims)), vectors)
    return [data, vector, vector, ShapeInfo((0,)), ShapeInfo((0,))]


@rule("BatchNormWithGlobalNormalization")
def old_batch_norm(node: Operation) -> ShapeInfo:
    """Infer BatchNormWithGlobalNormalization, which keeps the shape of its images."""
    data, *vectors = node.inputs
    *pixels, channels = of_rank(data, 4)
    for vector in vectors:
        channels = same_size(channels, of_rank(vector, 1)[0], f"the channels of {data} do not fit the vector {vector}")
    return ShapeInfo((*pixels, channels))


@rule("Softmax", "LogSoftmax")
def softmax(node: Operation) -> ShapeInfo:
    """Infer Softmax and LogSoftmax, which keep the shape and need at least one axis."""
    return ShapeInfo(shape_math.known_dims(node.inputs[0], 1))


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Operation) -> list[ShapeInfo]:
    """Infer softmax cross entropy, whose logits and labels broadcast: a loss for each row, and the gradient."""
    logits, labels = node.inputs
    operands = [(None, None) if info.dims is None else info.dims for info in (logits, labels)]
    dims = of_rank(ShapeInfo(broadcast(*operands)), 2)
    return [ShapeInfo(dims[:1]), ShapeInfo(dims)]


@rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(node: Operation) -> list[ShapeInfo]:
    """Infer sparse softmax cross entropy: a loss for each label, and a gradient that is shaped like the logits."""
    logits, labels = node.inputs
    batch, classes = of_rank(logits, 2)
    problem = f"the logits {logits} and the labels {labels} differ in their batch"
    batch = same_size(batch, of_rank(labels, 1)[0], problem)
    return [ShapeInfo((batch,)), ShapeInfo((batch, classes))]


@rule("CTCLoss", "CTCLossV2")
def ctc_loss(node: Operation) -> list[ShapeInfo]:
    """Infer the CTC loss: a loss for each sequence of the batch, and a gradient that is shaped like the logits."""
    logits, _, _, lengths = node.inputs
    steps, batch, classes = of_rank(logits, 3)
    batch = same_size(batch, of_rank(lengths, 1)[0], f"{logits} and the lengths {lengths} differ in their batch")
    return [ShapeInfo((batch,)), ShapeInfo((steps, batch, classes))]


@rule("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn_rnn(node: Operation) -> list[ShapeInfo]:
    """Infer a cuDNN RNN: the output for each time step and direction, the last states, and unknown scratch space."""
    data, hidden, cell = node.inputs[:3]
    state = of_rank(hidden, 3)
    directions = 2 if node.text("direction") == "bidirectional" else 1
    output = ShapeInfo(shape_math.replace_axis(of_rank(data, 3), -1, shape_info.product([directions, state[-1]])))
    last_cell = ShapeInfo(of_rank(cell, 3)) if node.text("rnn_mode") == "lstm" else UNKNOWN
    return [output, ShapeInfo(state), last_cell, UNKNOWN, UNKNOWN][: node.output_count]


@rule("CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3")
def cudnn_rnn_gradients(node: Operation) -> list[ShapeInfo]:
    """Infer the gradients of a cuDNN RNN, which are shaped like its data, its two states and its parameters."""
    return [ShapeInfo(info.dims) for info in node.inputs[:4]]


@rule("CudnnRNNParamsSize")
def cudnn_rnn_params_size(node: Operation) -> ShapeInfo:
    """Infer CudnnRNNParamsSize, a vector of one element."""
    return ShapeInfo((1,))


@rule("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def cudnn_rnn_params(node: Operation) -> ShapeInfo:
    """Infer the packed parameters of a cuDNN RNN, a vector of unknown length."""
    return ShapeInfo((None,))


def _batch_and_units(data: ShapeInfo, state: ShapeInfo, rank: int) -> tuple[Size, Size]:
    """Return the two sizes of a recurrent cell's state. Raise Mismatch if the data has another batch."""
    batch, units = of_rank(state, 2)
    batch = same_size(of_rank(data, rank)[-2], batch, f"{data} and the state {state} differ in their batch")
    return batch, units


@rule("LSTMBlockCell", "GRUBlockCell")
def block_cell(node: Operation) -> ShapeInfo:
    """Infer one step of a fused LSTM or GRU, whose outputs are all shaped like its state."""
    return ShapeInfo(_batch_and_units(node.inputs[0], node.inputs[1], rank=2))


@rule("BlockLSTM", "BlockLSTMV2")
def block_sequence(node: Operation) -> ShapeInfo:
    """Infer BlockLSTM, whose outputs all hold a state for each time step."""
    _, data, state = node.inputs[:3]
    return ShapeInfo((of_rank(data, 3)[0], *_batch_and_units(data, state, rank=3)))


# Which input of each optimizer is its gradient. Each has a counterpart for handles, such as ResourceApplyAdam.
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
    """Infer an optimizer's update, which has the shape that the variable, its slots and its gradient share."""
    gradient = node.inputs[_GRADIENT_INPUT[node.op]]
    arguments = builtin_ops()[node.op].input_arg
    for variable, argument in zip(node.inputs, arguments, strict=True):
        if argument.is_ref and not shape_info.compatible(variable.dims, gradient.dims):
            raise Mismatch(f"cannot apply the gradient {gradient} to the variable {variable}")
    return ShapeInfo(shape_info.merged(node.inputs[0].dims, gradient.dims))


@rule(*(f"Resource{op}" for op in _GRADIENT_INPUT))
def apply_gradient_to_handles(node: Operation) -> list[ShapeInfo]:
    """Check that an optimizer's gradient fits the variable and its slots. These ops have no outputs."""
    gradient = node.inputs[_GRADIENT_INPUT[node.op.removeprefix("Resource")]]
    for handle in node.inputs:
        if not shape_info.compatible(handle.element, gradient.dims):
            raise Mismatch(f"cannot apply the gradient {gradient} to the variable {shape_info.text(handle.element)}")
    return []


@rule("SparseApplyAdadelta", "SparseApplyAdagrad", "SparseApplyAdagradDA", "SparseApplyAdagradV2")
@rule("SparseApplyCenteredRMSProp", "SparseApplyFtrl", "SparseApplyFtrlV2", "SparseApplyMomentum")
@rule("SparseApplyProximalAdagrad", "SparseApplyProximalGradientDescent", "SparseApplyRMSProp")
def apply_sparse_gradient(node: Operation) -> ShapeInfo:
    """Infer an optimizer's sparse update, which is shaped like the variable."""
    return ShapeInfo(node.inputs[0].dims)
