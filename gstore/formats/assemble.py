"""Bodies and parts as the bytes of a GraphDef, MetaGraphDef or SavedModel. Equal content gives equal bytes."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore import limits, proto
from gstore.core import attr_sets, inputs, parts, wire
from gstore.core.attr_sets import ReadBlob
from gstore.core.columns import Columns
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, StandIn
from gstore.formats import functions, model
from gstore.reporting import report

Pieces = list[bytes]
GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL = "graphdef", "metagraph", "savedmodel"
MESSAGES: dict[str, Any] = {
    GRAPH_DEF: proto.GraphDef,
    META_GRAPH_DEF: proto.MetaGraphDef,
    SAVED_MODEL: proto.SavedModel,
}
_NODES_PER_PIECE = 20_000
_NAME, _OP, _INPUT, _DEVICE = 1, 2, 3, 4


@dataclass(frozen=True)
class Contents:
    """A graph to assemble, be it stored or freshly read."""

    parts: Mapping[str, str]
    table: Callable[[str], Columns]
    blob: ReadBlob

    @classmethod
    def of(cls, graph: GraphReader | model.Model) -> "Contents":
        if isinstance(graph, model.Model):
            return cls(graph.parts, graph.bodies.__getitem__, graph.blobs.read)
        return cls(graph.parts(), lambda body: graph.body(body).columns(), graph.blob)

    @property
    def kind(self) -> str:
        if parts.SAVED_MODEL in self.parts:
            return SAVED_MODEL
        return META_GRAPH_DEF if parts.META_GRAPH in self.parts else GRAPH_DEF

    def part(self, key: str) -> bytes:
        return self.blob(self.parts[key]) if key in self.parts else b""

    def message(self, kind: str, body: str = MAIN) -> Pieces:
        """Raises before it reads any weights if they alone are more than protobuf allows."""
        bodies = (
            [body]
            if body
            else [MAIN, *(k.removeprefix(parts.FUNCTION) for k in self.parts if k.startswith(parts.FUNCTION))]
        )
        _check_size(sum(size for name in bodies for size, _ in _large_nodes(self.table(name))), map(self.table, bodies))
        if body:
            pieces = list(nodes_to_wire(self.table(body), _NAME, self.blob, in_function=True))
        else:
            pieces = {GRAPH_DEF: self._graph, META_GRAPH_DEF: self._meta_graph, SAVED_MODEL: self._saved_model}[kind]()
        _check_size(sum(map(len, pieces)), map(self.table, bodies))
        return pieces

    def content_digest(self, saved_model: Pieces) -> bytes:
        """Stands for all that a fingerprint describes: the message and the files beside it."""
        hasher = hashlib.sha256()
        files = [f"{key}\0{digest}".encode() for key, digest in sorted(self.parts.items()) if _is_fingerprinted(key)]
        for piece in saved_model + files:
            hasher.update(piece)
        return hasher.digest()

    def fingerprint(self, saved_model: Pieces | None = None) -> str | None:
        """The digest of fingerprint.pb, if there is one and it still describes the content."""
        if parts.FINGERPRINT not in self.parts:
            return None
        fresh = self.part(parts.FINGERPRINTED) == self.content_digest(saved_model or self.message(SAVED_MODEL))
        return self.parts[parts.FINGERPRINT] if fresh else None

    def _graph(self) -> Pieces:
        pieces = list(nodes_to_wire(self.table(MAIN), _NAME, self.blob))
        if parts.LIBRARY in self.parts:
            pieces += _nested(model.LIBRARY_FIELD, self._library())
        pieces.append(self.part(parts.GRAPH))
        if parts.DEBUG_INFO in self.parts:
            pieces += _nested(model.DEBUG_INFO_FIELD, [self.part(parts.DEBUG_INFO)])
        return pieces

    def _library(self) -> Pieces:
        library, pieces = proto.FunctionDefLibrary.FromString(self.part(parts.LIBRARY)), []
        for name in (function.signature.name for function in library.function):
            table = self.table(name)
            nodes = nodes_to_wire(table, functions.NODE_FIELD, self.blob, in_function=True)
            header, results = self.part(parts.FUNCTION + name), functions.results_to_wire(table)
            pieces += _nested(model.FUNCTION_FIELD, [header, *nodes, results])
        library.ClearField("function")
        return [*pieces, library.SerializeToString()]

    def _meta_graph(self) -> Pieces:
        fragments = [self.part(key) for key in sorted(self.parts) if parts.is_fragment(key)]
        return [self.part(parts.META_GRAPH), *_nested(model.GRAPH_FIELD, self._graph()), *fragments]

    def _saved_model(self) -> Pieces:
        index, _, data = self.part(parts.SAVED_MODEL).partition(b"\n")
        others, rest = wire.take(data, model.META_GRAPH_FIELD)
        meta_graphs = [[bytes(other)] for other in others]
        meta_graphs.insert(int(index), self._meta_graph())
        return [rest, *(piece for each in meta_graphs for piece in _nested(model.META_GRAPH_FIELD, each))]


def _is_fingerprinted(key: str) -> bool:
    return key.startswith(parts.FILE) and key != parts.FINGERPRINT


def _nested(number: int, pieces: Pieces) -> Pieces:
    return [wire.header(number, sum(map(len, pieces))), *pieces]


def _large_nodes(table: Columns) -> Iterator[tuple[int, str]]:
    for at in np.flatnonzero(table.attrs.where(attr_sets.has_large)).tolist():
        yield sum(value.size for value in attr_sets.large_values(table.attrs[at])), table.names[at]


def _check_size(size: int, tables: Iterator[Columns]) -> None:
    if size > limits.MESSAGE_BYTES:
        largest = sorted((node for table in tables for node in _large_nodes(table)), reverse=True)[:5]
        named = ", ".join(f"{name!r} ({size:,} bytes)" for size, name in largest)
        raise limits.exceeded(
            f"the export would take {size:,} bytes, and protobuf stops at {limits.MESSAGE_BYTES:,};"
            f" remove or shrink the largest constants first: {named}",
            *(name for _, name in largest),
        )


def _column(items: list[bytes]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Byte strings as an array that can be gathered from, and their lengths."""
    return np.fromiter(items, object, len(items)), np.fromiter(map(len, items), np.int64, len(items))


