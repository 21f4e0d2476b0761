"""The names of a body's nodes. Those of a file or a snapshot stay in one buffer until a job needs all as strings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, overload

from gstore.core import limits
from gstore.core.arrays import pick
from gstore.core.spans import Spans, offsets_of
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_END = "\0"  # which follows each name in the buffer, and which no name holds
_SHARE_WORTH_LISTING = 0.2
_NAMES_PER_RUN = 20
_NAMES_WORTH_SEARCHING = 8


class NodeNames(Sequence[str]):
    """A column of node names, held as a list of strings or as one buffer.

    Each form is made from the other on demand.
    """

    def __init__(self, listed: list[str] | None, spans: Spans | None) -> None:
        self._listed = listed
        self._spans = spans

    @classmethod
    def of(cls, listed: list[str]) -> Self:
        """Wrap a list of names."""
        return cls(listed, None)

    @classmethod
    def copied_from(cls, spans: Spans) -> Self:
        """Copy names out of a file's bytes. Raises for one that is not UTF-8, or that no store can hold."""
        ends = (spans.sizes + 1).cumsum(dtype=np.int64)
        data = bytearray(ends[-1] if len(ends) else 0)
        spans.copy_to(data, ends - 1 - spans.sizes)
        holds_nul = np.count_nonzero(np.frombuffer(data, np.uint8)) != len(data) - len(ends)
        if holds_nul or spans.sizes.max(initial=0) > limits.NAME_BYTES:
            limits.check_texts(spans.texts(), "node name")
        return cls.in_buffer(data, spans.sizes)

    @classmethod
    def in_buffer(cls, data: bytearray, sizes: NDArray[Any]) -> Self:
        """Wrap the data and the sizes that `spans` gave. Raises ValueError if they disagree, or are not UTF-8."""
        if sizes.sum(dtype=np.int64) + len(sizes) != len(data):
            raise ValueError("these are not the sizes of the names")
        if not data.isascii():
            data.decode()  # raises now, and not when a name is first asked for
        starts = np.zeros(len(sizes), np.int64)
        starts[1:] = sizes[:-1] + 1
        return cls(None, Spans(data, starts.cumsum(out=starts), sizes))

    def tolist(self) -> list[str]:
        """Return all the names as a list, which is kept and shared with later callers."""
        if self._listed is None:
            listed = self.spans().data.decode().split(_END)
            listed.pop()
            self._listed = listed
        return self._listed

    def spans(self) -> Spans:
        """Return the names as spans of one UTF-8 buffer, in which a NUL follows each name."""
        if self._spans is not None:
            return self._spans
        data = _END.join([*self.tolist(), ""]).encode()
        ends = offsets_of(_END.encode(), data)
        sizes = np.diff(ends, prepend=-1) - 1
        return Spans(data, ends - sizes, sizes)

    def __len__(self) -> int:
        return len(self.spans().sizes if self._listed is None else self._listed)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    @overload
    def __getitem__(self, position: int) -> str: ...

    @overload
    def __getitem__(self, position: slice) -> NodeNames: ...

    def __getitem__(self, position: int | slice) -> str | NodeNames:
        if isinstance(position, slice):
            return self._slice(position)
        if self._listed is not None:
            return self._listed[position]
        return self.at(np.array([position]))[0]

    def _slice(self, positions: slice) -> NodeNames:
        """Return a column of some consecutive names."""
        if self._listed is not None:
            return NodeNames.of(self._listed[positions])
        return self.take(np.arange(*positions.indices(len(self))))

    def at(self, positions: NDArray[Any]) -> list[str]:
        """Return the names at the given positions. Asking for a few does not decode the whole buffer."""
        if self._listed is None and len(positions) < len(self) * _SHARE_WORTH_LISTING:
            return self.spans().take(positions).texts()
        return pick(self.tolist(), positions)

    def take(self, positions: NDArray[Any]) -> NodeNames:
        """Return a column of the names at the given positions. Long runs of them are copied without being decoded."""
        breaks = np.flatnonzero(np.diff(positions) != 1) + 1
        has_long_runs = len(breaks) * _NAMES_PER_RUN < len(positions)
        if self._listed is not None or not has_long_runs:
            return NodeNames.of(self.at(positions))
        data, starts, sizes = self.spans()
        firsts = positions[np.insert(breaks, 0, 0)]
        lasts = positions[np.append(breaks - 1, -1)]
        bounds = zip(starts[firsts].tolist(), (starts[lasts] + sizes[lasts] + 1).tolist(), strict=True)
        runs = [memoryview(data)[start:stop] for start, stop in bounds]
        return NodeNames.in_buffer(bytearray().join(runs), sizes[positions])

    def plus(self, names: list[str]) -> NodeNames:
        """Return the column with more names appended."""
        if not names:
            return self
        if self._listed is not None:
            return NodeNames.of(self._listed + names)
        own, more = self.spans(), NodeNames.of(names).spans()
        return NodeNames.in_buffer(bytearray().join((own.data, more.data)), np.concatenate((own.sizes, more.sizes)))

    def replaced(self, names: Mapping[int, str]) -> NodeNames:
        """Return the column with other names at some positions."""
        if not names:
            return self
        return NodeNames.of([names.get(position, name) for position, name in enumerate(self)])

    def positions(self, wanted: set[str]) -> dict[str, int]:
        """Return the position of each of the names that is present, in the order of the positions.

        One pass is cheaper than keeping a dict of a million names, and a few searches are cheaper than decoding them.
        """
        if self._listed is None and len(wanted) <= _NAMES_WORTH_SEARCHING:
            found = {}
            for name in wanted:
                with suppress(ValueError):
                    found[self.position(name)] = name
            return {found[position]: position for position in sorted(found)}
        names = self.tolist()
        is_wanted = np.fromiter(map(wanted.__contains__, names), bool, len(names))
        return {names[position]: position for position in np.flatnonzero(is_wanted).tolist()}

    def position(self, name: str) -> int:
        """Return the position of a name. Raises ValueError if it is absent."""
        if self._listed is not None or not isinstance(name, str) or _END in name:
            return self.tolist().index(name)
        spans = self.spans()
        ending = f"{name}{_END}".encode()
        if spans.data.startswith(ending):
            return 0
        start = spans.data.index(_END.encode() + ending) + 1
        return int(spans.starts.searchsorted(start))

    def total_size(self) -> int:
        """Return roughly how many bytes the names take."""
        return sum(map(len, self.tolist())) if self._spans is None else len(self._spans.data)
