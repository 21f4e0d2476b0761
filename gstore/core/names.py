"""The names of a body's nodes. Those of a snapshot stay in one buffer until a job needs them all as strings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from gstore.core.arrays import pick
from gstore.core.spans import Spans, offsets_of
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_END = "\0"  # which follows each name in the buffer, and which no name holds
_SHARE_WORTH_LISTING = 0.2


class NodeNames:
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
    def in_buffer(cls, data: bytearray, sizes: NDArray[Any]) -> Self:
        """Wrap the data and the sizes that `spans` gave. Raises ValueError if they disagree, or are not UTF-8."""
        if sizes.sum(dtype=np.int64) + len(sizes) != len(data):
            raise ValueError("these are not the sizes of the names")
        if not data.isascii():
            data.decode()  # raises now, and not when a name is first asked for
        starts = np.zeros(len(sizes), np.int64)
        starts[1:] = sizes[:-1] + 1
        return cls(None, Spans(data, starts.cumsum(out=starts), sizes))

    def listed(self) -> list[str]:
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
        data = _END.join([*self.listed(), ""]).encode()
        ends = offsets_of(_END.encode(), data)
        sizes = np.diff(ends, prepend=-1) - 1
        return Spans(data, ends - sizes, sizes)

    def __getitem__(self, position: int) -> str:
        if self._listed is not None:
            return self._listed[position]
        return self.at(np.array([position]))[0]

    def at(self, positions: NDArray[Any]) -> list[str]:
        """Return the names at the given positions. Asking for a few does not decode the whole buffer."""
        if self._listed is None and len(positions) < len(self.spans().sizes) * _SHARE_WORTH_LISTING:
            return self.spans().take(positions).texts()
        return pick(self.listed(), positions)

    def index(self, name: str) -> int:
        """Return the position of a name. Raises ValueError if it is absent."""
        if self._listed is not None or not isinstance(name, str) or _END in name:
            return self.listed().index(name)
        spans = self.spans()
        ending = f"{name}{_END}".encode()
        if spans.data.startswith(ending):
            return 0
        start = spans.data.index(_END.encode() + ending) + 1
        return int(spans.starts.searchsorted(start))

    def total_size(self) -> int:
        """Return roughly how many bytes the names take."""
        return sum(map(len, self.listed())) if self._spans is None else len(self._spans.data)
