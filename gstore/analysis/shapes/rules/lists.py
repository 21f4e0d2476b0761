"""Tensor lists, TensorArrays and stacks.

A handle's `element` is the shape that the list was declared with, which TensorFlow holds each new member to. The shapes
of the members so far say nothing of those to come.
"""

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, Dims, Mismatch, ShapeInfo

_ELEMENT_SHAPE_INPUT = {
    "EmptyTensorList": 0,
    "TensorListReserve": 0,
    "TensorListFromTensor": 1,
    "TensorListSplit": 1,
    "TensorListScatter": 2,
    "TensorListScatterV2": 2,
}


@rule(*_ELEMENT_SHAPE_INPUT)
def new_list(node: Operation) -> ShapeInfo:
    """Infer an op that makes a tensor list: a scalar handle with the element shape that one of its inputs declares."""
    element = shape_math.partial_shape(node.inputs[_ELEMENT_SHAPE_INPUT[node.op]])
    if node.op == "TensorListFromTensor":
        stacked = node.inputs[0]
        if stacked.dims and not shape_info.compatible(stacked.dims[1:], element):
            raise Mismatch(f"the rows of {stacked} do not have the element shape {shape_info.text(element)}")
    return ShapeInfo((), element=element)


@rule("TensorListSetItem", "TensorListPushBack", "TensorListResize", "TensorListScatterIntoExistingList")
def changed_list(node: Operation) -> ShapeInfo:
    """Infer an op that changes a tensor list: a scalar handle with the same element shape."""
    return ShapeInfo((), element=node.inputs[0].element)


def _member(handle: ShapeInfo, asked: Dims) -> Dims:
    """Merge a list's element shape with the shape that its reader expects. The result is unknown if they conflict."""
    return shape_info.merged(handle.element, asked) if shape_info.compatible(handle.element, asked) else None


def _list_member(node: Operation) -> Dims:
    """Return the element shape for a node whose first input is a list and whose last is the shape that it expects."""
    return _member(node.inputs[0], shape_math.partial_shape(node.inputs[-1]))


@rule("TensorListGetItem")
def list_item(node: Operation) -> ShapeInfo:
    """Infer TensorListGetItem, which has the list's element shape."""
    return ShapeInfo(_list_member(node))


@rule("TensorListPopBack")
def pop_from_list(node: Operation) -> list[ShapeInfo]:
    """Infer TensorListPopBack: the shortened list, and one element."""
    return [changed_list(node), list_item(node)]


@rule("TensorListStack")
def stack_list(node: Operation) -> ShapeInfo:
    """Infer TensorListStack: the number of elements, followed by the element shape."""
    count = node.number("num_elements")
    return ShapeInfo(shape_math.concat((None if count < 0 else count,), _list_member(node)))


@rule("TensorListGather")
def gather_from_list(node: Operation) -> ShapeInfo:
    """Infer TensorListGather: the number of indices, followed by the element shape."""
    return ShapeInfo(shape_math.concat((node.inputs[1].elements,), _list_member(node)))


def _concatenated(member: Dims) -> list[ShapeInfo]:
    """Return the outputs of concatenating members of this shape: a tensor of unknown length, and their lengths."""
    return [ShapeInfo((None, *member[1:]) if member else None), ShapeInfo((None,))]


@rule("TensorListConcat")
def concat_list(node: Operation) -> list[ShapeInfo]:
    """Infer TensorListConcat, which joins the elements along their first axis and has their shape as an attribute."""
    return _concatenated(_member(node.inputs[0], node.shape("element_shape")))


@rule("TensorListConcatV2")
def concat_list_v2(node: Operation) -> list[ShapeInfo]:
    """Infer TensorListConcatV2, which joins the elements along their first axis and has their shape as an input."""
    return _concatenated(_member(node.inputs[0], shape_math.partial_shape(node.inputs[1])))


@rule("TensorListElementShape")
def element_shape(node: Operation) -> ShapeInfo:
    """Infer TensorListElementShape, a vector with a size for each axis of the elements."""
    member = node.inputs[0].element
    return ShapeInfo(None if member is None else (len(member),))


@rule("TensorListLength")
@rule("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3", "TensorArraySizeV3")
@rule("TensorArrayWriteV2", "TensorArrayScatterV2", "TensorArraySplitV2", "TensorArraySizeV2")
def scalar(node: Operation) -> ShapeInfo:
    """Infer the ops that give a scalar: the length of a list or array, or the flow value after a write."""
    return SCALAR


@rule("TensorArrayV2", "TensorArrayV3")
def new_array(node: Operation) -> list[ShapeInfo]:
    """Infer a new TensorArray: a handle of shape [2] with the declared element shape, and any scalar flow value."""
    return [ShapeInfo((2,), element=node.shape("element_shape")), SCALAR][: node.output_count]


@rule("TensorArrayGradV2", "TensorArrayGradV3")
def gradient_array(node: Operation) -> list[ShapeInfo]:
    """Infer the gradient of a TensorArray: a handle with the same element shape, and any scalar flow value."""
    return [ShapeInfo((2,), element=node.inputs[0].element), SCALAR][: node.output_count]


@rule("TensorArrayReadV2", "TensorArrayReadV3")
def array_item(node: Operation) -> ShapeInfo:
    """Infer a read from a TensorArray, which has the array's element shape."""
    return ShapeInfo(node.inputs[0].element)


@rule("TensorArrayGatherV2", "TensorArrayGatherV3")
def gather_from_array(node: Operation) -> ShapeInfo:
    """Infer a gather from a TensorArray: the number of indices, followed by the element shape."""
    handle, indices, _ = node.inputs
    return ShapeInfo(shape_math.concat((indices.elements,), _member(handle, node.shape("element_shape"))))


@rule("TensorArrayConcatV2", "TensorArrayConcatV3")
def concat_array(node: Operation) -> list[ShapeInfo]:
    """Infer the concatenation of a TensorArray's elements along their first axis, and their lengths."""
    return _concatenated(node.inputs[0].element)


@rule("StackV2")
def new_stack(node: Operation) -> ShapeInfo:
    """Infer StackV2, whose handle has the shape [2].

    TensorFlow infers that shape, and refuses a graph that is annotated otherwise.
    """
    return ShapeInfo((2,))


@rule("StackPush", "StackPushV2")
def push(node: Operation) -> ShapeInfo:
    """Infer a push onto a stack, which gives the pushed tensor."""
    return node.inputs[1]
