"""Large values, which are stored once under the SHA-256 of their bytes."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gstore.errors import FormatError
from gstore.system import descriptors

CHUNK_BYTES = 1 << 22


class Piece(NamedTuple):
    """A stretch of a blob that is stored by its own content, so that other blobs can share it."""

    start: int
    size: int
    digest: str

    @property
    def stop(self) -> int:
        return self.start + self.size


def digest_of(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


class Blobs(dict[str, bytes | Path]):
    """Values on their way into a store, by digest. A file stays on disk until it is written."""

    def add(self, content: bytes | Path) -> str:
        """Keep a value, and return its digest."""
        digest = digest_of([content] if isinstance(content, bytes) else _read_file(content))
        self[digest] = content
        return digest

    def read(self, digest: str) -> bytes:
        content = self[digest]
        return content if isinstance(content, bytes) else b"".join(self.stream(digest))

    def size(self, digest: str) -> int:
        content = self[digest]
        if isinstance(content, bytes):
            return len(content)
        with _reading(content):
            return content.stat().st_size

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        """The bytes between two offsets. Unlike `stream`, it cannot tell whether a file has changed."""
        content = self[digest]
        if isinstance(content, bytes):
            return (content[at : min(at + CHUNK_BYTES, stop)] for at in range(start, stop, CHUNK_BYTES))
        return _read_file(content, start, stop)

    def stream(self, digest: str) -> Iterator[bytes]:
        content = self[digest]
        if isinstance(content, bytes):
            yield from self.span(digest, 0, len(content))
            return
        hasher = hashlib.sha256()
        for chunk in _read_file(content):
            hasher.update(chunk)
            yield chunk
        if hasher.hexdigest() != digest:
            raise self.changed(digest)

    def changed(self, digest: str) -> FormatError:
        """The error for a file that no longer holds what it did."""
        return FormatError.of("unreadable", f"{str(self[digest])!r} changed while it was being loaded")


def _read_file(path: Path, start: int = 0, stop: int = sys.maxsize) -> Iterator[bytes]:
    with _reading(path):
        yield from descriptors.read_chunks(path, CHUNK_BYTES, start, stop)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError.of("unreadable", f"cannot read {str(path)!r}: {error.strerror}") from error
