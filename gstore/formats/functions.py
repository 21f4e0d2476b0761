"""A FunctionDef as a body whose arguments and results are stand-in nodes, and back."""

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


class Listing(NamedTuple):
    """A function taken apart. Its serialised nodes stand between its arguments and results."""

    header: proto.FunctionDef  # without nodes and results
    nodes: list[bytes]
    stand_ins: list[StandIn]

    @property
    def name(self) -> str:
        return self.header.signature.name


def split(function: wire.Buffer) -> Listing:
    nodes, rest = wire.take(function, messages.FUNCTION_NODES)
    header = exact.message_type("FunctionDef").FromString(rest)
    declared = enumerate(header.signature.input_arg)
    arguments = [_stand_in(each.name, "_Arg", [], each, index) for index, each in declared]
    results = list(_results(header))
    header.ClearField("ret")
    header.ClearField("control_ret")
    kinds = [StandIn.ARGUMENT] * len(arguments) + [StandIn.NO] * len(nodes) + [StandIn.RESULT] * len(results)
    return Listing(header, [*arguments, *map(bytes, nodes), *results], kinds)


def to_body(listing: Listing, blobs: Blobs) -> Body:
    return read_body(listing.name, Spans.of(listing.nodes), blobs, listing.stand_ins)


def to_bodies(listings: list[Listing], blobs: Blobs) -> list[Body]:
    """Functions are many and small, so they are read as one body. Only if that has faults is each read by itself."""
    if not listings:
        return []
    sizes = [len(each.nodes) for each in listings]
    nodes = Spans.of([node for each in listings for node in each.nodes])
    kinds = [kind for each in listings for kind in each.stand_ins]
    owners = np.repeat(np.arange(len(listings), dtype=np.int32), sizes)
    together = read_body(listings[0].name, nodes, blobs, kinds, owners)
    if together.repairs:
        return [to_body(each, blobs) for each in listings]
    return [Body(columns, []) for columns in together.columns.split(sizes)]


def _results(header: proto.FunctionDef) -> Iterator[bytes]:
    declared = {result.name: (result, index) for index, result in enumerate(header.signature.output_arg)}
    for name in _declared_first(declared, header.ret):
        reads = [header.ret[name]] if name in header.ret else []
        yield _stand_in(RESULT_PREFIX + name, "_Retval", reads, *declared.get(name, ()))
    for name in _declared_first(header.signature.control_output, header.control_ret):
        reads = [f"^{header.control_ret[name]}"] if name in header.control_ret else []
        yield _stand_in(CONTROL_RESULT_PREFIX + name, "NoOp", reads)


def _declared_first(declared: Iterable[str], returned: Iterable[str]) -> Iterable[str]:
    """Each name once: those of the signature in its order, then any that are returned without being declared."""
    return dict.fromkeys([*declared, *sorted(returned)])


def _stand_in(
    name: str, op: str, reads: list[str], declared: proto.OpDef.ArgDef | None = None, index: int = 0
) -> bytes:
    node = proto.NodeDef(name=name, op=op, input=reads)
    if declared is not None:
        node.attr["index"].i = index
        if declared.type and not declared.number_attr:
            node.attr["T"].type = declared.type
    return node.SerializeToString()


def results_to_wire(columns: Columns) -> bytes:
    """Serialise the `ret` and `control_ret` fields that a body's result stand-ins spell out."""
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
