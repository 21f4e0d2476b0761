"""A body's columns as a few compressed sections of bytes, which unpack far faster than rows are read."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import cramjam

from gstore.core.arrays import DictionaryColumn, Ints, ints
from gstore.core.columns import Columns, Edges
from gstore.core.names import NodeNames
from gstore.core.system.lazy import np
from gstore.core.system.threads import map_on_both_cores

if TYPE_CHECKING:
    from numpy.typing import NDArray

Sections = dict[str, bytes]
UNPACKING_ERRORS = (cramjam.DecompressionError, LookupError, TypeError, ValueError)

_FRAME_SECTIONS = ("frame numbers", "frame enters", "frame parents")
_MEMO_KEPT = ("order", "fed", *_FRAME_SECTIONS)
_END = "\0"  # follows each string; no op, device or input suffix holds it
_NUMBER_BYTES = 4
_BYTES_PER_ROW = 20  # of a node with its edges, once compressed


def pack(columns: Columns) -> Sections:
    """Return a body's columns as compressed sections, by name."""
    return {name: _compressed(data) for name, data in plain_sections(columns)}


def plain_sections(columns: Columns) -> Iterator[tuple[str, bytes | bytearray]]:
    """Yield each section's name and uncompressed bytes, one at a time to save memory.

    Columns that hold the same graph always give the same sections.
    """
    edges = columns.edges
    yield from _name_sections(columns.name_column)
    for name, column in (("ops", columns.ops), ("devices", columns.devices), ("spelling", edges.suffix)):
        texts = _with_sorted_values(column)
        yield name, _joined(texts.values)
        yield f"{name} codes", _as_differences(texts.codes)
    attrs = _with_sorted_values(columns.attrs)
    yield "attrs", b"".join(attrs.values)
    numbers = {"attrs codes": attrs.codes, "attrs sizes": ints(map(len, attrs.values))}
    numbers |= {"ids": columns.ids, "stand_ins": columns.stand_ins}
    numbers |= {"dst": edges.dst, "pos": edges.pos, "src": edges.src, "output_index": edges.output_index}
    numbers |= {key: columns.memo[key] for key in _MEMO_KEPT if key in columns.memo}
    yield from ((name, _as_differences(array)) for name, array in numbers.items())


def _name_sections(names: NodeNames) -> Iterator[tuple[str, bytes | bytearray]]:
    """Yield the two sections that hold the nodes' names and their sizes."""
    spans = names.spans()
    yield "names", spans.data
    yield "names sizes", _as_differences(spans.sizes)


def unpack(sections: Mapping[str, bytes]) -> Columns:
    """Rebuild the columns that `pack` was given. Raises one of UNPACKING_ERRORS for damaged or mismatched sections."""
    largest_first = sorted(sections, key=lambda name: -len(sections[name]))
    about_rows = sum(map(len, sections.values())) // _BYTES_PER_ROW
    decompressed = map_on_both_cores(_decompressed, [sections[name] for name in largest_first], about_rows)
    plain = dict(zip(largest_first, decompressed, strict=True))

    def numbers(name: str) -> Ints:
        """Read a section of numbers."""
        return _from_differences(plain[name])

    def texts(name: str) -> list[str]:
        """Read a section of strings."""
        return _split(plain[name])

    def column(name: str) -> DictionaryColumn[str]:
        """Read a dictionary-encoded column from its two sections."""
        return DictionaryColumn(texts(name), numbers(f"{name} codes"))

    joined_attrs = bytes(plain["attrs"])
    bounds = np.concatenate(([0], numbers("attrs sizes").cumsum(dtype=np.int64)))
    distinct_attrs = [joined_attrs[start:stop] for start, stop in pairwise(bounds.tolist())]
    attrs = DictionaryColumn(distinct_attrs, numbers("attrs codes"))
    edges = Edges(numbers("dst"), numbers("pos"), numbers("src"), numbers("output_index"), column("spelling"))
    memo: dict[str, Any] = {key: numbers(key) for key in _MEMO_KEPT if key in sections}
    names = NodeNames.in_buffer(plain["names"], numbers("names sizes"))
    columns = Columns(numbers("ids"), names, column("ops"), column("devices"), attrs, numbers("stand_ins"), edges, memo)
    _check_consistent(columns)
    return columns


