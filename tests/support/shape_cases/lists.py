"""Cases for tensor lists, TensorArrays and stacks."""

from gstore import DType, Shape
from shape_cases import case, worked

# TensorFlow no longer runs the ops of version 2, and builds only some of them.
worked("TensorArrayV2", [[]], ["[2]"], dtype=DType.FLOAT)
worked("TensorArrayGradV2", [[2], []], ["[2]"], source="gradients")
worked("TensorArraySizeV2", [[2], []], ["[]"])
worked("TensorArrayReadV2", [[2], [], []], ["[*]"], dtype=DType.FLOAT)
worked("TensorArrayWriteV2", [[2], [], [3], []], ["[]"])
worked("TensorArrayScatterV2", [[2], [4], [4, 3], []], ["[]"])
worked("TensorArraySplitV2", [[2], [4, 3], [2], []], ["[]"])
worked("TensorArrayGatherV2", [[2], [4], []], ["[4,?,3]"], dtype=DType.FLOAT, element_shape=Shape([None, 3]))
worked("TensorArrayConcatV2", [[2], []], ["[*]", "[?]"], dtype=DType.FLOAT)


def new_list(draw, count, member):
    return draw.raw.TensorListFromTensor(
        tensor=draw.tensor([count, *member]), element_shape=draw.partial_shape_tensor(member)
    )


def read(draw, handle, member):
    draw.raw.TensorListGetItem(
        input_handle=handle, index=0, element_shape=draw.partial_shape_tensor(member), element_dtype="float32"
    )


@case("EmptyTensorList", "TensorListPushBack")
def pushed(draw):
    member = draw.shape()
    empty = draw.raw.EmptyTensorList(
        element_shape=draw.partial_shape_tensor(member), max_num_elements=-1, element_dtype="float32"
    )
    read(draw, draw.raw.TensorListPushBack(input_handle=empty, tensor=draw.tensor(member)), member)


@case("TensorListReserve", "TensorListResize", "TensorListSetItem")
def set_item(draw):
    member = draw.shape()
    handle = draw.raw.TensorListReserve(
        element_shape=draw.partial_shape_tensor(member), num_elements=1, element_dtype="float32"
    )
    handle = draw.raw.TensorListResize(input_handle=handle, size=draw.ints(draw.size()))
    read(draw, draw.raw.TensorListSetItem(input_handle=handle, index=0, item=draw.tensor(member)), member)


@case("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList")
def scattered(draw):
    count, member = draw.size(), draw.shape()
    arguments = {"tensor": draw.tensor([count, *member]), "indices": draw.ints(range(count))}
    if draw.op == "TensorListScatterIntoExistingList":
        arguments["input_handle"] = new_list(draw, count, member)
    else:
        arguments["element_shape"] = draw.partial_shape_tensor(member)
    if draw.op == "TensorListScatterV2":
        arguments["num_elements"] = -1
    read(draw, getattr(draw.raw, draw.op)(**arguments), member)


@case("TensorListSplit")
def split(draw):
    count, (rows, *rest) = draw.size(), draw.shape(1)
    whole, lengths = draw.tensor([count * rows, *rest]), draw.ints([rows] * count, "int64")
    member = [rows, *rest]
    read(
        draw,
        draw.raw.TensorListSplit(tensor=whole, element_shape=draw.partial_shape_tensor(member), lengths=lengths),
        member,
    )


@case("TensorListFromTensor", "TensorListGetItem")
def from_tensor(draw):
    member = draw.shape()
    read(draw, new_list(draw, draw.size(), member), member)


@case("TensorListPopBack", "TensorListStack", "TensorListGather", "TensorListConcat", "TensorListConcatV2")
@case("TensorListLength", "TensorListElementShape")
def reading(draw):
    count, member = draw.size(), draw.shape(1)
    asked = draw.partial_shape_tensor(member)
    others = {
        "TensorListPopBack": [asked, "float32"],
        "TensorListStack": [asked, "float32", draw.choice([-1, count])],
        "TensorListGather": [draw.ints([0] * draw.size()), asked, "float32"],
        "TensorListConcat": ["float32", draw.partial(member) or member],
        "TensorListConcatV2": [asked, draw.ints([], "int64"), "float32"],
        "TensorListLength": [],
        "TensorListElementShape": ["int32"],
    }
    return [new_list(draw, count, member), *others[draw.op]]


def new_array(draw, count, member):
    return draw.raw.TensorArrayV3(size=count, dtype="float32", element_shape=draw.partial(member))


@case("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayReadV3", "TensorArraySizeV3", "TensorArrayGradV3")
def array_item(draw):
    member = draw.shape()
    handle, flow = new_array(draw, draw.size(), member)
    flow = draw.raw.TensorArrayWriteV3(handle=handle, index=0, value=draw.tensor(member), flow_in=flow)
    if draw.op == "TensorArrayGradV3":
        handle, flow = draw.raw.TensorArrayGradV3(handle=handle, flow_in=flow, source="gradients")
    draw.raw.TensorArrayReadV3(handle=handle, index=0, flow_in=flow, dtype="float32")
    draw.raw.TensorArraySizeV3(handle=handle, flow_in=flow)


@case("TensorArrayScatterV3", "TensorArrayGatherV3")
def array_rows(draw):
    count, member = draw.size(), draw.shape()
    handle, flow = new_array(draw, count, member)
    indices, rows = draw.ints(range(count)), draw.tensor([count, *member])
    flow = draw.raw.TensorArrayScatterV3(handle=handle, indices=indices, value=rows, flow_in=flow)
    asked = draw.partial(member)
    draw.raw.TensorArrayGatherV3(handle=handle, indices=indices, flow_in=flow, dtype="float32", element_shape=asked)


@case("TensorArraySplitV3", "TensorArrayConcatV3")
def array_parts(draw):
    count, (rows, *rest) = draw.size(), draw.shape(1)
    handle, flow = new_array(draw, count, [rows, *rest])
    whole, lengths = draw.tensor([count * rows, *rest]), draw.ints([rows] * count, "int64")
    flow = draw.raw.TensorArraySplitV3(handle=handle, value=whole, lengths=lengths, flow_in=flow)
    draw.raw.TensorArrayConcatV3(handle=handle, flow_in=flow, dtype="float32")


@case("StackPush", runs=False)
def old_stack(draw):
    return [draw.raw.VariableV2(shape=[2], dtype="string"), draw.tensor(draw.shape())]


@case("StackV2", "StackPushV2")
def stack(draw):
    handle = draw.raw.StackV2(max_size=-1, elem_type="float32")
    draw.raw.StackPushV2(handle=handle, elem=draw.tensor(draw.shape()))
