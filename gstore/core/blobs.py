"""Large values, which are stored once under the SHA-256 of their bytes.

A file is hashed once. When it is read again, a CRC tells whether it has changed meanwhile, at a fraction of the cost.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gstore.core.errors import Error, FormatError
from gstore.core.system import descriptors
from gstore.core.system.lazy import google_crc32c, hashlib

CHUNK_BYTES = 1 << 22
LEAST_ENCODED_BYTES = 2048  # encoding a smaller tensor would save less than its rows take


class Segment(NamedTuple):
    """A byte range of a blob that is stored under its own digest, so that other blobs can share it."""

    start: int
    size: int
    digest: str

    @property
    def stop(self) -> int:
        """The offset after the segment's last byte."""
        return self.start + self.size


class FileRange(NamedTuple):
    """A range of bytes in a file."""

    path: Path
    start: int
    size: int

    def read(self, start: int = 0, stop: int = sys.maxsize) -> Iterator[bytes]:
        """Yield the bytes between two offsets, in chunks. The offsets count from the start of the range."""
        with _reading(self.path):
            end = self.start + min(stop, self.size)
            yield from descriptors.read_chunks(self.path, CHUNK_BYTES, self.start + start, end)


class _File(NamedTuple):
    """A blob that is still on disk, with the CRC and the size that it had when it was hashed."""

    file_range: FileRange
    crc: int
    size: int
    owner: object  # see `Blobs.owner`

    @property
    def path(self) -> Path:
        """The file that holds the blob."""
        return self.file_range.path


class _Hashes:
    """A running SHA-256 and CRC-32C of the same bytes."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self.crc = 0

    def add(self, data: bytes) -> None:
        """Feed more bytes to both hashes."""
        self.sha256.update(data)
        self.crc = google_crc32c.extend(self.crc, data)


def digest_of(chunks: Iterable[bytes]) -> str:
    """Return the SHA-256, in hex, of the joined chunks."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def checking_digest(chunks: Iterable[bytes], digest: str, mismatch: Callable[[], Error]) -> Iterator[bytes]:
    """Yield the chunks, and raise `mismatch()` after the last unless they hash to `digest`."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != digest:
        raise mismatch()


def digest_of_file(file: Path) -> str:
    """Return the digest that a file's content would have as a blob."""
    return digest_of(descriptors.read_chunks(file, CHUNK_BYTES))


class Blobs(dict[str, bytes | _File]):
    """Blobs on their way into a store, by digest. The content of a file stays on disk until it is written."""

    def __init__(self) -> None:
        super().__init__()
        # Large tensors stay on disk while a file is parsed. This maps the stub that replaces each one to its digest.
        self.stubs: dict[bytes, str] = {}
        # Temporary files last as long as their owner, so each blob that is added from a file refers to it.
        self.owner: object = None

    def add(self, content: bytes | Path | FileRange) -> str:
        """Add a blob, and return its digest. A file is hashed now, and read again when its bytes are needed."""
        if isinstance(content, bytes):
            digest = digest_of([content])
            self[digest] = content
            return digest
        file_range = FileRange(content, 0, sys.maxsize) if isinstance(content, Path) else content
        hashes = _Hashes()
        size = 0
        for chunk in file_range.read():
            hashes.add(chunk)
            size += len(chunk)
        digest = hashes.sha256.hexdigest()
        self[digest] = _File(file_range, hashes.crc, size, self.owner)
        return digest

    def read(self, digest: str) -> bytes:
        """Return all the bytes of a blob."""
        content = self[digest]
        return content if isinstance(content, bytes) else b"".join(self.stream(digest))

    def size(self, digest: str) -> int:
        """Return a blob's size in bytes."""
        content = self[digest]
        return len(content) if isinstance(content, bytes) else content.size

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        """Yield a blob's bytes between two offsets. Unlike `stream`, this does not notice that a file has changed."""
        content = self[digest]
        if isinstance(content, bytes):
            return (content[at : min(at + CHUNK_BYTES, stop)] for at in range(start, stop, CHUNK_BYTES))
        return content.file_range.read(start, stop)

    def stream(self, digest: str) -> Iterator[bytes]:
        """Yield a blob's bytes in chunks. Raises FormatError at the end if its file has changed since it was added."""
        content = self[digest]
        if isinstance(content, bytes):
            return self.span(digest, 0, len(content))
        return _verified_chunks(content.path, content.file_range.read(), content.crc)

    def split(self, digest: str, offsets: list[int]) -> dict[Segment, Iterator[bytes]]:
        """Split a blob at `offsets`, which run from 0 to its size.

        Return each segment with a lazy reader of its bytes.
        """
        content = self[digest]
        segments = {}
        whole_crc = 0
        for start, stop in pairwise(offsets):
            hashes = _Hashes()
            for chunk in self.span(digest, start, stop):
                hashes.add(chunk)
                whole_crc = google_crc32c.extend(whole_crc, chunk)
            chunks = self.span(digest, start, stop)
            segment = Segment(start, stop - start, hashes.sha256.hexdigest())
            segments[segment] = (
                chunks if isinstance(content, bytes) else _verified_chunks(content.path, chunks, hashes.crc)
            )
        if isinstance(content, _File) and whole_crc != content.crc:
            raise _changed_error(content.path)
        return segments


def _verified_chunks(path: Path, chunks: Iterable[bytes], expected_crc: int) -> Iterator[bytes]:
    """Yield a file's chunks, and then raise FormatError if their CRC is not the expected one."""
    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
        yield chunk
    if crc != expected_crc:
        raise _changed_error(path)


def _changed_error(path: Path) -> FormatError:
    """Return the error for a file that changed after it was hashed."""
    return FormatError.of("unreadable", f"{str(path)!r} changed while it was being loaded")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a FormatError that names the file."""
    try:
        yield
    except OSError as error:
        raise FormatError.of("unreadable", f"cannot read {str(path)!r}: {error.strerror}") from error