def _check_consistent(columns: Columns) -> None:
    """Raise ValueError for what would make a later job fail: columns of unequal length, or positions out of range."""
    edges = columns.edges
    labels = (columns.ops, columns.devices, columns.attrs)
    of_nodes = [columns.ids, columns.name_column.spans().sizes, columns.stand_ins, *(each.codes for each in labels)]
    of_edges = [edges.dst, edges.pos, edges.src, edges.output_index, edges.suffix.codes]
    for arrays in (of_nodes, of_edges):
        if len(set(map(len, arrays))) > 1:
            raise ValueError("the columns differ in length")
    for column in (*labels, edges.suffix):
        _check_positions(column.codes, len(column.values))
    _check_positions(edges.dst, len(columns))
    _check_positions(edges.src, len(columns))
    if len({key in columns.memo for key in _FRAME_SECTIONS}) > 1:
        raise ValueError("the frames are incomplete")
    if "order" in columns.memo:
        _check_positions(columns.memo["order"], len(columns))


def _check_positions(positions: Ints, size: int) -> None:
    """Raise ValueError unless every position is in `range(size)`."""
    if len(positions) and not 0 <= positions.min() <= positions.max() < size:
        raise ValueError("a position is out of range")


def _compressed(data: bytes | bytearray) -> bytes:
    """Return a section: a checksum, the uncompressed size, and the compressed data.

    With the size known, unpacking allocates its memory once, and allocation is most of its cost.
    """
    rest = len(data).to_bytes(_NUMBER_BYTES, "little") + bytes(cramjam.zstd.compress(data, level=1))
    return _checksum(rest) + rest


def _decompressed(section: bytes) -> bytearray:
    """Return the data in a section. Raises ValueError if the section does not match its checksum."""
    checksum, rest = section[:_NUMBER_BYTES], section[_NUMBER_BYTES:]
    if checksum != _checksum(rest):
        raise ValueError("the section does not match its checksum")
    data = bytearray(int.from_bytes(rest[:_NUMBER_BYTES], "little"))
    cramjam.zstd.decompress_into(rest[_NUMBER_BYTES:], data)
    return data


def _checksum(data: bytes) -> bytes:
    """Return the CRC-32 of the data, as four bytes."""
    return zlib.crc32(data).to_bytes(_NUMBER_BYTES, "little")


def _with_sorted_values(column: DictionaryColumn[Any]) -> DictionaryColumn[Any]:
    """Return an equal column whose `values` are sorted, distinct and all in use."""
    column = column.compact()
    order = sorted(range(len(column.values)), key=column.values.__getitem__)
    new_codes = np.argsort(order).astype(np.int32)
    return DictionaryColumn([column.values[at] for at in order], new_codes[column.codes])


def _joined(texts: list[str]) -> bytes:
    """Encode strings as UTF-8, with a NUL after each."""
    return _END.join([*texts, ""]).encode()


def _split(data: bytearray) -> list[str]:
    """Decode the strings that `_joined` encoded."""
    texts = str(data, "utf-8").split(_END)
    texts.pop()
    return texts


def _as_differences(numbers: NDArray[Any]) -> bytes:
    """Encode numbers as the difference from each to the next, which compresses well for ids and positions.

    >>> _from_differences(bytearray(_as_differences(np.array([7, -1, 2**31 - 1])))).tolist()
    [7, -1, 2147483647]
    """
    return np.diff(numbers.astype(np.int32), prepend=np.int32(0)).astype("<i4").tobytes()


def _from_differences(data: bytearray) -> Ints:
    """Decode the numbers that `_as_differences` encoded, reusing the memory of `data`."""
    numbers: Ints = np.frombuffer(data, "<i4").astype(np.int32, copy=False)
    return numbers.cumsum(out=numbers)
