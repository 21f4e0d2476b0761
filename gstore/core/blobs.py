"""Large values, which are stored once under the SHA-256 of their bytes."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from gstore.errors import FormatError
from gstore.system import descriptors

CHUNK_BYTES = 1 << 22


class Blobs(dict[str, bytes | Path]):
    """Values on their way into a store, by digest. A file stays on disk until it is written."""

    def add(self, content: bytes | Path) -> str:
        """Keep a value, and return its digest."""
        chunks = [content] if isinstance(content, bytes) else _read_file(content)
        hasher = hashlib.sha256()
        for chunk in chunks:
            hasher.update(chunk)
        digest = hasher.hexdigest()
        self[digest] = content
        return digest

    def read(self, digest: str) -> bytes:
        content = self[digest]
        return content if isinstance(content, bytes) else b"".join(self.stream(digest))

    def stream(self, digest: str) -> Iterator[bytes]:
        content = self[digest]
        if isinstance(content, bytes):
            for start in range(0, len(content), CHUNK_BYTES):
                yield content[start : start + CHUNK_BYTES]
            return
        hasher = hashlib.sha256()
        for chunk in _read_file(content):
            hasher.update(chunk)
            yield chunk
        if hasher.hexdigest() != digest:
            raise FormatError.of("unreadable", f"{str(content)!r} changed while it was being loaded")


def _read_file(path: Path) -> Iterator[bytes]:
    try:
        yield from descriptors.read_chunks(path, CHUNK_BYTES)
    except OSError as error:
        raise FormatError.of("unreadable", f"cannot read {str(path)!r}: {error.strerror}") from error
