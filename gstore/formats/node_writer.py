"""Serialising a body's columns as NodeDefs. A large main graph is written in bulk, to the same bytes."""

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
_WEIGHT_BYTES_IN_BULK = 2**24  # the most that a batch may hold in memory


def nodes_to_wire(columns: Columns, field: int, read_blob: ReadBlob, in_function: bool = False) -> Iterator[Stored]:
    """Serialise a body's nodes as the repeated field with this number, leaving out its stand-ins.

    Heavy weights come as references, for the caller to read.
    """
    real_nodes = np.flatnonzero(columns.stand_ins == StandIn.NO).astype(np.int32)
    may_use_bulk = len(real_nodes) >= _NODES_WORTH_BULK and not in_function
    names = columns.name_column.spans() if may_use_bulk else None
    batches = [real_nodes[first : first + _NODES_PER_BATCH] for first in range(0, len(real_nodes), _NODES_PER_BATCH)]
    batch_attrs = [_attrs_for_bulk(columns, nodes, read_blob) if names else None for nodes in batches]

    def serialised(number: int) -> list[Stored]:
        """Serialise one batch of nodes, in bulk if possible."""
        nodes, attrs = batches[number], batch_attrs[number]
        if names and attrs:
            return [_in_bulk(columns, names, nodes, attrs, field)]
        return list(_one_by_one(columns, nodes, field, in_function))

    for number, segments in enumerate(on_both_cores(serialised, range(len(batches)), len(real_nodes))):
        report("Writing nodes", number * _NODES_PER_BATCH, len(real_nodes))
        yield from segments


def _attrs_for_bulk(columns: Columns, nodes: Ints, read_blob: ReadBlob) -> DictionaryColumn[bytes] | None:
    """Return the nodes' serialised attributes with their weights read in, or None if those are too heavy."""
    stored = columns.attrs.take(nodes).compact()
    weights = [value for each in filter(attr_sets.has_large, stored.values) for value in attr_sets.large_values(each)]
    if not weights:
        return stored
    if sum(value.size for value in weights) > _WEIGHT_BYTES_IN_BULK:
        return None
    return DictionaryColumn([attr_sets.to_wire(each, read_blob) for each in stored.values], stored.codes)


def _text_field(field: int, text: str) -> bytes:
    """Serialise a string field. Like protobuf, leave the field out if its text is empty."""
    return wire.delimited(field, text.encode()) if text else b""


def _one_by_one(columns: Columns, nodes: Ints, field: int, in_function: bool) -> Iterator[Stored]:
    """Serialise the nodes one at a time, yielding large tensors as references."""
    cached_text_field = cache(_text_field)
    texts = (inputs.spell(*edge.input, in_function) for edge in columns.edge_rows(columns.edges_into(nodes)))
    input_fields = [wire.delimited(messages.NODE_INPUTS, text.encode()) for text in texts]
    bounds = pairwise(_input_bounds(columns, nodes).tolist())
    for row, (start, stop) in zip(columns.rows(nodes), bounds, strict=True):
        name = wire.delimited(messages.NODE_NAME, row.name.encode())
        op = cached_text_field(messages.NODE_OP, row.op)
        device = cached_text_field(messages.NODE_DEVICE, row.device)
        rest = b"".join([name, op, *input_fields[start:stop], device])
        attrs = attr_sets.wire_chunks(row.attrs) if attr_sets.has_large(row.attrs) else [row.attrs]
        yield wire.header(field, len(rest) + sum(map(attr_sets.size_of, attrs))) + rest
        yield from attrs


def _input_bounds(columns: Columns, nodes: Ints) -> NDArray[Any]:
    """Return where each node's inputs start among the inputs of all `nodes`, and where the last node's end."""
    counts = columns.fanin_starts[nodes + 1] - columns.fanin_starts[nodes]
    return np.concatenate(([0], np.cumsum(counts)))


def _in_bulk(columns: Columns, names: Spans, nodes: Ints, attrs: DictionaryColumn[bytes], field: int) -> bytes:
    """Serialise the nodes with NumPy: work out where every field goes, then copy one field of all nodes at once."""
    own_names = names.take(nodes)
    before = [
        _headers(messages.NODE_NAME, own_names.sizes),
        own_names,
        _text_fields(messages.NODE_OP, columns.ops, nodes),
    ]
    input_fields = _input_segments(names, columns.edges.take(columns.edges_into(nodes)))
    after = [_text_fields(messages.NODE_DEVICE, columns.devices, nodes), Spans.of(attrs.values).take(attrs.codes)]

    bounds = _input_bounds(columns, nodes)
    input_starts = np.concatenate(([0], np.cumsum(_total_sizes(input_fields))))  # as if there were nothing but inputs
    input_sizes = np.diff(input_starts[bounds])
    before.insert(0, _headers(field, _total_sizes(before) + input_sizes + _total_sizes(after)))
    sizes = _total_sizes(before) + input_sizes + _total_sizes(after)

    target = bytearray(int(sizes.sum()))
    node_offsets = np.cumsum(sizes) - sizes
    first_input_offsets = _copy_consecutively(before, target, node_offsets)
    shifts = np.repeat(first_input_offsets - input_starts[bounds[:-1]], np.diff(bounds))
    _copy_consecutively(input_fields, target, input_starts[:-1] + shifts)
    _copy_consecutively(after, target, first_input_offsets + input_sizes)
    return bytes(target)


def _headers(field: int, sizes: NDArray[Any]) -> Spans:
    """Return the field's header for a payload of each of these sizes."""
    return Spans.for_each(sizes, partial(wire.header, field))


def _text_fields(field: int, column: DictionaryColumn[str], nodes: Ints) -> Spans:
    """Return each node's value in a column of strings, serialised as this field."""
    return Spans.for_each(column.codes[nodes], lambda code: _text_field(field, column.values[code]))


def _input_segments(names: Spans, edges: Edges) -> list[Spans]:
    """Return the three segments of each serialised input: the header with any ^, the name, and the suffix."""
    suffixes = edges.suffix.values

    def ending(key: int) -> bytes:
        """Return the text after the node's name, for a key that packs an output index and a suffix's code."""
        output_index, code = divmod(key, len(suffixes))
        return inputs.spell("", output_index, suffixes[code]).encode()

    def opening(key: int) -> bytes:
        """Return the field's header with any ^, for a key that packs the text's size and a control flag."""
        size, is_control = divmod(key, 2)
        return wire.header(messages.NODE_INPUTS, size + is_control) + b"^" * is_control

    output_indexes = np.maximum(edges.output_index, 0).astype(np.int64)  # a control input ends as output 0 does
    # Each key packs two numbers into one, so that every distinct ending and opening is built only once.
    ending_keys = output_indexes * len(suffixes) + edges.suffix.codes
    text = [names.take(edges.src), Spans.for_each(ending_keys, ending)]
    opening_keys = _total_sizes(text) * 2 + edges.is_control
    return [Spans.for_each(opening_keys, opening), *text]


def _total_sizes(segments: list[Spans]) -> NDArray[Any]:
    """Return, for each item, the sum of the sizes of its segments."""
    return sum((each.sizes for each in segments), start=np.zeros(1, np.int64))


def _copy_consecutively(segments: list[Spans], target: bytearray, offsets: NDArray[Any]) -> NDArray[Any]:
    """Copy each item's segments one after another from its offset, and return the offsets where they end."""
    for each in segments:
        each.copy_to(target, offsets)
        offsets = offsets + each.sizes
    return offsets