def nodes_to_wire(table: Columns, number: int, read_blob: ReadBlob, in_function: bool = False) -> Iterator[bytes]:
    """A table's nodes as repeated field `number`, without its stand-ins.

    Each name, op, device and attribute set is encoded once. NumPy then lays out references to these pieces.
    """
    edges, varint = table.edges, cache(wire.varint)

    def sized(texts: Any) -> list[bytes]:
        return [varint(len(data)) + data for data in map(str.encode, texts)]

    def fields(number: int, texts: list[str]) -> list[bytes]:
        return [wire.delimited(number, text.encode()) if text else b"" for text in texts]

    names, name_sizes = _column(sized(table.names))
    reads, read_sizes = names[edges.src], name_sizes[edges.src]
    special = np.flatnonzero((edges.output_index != 0) | edges.spelling.where(bool) | in_function)
    spelled = (inputs.spell(e.src, e.output_index, e.spelling, in_function) for e in table.edge_rows(special))
    reads[special], read_sizes[special] = _column(sized(spelled))
    attrs = table.attrs.compact()
    coded = [
        (*_column(fields(_OP, table.ops.values)), table.ops.codes),
        (*_column(fields(_DEVICE, table.devices.values)), table.devices.codes),
        (*_column([attr_sets.to_wire(data, read_blob) for data in attrs.values]), attrs.codes),
    ]
    sizes = 1 + name_sizes + sum(lengths[codes] for _, lengths, codes in coded)
    sizes += np.bincount(edges.dst, 1 + read_sizes, len(table)).astype(np.int64)
    distinct_sizes, size_codes = np.unique(sizes, return_inverse=True)
    openings, _ = _column([wire.header(number, size) + wire.header(_NAME, 0)[:1] for size in distinct_sizes.tolist()])

    for first in range(0, len(table), _NODES_PER_PIECE):
        report("Writing nodes", first, len(table))
        nodes = slice(first, min(first + _NODES_PER_PIECE, len(table)))
        bounds = table.fanin_starts[first : nodes.stop + 1]
        links = slice(bounds[0], bounds[-1])
        # A node is: opening, name, op, then a tag and a text for each input, then device and attributes.
        starts = 5 * np.arange(len(bounds)) + 2 * (bounds - bounds[0])
        layout = np.empty(starts[-1], object)
        layout.fill(wire.header(_INPUT, 0)[:1])
        layout[starts[:-1]], layout[starts[:-1] + 1] = openings[size_codes[nodes]], names[nodes]
        for slots, (values, _, codes) in zip((starts[:-1] + 2, starts[1:] - 2, starts[1:] - 1), coded, strict=True):
            layout[slots] = values[codes[nodes]]
        layout[5 * (edges.dst[links] - first) + 2 * np.arange(links.stop - links.start) + 4] = reads[links]
        yield b"".join(layout[np.repeat(table.stand_ins[nodes] == StandIn.NO, np.diff(starts))].tolist())
