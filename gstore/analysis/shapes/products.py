"""How many multiply-adds one matrix product, convolution or einsum takes."""

from collections.abc import Callable

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import of_rank
from gstore.analysis.shapes.operation import Operation, Unknowable
from gstore.analysis.shapes.rules import convolutions, einsum, matrices
from gstore.analysis.shapes.shape_info import Mismatch, ShapeInfo, Size


def _matrix_product(node: Operation, result: ShapeInfo) -> Size:
    _, inner, _ = matrices.product_sizes(node)
    return shape_info.product([result.elements, inner])


def _per_element(kernel: ShapeInfo, axes: int) -> Size:
    """The size of a filter without its last few axes."""
    return None if kernel.dims is None else shape_info.product(kernel.dims[:-axes])


def _convolution(node: Operation, result: ShapeInfo) -> Size:
    return shape_info.product([result.elements, _per_element(node.inputs[1], _channel_axes(node))])


def _transposed_convolution(node: Operation, result: ShapeInfo) -> Size:
    return shape_info.product([node.inputs[2].elements, _per_element(node.inputs[1], _channel_axes(node))])


def _filter_gradient(node: Operation, result: ShapeInfo) -> Size:
    return shape_info.product([node.inputs[2].elements, _per_element(result, _channel_axes(node))])


def _channel_axes(node: Operation) -> int:
    """How many of a filter's axes pick the channel of the result."""
    return 2 if "Depthwise" in node.op else 1


def _einsum(node: Operation, result: ShapeInfo) -> Size:
    """An axis that only one operand has, and the result lacks, is summed before anything is multiplied."""
    operands, output, sizes, _ = einsum.equation(node)
    if len(operands) != 2:
        return 0
    left, right = operands
    contracted = (set(left.letters) & set(right.letters)) - set(output.letters)
    return shape_info.product([result.elements, *(sizes[letter] for letter in contracted)])


def _block_cell(node: Operation, result: ShapeInfo) -> Size:
    """Each row of the result is multiplied by the weights of all gates."""
    rows = None if result.dims is None else shape_info.product(result.dims[:-1])
    weights = [node.inputs[index] for index in _WEIGHT_INPUTS[node.op]]
    sizes = [shape_info.product(of_rank(each, 2)) for each in weights]
    return shape_info.product([rows, small.total(*sizes)])


def _not_known(node: Operation, result: ShapeInfo) -> Size:
    return None


_WEIGHT_INPUTS = {"LSTMBlockCell": [3], "BlockLSTM": [4], "BlockLSTMV2": [4], "GRUBlockCell": [2, 3]}
_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
_FILTER_GRADIENTS = ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
# These multiply too, so to count them as nothing would be wrong.
_UNCOUNTED = (
    *("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", "CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3"),
    *("QuantizedConv2D", "QuantizedMatMul", "SparseTensorDenseMatMul", "TRTEngineOp", "XlaCallModule"),
    *("XlaConv", "XlaConvV2", "XlaDot", "XlaDotV2"),
)

COUNTERS: dict[str, Callable[[Operation, ShapeInfo], Size]] = {
    **dict.fromkeys((*matrices.PLAIN_PRODUCTS, *matrices.BATCH_PRODUCTS), _matrix_product),
    **dict.fromkeys((*convolutions.DENSE, *convolutions.DEPTHWISE, "Conv"), _convolution),
    **dict.fromkeys(_TRANSPOSED, _transposed_convolution),
    **dict.fromkeys(_FILTER_GRADIENTS, _filter_gradient),
    **dict.fromkeys(("Einsum", "XlaEinsum"), _einsum),
    **dict.fromkeys(_WEIGHT_INPUTS, _block_cell),
    **dict.fromkeys(_UNCOUNTED, _not_known),
}


def multiply_adds(node: Operation, result: ShapeInfo) -> Size:
    """`result` is the fact of the node's first output."""
    try:
        return COUNTERS[node.op](node, result)
    except (Mismatch, Unknowable):
        return None
