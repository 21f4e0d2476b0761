"""Small tools for columns of a million values, where a loop in Python would be too slow."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress, count, pairwise, repeat, starmap
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int32]
    Mask = NDArray[np.bool_]
    Index = NDArray[Any]  # a mask or positions
else:
    Ints = Mask = Index = Any  # so that naming a type does not import NumPy

T = TypeVar("T")
R = TypeVar("R", bound=tuple[Any, ...])

ABSENT = -1  # in place of a position
_FEW_POSITIONS = 1000
_POSITION_BITS = 31


def ints(values: Iterable[int]) -> Ints:
    """Return the values as an int32 array."""
    return np.fromiter(values, np.int32)


def pick(values: Sequence[T], positions: NDArray[Any]) -> list[T]:
    """Return the values at the given positions, by whichever method is quickest for that many."""
    if len(positions) < max(len(values) // 4, _FEW_POSITIONS):
        return list(map(values.__getitem__, positions.tolist()))
    is_prefix = positions[0] == 0 and positions[-1] == len(positions) - 1 and is_increasing(positions)
    if is_prefix:
        return list(values[: len(positions)])
    picked: list[T] = np.fromiter(values, object, len(values))[positions].tolist()  # makes no Python ints
    return picked


def as_set(values: Collection[T]) -> Set[T]:
    """Return the values as a set, without copying those of a set or the keys of a dict."""
    if isinstance(values, Mapping):
        return values.keys()
    return values if isinstance(values, Set) else set(values)


def records(kind: type[R], *columns: Iterable[Any]) -> list[R]:
    """Return a named tuple of type `kind` for each row of the columns, without running Python code per row."""
    return list(map(tuple.__new__, repeat(kind), zip(*columns, strict=True)))


def is_increasing(values: NDArray[Any]) -> bool:
    """Return whether each value is greater than the one before it."""
    return bool((values[1:] > values[:-1]).all())


def inverse(keys: NDArray[Any], size: int) -> Ints:
    """Return the position of each number below `size` among the distinct `keys`, or ABSENT if it is not a key.

    >>> inverse(np.array([2, 0]), 3).tolist()
    [1, -1, 0]
    """
    positions = np.full(size, ABSENT, np.int32)
    positions[keys] = np.arange(len(keys))
    return positions


def stable_order(keys: NDArray[Any]) -> Ints:
    """Return the positions that sort keys of up to 32 bits, with equal keys in their given order.

    Each key is sorted in one number with its position, which is several times quicker than a stable `argsort`.

    >>> stable_order(np.array([2**32 - 1, 5, -1, 5])).tolist()
    [2, 1, 3, 0]
    """
    both = keys.astype(np.int64)
    both <<= _POSITION_BITS
    both |= np.arange(len(keys), dtype=np.int32)
    both.sort()
    both &= 2**_POSITION_BITS - 1
    return both.astype(np.int32)


def positions_in_sorted(values: NDArray[Any], wanted: NDArray[Any]) -> Ints:
    """Return the position of each wanted number among the sorted `values`, or ABSENT.

    >>> positions_in_sorted(np.array([3, 5]), np.array([5, 4, 6])).tolist()
    [1, -1, -1]
    """
    positions = values.searchsorted(wanted).astype(np.int32)
    positions[positions == values.searchsorted(wanted, "right")] = ABSENT
    return positions


def numbering() -> dict[Any, int]:
    """Return a dict that gives each new key the next number, from 0, when it is first looked up."""
    return defaultdict(count().__next__)


def group_starts(groups: Ints, size: int) -> NDArray[Any]:
    """Return the offset at which each of `size` groups starts, and the last ends, once items are sorted by group."""
    return np.concatenate(([0], np.cumsum(np.bincount(groups, minlength=size))))


def ranges(starts: NDArray[Any], stops: NDArray[Any]) -> Ints:
    """Return the concatenation of `range(start, stop)` for each pair of a start and a stop.

    >>> ranges(np.array([7, 2]), np.array([9, 5])).tolist()
    [7, 8, 2, 3, 4]
    """
    lengths = stops - starts
    offsets = np.cumsum(lengths) - lengths
    joined: Ints = (np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths)).astype(np.int32)
    return joined


def slices(bounds: NDArray[Any]) -> list[slice]:
    """Return a slice from each bound to the next."""
    return list(starmap(slice, pairwise(bounds.tolist())))


def compact_ints(values: NDArray[Any]) -> array[int]:
    """Return the values as an `array.array`, which a Python loop reads faster than a NumPy array or a long list."""
    return array("i", values.astype(np.int32, copy=False).tobytes())


class Adjacency(NamedTuple):
    """A graph's edges in compressed sparse row form: node `i` leads to `targets[starts[i] : starts[i + 1]]`."""

    starts: Sequence[int]
    targets: Sequence[int]


