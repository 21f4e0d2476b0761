"""A FunctionDef as a body whose arguments and results are stand-in nodes, and back."""

from collections.abc import Iterable

import numpy as np

from gstore import proto
from gstore.core import inputs, wire
from gstore.core.columns import Columns
from gstore.core.rows import StandIn
from gstore.formats import messages
from gstore.formats.nodes import NodeList
from gstore.proto import exact
from gstore.tf.library import CONTROL_RESULT_PREFIX, RESULT_PREFIX


def split(function: wire.Buffer) -> tuple[proto.FunctionDef, list[bytes]]:
    """Take a function apart into its header, and its nodes still serialised."""
    nodes, rest = wire.take(function, messages.FUNCTION_NODES)
    return exact.message_type("FunctionDef").FromString(rest), list(map(bytes, nodes))


def to_body(header: proto.FunctionDef, nodes: list[bytes]) -> NodeList:
    """List a function's nodes between its arguments and results. The results are moved out of `header`."""
    signature = header.signature
    body = NodeList(signature.name)
    for index, argument in enumerate(signature.input_arg):
        body.add_stand_in(StandIn.ARGUMENT, argument.name, "_Arg", attrs=_stand_in_attrs(argument, index))
    body.read(nodes)
    attrs = {result.name: _stand_in_attrs(result, index) for index, result in enumerate(signature.output_arg)}
    for name in _declared_first(attrs, header.ret):
        reads = [header.ret[name]] if name in header.ret else []
        body.add_stand_in(StandIn.RESULT, RESULT_PREFIX + name, "_Retval", reads, attrs.get(name, b""))
    for name in _declared_first(signature.control_output, header.control_ret):
        reads = [f"^{header.control_ret[name]}"] if name in header.control_ret else []
        body.add_stand_in(StandIn.RESULT, CONTROL_RESULT_PREFIX + name, "NoOp", reads)
    header.ClearField("ret")
    header.ClearField("control_ret")
    return body


def _declared_first(declared: Iterable[str], returned: Iterable[str]) -> Iterable[str]:
    """Each name once: those of the signature in its order, then any that are returned without being declared."""
    return dict.fromkeys([*declared, *sorted(returned)])


def _stand_in_attrs(argument: proto.OpDef.ArgDef, index: int) -> bytes:
    node = proto.NodeDef(attr={"index": proto.AttrValue(i=index)})
    if argument.type and not argument.number_attr:
        node.attr["T"].type = argument.type
    return node.SerializeToString()


def results_to_wire(columns: Columns) -> bytes:
    """Serialise the `ret` and `control_ret` fields that a body's result stand-ins spell out."""
    function = proto.FunctionDef()
    returned = np.flatnonzero(columns.stand_ins[columns.edges.dst] == StandIn.RESULT)
    results = columns.edges.dst[returned].tolist()
    for result, edge in zip(results, columns.edge_rows(returned), strict=True):
        name = columns.names[result]
        text = inputs.spell(edge.src, edge.output_index, edge.spelling, in_function=True)
        if name.startswith(CONTROL_RESULT_PREFIX):
            function.control_ret[name.removeprefix(CONTROL_RESULT_PREFIX)] = text.removeprefix("^")
        else:
            function.ret[name.removeprefix(RESULT_PREFIX)] = text
    return wire.canonical(function)
