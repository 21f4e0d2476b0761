"""Standard output and error, which may be full, closed or non-blocking."""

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
    """Standard output took no more. It is no OSError, so that nothing mistakes it for trouble with a file."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"cannot write to standard output: {cause.strerror or cause}")
        self.reader_left = isinstance(cause, BrokenPipeError)


class Outlet(io.RawIOBase):
    """Writes everything that it is given. Once that has failed it drops the rest, so a failure is met only once."""

    def __init__(self, original: TextIO | None, essential: bool) -> None:
        self.given_up = False
        self._essential = essential
        self._stream: IO[bytes] | None = None
        if original is not None and not original.closed:
            with suppress(OSError):
                original.flush()
            # Bytes left in Python's own buffer would fail again at exit.
            self._stream = getattr(original.buffer, "raw", original.buffer)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        return self._open_stream().fileno()

    def write(self, data: Any) -> int:
        if self.given_up:
            return len(data)
        try:
            streams.write_all(self._open_stream(), data)
        except OSError as error:
            self.given_up = True
            if self._essential:
                raise OutputLost(error) from error
        except KeyboardInterrupt:
            self.given_up = self._essential  # results stop at once, but there is a remark still to make
            raise
        return len(data)

    def _open_stream(self) -> IO[bytes]:
        if self._stream is None:
            raise OSError(errno.EBADF, "it is closed")
        return self._stream


class Guarded(NamedTuple):
    text: TextIO
    outlet: Outlet | None  # None for a stream in memory, such as a StringIO


def _guard(original: TextIO | None, essential: bool) -> Guarded:
    if original is not None and not hasattr(original, "buffer"):
        return Guarded(original, None)
    outlet = Outlet(original, essential)
    text = io.TextIOWrapper(
        io.BufferedWriter(outlet),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=outlet.isatty() or not essential,
    )
    return Guarded(text, outlet)


@contextmanager
def guarded() -> Iterator[Guarded]:
    """Guard both streams, and yield standard error.

    Inside the block, a failure of standard output raises OutputLost, and one of standard error stops nothing.
    """
    _reserve_standard_descriptors()
    results = _guard(sys.stdout, essential=True)
    remarks = _guard(sys.stderr, essential=False)
    with redirect_stdout(results.text), redirect_stderr(remarks.text):
        try:
            yield remarks
        finally:
            remarks.text.flush()


def _reserve_standard_descriptors() -> None:
    """Fill the place of any standard descriptor that is closed.

    Otherwise a database's socket would get its number, and with it whatever goes to /dev/stdout.
    """
    descriptor = os.open(os.devnull, os.O_RDONLY)
    while descriptor <= _STANDARD_ERROR:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    os.close(descriptor)


def leads_to(file: str, stream: TextIO) -> bool:
    """Whether what is written to the file would be mixed with what is written to the stream."""
    with suppress(OSError):
        return os.path.samestat(Path(file).stat(), os.fstat(stream.fileno()))
    return False
