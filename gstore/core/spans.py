"""Many byte strings as stretches of one buffer, so that they can be moved without a Python object for each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Spans(NamedTuple):
    data: bytes
    starts: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def of(cls, pieces: list[bytes]) -> "Spans":
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return cls(b"".join(pieces), np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def of_texts(cls, texts: list[str]) -> "Spans":
        """The texts, which hold no NUL, in UTF-8."""
        data = "\0".join([*texts, ""]).encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
        sizes = np.diff(ends, prepend=-1) - 1
        return cls(data, ends - sizes, sizes)

    @classmethod
    def for_each(cls, numbers: NDArray[Any], piece: Callable[[int], bytes]) -> "Spans":
        """A piece for each number, which is made once for each distinct one."""
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls.of(list(map(piece, distinct.tolist()))).take(codes)

    def take(self, positions: NDArray[Any] | slice) -> "Spans":
        return Spans(self.data, self.starts[positions], self.sizes[positions])

    def copy_to(self, target: bytearray, offsets: NDArray[Any]) -> None:
        """Put each span at its offset. All that have one size go in one assignment.

        >>> target = bytearray(b"......")
        >>> Spans.of([b"ab", b"", b"c"]).copy_to(target, np.array([4, 0, 1]))
        >>> bytes(target)
        b'.c..ab'
        """
        by_size = np.argsort(self.sizes)
        for alike in np.split(by_size, np.flatnonzero(np.diff(self.sizes[by_size])) + 1):
            size = self.sizes.item(alike[0]) if len(alike) else 0
            if size:
                _windows(target, size)[offsets[alike]] = _windows(self.data, size)[self.starts[alike]]


def _windows(buffer: bytes | bytearray, size: int) -> NDArray[Any]:
    """Item `i` is the `size` bytes from offset `i`."""
    return np.ndarray(len(buffer) - size + 1, f"V{size}", buffer, strides=(1,))
