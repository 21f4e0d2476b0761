"""Cutting many serialised NodeDefs into their fields at once. NumPy steps through all of them side by side."""

from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gstore.core import wire
from gstore.formats import messages

# A varint holds seven bits of its number in each byte, lowest first. The eighth says that another byte follows.
_VARINT_BITS = 7
_VARINT_VALUE = 0x7F
_LONGEST_SIZE = 5  # bytes of a varint

(_Node,) = wire.shallow_types(
    Node={
        messages.NODE_NAME: "bytes name",
        messages.NODE_OP: "bytes op",
        messages.NODE_INPUTS: "repeated bytes input",
        messages.NODE_DEVICE: "bytes device",
    }
)


class Fields(NamedTuple):
    """`tails` holds all that follows each node's inputs. Most repeat, and only distinct ones are worth taking apart."""

    names: list[bytes]
    ops: list[bytes]
    inputs: list[bytes]
    input_counts: NDArray[Any]
    tails: list[bytes]


class Tail(NamedTuple):
    device: bytes
    rest: bytes  # attributes, debug info and unknown fields


class _Spans(NamedTuple):
    """Where some nodes have the payload of a field."""

    nodes: NDArray[Any]
    starts: NDArray[Any]
    ends: NDArray[Any]


def scan(nodes: list[bytes], known_tails: dict[bytes, Tail]) -> Fields:
    """Cut nodes into their fields, and add each new tail to `known_tails`.

    Writers put fields in the order of their numbers. Where one did not, protobuf puts them in order first.
    """
    fields = _Scanner(nodes).run()
    for tail in set(fields.tails).difference(known_tails):
        node = _Node.FromString(tail)
        is_out_of_order = node.name or node.op or node.input
        if is_out_of_order:
            return scan([_Node.FromString(each).SerializeToString() for each in nodes], known_tails)
        device = node.device
        node.ClearField("device")
        known_tails[tail] = Tail(device, node.SerializeToString())
    return fields


class _Scanner:
    """Keeps a cursor in each node."""

    def __init__(self, nodes: list[bytes]) -> None:
        padding = bytes(_LONGEST_SIZE + 1)  # so that looking ahead is always safe
        self._data = b"".join([*nodes, padding])
        self._bytes = np.frombuffer(self._data, np.uint8)
        sizes = np.fromiter(map(len, nodes), np.int64, len(nodes))
        self._ends = np.cumsum(sizes)
        self._cursors = self._ends - sizes
        self._all_nodes = np.arange(len(nodes))

    def run(self) -> Fields:
        names = self._single(messages.NODE_NAME)
        ops = self._single(messages.NODE_OP)
        spans = self._repeated(messages.NODE_INPUTS)
        inputs = self._slices(spans.starts, spans.ends)
        input_counts = np.bincount(spans.nodes, minlength=len(self._all_nodes))
        return Fields(names, ops, inputs, input_counts, self._slices(self._cursors, self._ends))

    def _single(self, field: int) -> list[bytes]:
        """Read a field of every node. It is empty where a node lacks it."""
        found = self._step_over(field, self._all_nodes)
        starts = np.zeros_like(self._cursors)
        ends = np.zeros_like(self._cursors)
        starts[found.nodes] = found.starts
        ends[found.nodes] = found.ends
        return self._slices(starts, ends)

    def _repeated(self, field: int) -> _Spans:
        """Read every node's first value, then every second one, and so on. Returns them node by node."""
        found = self._step_over(field, self._all_nodes)
        rounds = [found]
        while len(found.nodes):
            found = self._step_over(field, found.nodes)
            rounds.append(found)
        nodes, starts, ends = map(np.concatenate, zip(*rounds, strict=True))
        by_node = np.argsort(nodes, kind="stable")
        return _Spans(nodes[by_node], starts[by_node], ends[by_node])

    def _step_over(self, field: int, nodes: NDArray[Any]) -> _Spans:
        """Move past a field in those of `nodes` that have it next."""
        tag, _ = wire.header(field, 0)
        cursors = self._cursors[nodes]
        has_field = (cursors < self._ends[nodes]) & (self._bytes[cursors] == tag)
        nodes = nodes[has_field]
        sizes, starts = self._read_sizes(cursors[has_field] + 1)
        ends = starts + sizes
        if (ends > self._ends[nodes]).any():
            raise DecodeError("a field runs past the end of its node")
        self._cursors[nodes] = ends
        return _Spans(nodes, starts, ends)

    def _read_sizes(self, cursors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Read a varint at each cursor. Returns the numbers, and the cursors moved past them."""
        sizes = np.zeros_like(cursors)
        unfinished = np.arange(len(cursors))
        for count in range(_LONGEST_SIZE):
            byte = self._bytes[cursors[unfinished]].astype(np.int64)
            sizes[unfinished] |= (byte & _VARINT_VALUE) << (_VARINT_BITS * count)
            cursors[unfinished] += 1
            unfinished = unfinished[byte > _VARINT_VALUE]
            if not len(unfinished):
                return sizes, cursors
        raise DecodeError("a field's size is too long")

    def _slices(self, starts: NDArray[Any], ends: NDArray[Any]) -> list[bytes]:
        data = self._data
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
