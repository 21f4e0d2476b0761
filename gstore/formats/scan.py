"""Cutting many serialised NodeDefs into their fields at once. NumPy steps through all of them side by side."""

from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gstore.core import wire

_NAME, _OP, _INPUT = (wire.header(number, 0)[0] for number in (1, 2, 3))
_LONGEST_SIZE = 5  # bytes of a varint

(_Node,) = wire.shallow_types(Node={1: "bytes name", 2: "bytes op", 3: "repeated bytes input", 4: "bytes device"})


class Fields(NamedTuple):
    """`tails` holds all that follows each node's inputs. Most repeat, and only distinct ones are worth taking apart."""

    names: list[bytes]
    ops: list[bytes]
    inputs: list[bytes]
    input_counts: NDArray[Any]
    tails: list[bytes]


def scan(nodes: list[bytes], known_tails: dict[bytes, tuple[bytes, bytes]]) -> Fields:
    """Adds each new tail to `known_tails`, with its device and its rest: attributes, debug info and unknown fields.

    Writers put fields in the order of their numbers. Where one did not, protobuf puts them in order first.
    """
    fields = _Scanner(nodes).run()
    for tail in set(fields.tails).difference(known_tails):
        node = _Node.FromString(tail)
        if node.name or node.op or node.input:
            return scan([_Node.FromString(each).SerializeToString() for each in nodes], known_tails)
        device = node.device
        node.ClearField("device")
        known_tails[tail] = device, node.SerializeToString()
    return fields


class _Scanner:
    def __init__(self, nodes: list[bytes]) -> None:
        self._data = b"".join([*nodes, bytes(_LONGEST_SIZE + 1)])  # padded, so that looking ahead is always safe
        self._bytes = np.frombuffer(self._data, np.uint8)
        sizes = np.fromiter(map(len, nodes), np.int64, len(nodes))
        self._ends = np.cumsum(sizes)
        self._at = self._ends - sizes

    def run(self) -> Fields:
        names, ops = self._single(_NAME), self._single(_OP)
        rounds = [self._take(_INPUT, np.arange(len(self._at)))]
        while len(rounds[-1][0]):
            rounds.append(self._take(_INPUT, rounds[-1][0]))
        owners, starts, ends = (np.concatenate(column) for column in zip(*rounds, strict=True))
        by_node = np.argsort(owners, kind="stable")
        inputs, counts = self._slices(starts[by_node], ends[by_node]), np.bincount(owners, minlength=len(self._at))
        return Fields(names, ops, inputs, counts, self._slices(self._at, self._ends))

    def _take(self, tag: int, nodes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Step over a field in those of `nodes` that have it next. Returns them, and where its payload lies."""
        at = self._at[nodes]
        present = (at < self._ends[nodes]) & (self._bytes[at] == tag)
        nodes, starts = nodes[present], at[present] + 1
        sizes, unfinished = np.zeros_like(starts), np.arange(len(starts))
        for shift in range(0, 7 * _LONGEST_SIZE, 7):
            byte = self._bytes[starts[unfinished]].astype(np.int64)
            sizes[unfinished] |= (byte & 0x7F) << shift
            starts[unfinished] += 1
            if not len(unfinished := unfinished[byte > 0x7F]):
                break
        self._at[nodes] = ends = starts + sizes
        if len(unfinished) or (ends > self._ends[nodes]).any():
            raise DecodeError("a field runs past the end of its node")
        return nodes, starts, ends

    def _single(self, tag: int) -> list[bytes]:
        starts, ends = np.zeros((2, len(self._at)), np.int64)
        nodes, starts_found, ends_found = self._take(tag, np.arange(len(self._at)))
        starts[nodes], ends[nodes] = starts_found, ends_found
        return self._slices(starts, ends)

    def _slices(self, starts: NDArray[Any], ends: NDArray[Any]) -> list[bytes]:
        data = self._data
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
