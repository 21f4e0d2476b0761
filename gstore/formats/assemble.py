"""Serialising bodies and parts as a GraphDef, MetaGraphDef or SavedModel. Equal content gives equal bytes."""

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

Segments = list[Stored]  # a serialised message: bytes, and references to large tensors that are not yet read
_CONSTANTS_NAMED = 5


class _LargeNode(NamedTuple):
    """A node that holds large tensors, and their total size in bytes."""

    size: int
    name: str


@dataclass(frozen=True)
class Contents:
    """A graph's bodies, parts and blobs, from which its messages are assembled. It may be stored or freshly read."""

    parts: Mapping[str, str]  # each part's digest, by key
    columns: Callable[[str], Columns]  # reads the body with a name
    chunks: Callable[[str], Iterable[bytes]]  # reads the blob with a digest

    @classmethod
    def of(cls, graph: GraphReader | Model) -> "Contents":
        """Return the contents of a stored graph, or of a model that has just been read."""
        if isinstance(graph, Model):
            return cls(graph.parts, graph.bodies.__getitem__, graph.blobs.stream)
        return cls(graph.parts(), lambda body: graph.body(body).columns(), graph.chunks)

    def with_parts(self, writes: PartWrites) -> "Contents":
        """Return the same graph with some parts replaced or removed."""
        written = {key: data for key, data in writes.items() if data is not None}
        digests = {key: digest_of([data]) for key, data in written.items()}
        blobs = {digests[key]: data for key, data in written.items()}
        kept = {key: digest for key, digest in self.parts.items() if key not in writes}

        def chunks(digest: str) -> Iterable[bytes]:
            """Return a blob's chunks, looking among the new parts first."""
            return [blobs[digest]] if digest in blobs else self.chunks(digest)

        return Contents(kept | digests, self.columns, chunks)

    @property
    def kind(self) -> str:
        """The kind of message that it takes to hold the whole graph."""
        return kind_holding(self.parts)

    def blob(self, digest: str) -> bytes:
        """Return the whole content of a blob."""
        return b"".join(self.chunks(digest))

    def stream(self, message: Iterable[Stored]) -> Iterator[bytes]:
        """Yield a message's bytes in chunks, reading each large tensor only when it is reached."""
        for segment in message:
            if isinstance(segment, Large):
                yield from self.chunks(segment.digest)
            else:
                yield segment

    def joined(self, message: Segments) -> bytes:
        """Return a message as one string of bytes, with its large tensors read in."""
        return b"".join(self.stream(message))

    def part(self, key: str) -> bytes:
        """Return a part's content, which is empty if the graph lacks the part."""
        return self.blob(self.parts[key]) if key in self.parts else b""

    def message(self, kind: str, body: str = MAIN) -> Segments:
        """Serialise the graph as a message of this kind, or a function's body as a GraphDef.

        Raises if that is more than protobuf allows.
        """
        if body != MAIN:
            segments = list(self._nodes(body))
        elif kind == GRAPH_DEF:
            segments = list(self._graph())
        elif kind == META_GRAPH_DEF:
            segments = self._meta_graph()
        else:
            segments = self._saved_model()
        self._check_size(_size(segments), body)
        return segments

    def lazy_graph_def(self) -> Iterator[Stored]:
        """Yield the GraphDef's segments as they are made, which saves a quarter of an export's time.

        It may raise part of the way through, if the message is too large. Large tensors wait until the whole size is
        known, so that none is read in vain.
        """
        segments = self._graph()
        size = 0
        for segment in segments:
            if isinstance(segment, Large) or size + len(segment) > limits.MESSAGE_BYTES:
                rest = [segment, *segments]
                self._check_size(size + _size(rest), MAIN)
                yield from rest
            else:
                size += len(segment)
                yield segment

    def _check_size(self, size: int, body: str) -> None:
        """Raise if a message of this size is more than protobuf allows, naming the body's largest constants."""
        if size > limits.MESSAGE_BYTES:
            bodies = [MAIN, *self._function_names()] if body == MAIN else [body]
            raise _too_large(size, self._large_nodes(bodies))

    def function_def(self, name: str) -> proto.FunctionDef:
        """Return one function of the library as a FunctionDef."""
        return proto.FunctionDef.FromString(self.joined(self._function(name)))

    def content_digest(self, saved_model: Segments) -> bytes:
        """Hash all that a fingerprint describes: the message, the files beside it, and new values of tensors."""
        hasher = hashlib.sha256()
        for segment in self.stream(saved_model):
            hasher.update(segment)
        for key, digest in sorted(self.parts.items()):
            if key.startswith((parts.FILE, parts.TENSOR)) and key != parts.FINGERPRINT:
                hasher.update(f"{key}\0{digest}".encode())
        return hasher.digest()

    def fingerprint(self, saved_model: Segments | None = None) -> str | None:
        """Return the digest of fingerprint.pb, or None if it is absent or no longer describes the content."""
        if parts.FINGERPRINT not in self.parts:
            return None
        current = self.content_digest(saved_model or self.message(SAVED_MODEL))
        if current != self.part(parts.FINGERPRINTED):
            return None
        return self.parts[parts.FINGERPRINT]

    def _function_names(self) -> list[str]:
        """Return the names of the library's functions."""
        return [key.removeprefix(parts.FUNCTION) for key in self.parts if key.startswith(parts.FUNCTION)]

    def _large_nodes(self, bodies: list[str]) -> Iterator[_LargeNode]:
        """Yield the nodes of these bodies that hold large tensors."""
        for body in bodies:
            columns = self.columns(body)
            for at in np.flatnonzero(columns.attrs.where(attr_sets.has_large)).tolist():
                size = sum(value.size for value in attr_sets.large_values(columns.attrs[at]))
                yield _LargeNode(size, columns.names[at])

    def _nodes(self, body: str) -> Iterator[Stored]:
        """Serialise a body's nodes as the `node` field of a GraphDef."""
        return nodes_to_wire(self.columns(body), messages.GRAPH_NODES, self.blob, in_function=body != MAIN)

    def _graph(self) -> Iterator[Stored]:
        """Yield the segments of the GraphDef: its nodes, its library and its other fields."""
        yield from self._nodes(MAIN)
        if parts.LIBRARY in self.parts:
            yield from _as_field(messages.GRAPH_LIBRARY, self._library())
        yield self.part(parts.GRAPH)
        if parts.DEBUG_INFO in self.parts:
            yield from _as_field(messages.GRAPH_DEBUG_INFO, [self.part(parts.DEBUG_INFO)])

    def _library(self) -> Segments:
        """Serialise the FunctionDefLibrary, with the functions in their stored order."""
        library = proto.FunctionDefLibrary.FromString(self.part(parts.LIBRARY))
        segments = []
        for function in library.function:
            segments += _as_field(messages.LIBRARY_FUNCTIONS, self._function(function.signature.name))
        library.ClearField("function")
        return [*segments, library.SerializeToString()]

    def _function(self, name: str) -> Segments:
        """Serialise one function as a FunctionDef."""
        header = self.part(parts.FUNCTION + name)
        columns = self.columns(name)
        nodes = nodes_to_wire(columns, messages.FUNCTION_NODES, self.blob, in_function=True)
        return [header, *nodes, functions.results_to_wire(columns)]

    def _meta_graph(self) -> Segments:
        """Serialise the MetaGraphDef, with its graph and the fields that are stored as parts of their own."""
        graph = _as_field(messages.META_GRAPH_GRAPH, list(self._graph()))
        fragments = [self.part(key) for key in sorted(self.parts) if parts.is_fragment(key)]
        return [self.part(parts.META_GRAPH), *graph, *fragments]

    def _saved_model(self) -> Segments:
        """Serialise the SavedModel, with the loaded meta graph back in its position among the others."""
        index, _, data = self.part(parts.SAVED_MODEL).partition(b"\n")
        others, rest = wire.take(data, messages.SAVED_MODEL_META_GRAPHS)
        meta_graphs: list[Segments] = [[bytes(other)] for other in others]
        meta_graphs.insert(int(index), self._meta_graph())
        segments: Segments = [rest]
        for meta_graph in meta_graphs:
            segments += _as_field(messages.SAVED_MODEL_META_GRAPHS, meta_graph)
        return segments


def _size(segments: Segments) -> int:
    """Return the number of bytes that the segments take once they are written."""
    return sum(map(attr_sets.size_of, segments))


def _as_field(field: int, message: Segments) -> Segments:
    """Wrap a message as a field of an outer message."""
    return [wire.header(field, _size(message)), *message]


def _too_large(size: int, large_nodes: Iterable[_LargeNode]) -> StoreError:
    """Return the error for an export that is past protobuf's limit, which names the largest constants."""
    problem = f"the export would take {size:,} bytes, and protobuf stops at {limits.MESSAGE_BYTES:,}"
    largest = sorted(large_nodes, reverse=True)[:_CONSTANTS_NAMED]
    described = ", ".join(f"{node.name!r} ({node.size:,} bytes)" for node in largest)
    advice = Advice(f"remove or shrink the largest constants first: {described}") if largest else None
    return StoreError.of("limit", problem, *(node.name for node in largest), advice=advice)
