"""Tensor lists, TensorArrays and stacks.

A handle's `element` is the shape that the list was declared with, which TensorFlow holds each new member to. The shapes
of the members so far say nothing of those to come.
"""

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, Dims, ShapeInfo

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
    return ShapeInfo((), element=small.partial_shape(node.inputs[_ELEMENT_SHAPE_INPUT[node.op]]))


@rule("TensorListSetItem", "TensorListPushBack", "TensorListResize", "TensorListScatterIntoExistingList")
def changed_list(node: Operation) -> ShapeInfo:
    return ShapeInfo((), element=node.inputs[0].element)


def _member(handle: ShapeInfo, asked: Dims) -> Dims:
    """A reader names the shape that it expects too."""
    return shape_info.merged(handle.element, asked) if shape_info.fit(handle.element, asked) else None


def _list_member(node: Operation) -> Dims:
    return _member(node.inputs[0], small.partial_shape(node.inputs[-1]))


@rule("TensorListGetItem")
def list_item(node: Operation) -> ShapeInfo:
    return ShapeInfo(_list_member(node))


@rule("TensorListPopBack")
def pop_from_list(node: Operation) -> list[ShapeInfo]:
    return [changed_list(node), list_item(node)]


@rule("TensorListStack")
def stack_list(node: Operation) -> ShapeInfo:
    count = node.number("num_elements")
    return ShapeInfo(small.joined((None if count < 0 else count,), _list_member(node)))


@rule("TensorListGather")
def gather_from_list(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.joined((node.inputs[1].elements,), _list_member(node)))


def _concatenated(member: Dims) -> list[ShapeInfo]:
    return [ShapeInfo((None, *member[1:]) if member else None), ShapeInfo((None,))]


@rule("TensorListConcat")
def concat_list(node: Operation) -> list[ShapeInfo]:
    return _concatenated(_member(node.inputs[0], node.shape("element_shape")))


@rule("TensorListConcatV2")
def concat_list_v2(node: Operation) -> list[ShapeInfo]:
    return _concatenated(_member(node.inputs[0], small.partial_shape(node.inputs[1])))


@rule("TensorListElementShape")
def element_shape(node: Operation) -> ShapeInfo:
    member = node.inputs[0].element
    return ShapeInfo(None if member is None else (len(member),))


@rule("TensorListLength")
@rule("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3", "TensorArraySizeV3")
@rule("TensorArrayWriteV2", "TensorArrayScatterV2", "TensorArraySplitV2", "TensorArraySizeV2")
def scalar(node: Operation) -> ShapeInfo:
    return SCALAR


@rule("TensorArrayV2", "TensorArrayV3")
def new_array(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((2,), element=node.shape("element_shape")), SCALAR][: node.output_count]


@rule("TensorArrayGradV2", "TensorArrayGradV3")
def gradient_array(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((2,), element=node.inputs[0].element), SCALAR][: node.output_count]


@rule("TensorArrayReadV2", "TensorArrayReadV3")
def array_item(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].element)


@rule("TensorArrayGatherV2", "TensorArrayGatherV3")
def gather_from_array(node: Operation) -> ShapeInfo:
    handle, indices, _ = node.inputs
    return ShapeInfo(small.joined((indices.elements,), _member(handle, node.shape("element_shape"))))


@rule("TensorArrayConcatV2", "TensorArrayConcatV3")
def concat_array(node: Operation) -> list[ShapeInfo]:
    return _concatenated(node.inputs[0].element)


@rule("StackV2")
def new_stack(node: Operation) -> ShapeInfo:
    """TensorFlow infers a pair for this handle, and refuses a graph that is annotated otherwise."""
    return ShapeInfo((2,))


@rule("StackPush", "StackPushV2")
def push(node: Operation) -> ShapeInfo:
    return node.inputs[1]