def adjacency(size: int, origins: Ints, targets: Ints, keys: NDArray[Any] | None = None) -> Adjacency:
    """Group edges by their origin. Each node's targets are ordered by `keys`, if those are given."""
    if keys is not None:
        by_key = stable_order(keys)
        origins, targets = origins.take(by_key), targets.take(by_key)
    return Adjacency(compact_ints(group_starts(origins, size)), compact_ints(targets.take(stable_order(origins))))


@dataclass(frozen=True)
class DictionaryColumn(Generic[T]):
    """A dictionary-encoded column, for few distinct values: row `i` holds `values[codes[i]]`."""

    values: list[T]
    codes: Ints

    @classmethod
    def of(cls, column: Iterable[T]) -> Self:
        """Encode a column, listing its distinct values in the order in which they first appear."""
        numbers = numbering()
        codes = ints(map(numbers.__getitem__, column))
        return cls(list(numbers), codes)

    @staticmethod
    def zipped(*columns: NDArray[Any]) -> DictionaryColumn[tuple[int, ...]]:
        """Encode some columns of numbers as one column of tuples."""
        return DictionaryColumn.of(zip(*(column.tolist() for column in columns), strict=True))

    def __getitem__(self, row: int) -> T:
        return self.values[self.codes.item(row)]

    def tolist(self) -> list[T]:
        """Return the value of every row."""
        return pick(self.values, self.codes)

    def where(self, test: Callable[[T], object]) -> Mask:
        """Return a mask of the rows whose value passes `test`, which runs once for each entry of `values`."""
        passes: Mask = np.array([bool(test(value)) for value in self.values], bool)[self.codes]
        return passes

    def take(self, rows: Index | slice) -> DictionaryColumn[T]:
        """Return a column of the given rows, which shares this column's `values`."""
        return DictionaryColumn(self.values, self.codes[rows])

    def plus(self, column: Iterable[T]) -> DictionaryColumn[T]:
        """Return the column with more rows appended. Its `values` may then list a value twice."""
        more = DictionaryColumn.of(column)
        return DictionaryColumn(self.values + more.values, np.concatenate((self.codes, more.codes + len(self.values))))

    def replaced(self, rows: Index, column: Iterable[T]) -> DictionaryColumn[T]:
        """Return the column with new values in the given rows. Its `values` may then list a value twice."""
        more = DictionaryColumn.of(column)
        codes = self.codes.copy()
        codes[rows] = more.codes + len(self.values)
        return DictionaryColumn(self.values + more.values, codes)

    def in_use(self) -> list[T]:
        """Return the entries of `values` that at least one row holds."""
        return list(compress(self.values, np.bincount(self.codes).tolist()))

    def counts(self) -> Counter[T]:
        """Return how many rows hold each value. Values that no row holds are left out."""
        found: Counter[T] = Counter()
        for value, rows in zip(self.values, np.bincount(self.codes).tolist(), strict=False):
            found[value] += rows
        return +found

    def compact(self) -> DictionaryColumn[T]:
        """Return an equal column whose `values` has no duplicates and no unused entries."""
        used = np.flatnonzero(np.bincount(self.codes, minlength=len(self.values)))
        distinct = DictionaryColumn.of(pick(self.values, used))
        new_codes = np.zeros(len(self.values), np.int32)
        new_codes[used] = distinct.codes
        return DictionaryColumn(distinct.values, new_codes[self.codes])
