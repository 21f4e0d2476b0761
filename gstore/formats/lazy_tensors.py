"""Reading a binary file without its heavy tensors, which stay on disk until they are stored.

Each gives way to a decoy: the same attribute value with a little random content, which `attr_sets.store` knows again.
Whatever is unusual or damaged is read as it is, and so is left to the parser.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError

from gstore.core import attr_sets, wire
from gstore.core.blobs import Blobs, Stretch
from gstore.formats import messages as m
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL

HEAVY_BYTES = 2**18
_BYTES_PER_FIELD_WALKED = 2**14  # a file of a million small nodes is not worth walking in Python
_LONGEST_HEAD = 2000  # of an attribute value, before its tensor's content

Route = Mapping[int, Any]  # the fields that lead to attributes, each with its own route
_ATTR: Route = {}
_NODE: Route = {m.NODE_ATTRS: _ATTR}
_GRAPH: Route = {m.GRAPH_NODES: _NODE, m.GRAPH_LIBRARY: {m.LIBRARY_FUNCTIONS: {m.FUNCTION_NODES: _NODE}}}
_META_GRAPH: Route = {m.META_GRAPH_GRAPH: _GRAPH}
_ROUTES: dict[str, Route] = {
    GRAPH_DEF: _GRAPH,
    META_GRAPH_DEF: _META_GRAPH,
    SAVED_MODEL: {m.SAVED_MODEL_META_GRAPHS: _META_GRAPH},
}


class _Field(NamedTuple):
    number: int
    start: int
    payload: int  # where that starts. A field that is not length-delimited counts as having none
    stop: int


def read_hollowed(stream: IO[bytes], path: Path, size: int, kind: str, blobs: Blobs) -> bytes:
    """The message of this kind that `stream` reads from `path`, with decoys."""
    return _Reader(stream, path, size, blobs).whole(kind)


class _Reader:
    def __init__(self, stream: IO[bytes], path: Path, size: int, blobs: Blobs) -> None:
        self._stream = stream
        self._path = path
        self._size = size
        self._blobs = blobs
        self._fields_left = size // _BYTES_PER_FIELD_WALKED
        self._content = secrets.token_bytes(attr_sets.LARGE_BYTES)

    def whole(self, kind: str) -> bytes:
        # Meta graphs other than the chosen one are stored as they are, where a decoy would stay one.
        if kind == SAVED_MODEL and not self._has_one_meta_graph():
            return self._read(0, self._size)
        return self._message(0, self._size, _ROUTES[kind])

    def _has_one_meta_graph(self) -> bool:
        fields = list(self._fields(0, self._size))
        are_all = bool(fields) and fields[-1].stop == self._size
        return are_all and sum(field.number == m.SAVED_MODEL_META_GRAPHS for field in fields) == 1

    def _read(self, start: int, stop: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(stop - start)

    def _fields(self, start: int, stop: int) -> Iterator[_Field]:
        """The first fields of a message: as many as are sound, and worth the walk."""
        with suppress(DecodeError):
            while start < stop and self._fields_left > 0:
                self._fields_left -= 1
                number, payload, end, _ = wire.extent(self._read(start, start + wire.LONGEST_HEADER))
                if start + end > stop:
                    return
                yield _Field(number, start, start + payload, start + end)
                start += end

    def _message(self, start: int, stop: int, route: Route) -> bytes:
        if route is _ATTR:
            return self._attr(start, stop)
        pieces = []
        for field in self._fields(start, stop):
            if field.number in route and field.stop - field.payload >= HEAVY_BYTES:
                inner = self._message(field.payload, field.stop, route[field.number])
                pieces += [self._read(start, field.start), wire.header(field.number, len(inner)), inner]
                start = field.stop
        return b"".join([*pieces, self._read(start, stop)])

    def _attr(self, start: int, stop: int) -> bytes:
        """An entry of a node's map. Protobuf would merge a value that is given twice, so it must be given once."""
        fields = list(self._fields(start, stop))
        is_usual = [field.number for field in fields] == [m.ENTRY_KEY, m.ENTRY_VALUE] and fields[-1].stop == stop
        decoy = self._decoy(fields[-1].payload, stop) if is_usual else None
        if decoy is None:
            return self._read(start, stop)
        return self._read(start, fields[-1].start) + wire.delimited(m.ENTRY_VALUE, decoy)

    def _decoy(self, start: int, stop: int) -> bytes | None:
        """None unless the value is a tensor that ends in its content, and is spelled as it would be stored."""
        outer = next(self._fields(start, stop), None)
        if outer is None or outer.number != m.VALUE_TENSOR or outer.stop != stop:
            return None
        content = next((field for field in self._fields(outer.payload, stop) if field.stop == stop), None)
        if content is None or content.number != m.TENSOR_CONTENT or content.payload - start > _LONGEST_HEAD:
            return None
        description = self._read(outer.payload, content.start)
        if self._read(start, content.payload) != _head(description, stop - content.payload):
            return None
        if not _is_canonical(_with_content(description, self._content)):
            return None
        digest = self._blobs.add(Stretch(self._path, start, stop - start))
        decoy = _with_content(description, self._content + digest.encode())
        self._blobs.decoys[decoy] = digest
        return decoy


def _head(description: bytes, content_size: int) -> bytes:
    """All that precedes a tensor's content in an attribute value. `description` is the tensor's earlier fields."""
    inner = description + wire.header(m.TENSOR_CONTENT, content_size)
    return wire.header(m.VALUE_TENSOR, len(inner) + content_size) + inner


def _with_content(description: bytes, content: bytes) -> bytes:
    return _head(description, len(content)) + content


def _is_canonical(value: bytes) -> bool:
    try:
        return attr_sets.is_canonical_value(value)
    except wire.PARSE_ERRORS:
        return False
