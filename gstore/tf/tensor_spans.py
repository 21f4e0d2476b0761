"""Where the values of tensors lie in the blobs of checkpoints and constants, and what each was a revision earlier."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gstore import proto
from gstore.core import attr_sets, parts, tensor, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.blobs import LEAST_ENCODED_BYTES, Blobs
from gstore.core.elements import LAYOUTS, in_blocks, numpy_type
from gstore.core.reader import GraphReader
from gstore.core.values import DType
from gstore.tf.checkpoint import layout
from gstore.tf.checkpoint.layout import StoredEntry
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY, Checkpoint

_TENSOR = 8  # the field of an AttrValue
_PACKED_FIELDS = (4, 5, 6)  # of a TensorProto: tensor_content, float_val and double_val, whose elements have one width


class TensorEnd(NamedTuple):
    """A stored tensor, known by its blob and the offset after its last byte."""

    blob: str
    stop: int


class TensorSpan(NamedTuple):
    """The bytes of a blob that hold one tensor's values."""

    start: int
    stop: int
    width: int  # of an element in bytes, or 1 if that varies
    earlier: TensorEnd | None = None  # the version that it replaces
    is_weight: bool = True  # False for the object graph, which describes the model and so never expires


def of_checkpoint(
    graph: GraphReader, new_parts: Mapping[str, str], before: GraphReader | None, former_keys: Mapping[str, str]
) -> dict[str, list[TensorSpan]]:
    """Return the tensors in each of some parts of a checkpoint, by the part's digest. An unreadable index lists none.

    `before` is the revision that `graph` follows. A tensor had the same key there, unless `former_keys` has another.
    """
    checkpoint = Checkpoint(graph)
    previous = Checkpoint(before) if before else None
    digests = set(new_parts.values())
    spans = defaultdict(list)
    for key, (entry, blob) in _entries_in(checkpoint, new_parts):
        if blob in digests and entry.size:
            former_key = former_keys.get(key.decode(errors="backslashreplace"))
            earlier = previous.location(former_key.encode() if former_key else key) if previous is not None else None
            end = TensorEnd(earlier.blob, earlier.entry.stop) if earlier and earlier.blob else None
            is_weight = key != OBJECT_GRAPH_KEY.encode()
            spans[blob].append(TensorSpan(entry.offset, entry.stop, _width(entry.dtype), end, is_weight))
    return dict(spans)


def _entries_in(checkpoint: Checkpoint, new_parts: Mapping[str, str]) -> Iterator[tuple[bytes, StoredEntry]]:
    """Yield the key and entry of each new value among some parts, and of the files' tensors if a file is among them."""
    if any(map(layout.is_file, new_parts)):
        entries = checkpoint.files.index.entries.items()
        yield from ((key, checkpoint.files.locate(entry)) for key, entry in entries if not entry.slices)
    for part in new_parts:
        key = part.removeprefix(parts.TENSOR).encode()
        if part.startswith(parts.TENSOR) and (located := checkpoint.location(key)):
            yield key, located


def of_constant(value: Large, earlier: Stored | None, pending: Blobs) -> TensorSpan | None:
    """Return the values in a large attribute, or None unless it is a tensor that ends with many packed elements.

    `earlier` is what the attribute held before.
    """
    if not value.stub or value.size < LEAST_ENCODED_BYTES:
        return None
    start = _start_of_packed_elements(value, b"".join(pending.span(value.digest, 0, LEAST_ENCODED_BYTES)))
    if start is None or value.size - start < LEAST_ENCODED_BYTES:
        return None
    end = TensorEnd(earlier.digest, earlier.size) if isinstance(earlier, Large) else None
    return TensorSpan(start, value.size, _width(DType(attr_sets.peek(value).tensor.dtype)), end)


def stored_blocks(value: Stored, chunks: Iterable[bytes]) -> Iterator[NDArray[Any]]:
    """Yield the numbers that a tensor attribute stores, given its bytes. Packed ones come a chunk at a time."""
    rest = iter(chunks)
    head = next(rest, b"")
    start = _start_of_packed_elements(value, head) if isinstance(value, Large) else None
    if start is None:
        yield tensor.written_values(proto.AttrValue.FromString(head + b"".join(rest)).tensor)
    else:
        yield from in_blocks(chain([head[start:]], rest), DType(attr_sets.peek(value).tensor.dtype))


def _start_of_packed_elements(value: Large, head: bytes) -> int | None:
    """Return the offset of the elements in a serialised AttrValue, if they are packed and nothing follows them.

    `head` is the start of its bytes.
    """
    try:
        field = wire.extent(head)
        if field.number != _TENSOR or field.end != value.size:
            return None
        field = wire.extent(head, field.payload)
        while field.end < value.size:
            field = wire.extent(head, field.end)
    except DecodeError:
        return None
    return field.payload if field.number in _PACKED_FIELDS and field.end == value.size else None


def _width(dtype: DType) -> int:
    """Return the size in bytes of the numbers that a type is made of, or 1 if it has none."""
    if dtype not in LAYOUTS or dtype == DType.STRING:
        return 1
    size = numpy_type(dtype).itemsize
    return size // 2 if LAYOUTS[dtype].kind == "complex" else size
