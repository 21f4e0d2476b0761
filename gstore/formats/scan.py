"""Splitting many serialised NodeDefs into their fields at once. NumPy steps through all of them side by side."""

from array import array
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gstore.core import wire
from gstore.core.arrays import DictionaryColumn, Ints, stable_order
from gstore.core.spans import Spans
from gstore.formats import messages

# A varint holds seven bits of its number in each byte, lowest first. The eighth says that another byte follows.
_VARINT_BITS = 7
_VARINT_VALUE = 0x7F
_LONGEST_SIZE = 5  # bytes of a varint

_Node, _Occurrences = wire.shallow_types(
    Node={
        messages.NODE_NAME: "bytes name",
        messages.NODE_OP: "bytes op",
        messages.NODE_INPUTS: "repeated bytes input",
        messages.NODE_DEVICE: "bytes device",
    },
    # The same fields as lists, which show a field even if its value is empty.
    Occurrences={
        messages.NODE_NAME: "repeated bytes name",
        messages.NODE_OP: "repeated bytes op",
        messages.NODE_INPUTS: "repeated bytes input",
        messages.NODE_DEVICE: "repeated bytes device",
    },
)


class Fields(NamedTuple):
    """The fields of many nodes, as columns."""

    names: Spans
    ops: Spans
    inputs: Spans
    consumers: Ints  # for each input, the position of its node
    devices: Spans
    rests: DictionaryColumn[bytes]  # attributes, debug info and unknown fields, which many nodes share


class _Payloads(NamedTuple):
    """The nodes that have a field, and where each of them has its payload."""

    nodes: NDArray[Any]
    starts: NDArray[Any]
    sizes: NDArray[Any]


def take_nodes(message: bytes, field: int) -> tuple[Spans, bytes]:
    """Split a message into the payloads of its repeated node field and everything else.

    This is `wire.take` for a field that comes a million times, where protobuf would copy each payload.
    """
    tag, _ = wire.header(field, 0)
    starts = array("I")  # unsigned numbers are appended twice as fast
    ends = array("I")
    rest = []
    at = 0
    size = len(message)
    last_with_room = size - 3
    while at < size:
        # Nearly every node has a size of one or two bytes.
        is_node = at < last_with_room and message[at] == tag
        if is_node and (low := message[at + 1]) <= _VARINT_VALUE:
            start = at + 2
            at = start + low
        elif is_node and (high := message[at + 2]) <= _VARINT_VALUE:
            start = at + 3
            at = start + (low & _VARINT_VALUE | high << _VARINT_BITS)
        else:
            number, start, stop, is_delimited = wire.extent(message, at)
            if stop > size:
                raise DecodeError("the data ends inside a field")
            field_start, at = at, stop
            if number != field or not is_delimited:
                rest.append(message[field_start:stop])
                continue
        starts.append(start)
        ends.append(at)
    if at > size:
        raise DecodeError("the data ends inside a node")
    offsets = np.array(starts, np.int32)
    return Spans(message, offsets, np.array(ends, np.int32) - offsets), b"".join(rest)


def scan(nodes: Spans) -> Fields:
    """Split serialised nodes into their fields.

    Writers put fields in the order of their numbers. Where one did not, protobuf puts them in order first.
    """
    scanner = _Scanner(nodes)
    names = scanner.single(messages.NODE_NAME)
    ops = scanner.single(messages.NODE_OP)
    inputs, consumers = scanner.repeated(messages.NODE_INPUTS)
    devices = scanner.single(messages.NODE_DEVICE)
    rests = scanner.rests().dictionary_encoded()
    is_out_of_order = any(_Occurrences.FromString(rest).ListFields() for rest in rests.values)
    if is_out_of_order:
        reordered = [_Node.FromString(each).SerializeToString() for each in nodes.byte_strings()]
        return scan(Spans.of(reordered))
    return Fields(names, ops, inputs, consumers, devices, rests)


class _Scanner:
    """A cursor in each of many serialised nodes, which all advance together, one field at a time."""

    def __init__(self, nodes: Spans) -> None:
        self._data = nodes.data
        self._bytes = np.frombuffer(nodes.data or b"\0", np.uint8)
        self._ends = nodes.starts + nodes.sizes
        self._cursors = nodes.starts.copy()
        self._all_nodes = np.arange(len(nodes.sizes), dtype=np.int32)

    def single(self, field: int) -> Spans:
        """Read a field of every node. It is empty where a node lacks it."""
        found = self._step_over(field, self._all_nodes)
        starts, sizes = np.zeros((2, len(self._cursors)), self._cursors.dtype)
        starts[found.nodes] = found.starts
        sizes[found.nodes] = found.sizes
        return Spans(self._data, starts, sizes)

    def repeated(self, field: int) -> tuple[Spans, Ints]:
        """Read a repeated field of every node. Return the values in the order of their nodes, and each value's node.

        One round reads every node's first value, the next every second value, and so on.
        """
        found = self._step_over(field, self._all_nodes)
        rounds = [found]
        while len(found.nodes):
            found = self._step_over(field, found.nodes)
            rounds.append(found)
        nodes, starts, sizes = map(np.concatenate, zip(*rounds, strict=True))
        by_node = stable_order(nodes)
        return Spans(self._data, starts[by_node], sizes[by_node]), nodes[by_node]

    def rests(self) -> Spans:
        """Return the unread bytes of each node."""
        return Spans(self._data, self._cursors, self._ends - self._cursors)

    def _step_over(self, field: int, nodes: NDArray[Any]) -> _Payloads:
        """Move past a field in each of `nodes` that has it next, and return where its payloads are."""
        tag, _ = wire.header(field, 0)
        cursors = self._cursors[nodes]
        has_field = (cursors < self._ends[nodes]) & (self._bytes_at(cursors) == tag)
        nodes = nodes[has_field]
        sizes, starts = self._read_sizes(cursors[has_field] + 1)
        ends = starts + sizes
        if (ends > self._ends[nodes]).any():
            raise DecodeError("a field runs past the end of its node")
        self._cursors[nodes] = ends
        return _Payloads(nodes, starts, sizes.astype(np.int32))

    def _bytes_at(self, cursors: NDArray[Any]) -> NDArray[Any]:
        """Return the byte at each cursor. A cursor at the end of the data gets the last byte."""
        found: NDArray[Any] = self._bytes.take(cursors, mode="clip")
        return found

    def _read_sizes(self, cursors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Read a varint at each cursor. Return the numbers, and the cursors moved past them."""
        sizes = self._bytes_at(cursors).astype(np.int64)
        cursors += 1
        unfinished = np.flatnonzero(sizes > _VARINT_VALUE)
        sizes &= _VARINT_VALUE
        for count in range(1, _LONGEST_SIZE + 1):
            if not len(unfinished):
                return sizes, cursors
            byte = self._bytes_at(cursors[unfinished]).astype(np.int64)
            sizes[unfinished] |= (byte & _VARINT_VALUE) << (_VARINT_BITS * count)
            cursors[unfinished] += 1
            unfinished = unfinished[byte > _VARINT_VALUE]
        raise DecodeError("a field's size is too long")
