"""Converting a FunctionDef to a body whose arguments and results are stand-in nodes, and back."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.core import inputs, wire
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.rows import StandIn
from gstore.core.spans import Spans
from gstore.formats import messages
from gstore.formats.nodes import Body, read_body
from gstore.proto import exact
from gstore.tf.library import CONTROL_RESULT_PREFIX, RESULT_PREFIX


class SplitFunction(NamedTuple):
    """A FunctionDef taken apart into its header and a list of serialised nodes."""

    header: proto.FunctionDef  # without nodes and results
    nodes: list[bytes]  # serialised: the arguments, the function's own nodes, and the results
    stand_ins: list[StandIn]  # for each of the nodes

    @property
    def name(self) -> str:
        """The function's name."""
        return self.header.signature.name


def split(function: wire.Buffer) -> SplitFunction:
    """Take a serialised FunctionDef apart, making a stand-in node for each argument and result."""
    nodes, rest = wire.take(function, messages.FUNCTION_NODES)
    header = exact.message_type("FunctionDef").FromString(rest)
    declared = enumerate(header.signature.input_arg)
    arguments = [_stand_in_node(each.name, "_Arg", [], each, index) for index, each in declared]
    results = list(_results(header))
    header.ClearField("ret")
    header.ClearField("control_ret")
    kinds = [StandIn.ARGUMENT] * len(arguments) + [StandIn.NO] * len(nodes) + [StandIn.RESULT] * len(results)
    return SplitFunction(header, [*arguments, *map(bytes, nodes), *results], kinds)


def to_body(split_function: SplitFunction, blobs: Blobs) -> Body:
    """Read a function's nodes into a body, repairing any faults."""
    return read_body(split_function.name, Spans.of(split_function.nodes), blobs, split_function.stand_ins)


def to_bodies(split_functions: list[SplitFunction], blobs: Blobs) -> list[Body]:
    """Read many functions into one body each.

    Functions are many and small, so all their nodes are read at once. Only if that finds faults is each function read
    by itself.
    """
    if not split_functions:
        return []
    sizes = [len(each.nodes) for each in split_functions]
    nodes = Spans.of([node for each in split_functions for node in each.nodes])
    kinds = [kind for each in split_functions for kind in each.stand_ins]
    owners = np.repeat(np.arange(len(split_functions), dtype=np.int32), sizes)
    together = read_body(split_functions[0].name, nodes, blobs, kinds, owners)
    if together.repairs:
        return [to_body(each, blobs) for each in split_functions]
    return [Body(columns, []) for columns in together.columns.split(sizes)]


def _results(header: proto.FunctionDef) -> Iterator[bytes]:
    """Yield a serialised stand-in for each of a function's results, and then for each control result."""
    declared = {result.name: (result, index) for index, result in enumerate(header.signature.output_arg)}
    for name in _declared_first(declared, header.ret):
        input_texts = [header.ret[name]] if name in header.ret else []
        declaration, index = declared.get(name, (None, 0))
        yield _stand_in_node(RESULT_PREFIX + name, "_Retval", input_texts, declaration, index)
    for name in _declared_first(header.signature.control_output, header.control_ret):
        input_texts = [f"^{header.control_ret[name]}"] if name in header.control_ret else []
        yield _stand_in_node(CONTROL_RESULT_PREFIX + name, "NoOp", input_texts)


def _declared_first(declared: Iterable[str], returned: Iterable[str]) -> Iterable[str]:
    """Return each name once: the signature's in its order, then any that are returned without being declared."""
    return dict.fromkeys([*declared, *sorted(returned)])


def _stand_in_node(
    name: str, op: str, input_texts: list[str], declared: proto.OpDef.ArgDef | None = None, index: int = 0
) -> bytes:
    """Serialise the stand-in for an argument or a result, with its index and type if it is declared."""
    node = proto.NodeDef(name=name, op=op, input=input_texts)
    if declared is not None:
        node.attr["index"].i = index
        if declared.type and not declared.number_attr:
            node.attr["T"].type = declared.type
    return node.SerializeToString()


def results_to_wire(columns: Columns) -> bytes:
    """Serialise a FunctionDef's `ret` and `control_ret` fields from the inputs of a body's result stand-ins."""
    function = proto.FunctionDef()
    returned = np.flatnonzero(columns.stand_ins[columns.edges.dst] == StandIn.RESULT)
    results = columns.edges.dst[returned].tolist()
    for result, edge in zip(results, columns.edge_rows(returned), strict=True):
        name = columns.names[result]
        text = inputs.spell(edge.src, edge.output_index, edge.suffix, in_function=True)
        if name.startswith(CONTROL_RESULT_PREFIX):
            function.control_ret[name.removeprefix(CONTROL_RESULT_PREFIX)] = text.removeprefix("^")
        else:
            function.ret[name.removeprefix(RESULT_PREFIX)] = text
    return wire.canonical(function)
