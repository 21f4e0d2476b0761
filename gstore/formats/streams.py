"""Reading and writing every byte of a stream, though it may take only a few at a time or be non-blocking."""

import errno
import io
import selectors
from collections.abc import Iterator
from typing import IO, Any


class Sink(io.RawIOBase):
    """A stream that collects what an archive writes.

    It cannot seek, so the archive never goes back to what was taken.
    """

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        """Collect a copy of the data."""
        self._chunks.append(bytes(data))
        return len(data)

    def take(self) -> list[bytes]:
        """Return the chunks written since the last call, and forget them."""
        taken, self._chunks = self._chunks, []
        return taken


def write_all(stream: IO[bytes], data: bytes | memoryview) -> None:
    """Write all of the data, waiting whenever the stream is full."""
    rest = data
    while rest:
        written = _write_some(stream, rest)
        if written == len(rest):
            return
        if not written:
            _wait_for(stream, selectors.EVENT_WRITE)
        rest = memoryview(rest)[written:]


def _write_some(stream: IO[bytes], data: Any) -> int:
    """Write what the stream takes now, and return how many bytes that was."""
    try:
        written: int | None = stream.write(data)
    except BlockingIOError as error:
        return getattr(error, "characters_written", 0)
    if written is None:  # a raw stream is full; any other has taken everything, and keeps no count
        return 0 if isinstance(stream, io.RawIOBase) else len(data)
    return written


def flush(stream: IO[bytes]) -> None:
    """Flush a stream if it can be flushed, waiting whenever it is full."""
    if not hasattr(stream, "flush"):
        return
    while True:
        try:
            stream.flush()
            return
        except BlockingIOError:
            _wait_for(stream, selectors.EVENT_WRITE)


def read_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield a stream's chunks up to its true end. A non-blocking stream is waited for while its writer is behind."""
    while True:
        chunk: bytes | None = stream.read(size)
        if chunk is None:
            _wait_for(stream, selectors.EVENT_READ)
        elif chunk:
            yield chunk
        else:
            return


def descriptor_of(stream: IO[bytes]) -> int | None:
    """Return a stream's file descriptor, or None if it has none."""
    try:
        return stream.fileno()
    except (AttributeError, OSError, ValueError):
        return None


def _wait_for(stream: IO[bytes], event: int) -> None:
    """Block until a stream is ready for reading or writing, as `event` says."""
    descriptor = descriptor_of(stream)
    if descriptor is None:
        raise OSError(errno.EAGAIN, "the stream is not ready, and cannot be waited for")
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, event)
        selector.select()
