"""Making an inner tensor an output of a signature."""

import itertools
from typing import Any

from gstore import proto
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.state import FlatState, flattened
from gstore.analysis.shapes.lookup import shapes_of
from gstore.core import inputs
from gstore.core.errors import Advice, NotFoundError
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow
from gstore.core.tensor import shape_to_proto
from gstore.core.values import DType, Shape
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.endpoints import check_can_be_served, check_outside_loops
from gstore.edit.transforms.fed_outputs import identity_to_fetch
from gstore.edit.transforms.functions import drop_dead_functions, function_def, write_functions
from gstore.edit.transforms.signatures import counterparts
from gstore.edit.transforms.signatures.keys import KEY
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.transforms.signatures.wrapper import Wrapper, return_tensor
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE, Parameter
from gstore.tf import function_names
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.node_refs import NodeBase
from gstore.tf.ops.families import CALL
from gstore.tf.state import State

# These attributes pair a function with another that has the same results, or let TensorFlow run another in its place.
_ATTRS_TIED_TO_RESULTS = (
    "backward_function_name",
    "forward_function_name",
    "api_implements",
    "api_preferred_device",
    "_implements",
)


def _take_flat_tensor(call: Call, given: Any) -> str:
    """Convert a tensor argument to text. A node of a flat view is not the graph's own, so only its name counts."""
    return call.tensor(given.name if isinstance(given, NodeBase) else given)


_FLAT_TENSOR = Parameter(str, "text", take=_take_flat_tensor, translate=lambda names, text: names.flat_tensor(text))


@verb(key=KEY, tensor=_FLAT_TENSOR, signature=SIGNATURE)
def add_output(context: EditContext, key: str, tensor: str, signature: str | None) -> None:
    """Make a tensor, named as in the signature's flat view, an output of the signature."""
    opened = open_signature(context, signature)
    context = opened.context
    opened.check_new_output(key)
    read = inputs.normalised(tensor)
    flat = flattened(context.state, MAIN, opened.key)
    # A model without a wrapper can also serve a top-level node that the signature does not run yet.
    is_outside_signature = not flat.body(MAIN).node(read.src) and not opened.wrapper and context.body.node(read.src)
    state = context.state if is_outside_signature else flat
    row = _require(state, read.src)
    info = _describe(context, state, row, read, tensor)
    inlined = flat.inlined_nodes[row.id] if flat.inlined_nodes and not is_outside_signature else None

    functions = set(context.state.library)
    with context.trusted_edit():
        if opened.wrapper and opened.wrapper.calls:
            in_wrapper = _in_called_wrapper(context, opened.wrapper, inlined, read, info)
        else:
            in_wrapper = ""
            if opened.wrapper:
                in_wrapper = _in_uncalled_wrapper(opened, opened.wrapper, inlined, read, info)
            info.name = _in_main_graph(opened, inlined, read, info)
        opened.add_output(key, info, in_wrapper)
        opened.write()
        if set(context.state.library) != functions:
            drop_dead_functions(context)


def described_tensor(context: EditContext, flat: FlatState, read: Input) -> proto.TensorInfo:
    """Return the type and shape of a tensor of a flat view. Raise if there is none, or no client could use it."""
    return _describe(context, flat, _require(flat, read.src), read, inputs.spell(*read))


def _require(state: State, name: str) -> NodeRow:
    """Return the main body's node of this name, or raise NotFoundError with advice on listing the flat view."""
    try:
        [row] = state.body(MAIN).require([name])
    except NotFoundError as error:
        assert isinstance(state, FlatState)
        advice = Advice(
            f"view.flatten({state.signature!r}) has its nodes",
            f"`gstore find GRAPH -s {state.signature}` lists its nodes",
        )
        problem = f"in what signature {state.signature!r} runs, {error.faults[0].message}"
        raise NotFoundError.of("no_node", problem, name, advice=advice) from None
    return row


def _describe(context: EditContext, state: State, row: NodeRow, read: Input, tensor: str) -> proto.TensorInfo:
    """Return a tensor's type and shape. Refuse a tensor that no client could fetch."""
    ports = state.ports(MAIN)
    if read.is_control or not ports.exists(row, read):
        raise context.refusal(f"{tensor!r} is not an output of the {row.op} {row.name!r}", row.name)
    dtype = ports.dtype(row, read)
    check_can_be_served(context, tensor, dtype)
    assert dtype is not None
    columns = state.body(MAIN).columns()
    check_outside_loops(context, columns, columns.positions([row.name]))
    dims = shapes_of(state).dims(MAIN, row, read.output_index)
    return proto.TensorInfo(dtype=dtype.base, tensor_shape=shape_to_proto(Shape(dims)))


def _in_called_wrapper(
    context: EditContext, wrapper: Wrapper, inlined: InlinedNode | None, read: Input, info: proto.TensorInfo
) -> str:
    """Make a tensor readable in the wrapper and return its name there, where the main graph calls the wrapper."""
    assert inlined is not None
    callers = inlined.instance.callers()
    if callers and callers[0].row in wrapper.calls:
        return _return_through_calls(
            context, wrapper.function, callers[1:], InlinedOutput(inlined, read.output_index), info
        )
    given = [edge.input for edge in sorted(context.body.fanins([wrapper.calls[0].id], control=False))]
    top_level = Input(inlined.row.name, read.output_index)
    if callers or top_level not in given:
        problem = f"{read.src!r} is outside the signature's function, so tf.saved_model.load does not run it"
        raise context.refusal(problem)
    return wrapper.function.signature.input_arg[given.index(top_level)].name


