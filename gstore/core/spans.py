"""Many byte strings as ranges of one buffer, so that they are compared and moved without an object for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gstore.core.arrays import DictionaryColumn, Ints, Mask, ints
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_WORD = 8  # bytes
_BYTES_PER_SEARCH = 2**20
_SPANS_PER_SEARCH = 20_000
_SPANS_WORTH_HASHING = 2000
_MOST_WORDS_HASHED = 32
_SMALL = 2**16  # NumPy sorts numbers below this in linear time
_MIXER = 0x9E3779B97F4A7C15  # odd, with no pattern in its bits


class Spans(NamedTuple):
    """A sequence of byte strings: string `i` is the `sizes[i]` bytes of `data` from the offset `starts[i]`."""

    data: bytes | bytearray
    starts: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Spans:
        """Join byte strings into a new buffer, and return their spans."""
        sizes = ints(map(len, strings))
        return cls(b"".join(strings), sizes.cumsum(dtype=np.int64) - sizes, sizes)

    @classmethod
    def for_each(cls, numbers: NDArray[Any], encode: Callable[[int], bytes]) -> Spans:
        """Return spans that hold `encode(number)` for each number. It is called once for each distinct number."""
        if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < _SMALL:  # which spares a sort
            is_used = np.bincount(numbers) > 0
            distinct = np.flatnonzero(is_used)
            codes = (is_used.cumsum() - 1)[numbers]
        else:
            distinct, codes = np.unique(numbers, return_inverse=True)
        return cls.of(list(map(encode, distinct.tolist()))).take(codes)

    def take(self, positions: NDArray[Any] | slice) -> Spans:
        """Return the selected spans, in the same buffer."""
        return Spans(self.data, self.starts[positions], self.sizes[positions])

    def plus(self, others: Spans) -> Spans:
        """Return these spans followed by `others`, which must be in the same buffer."""
        starts = np.concatenate((self.starts, others.starts))
        return Spans(self.data, starts, np.concatenate((self.sizes, others.sizes)))

    def byte_strings(self) -> list[bytes]:
        """Return each span as a bytes object."""
        return [bytes(self.data[start:stop]) for start, stop in self._bounds()]

    def texts(self) -> list[str]:
        """Return each span decoded as UTF-8."""
        data = self.data
        return [data[start:stop].decode() for start, stop in self._bounds()]

    def _bounds(self) -> Iterator[tuple[int, int]]:
        """Yield the start and the stop of each span."""
        stops = self.starts + self.sizes
        return zip(self.starts.data, stops.data, strict=True)  # which makes the numbers one at a time

    def containing(self, byte: bytes) -> Mask:
        """Return a mask of the spans that contain this byte."""
        offsets = offsets_of(byte, self.data)
        holds: Mask = offsets.searchsorted(self.starts) < offsets.searchsorted(self.starts + self.sizes)
        return holds

    def containing_in_order(self, fragments: Sequence[bytes]) -> Mask:
        """Return a mask of the spans that contain all the fragments, one after the other. None may be empty.

        >>> Spans.of([b"a/b", b"b/a", b"ab"]).containing_in_order([b"a", b"b"]).tolist()
        [True, False, True]
        """
        reached = self.starts
        for fragment in fragments:
            offsets = np.append(offsets_of(fragment, self.data), len(self.data))
            reached = offsets[offsets.searchsorted(np.minimum(reached, len(self.data)))] + len(fragment)
        holds: Mask = reached <= self.starts + self.sizes
        return holds

    def starting_with(self, prefix: bytes) -> Mask:
        """Return a mask of the spans that start with `prefix`."""
        matches: Mask = self.sizes >= len(prefix)
        if prefix and matches.any():
            matches[matches] = _windows(self.data, len(prefix))[self.starts[matches]] == np.void(prefix)
        return matches

    def through(self, byte: bytes, skipped: int) -> Spans:
        """Return each span from its offset `skipped` up to and including the next `byte`, or else to its end.

        >>> Spans.of([b"a/b/c", b"a/d", b"e/"]).through(b"/", 2).byte_strings()
        [b'b/', b'd', b'']
        """
        starts = self.starts + skipped
        stops = self.starts + self.sizes
        for first in range(0, len(starts), _SPANS_PER_SEARCH):
            batch = slice(first, first + _SPANS_PER_SEARCH)
            low, high = starts[batch].min(), stops[batch].max()
            offsets = np.append(offsets_of(byte, memoryview(self.data)[low:high]) + low, high)
            stops[batch] = np.minimum(offsets[offsets.searchsorted(starts[batch])] + 1, stops[batch])
        return Spans(self.data, starts, stops - starts)

    def dictionary_encoded(self) -> DictionaryColumn[bytes]:
        """Return the spans as a dictionary-encoded column, with the values in the order in which they first appear."""
        firsts = self.first_equals()
        is_first = firsts == np.arange(len(firsts))
        codes = is_first.cumsum(dtype=np.int32) - 1
        return DictionaryColumn(self.take(is_first).byte_strings(), codes[firsts])

    def first_equals(self) -> Ints:
        """Return, for each span, the position of the first span that has the same bytes.

        Hashing with NumPy, in place of a dict, takes about a sixth off the load of a million nodes.

        >>> Spans.of([b"a", b"b", b"a", b"b"]).first_equals().tolist()
        [0, 1, 0, 1]
        """
        if len(self.sizes) < _SPANS_WORTH_HASHING:
            return _first_equals_by_dict(self)
        firsts = np.zeros(len(self.sizes), np.int32)
        for full_words, alike in _groups(self.sizes // _WORD):
            spans = self.take(alike)
            is_worth_hashing = len(alike) >= _SPANS_WORTH_HASHING and full_words < _MOST_WORDS_HASHED
            found = _first_equal_rows(_as_words(spans, full_words + 1)) if is_worth_hashing else None
            firsts[alike] = alike[_first_equals_by_dict(spans) if found is None else found]
        return firsts

    def copy_to(self, target: bytearray, offsets: NDArray[Any]) -> None:
        """Copy each span to its offset in `target`. All the spans of one size are copied in one assignment.

        >>> target = bytearray(b"......")
        >>> Spans.of([b"ab", b"", b"c"]).copy_to(target, np.array([4, 0, 1]))
        >>> bytes(target)
        b'.c..ab'
        """
        for size, alike in _groups(self.sizes):
            if size:
                _windows(target, size)[offsets[alike]] = _windows(self.data, size)[self.starts[alike]]


def offsets_of(sought: bytes, buffer: bytes | bytearray | memoryview) -> NDArray[Any]:
    """Return every offset of some bytes in a buffer. The search goes a block at a time, to need little memory."""
    data = np.frombuffer(buffer, np.uint8)
    count = max(len(data) - len(sought) + 1, 0)  # of the offsets at which they fit
    found = []
    for start in range(0, count + 1, _BYTES_PER_SEARCH):
        stop = min(start + _BYTES_PER_SEARCH, count)
        fits = data[start:stop] == sought[0]
        for shift, byte in enumerate(sought[1:], 1):
            if not fits.any():
                break
            fits &= data[start + shift : stop + shift] == byte
        found.append(np.flatnonzero(fits) + start)
    return np.concatenate(found)


def _groups(numbers: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each distinct number with its positions, in rising order."""
    if not len(numbers):
        return
    keys = numbers.astype(np.uint16) if numbers.max() < _SMALL else numbers
    order = keys.argsort(kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield numbers.item(alike[0]), alike


def _windows(buffer: bytes | bytearray, size: int) -> NDArray[Any]:
    """Return a view of a buffer in which item `i` is the `size` bytes from offset `i`."""
    return np.ndarray(len(buffer) - size + 1, f"V{size}", buffer, strides=(1,))


def _first_equals_by_dict(spans: Spans) -> Ints:
    """Return what `Spans.first_equals` does, using a plain dict, which suits few or long spans."""
    firsts: dict[bytes, int] = {}
    return ints(firsts.setdefault(string, at) for at, string in enumerate(spans.byte_strings()))


def _as_words(spans: Spans, count: int) -> NDArray[np.uint64]:
    """Return a row of `count` 64-bit words for each span. Its bytes are followed by one set bit, and then by zeros."""
    size = count * _WORD
    data = spans.data.ljust(size) if len(spans.data) < size else spans.data
    last_start = len(data) - size
    rows = _windows(data, size)[np.minimum(spans.starts, last_start)]
    for at in np.flatnonzero(spans.starts > last_start).tolist():
        rows[at] = bytes(data[spans.starts[at] :]).ljust(size)
    words: NDArray[np.uint64] = rows.view("<u8").reshape(-1, count)
    end_bit = np.uint64(1) << (spans.sizes % _WORD * 8).astype(np.uint64)
    words[:, -1] = words[:, -1] & (end_bit - np.uint64(1)) | end_bit
    return words


def _first_equal_rows(words: NDArray[np.uint64]) -> NDArray[Any] | None:
    """Return the position of the first equal row for each row, by sorting their hashes.

    Return None if hashes collide.
    """
    halves = words.view(np.uint32)  # the high bits of a whole word would reach too few bits of the hash
    hashes = np.einsum("ij,j->i", halves, np.full(halves.shape[1], _MIXER, np.uint64).cumprod())
    order = hashes.argsort()
    in_order = hashes[order]
    starts_a_group = np.concatenate(([True], in_order[1:] != in_order[:-1]))
    first_of_group = np.minimum.reduceat(order, np.flatnonzero(starts_a_group))
    firsts = np.zeros_like(order)
    firsts[order] = first_of_group[starts_a_group.cumsum() - 1]
    are_equal = all(np.array_equal(column, column[firsts]) for column in words.T)  # by column, to need little memory
    return firsts if are_equal else None
