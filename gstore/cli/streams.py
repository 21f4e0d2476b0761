"""Guarding standard output and error, which may be full, closed or non-blocking."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO

from gstore.formats import streams

_STANDARD_ERROR = 2  # the last of the three standard descriptors


class OutputLost(Exception):
    """A failure to write to standard output. It is no OSError, so that nothing mistakes it for trouble with a file."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"cannot write to standard output: {cause.strerror or cause}")
        self.is_broken_pipe = isinstance(cause, BrokenPipeError)


class RawWriter(io.RawIOBase):
    """A raw stream that writes all of its data to a standard stream.

    Once a write has failed it drops the rest, so a failure is met only once.
    """

    def __init__(self, original: TextIO | None, raises_on_failure: bool) -> None:
        self.has_failed = False
        self._raises_on_failure = raises_on_failure
        self._stream: IO[bytes] | None = None
        if original is not None and not original.closed:
            with suppress(OSError):
                original.flush()
            # Bytes left in Python's own buffer would fail again at exit.
            self._stream = getattr(original.buffer, "raw", original.buffer)

    def writable(self) -> bool:
        """Return True, even if the underlying stream is closed."""
        return True

    def isatty(self) -> bool:
        """Return whether the underlying stream is an open terminal."""
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        """Return the underlying stream's descriptor."""
        return self._open_stream().fileno()

    def write(self, data: Any) -> int:
        """Write all of the data, or drop it after a failure.

        The first failure raises OutputLost if that was asked for.
        """
        if self.has_failed:
            return len(data)
        try:
            streams.write_all(self._open_stream(), data)
        except OSError as error:
            self.has_failed = True
            if self._raises_on_failure:
                raise OutputLost(error) from error
        except KeyboardInterrupt:
            self.has_failed = self._raises_on_failure  # results stop, but standard error must still say why
            raise
        return len(data)

    def _open_stream(self) -> IO[bytes]:
        """Return the underlying stream, or raise OSError if it is closed."""
        if self._stream is None:
            raise OSError(errno.EBADF, "it is closed")
        return self._stream


class GuardedStream(NamedTuple):
    """The text stream that replaces a standard stream, and the raw writer beneath it."""

    text: TextIO
    writer: RawWriter | None  # None for a stream in memory, such as a StringIO


def _wrap_stream(original: TextIO | None, raises_on_failure: bool) -> GuardedStream:
    """Wrap a standard stream in a RawWriter, unless it is a stream in memory."""
    if original is not None and not hasattr(original, "buffer"):
        return GuardedStream(original, None)
    writer = RawWriter(original, raises_on_failure)
    text = io.TextIOWrapper(
        io.BufferedWriter(writer),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=writer.isatty() or not raises_on_failure,
    )
    return GuardedStream(text, writer)


@contextmanager
def guarded() -> Iterator[GuardedStream]:
    """Replace standard output and error by guarded streams, and yield the guarded standard error.

    Inside the block, a failure of standard output raises OutputLost, and one of standard error stops nothing.
    """
    _reserve_standard_descriptors()
    stdout = _wrap_stream(sys.stdout, raises_on_failure=True)
    stderr = _wrap_stream(sys.stderr, raises_on_failure=False)
    with redirect_stdout(stdout.text), redirect_stderr(stderr.text):
        try:
            yield stderr
        finally:
            stderr.text.flush()


def _reserve_standard_descriptors() -> None:
    """Fill the place of any standard descriptor that is closed.

    Otherwise a database's socket would get its number, and with it whatever goes to /dev/stdout.
    """
    descriptor = os.open(os.devnull, os.O_RDONLY)
    while descriptor <= _STANDARD_ERROR:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    os.close(descriptor)


def leads_to(file: str, stream: TextIO) -> bool:
    """Return whether a path names the very file, pipe or terminal that a stream writes to."""
    with suppress(OSError):
        return os.path.samestat(Path(file).stat(), os.fstat(stream.fileno()))
    return False
