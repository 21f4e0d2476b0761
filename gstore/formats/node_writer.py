"""A body's columns as serialised NodeDefs.

Each name, op, device and attribute set is encoded once. NumPy then lays out references to these pieces, and a node is:

    opening, name, op, (tag, input) for each input, device, attributes

The opening is the node's own tag and size, and the tag of its name.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core import attr_sets, inputs, wire
from gstore.core.arrays import Coded
from gstore.core.attr_sets import ReadBlob
from gstore.core.columns import Columns
from gstore.core.rows import StandIn
from gstore.formats import messages
from gstore.reporting import report

_HEAVY_NODE_BYTES = 4096  # from this average on, joining the pieces costs more than writing them one by one
_NODES_PER_BATCH = 20_000
_TAG_BYTES = 1
_NAME_TAG = wire.header(messages.NODE_NAME, 0)[:_TAG_BYTES]
_INPUT_TAG = wire.header(messages.NODE_INPUTS, 0)[:_TAG_BYTES]
_SLOTS_BEFORE_INPUTS = 3
_SLOTS_PER_NODE = 5
_SLOTS_PER_INPUT = 2


class _Encoded(NamedTuple):
    """Byte strings as an array that NumPy can gather from, and their lengths."""

    pieces: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def of(cls, pieces: list[bytes]) -> "_Encoded":
        count = len(pieces)
        return cls(np.fromiter(pieces, object, count), np.fromiter(map(len, pieces), np.int64, count))

    def take(self, positions: NDArray[Any]) -> "_Encoded":
        return _Encoded(self.pieces[positions], self.sizes[positions])


def nodes_to_wire(columns: Columns, field: int, read_blob: ReadBlob, in_function: bool = False) -> Iterator[bytes]:
    """Serialise a body's nodes as the repeated field with this number, leaving out its stand-ins."""
    writer = _Writer(columns, field, read_blob, in_function)
    for first in range(0, len(columns), _NODES_PER_BATCH):
        report("Writing nodes", first, len(columns))
        pieces = writer.batch(first, min(first + _NODES_PER_BATCH, len(columns)))
        if writer.is_mostly_weights:
            yield from pieces
        else:
            yield b"".join(pieces)


class _Writer:
    def __init__(self, columns: Columns, field: int, read_blob: ReadBlob, in_function: bool) -> None:
        self._columns = columns
        self._names = _with_sizes(columns.names)
        self._inputs = _encode_inputs(columns, self._names, in_function)
        self._ops = _encode_texts(messages.NODE_OP, columns.ops)
        self._devices = _encode_texts(messages.NODE_DEVICE, columns.devices)
        self._attrs = _encode_attrs(columns.attrs.compact(), read_blob)
        self._openings = _encode_openings(field, self._node_sizes())
        self.is_mostly_weights = self._attrs.sizes.sum() > _HEAVY_NODE_BYTES * len(columns)

    def _node_sizes(self) -> NDArray[Any]:
        input_sizes = np.bincount(self._columns.edges.dst, _TAG_BYTES + self._inputs.sizes, len(self._columns))
        sizes: NDArray[Any] = input_sizes.astype(np.int64) + _TAG_BYTES
        for column in (self._names, self._ops, self._devices, self._attrs):
            sizes += column.sizes
        return sizes

    def batch(self, first: int, stop: int) -> list[bytes]:
        nodes = slice(first, stop)
        fanin_starts = self._columns.fanin_starts[first : stop + 1]
        edges = slice(fanin_starts[0], fanin_starts[-1])
        inputs_before = fanin_starts - edges.start
        bounds = _SLOTS_PER_NODE * np.arange(len(inputs_before)) + _SLOTS_PER_INPUT * inputs_before
        starts = bounds[:-1]
        ends = bounds[1:]

        layout = np.empty(bounds[-1], object)
        layout.fill(_INPUT_TAG)
        layout[starts] = self._openings[nodes]
        layout[starts + 1] = self._names.pieces[nodes]
        layout[starts + 2] = self._ops.pieces[nodes]
        layout[ends - 2] = self._devices.pieces[nodes]
        layout[ends - 1] = self._attrs.pieces[nodes]

        consumers = self._columns.edges.dst[edges] - first
        tag_slots = _SLOTS_PER_NODE * consumers + _SLOTS_PER_INPUT * np.arange(len(consumers)) + _SLOTS_BEFORE_INPUTS
        layout[tag_slots + 1] = self._inputs.pieces[edges]

        is_real = self._columns.stand_ins[nodes] == StandIn.NO
        pieces: list[bytes] = layout[np.repeat(is_real, ends - starts)].tolist()
        return pieces


def _with_sizes(texts: Iterable[str]) -> _Encoded:
    """Each text after its size, but with no tag, so that a node's name can also serve as an input."""
    varint = cache(wire.varint)
    return _Encoded.of([varint(len(data)) + data for data in map(str.encode, texts)])


def _encode_inputs(columns: Columns, names: _Encoded, in_function: bool) -> _Encoded:
    edges = columns.edges
    encoded = names.take(edges.src)
    is_more_than_a_name = (edges.output_index != 0) | edges.spelling.where(bool) | in_function
    longer = np.flatnonzero(is_more_than_a_name)
    spelled = _with_sizes(
        inputs.spell(edge.src, edge.output_index, edge.spelling, in_function) for edge in columns.edge_rows(longer)
    )
    encoded.pieces[longer] = spelled.pieces
    encoded.sizes[longer] = spelled.sizes
    return encoded


def _encode_texts(field: int, column: Coded[str]) -> _Encoded:
    """Protobuf leaves out a field whose text is empty."""
    distinct = [wire.delimited(field, text.encode()) if text else b"" for text in column.values]
    return _Encoded.of(distinct).take(column.codes)


def _encode_attrs(column: Coded[bytes], read_blob: ReadBlob) -> _Encoded:
    distinct = [attr_sets.to_wire(attrs, read_blob) for attrs in column.values]
    return _Encoded.of(distinct).take(column.codes)


def _encode_openings(field: int, node_sizes: NDArray[Any]) -> NDArray[Any]:
    sizes, codes = np.unique(node_sizes, return_inverse=True)
    distinct = [wire.header(field, size) + _NAME_TAG for size in sizes.tolist()]
    return _Encoded.of(distinct).take(codes).pieces