def _in_uncalled_wrapper(
    opened: OpenSignature, wrapper: Wrapper, inlined: InlinedNode | None, read: Input, info: proto.TensorInfo
) -> str:
    """Make a tensor readable in the wrapper and return its name there, where the main graph is inlined."""
    context = opened.context
    name = wrapper.function.signature.name
    row = inlined.row if inlined else context.require([read.src])[0]
    wanted = Input(row.name, read.output_index)
    for key, argument in wrapper.arguments.items():
        if key in opened.definition.inputs and _fed(opened.definition.inputs[key]) == wanted:
            return argument.declared.name
    expansion = Expansion(context.state, name, context.state.body(name).columns())
    counterpart = counterparts.by_call_path(expansion).get(counterparts.call_path(row.name))
    if counterpart is None or not (counterpart.op == row.op or counterpart.is_pass_through):
        problem = f"the functions that tf.saved_model.load runs have no node like the inlined {read.src!r}"
        raise context.refusal(problem, read.src, advice=FREEZE_FIRST)
    return _return_through_calls(
        context, wrapper.function, counterpart.instance.callers(), InlinedOutput(counterpart, read.output_index), info
    )


def _fed(info: proto.TensorInfo) -> Input | None:
    """Return the tensor that a signature's input feeds, or None if it is sparse or ragged."""
    return inputs.normalised(info.name) if info.name else None


def _in_main_graph(opened: OpenSignature, inlined: InlinedNode | None, read: Input, info: proto.TensorInfo) -> str:
    """Make a tensor fetchable from the main graph, and return the name by which a session fetches it."""
    context = opened.context
    if inlined and inlined.instance.call:
        return _from_a_top_level_call(context, InlinedOutput(inlined, read.output_index), info)
    read = Input(inlined.row.name if inlined else read.src, read.output_index)
    if read not in map(_fed, opened.definition.inputs.values()):
        return f"{read.src}:{read.output_index}"
    identity = identity_to_fetch(context, read, DType(info.dtype))
    builder = context.new_delta()
    builder.add([identity])
    builder.apply()
    return f"{identity.name}:0"


def _from_a_top_level_call(context: EditContext, output: InlinedOutput, info: proto.TensorInfo) -> str:
    """Make the main graph's call around a tensor return it, and return the name of the call's new output."""
    callers = output.node.instance.callers()
    row = callers[0].row
    call = proto.NodeDef(name=row.name, op=row.op, attr=context.state.ops.attrs(row.op, row.attrs))
    function = _call_extended_clone(context, call, callers, output, info)
    reads = [edge.input for edge in sorted(context.body.inputs([row.id]))]
    builder = context.new_delta()
    builder.add([NewNode(row.name, call.op, reads, dict(call.attr), row.device, in_place_of=row)])
    builder.apply()
    return f"{row.name}:{len(function.output_arg) - 1}"


def _return_through_calls(
    context: EditContext,
    function: proto.FunctionDef,
    callers: list[InlinedNode],
    output: InlinedOutput,
    info: proto.TensorInfo,
) -> str:
    """Make the nested `callers` return a tensor, and return its name in `function`, which holds the first of them."""
    if not callers:
        inlined, port = output
        read = context.state.ports(inlined.instance.function).reading(inlined.row._replace(attrs=inlined.attrs), port)
        return inputs.spell(*read, in_function=True)
    [call] = [node for node in function.node_def if node.name == callers[0].row.name]
    results = _call_extended_clone(context, call, callers, output, info).output_arg
    return f"{call.name}:output:{len(results) - 1}" if call.op in CALL else f"{call.name}:{results[-1].name}:0"


def _call_extended_clone(
    context: EditContext, call: proto.NodeDef, callers: list[InlinedNode], output: InlinedOutput, info: proto.TensorInfo
) -> proto.OpDef:
    """Make `call`, the first of `callers`, run a new function that also returns the tensor, as its last result.

    The function is a clone, since other calls and objects may run the original too. Return the clone's signature.
    """
    inner = callers[1] if len(callers) > 1 else output.node
    name = inner.instance.function
    function = function_def(context.state, name)
    return_tensor(function, _return_through_calls(context, function, callers[1:], output, info), info)
    for key in _ATTRS_TIED_TO_RESULTS:
        function.attr.pop(key, None)
    function.signature.name = _clone_name(context.state, name)
    builder = context.new_delta()
    write_functions(context.state, builder, [function])
    builder.apply()

    if call.op in CALL:
        call.attr["f"].func.name = function.signature.name
        call.attr["Tout"].list.type.append(info.dtype)
    else:
        call.op = function.signature.name
    if OUTPUT_SHAPES in call.attr:
        call.attr[OUTPUT_SHAPES].list.shape.append(info.tensor_shape)
    return function.signature


def _clone_name(state: State, function: str) -> str:
    """Return a free name for a clone of the function."""
    names = (function_names.clone_name(function, number) for number in itertools.count(1))
    return next(name for name in names if name not in state.library)
