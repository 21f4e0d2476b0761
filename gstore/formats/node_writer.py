"""A body's columns as serialised NodeDefs. A large main graph is written in bulk, to the same bytes."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core import attr_sets, inputs, wire
from gstore.core.arrays import Coded, Ints
from gstore.core.attr_sets import ReadBlob, Stored
from gstore.core.columns import Columns, Edges
from gstore.core.rows import StandIn
from gstore.core.spans import Spans
from gstore.formats import messages
from gstore.reporting import report

_NODES_WORTH_BULK = 1000
_NODES_PER_BATCH = 50_000
_WEIGHT_BYTES_IN_BULK = 2**24  # of a batch


def nodes_to_wire(columns: Columns, field: int, read_blob: ReadBlob, in_function: bool = False) -> Iterator[Stored]:
    """Serialise a body's nodes as the repeated field with this number, leaving out its stand-ins.

    Heavy weights come as references, for the caller to read.
    """
    real = np.flatnonzero(columns.stand_ins == StandIn.NO).astype(np.int32)
    may_use_bulk = len(real) >= _NODES_WORTH_BULK and not in_function
    names = Spans.of_texts(columns.names) if may_use_bulk else None
    for first in range(0, len(real), _NODES_PER_BATCH):
        report("Writing nodes", first, len(real))
        nodes = real[first : first + _NODES_PER_BATCH]
        if names and (attrs := _light_attrs(columns, nodes, read_blob)):
            yield _in_bulk(columns, names, nodes, attrs, field)
        else:
            yield from _one_by_one(columns, nodes, field, in_function)


def _light_attrs(columns: Columns, nodes: Ints, read_blob: ReadBlob) -> Coded[bytes] | None:
    """The nodes' serialised attributes, or None if their weights are too heavy to hold at once."""
    stored = columns.attrs.take(nodes).compact()
    weights = (value for each in filter(attr_sets.has_large, stored.values) for value in attr_sets.large_values(each))
    if sum(value.size for value in weights) > _WEIGHT_BYTES_IN_BULK:
        return None
    return Coded([attr_sets.to_wire(each, read_blob) for each in stored.values], stored.codes)


def _text_field(field: int, text: str) -> bytes:
    """Protobuf leaves out a field whose text is empty."""
    return wire.delimited(field, text.encode()) if text else b""


def _one_by_one(columns: Columns, nodes: Ints, field: int, in_function: bool) -> Iterator[Stored]:
    label_field = cache(_text_field)
    texts = (inputs.spell(*edge.input, in_function) for edge in columns.edge_rows(columns.edges_into(nodes)))
    reads = [wire.delimited(messages.NODE_INPUTS, text.encode()) for text in texts]
    bounds = pairwise(_input_bounds(columns, nodes).tolist())
    for row, (start, stop) in zip(columns.rows(nodes), bounds, strict=True):
        name = wire.delimited(messages.NODE_NAME, row.name.encode())
        op = label_field(messages.NODE_OP, row.op)
        device = label_field(messages.NODE_DEVICE, row.device)
        rest = b"".join([name, op, *reads[start:stop], device])
        attrs = attr_sets.wire_pieces(row.attrs) if attr_sets.has_large(row.attrs) else [row.attrs]
        yield wire.header(field, len(rest) + sum(map(attr_sets.size_of, attrs))) + rest
        yield from attrs


def _input_bounds(columns: Columns, nodes: Ints) -> NDArray[Any]:
    """Where each node's inputs start among those of `nodes`, and where the last end."""
    counts = columns.fanin_starts[nodes + 1] - columns.fanin_starts[nodes]
    return np.concatenate(([0], np.cumsum(counts)))


def _in_bulk(columns: Columns, names: Spans, nodes: Ints, attrs: Coded[bytes], field: int) -> bytes:
    """Work out where every piece of every node goes, and then copy each kind of piece at once."""
    own_names = names.take(nodes)
    before = [_headers(messages.NODE_NAME, own_names.sizes), own_names, _labels(messages.NODE_OP, columns.ops, nodes)]
    reads = _reads(names, columns.edges.take(columns.edges_into(nodes)))
    after = [_labels(messages.NODE_DEVICE, columns.devices, nodes), Spans.of(attrs.values).take(attrs.codes)]

    bounds = _input_bounds(columns, nodes)
    read_starts = np.concatenate(([0], np.cumsum(_sizes(reads))))  # as if there were nothing but inputs
    input_sizes = np.diff(read_starts[bounds])
    before.insert(0, _headers(field, _sizes(before) + input_sizes + _sizes(after)))
    sizes = _sizes(before) + input_sizes + _sizes(after)

    target = bytearray(int(sizes.sum()))
    inputs_start = _copy_in_turn(before, target, np.cumsum(sizes) - sizes)
    shifts = np.repeat(inputs_start - read_starts[bounds[:-1]], np.diff(bounds))
    _copy_in_turn(reads, target, read_starts[:-1] + shifts)
    _copy_in_turn(after, target, inputs_start + input_sizes)
    return bytes(target)


def _headers(field: int, sizes: NDArray[Any]) -> Spans:
    return Spans.for_each(sizes, partial(wire.header, field))


def _labels(field: int, column: Coded[str], nodes: Ints) -> Spans:
    return Spans.for_each(column.codes[nodes], lambda code: _text_field(field, column.values[code]))


def _reads(names: Spans, edges: Edges) -> list[Spans]:
    """The pieces of each input: its header, the ^ of a control input, the name, and what follows that."""
    spellings = edges.spelling.values

    def ending(key: int) -> bytes:
        output_index, code = divmod(key, len(spellings))
        return inputs.spell("", output_index, spellings[code]).removeprefix("^").encode()

    marks = Spans.of([b"", b"^"]).take(edges.is_control.astype(np.int8))
    endings = Spans.for_each(edges.output_index.astype(np.int64) * len(spellings) + edges.spelling.codes, ending)
    text = [marks, names.take(edges.src), endings]
    return [_headers(messages.NODE_INPUTS, _sizes(text)), *text]


def _sizes(pieces: list[Spans]) -> NDArray[Any]:
    sizes: NDArray[Any] = np.sum([each.sizes for each in pieces], axis=0)
    return sizes


def _copy_in_turn(pieces: list[Spans], target: bytearray, offsets: NDArray[Any]) -> NDArray[Any]:
    """Put the pieces one after another from each offset. Returns where they end."""
    for each in pieces:
        each.copy_to(target, offsets)
        offsets = offsets + each.sizes
    return offsets
