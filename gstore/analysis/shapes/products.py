"""How many multiply-adds one matrix product, convolution or einsum takes."""

from collections.abc import Callable

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import of_rank
from gstore.analysis.shapes.operation import Operation, Unknowable
from gstore.analysis.shapes.rules import convolutions, einsum, matrices
from gstore.analysis.shapes.shape_info import Mismatch, ShapeInfo, Size


def _matrix_product(node: Operation, result: ShapeInfo) -> Size:
    """Count a matrix product: the elements of the result times the inner size."""
    _, inner, _ = matrices.product_sizes(node)
    return shape_info.product([result.elements, inner])


def _per_element(kernel: ShapeInfo, axes: int) -> Size:
    """Return the multiply-adds for one element of a result: the size of the filter without its last `axes` axes."""
    return None if kernel.dims is None else shape_info.product(kernel.dims[:-axes])


def _convolution(node: Operation, result: ShapeInfo) -> Size:
    """Count a convolution, which applies the filter once for each element of its result."""
    return shape_info.product([result.elements, _per_element(node.inputs[1], _channel_axes(node))])


def _transposed_convolution(node: Operation, result: ShapeInfo) -> Size:
    """Count a transposed convolution, which applies the filter once for each element of its data input."""
    return shape_info.product([node.inputs[2].elements, _per_element(node.inputs[1], _channel_axes(node))])


def _filter_gradient(node: Operation, result: ShapeInfo) -> Size:
    """Count a filter's gradient, which costs as much as the forward convolution."""
    return shape_info.product([node.inputs[2].elements, _per_element(result, _channel_axes(node))])


def _channel_axes(node: Operation) -> int:
    """Return how many of a filter's axes pick the channel of the result."""
    return 2 if "Depthwise" in node.op else 1


def _einsum(node: Operation, result: ShapeInfo) -> Size:
    """Count an einsum: the elements of the result times the sizes of the contracted axes.

    An axis that only one operand has, and the result lacks, is summed before anything is multiplied.
    """
    operands, output, sizes, _ = einsum.equation(node)
    if len(operands) != 2:
        return 0
    left, right = operands
    contracted = (set(left.letters) & set(right.letters)) - set(output.letters)
    return shape_info.product([result.elements, *(sizes[letter] for letter in contracted)])


def _block_cell(node: Operation, result: ShapeInfo) -> Size:
    """Count a fused LSTM or GRU, which multiplies each row of its result by the weights of all gates."""
    rows = None if result.dims is None else shape_info.product(result.dims[:-1])
    weights = [node.inputs[index] for index in _WEIGHT_INPUTS[node.op]]
    sizes = [shape_info.product(of_rank(each, 2)) for each in weights]
    return shape_info.product([rows, shape_math.total(*sizes)])


def _not_known(node: Operation, result: ShapeInfo) -> Size:
    """Return None, for an op that multiplies but cannot be counted."""
    return None


_WEIGHT_INPUTS = {"LSTMBlockCell": [3], "BlockLSTM": [4], "BlockLSTMV2": [4], "GRUBlockCell": [2, 3]}
_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
_FILTER_GRADIENTS = ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
# These ops multiply too, so their cost is unknown rather than zero.
_UNKNOWN_COST = (
    *("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", "CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3"),
    *("QuantizedConv2D", "QuantizedMatMul", "SparseTensorDenseMatMul", "TRTEngineOp", "XlaCallModule"),
    *("XlaConv", "XlaConvV2", "XlaDot", "XlaDotV2"),
)

COST_RULES: dict[str, Callable[[Operation, ShapeInfo], Size]] = {
    **dict.fromkeys((*matrices.PLAIN_PRODUCTS, *matrices.BATCH_PRODUCTS), _matrix_product),
    **dict.fromkeys((*convolutions.DENSE, *convolutions.DEPTHWISE, "Conv"), _convolution),
    **dict.fromkeys(_TRANSPOSED, _transposed_convolution),
    **dict.fromkeys(_FILTER_GRADIENTS, _filter_gradient),
    **dict.fromkeys(("Einsum", "XlaEinsum"), _einsum),
    **dict.fromkeys(_WEIGHT_INPUTS, _block_cell),
    **dict.fromkeys(_UNKNOWN_COST, _not_known),
}


def multiply_adds(node: Operation, result: ShapeInfo) -> Size:
    """Return the multiply-adds of a node whose op is in COST_RULES, or None. `result` is its first output."""
    try:
        return COST_RULES[node.op](node, result)
    except (Mismatch, Unknowable):
        return None
