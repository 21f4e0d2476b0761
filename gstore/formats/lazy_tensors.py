"""Reading a binary file without its heavy tensors, which stay on disk until they are stored.

Each is replaced by a stub: the same attribute value with a little random content, which `attr_sets.store` recognises.
Whatever is unusual or damaged is read as it is, and so is left to the parser.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError

from gstore.core import attr_sets, wire
from gstore.core.blobs import Blobs, FileRange
from gstore.formats import messages
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL

HEAVY_BYTES = 2**18
_BYTES_PER_FIELD_WALKED = 2**14  # a file of a million small nodes is not worth walking in Python
_LONGEST_VALUE_PREFIX = 2000  # of an attribute value, before its tensor's content

Route = Mapping[int, Any]  # the fields that lead to attributes, each with its own route
_ATTR: Route = {}
_NODE: Route = {messages.NODE_ATTRS: _ATTR}
_FUNCTION: Route = {messages.FUNCTION_NODES: _NODE}
_LIBRARY: Route = {messages.LIBRARY_FUNCTIONS: _FUNCTION}
_GRAPH: Route = {messages.GRAPH_NODES: _NODE, messages.GRAPH_LIBRARY: _LIBRARY}
_META_GRAPH: Route = {messages.META_GRAPH_GRAPH: _GRAPH}
_ROUTES: dict[str, Route] = {
    GRAPH_DEF: _GRAPH,
    META_GRAPH_DEF: _META_GRAPH,
    SAVED_MODEL: {messages.SAVED_MODEL_META_GRAPHS: _META_GRAPH},
}


class _FileField(NamedTuple):
    """A protobuf field's number, and its offsets in the file."""

    number: int
    start: int
    payload: int  # where the payload starts; at `stop` for a field that is not length-delimited
    stop: int


def read_with_stubs(stream: IO[bytes], path: Path, size: int, kind: str, blobs: Blobs) -> bytes:
    """Return the message in a file with a stub in place of each heavy tensor, which is registered in `blobs`.

    `stream` must be reading the file at `path`.
    """
    return _StubbingReader(stream, path, size, blobs).read_message(kind)


class _StubbingReader:
    """A reader that walks a file's fields down to the nodes' attributes, and replaces heavy tensors by stubs."""

    def __init__(self, stream: IO[bytes], path: Path, size: int, blobs: Blobs) -> None:
        self._stream = stream
        self._path = path
        self._size = size
        self._blobs = blobs
        self._fields_left = size // _BYTES_PER_FIELD_WALKED
        self._stub_content = secrets.token_bytes(attr_sets.LARGE_BYTES)

    def read_message(self, kind: str) -> bytes:
        """Return the whole file as a message of this kind, with stubs."""
        # Meta graphs other than the chosen one are stored as they are, so a stub in them would never be resolved.
        if kind == SAVED_MODEL and not self._has_one_meta_graph():
            return self._read(0, self._size)
        return self._message(0, self._size, _ROUTES[kind])

    def _has_one_meta_graph(self) -> bool:
        """Return whether the file is certain to be a SavedModel with exactly one meta graph."""
        fields = list(self._fields(0, self._size))
        covers_whole_file = bool(fields) and fields[-1].stop == self._size
        return covers_whole_file and sum(field.number == messages.SAVED_MODEL_META_GRAPHS for field in fields) == 1

    def _read(self, start: int, stop: int) -> bytes:
        """Return the file's bytes between two offsets."""
        self._stream.seek(start)
        return self._stream.read(stop - start)

    def _fields(self, start: int, stop: int) -> Iterator[_FileField]:
        """Yield the fields of the message between two offsets, until one is damaged or the budget is spent."""
        with suppress(DecodeError):
            while start < stop and self._fields_left > 0:
                self._fields_left -= 1
                number, payload, end, _ = wire.extent(self._read(start, start + wire.LONGEST_HEADER))
                if start + end > stop:
                    return
                yield _FileField(number, start, start + payload, start + end)
                start += end

    def _message(self, start: int, stop: int, route: Route) -> bytes:
        """Return the message between two offsets, with stubs in the heavy fields that `route` leads through."""
        if route is _ATTR:
            return self._attr(start, stop)
        segments = []
        for field in self._fields(start, stop):
            if field.number in route and field.stop - field.payload >= HEAVY_BYTES:
                inner = self._message(field.payload, field.stop, route[field.number])
                segments += [self._read(start, field.start), wire.header(field.number, len(inner)), inner]
                start = field.stop
        return b"".join([*segments, self._read(start, stop)])

    def _attr(self, start: int, stop: int) -> bytes:
        """Return an entry of a node's attribute map, with a stub as its value if possible.

        Protobuf would merge a value that is given twice, so the entry must be one key followed by one value.
        """
        fields = list(self._fields(start, stop))
        numbers = [field.number for field in fields]
        is_usual = numbers == [messages.ENTRY_KEY, messages.ENTRY_VALUE] and fields[-1].stop == stop
        stub = self._stub(fields[-1].payload, stop) if is_usual else None
        if stub is None:
            return self._read(start, stop)
        return self._read(start, fields[-1].start) + wire.delimited(messages.ENTRY_VALUE, stub)

    def _stub(self, start: int, stop: int) -> bytes | None:
        """Register a heavy tensor as a blob, and return a stub for it.

        Return None unless the attribute value is a tensor that is encoded canonically, with its content last.
        """
        tensor = next(self._fields(start, stop), None)
        if tensor is None or tensor.number != messages.VALUE_TENSOR or tensor.stop != stop:
            return None
        content = next((field for field in self._fields(tensor.payload, stop) if field.stop == stop), None)
        if (
            content is None
            or content.number != messages.TENSOR_CONTENT
            or content.payload - start > _LONGEST_VALUE_PREFIX
        ):
            return None
        description = self._read(tensor.payload, content.start)
        if self._read(start, content.payload) != _value_prefix(description, stop - content.payload):
            return None
        if not _is_canonical(_with_content(description, self._stub_content)):
            return None
        digest = self._blobs.add(FileRange(self._path, start, stop - start))
        stub = _with_content(description, self._stub_content + digest.encode())
        self._blobs.stubs[stub] = digest
        return stub


def _value_prefix(description: bytes, content_size: int) -> bytes:
    """Return all that precedes a tensor's content in an attribute value. `description` is its earlier fields."""
    inner = description + wire.header(messages.TENSOR_CONTENT, content_size)
    return wire.header(messages.VALUE_TENSOR, len(inner) + content_size) + inner


def _with_content(description: bytes, content: bytes) -> bytes:
    """Serialise an attribute value that holds a tensor with these earlier fields and this content."""
    return _value_prefix(description, len(content)) + content


def _is_canonical(value: bytes) -> bool:
    """Return whether an attribute value parses, and is encoded exactly as the store would encode it."""
    try:
        return attr_sets.is_canonical_value(value)
    except wire.PARSE_ERRORS:
        return False
