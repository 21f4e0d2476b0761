"""Opening a path, bytes, a stream or a message as a seekable stream of uncompressed bytes."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple, cast

from google.protobuf.message import Message

from gstore.core import limits
from gstore.core.blobs import CHUNK_BYTES
from gstore.core.errors import Advice, Error, FormatError
from gstore.core.system import store_files
from gstore.formats import paths, streams, wrong_file_types

Source = str | os.PathLike[str] | bytes | IO[bytes] | Message
HEAD_BYTES = 64 * 1024
FETCH_AGAIN = Advice("fetch or write it again")
_GZIP_MAGIC = b"\x1f\x8b"
_BEST_GZIP_RATIO = 1032


class Opened(NamedTuple):
    """An open source, with its first bytes and its size."""

    stream: IO[bytes]
    head: bytes  # the first HEAD_BYTES
    size: int | None  # None if it is gzipped

    def read(self) -> bytes:
        """Return the rest of the source. Raises first if it is larger than protobuf allows."""
        if self.size is not None:
            check_size(self.size)
        return self.stream.read()


def check_size(size: int) -> None:
    """Raise if a source of this many bytes is larger than protobuf allows."""
    if size > limits.MESSAGE_BYTES:
        raise limits.exceeded(f"it holds more than {limits.MESSAGE_BYTES:,} bytes, which is where protobuf stops")


def name_of(source: Source) -> str:
    """Return what messages call a source."""
    return str(source) if isinstance(source, str | os.PathLike) else "the file"


def path_of(source: Source) -> Path | None:
    """Return the path that a source names, which must exist, or None for a source that is no path."""
    return paths.existing_path(source) if isinstance(source, str | os.PathLike) else None


@contextmanager
def reporting_read_errors(path: Path | None) -> Iterator[None]:
    """Turn what goes wrong while reading into an Error that names the file."""
    label = f"{str(path)!r}: " if path else ""
    try:
        yield
    except Error as error:
        labelled = [replace(fault, message=label + fault.message) for fault in error.faults]
        raise type(error)(*labelled) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        problem = f"{label}the gzip data is cut off or damaged ({error})"
        raise FormatError.of("bad_file", problem, advice=FETCH_AGAIN) from None
    except OSError as error:
        file = error.filename or path
        what = repr(str(file)) if file else "the stream"
        raise FormatError.of("unreadable", f"cannot read {what}: {error.strerror or error}") from error


@contextmanager
def opened(source: Source) -> Iterator[Opened]:
    """Open a source at its start, unpacking it if it is gzipped."""
    with ExitStack() as stack:
        stream = _seekable(source, stack)
        size = stream.seek(0, io.SEEK_END)
        head = _head(stream)
        if not head.startswith(_GZIP_MAGIC):
            yield Opened(stream, head, size)
            return
        unpacked = cast("IO[bytes]", stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb")))
        may_be_too_large = size * _BEST_GZIP_RATIO > limits.MESSAGE_BYTES
        if may_be_too_large:
            _check_unpacked_size(unpacked)
        yield Opened(unpacked, _head(unpacked), size=None)


def _seekable(source: Source, stack: ExitStack) -> IO[bytes]:
    """Return a source as a stream that can be read twice. `stack` closes any file that this opens."""
    if isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        _refuse_database(path)
        file = stack.enter_context(path.open("rb"))
        return file if file.seekable() else _buffered(file)
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, Message):
        return io.BytesIO(source.SerializeToString())
    if getattr(source, "closed", False):
        raise FormatError.of("unreadable", "cannot read the stream: it is closed")
    is_binary_stream = hasattr(source, "read") and isinstance(source.read(0), bytes | None)
    if is_binary_stream:
        return _buffered(source)
    raise FormatError.of("not_a_graph", f"expected a path, bytes, a binary file or a message, not {source!r:.60}")


def _refuse_database(path: Path) -> None:
    """Refuse a database without opening it, since to close it again would drop the locks of any connection."""
    if store_files.is_open_store_file(path):
        raise FormatError.of("not_a_graph", "this is a gstore database, not a graph file")
    if store_files.belongs_to_sqlite(path):
        problem = "this seems to be a SQLite database, or part of one"
        raise FormatError.of("not_a_graph", problem, advice=wrong_file_types.STORE)


def _buffered(stream: IO[bytes]) -> IO[bytes]:
    """Copy a stream into memory, raising as soon as it passes protobuf's limit."""
    buffer = io.BytesIO()
    for chunk in streams.read_chunks(stream, CHUNK_BYTES):
        buffer.write(chunk)
        check_size(buffer.tell())
    return buffer


def _head(stream: IO[bytes]) -> bytes:
    """Return the first HEAD_BYTES of a stream, and rewind it."""
    stream.seek(0)
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    return head


def _check_unpacked_size(stream: IO[bytes]) -> None:
    """Raise if a gzip stream unpacks to more than protobuf allows. Nothing is kept, so a gzip bomb costs no memory."""
    while stream.read(CHUNK_BYTES):
        check_size(stream.tell())
