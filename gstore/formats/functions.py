"""A FunctionDef as a body whose arguments and results are stand-in nodes, and back."""

from collections.abc import Iterable

import numpy as np

from gstore import proto
from gstore.core import inputs, wire
from gstore.core.columns import Columns
from gstore.core.rows import StandIn
from gstore.formats.nodes import NodeList
from gstore.proto import exact
from gstore.tf.library import CONTROL_RESULT_PREFIX, RESULT_PREFIX

NODE_FIELD = 3


def split(function: wire.Buffer) -> tuple[proto.FunctionDef, list[bytes]]:
    """A function without its nodes, and those still serialised."""
    nodes, rest = wire.take(function, NODE_FIELD)
    return exact.message_type("FunctionDef").FromString(rest), list(map(bytes, nodes))


def to_body(header: proto.FunctionDef, serialised: list[bytes]) -> NodeList:
    """List a function's nodes between its arguments and results. The results are moved out of `header`."""
    signature, body = header.signature, NodeList(header.signature.name)
    for index, argument in enumerate(signature.input_arg):
        body.add_stand_in(StandIn.ARGUMENT, argument.name, "_Arg", rest=_typed(argument, index))
    body.read(serialised)
    typed = {argument.name: _typed(argument, index) for index, argument in enumerate(signature.output_arg)}
    for name in _declared_first(typed, header.ret):
        reads = [header.ret[name]] if name in header.ret else []
        body.add_stand_in(StandIn.RESULT, RESULT_PREFIX + name, "_Retval", reads, typed.get(name, b""))
    for name in _declared_first(signature.control_output, header.control_ret):
        reads = [f"^{header.control_ret[name]}"] if name in header.control_ret else []
        body.add_stand_in(StandIn.RESULT, CONTROL_RESULT_PREFIX + name, "NoOp", reads)
    header.ClearField("ret")
    header.ClearField("control_ret")
    return body


def _declared_first(declared: Iterable[str], returned: Iterable[str]) -> Iterable[str]:
    return dict.fromkeys([*declared, *sorted(returned)])


def _typed(argument: proto.OpDef.ArgDef, index: int) -> bytes:
    node = proto.NodeDef(attr={"index": proto.AttrValue(i=index)})
    if argument.type and not argument.number_attr:
        node.attr["T"].type = argument.type
    return node.SerializeToString()


def results_to_wire(table: Columns) -> bytes:
    """The `ret` and `control_ret` fields that a body's result stand-ins spell out."""
    function = proto.FunctionDef()
    returning = np.flatnonzero(table.stand_ins[table.edges.dst] == StandIn.RESULT)
    for at, edge in zip(table.edges.dst[returning].tolist(), table.edge_rows(returning), strict=True):
        name, text = table.names[at], inputs.spell(*edge.input, in_function=True)
        if name.startswith(CONTROL_RESULT_PREFIX):
            function.control_ret[name.removeprefix(CONTROL_RESULT_PREFIX)] = text.removeprefix("^")
        else:
            function.ret[name.removeprefix(RESULT_PREFIX)] = text
    return wire.canonical(function)
