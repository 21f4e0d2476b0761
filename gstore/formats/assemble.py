"""Bodies and parts as the bytes of a GraphDef, MetaGraphDef or SavedModel. Equal content gives equal bytes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.core import attr_sets, limits, parts, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.blobs import digest_of
from gstore.core.columns import Columns
from gstore.core.delta import PartWrites
from gstore.core.errors import Advice, StoreError
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN
from gstore.formats import functions, messages
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL, kind_holding
from gstore.formats.model import Model
from gstore.formats.node_writer import nodes_to_wire

Pieces = list[Stored]  # of a message, whose weights are read only as it is written
_CONSTANTS_NAMED = 5


class _LargeNode(NamedTuple):
    size: int
    name: str


@dataclass(frozen=True)
class Contents:
    """A graph to assemble, be it stored or freshly read."""

    parts: Mapping[str, str]
    columns: Callable[[str], Columns]
    chunks: Callable[[str], Iterable[bytes]]  # of a blob

    @classmethod
    def of(cls, graph: GraphReader | Model) -> "Contents":
        if isinstance(graph, Model):
            return cls(graph.parts, graph.bodies.__getitem__, graph.blobs.stream)
        return cls(graph.parts(), lambda body: graph.body(body).columns(), graph.chunks)

    def with_parts(self, writes: PartWrites) -> "Contents":
        """The same graph with some parts replaced or removed."""
        written = {key: data for key, data in writes.items() if data is not None}
        digests = {key: digest_of([data]) for key, data in written.items()}
        blobs = {digests[key]: data for key, data in written.items()}
        kept = {key: digest for key, digest in self.parts.items() if key not in writes}
        return Contents(
            kept | digests, self.columns, lambda digest: [blobs[digest]] if digest in blobs else self.chunks(digest)
        )

    @property
    def kind(self) -> str:
        return kind_holding(self.parts)

    def blob(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def stream(self, message: Iterable[Stored]) -> Iterator[bytes]:
        for piece in message:
            if isinstance(piece, Large):
                yield from self.chunks(piece.digest)
            else:
                yield piece

    def joined(self, message: Pieces) -> bytes:
        return b"".join(self.stream(message))

    def part(self, key: str) -> bytes:
        return self.blob(self.parts[key]) if key in self.parts else b""

    def message(self, kind: str, body: str = MAIN) -> Pieces:
        """Serialise the graph as a message of this kind, or a function's body as a GraphDef.

        Raises if that is more than protobuf allows.
        """
        if body != MAIN:
            pieces = list(self._nodes(body))
        elif kind == GRAPH_DEF:
            pieces = list(self._graph())
        elif kind == META_GRAPH_DEF:
            pieces = self._meta_graph()
        else:
            pieces = self._saved_model()
        self._check_size(_size(pieces), body)
        return pieces

    def graph_piecemeal(self) -> Iterator[Stored]:
        """The GraphDef, made while it is written, which spares a quarter of the time. It may raise part of the way.

        Heavy weights wait until the whole size is known, so that none is read in vain.
        """
        pieces = self._graph()
        size = 0
        for piece in pieces:
            if isinstance(piece, Large) or size + len(piece) > limits.MESSAGE_BYTES:
                rest = [piece, *pieces]
                self._check_size(size + _size(rest), MAIN)
                yield from rest
            else:
                size += len(piece)
                yield piece

    def _check_size(self, size: int, body: str) -> None:
        if size > limits.MESSAGE_BYTES:
            bodies = [MAIN, *self._function_names()] if body == MAIN else [body]
            raise _too_large(size, self._large_nodes(bodies))

    def function_def(self, name: str) -> proto.FunctionDef:
        return proto.FunctionDef.FromString(self.joined(self._function(name)))

    def content_digest(self, saved_model: Pieces) -> bytes:
        """Hash all that a fingerprint describes: the message, the files beside it, and new values of tensors."""
        hasher = hashlib.sha256()
        for piece in self.stream(saved_model):
            hasher.update(piece)
        for key, digest in sorted(self.parts.items()):
            if key.startswith((parts.FILE, parts.TENSOR)) and key != parts.FINGERPRINT:
                hasher.update(f"{key}\0{digest}".encode())
        return hasher.digest()

    def fingerprint(self, saved_model: Pieces | None = None) -> str | None:
        """The digest of fingerprint.pb, if there is one and it still describes the content."""
        if parts.FINGERPRINT not in self.parts:
            return None
        current = self.content_digest(saved_model or self.message(SAVED_MODEL))
        if current != self.part(parts.FINGERPRINTED):
            return None
        return self.parts[parts.FINGERPRINT]

    def _function_names(self) -> list[str]:
        return [key.removeprefix(parts.FUNCTION) for key in self.parts if key.startswith(parts.FUNCTION)]

    def _large_nodes(self, bodies: list[str]) -> Iterator[_LargeNode]:
        for body in bodies:
            columns = self.columns(body)
            for at in np.flatnonzero(columns.attrs.where(attr_sets.has_large)).tolist():
                size = sum(value.size for value in attr_sets.large_values(columns.attrs[at]))
                yield _LargeNode(size, columns.names[at])

    def _nodes(self, body: str) -> Iterator[Stored]:
        return nodes_to_wire(self.columns(body), messages.GRAPH_NODES, self.blob, in_function=body != MAIN)

    def _graph(self) -> Iterator[Stored]:
        yield from self._nodes(MAIN)
        if parts.LIBRARY in self.parts:
            yield from _nested(messages.GRAPH_LIBRARY, self._library())
        yield self.part(parts.GRAPH)
        if parts.DEBUG_INFO in self.parts:
            yield from _nested(messages.GRAPH_DEBUG_INFO, [self.part(parts.DEBUG_INFO)])

    def _library(self) -> Pieces:
        library = proto.FunctionDefLibrary.FromString(self.part(parts.LIBRARY))
        pieces = []
        for function in library.function:
            pieces += _nested(messages.LIBRARY_FUNCTIONS, self._function(function.signature.name))
        library.ClearField("function")
        return [*pieces, library.SerializeToString()]

    def _function(self, name: str) -> Pieces:
        header = self.part(parts.FUNCTION + name)
        columns = self.columns(name)
        nodes = nodes_to_wire(columns, messages.FUNCTION_NODES, self.blob, in_function=True)
        return [header, *nodes, functions.results_to_wire(columns)]

    def _meta_graph(self) -> Pieces:
        graph = _nested(messages.META_GRAPH_GRAPH, list(self._graph()))
        fragments = [self.part(key) for key in sorted(self.parts) if parts.is_fragment(key)]
        return [self.part(parts.META_GRAPH), *graph, *fragments]

    def _saved_model(self) -> Pieces:
        index, _, data = self.part(parts.SAVED_MODEL).partition(b"\n")
        others, rest = wire.take(data, messages.SAVED_MODEL_META_GRAPHS)
        meta_graphs: list[Pieces] = [[bytes(other)] for other in others]
        meta_graphs.insert(int(index), self._meta_graph())
        pieces: Pieces = [rest]
        for meta_graph in meta_graphs:
            pieces += _nested(messages.SAVED_MODEL_META_GRAPHS, meta_graph)
        return pieces


def _size(pieces: Pieces) -> int:
    return sum(map(attr_sets.size_of, pieces))


def _nested(field: int, message: Pieces) -> Pieces:
    return [wire.header(field, _size(message)), *message]


def _too_large(size: int, large_nodes: Iterable[_LargeNode]) -> StoreError:
    problem = f"the export would take {size:,} bytes, and protobuf stops at {limits.MESSAGE_BYTES:,}"
    largest = sorted(large_nodes, reverse=True)[:_CONSTANTS_NAMED]
    described = ", ".join(f"{node.name!r} ({node.size:,} bytes)" for node in largest)
    advice = Advice(f"remove or shrink the largest constants first: {described}") if largest else None
    return StoreError.of("limit", problem, *(node.name for node in largest), advice=advice)
