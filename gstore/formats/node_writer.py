"""A body's columns as serialised NodeDefs. A large main graph is written in bulk, to the same bytes."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core import attr_sets, inputs, wire
from gstore.core.arrays import DictionaryColumn, Ints
from gstore.core.attr_sets import ReadBlob, Stored
from gstore.core.columns import Columns, Edges
from gstore.core.reporting import report
from gstore.core.rows import StandIn
from gstore.core.spans import Spans
from gstore.core.system.threads import on_both_cores
from gstore.formats import messages

_NODES_WORTH_BULK = 1000
_NODES_PER_BATCH = 50_000
_WEIGHT_BYTES_IN_BULK = 2**24  # of a batch


def nodes_to_wire(columns: Columns, field: int, read_blob: ReadBlob, in_function: bool = False) -> Iterator[Stored]:
    """Serialise a body's nodes as the repeated field with this number, leaving out its stand-ins.

    Heavy weights come as references, for the caller to read.
    """
    real = np.flatnonzero(columns.stand_ins == StandIn.NO).astype(np.int32)
    may_use_bulk = len(real) >= _NODES_WORTH_BULK and not in_function
    names = columns.name_column.spans() if may_use_bulk else None
    batches = [real[first : first + _NODES_PER_BATCH] for first in range(0, len(real), _NODES_PER_BATCH)]
    light = [_light_attrs(columns, nodes, read_blob) if names else None for nodes in batches]

    def serialised(number: int) -> list[Stored]:
        nodes, attrs = batches[number], light[number]
        if names and attrs:
            return [_in_bulk(columns, names, nodes, attrs, field)]
        return list(_one_by_one(columns, nodes, field, in_function))

    for number, pieces in enumerate(on_both_cores(serialised, range(len(batches)), len(real))):
        report("Writing nodes", number * _NODES_PER_BATCH, len(real))
        yield from pieces


def _light_attrs(columns: Columns, nodes: Ints, read_blob: ReadBlob) -> DictionaryColumn[bytes] | None:
    """The nodes' serialised attributes, or None if their weights are too heavy to hold at once."""
    stored = columns.attrs.take(nodes).compact()
    weights = [value for each in filter(attr_sets.has_large, stored.values) for value in attr_sets.large_values(each)]
    if not weights:
        return stored
    if sum(value.size for value in weights) > _WEIGHT_BYTES_IN_BULK:
        return None
    return DictionaryColumn([attr_sets.to_wire(each, read_blob) for each in stored.values], stored.codes)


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


def _in_bulk(columns: Columns, names: Spans, nodes: Ints, attrs: DictionaryColumn[bytes], field: int) -> bytes:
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


def _labels(field: int, column: DictionaryColumn[str], nodes: Ints) -> Spans:
    return Spans.for_each(column.codes[nodes], lambda code: _text_field(field, column.values[code]))


def _reads(names: Spans, edges: Edges) -> list[Spans]:
    """The pieces of each input: its header with the ^ of a control input, the name, and what follows that."""
    spellings = edges.suffix.values

    def ending(key: int) -> bytes:
        output_index, code = divmod(key, len(spellings))
        return inputs.spell("", output_index, spellings[code]).encode()

    def opening(key: int) -> bytes:
        size, is_control = divmod(key, 2)
        return wire.header(messages.NODE_INPUTS, size + is_control) + b"^" * is_control

    output_indexes = np.maximum(edges.output_index, 0).astype(np.int64)  # a control input ends as output 0 does
    text = [names.take(edges.src), Spans.for_each(output_indexes * len(spellings) + edges.suffix.codes, ending)]
    return [Spans.for_each(_sizes(text) * 2 + edges.is_control, opening), *text]


def _sizes(pieces: list[Spans]) -> NDArray[Any]:
    return sum((each.sizes for each in pieces), start=np.zeros(1, np.int64))


def _copy_in_turn(pieces: list[Spans], target: bytearray, offsets: NDArray[Any]) -> NDArray[Any]:
    """Put the pieces one after another from each offset. Returns where they end."""
    for each in pieces:
        each.copy_to(target, offsets)
        offsets = offsets + each.sizes
    return offsets
