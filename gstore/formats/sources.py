"""Opening whatever a user hands us as a stream of unpacked bytes."""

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

from gstore import limits
from gstore.errors import Error, FormatError, NotFoundError
from gstore.formats import paths, streams
from gstore.system import store_files

Source = str | os.PathLike[str] | bytes | IO[bytes] | Message
HEAD_BYTES = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_BEST_GZIP_RATIO = 1032


class Opened(NamedTuple):
    stream: IO[bytes]
    head: bytes
    size: int | None  # None if it is gzipped

    def read(self) -> bytes:
        check_size(self.size or 0)
        return self.stream.read()


def check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise limits.exceeded(f"it holds more than {limits.MESSAGE_BYTES:,} bytes, which is where protobuf stops")


def path_of(source: Source) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fsdecode(source)
    if not paths.is_spellable(name):
        paths.refuse_password(name, "file")
        raise _no_file(name, "; no file's name can hold such characters")
    path = paths.checked_path(name)
    try:
        path.stat()
    except FileNotFoundError:
        is_checkpoint = os.path.lexists(f"{path}.meta")
        advice = f"; this checkpoint's graph is in {f'{path}.meta'!r}" if is_checkpoint else ""
        raise _no_file(str(path), advice) from None
    except OSError as error:
        raise _no_file(str(path), f" within reach: {error.strerror}") from None
    return path


def _no_file(name: str, detail: str) -> NotFoundError:
    return NotFoundError.of("no_file", f"there is no file {name[:300]!r}{detail}")


@contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Turn what goes wrong while reading into an Error that names the file."""
    label = f"{str(path)!r}: " if path else ""
    try:
        yield
    except Error as error:
        raise type(error)(*(replace(fault, message=label + fault.message) for fault in error.faults)) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError.of("bad_file", f"{label}the gzip data is cut off or damaged ({error})") from None
    except OSError as error:
        file = error.filename or path
        what = repr(str(file)) if file else "the stream"
        raise FormatError.of("unreadable", f"cannot read {what}: {error.strerror or error}") from error


@contextmanager
def opened(source: Source) -> Iterator[Opened]:
    with ExitStack() as stack:
        stream: IO[bytes]
        if isinstance(source, str | os.PathLike):
            path = Path(os.fsdecode(source))
            _refuse_database(path)
            stream = stack.enter_context(path.open("rb"))
            stream = stream if stream.seekable() else _buffered(stream)
        elif isinstance(source, bytes | bytearray | memoryview):
            stream = io.BytesIO(source)
        elif isinstance(source, Message):
            stream = io.BytesIO(source.SerializeToString())
        elif getattr(source, "closed", False):
            raise FormatError.of("unreadable", "cannot read the stream: it is closed")
        elif hasattr(source, "read") and isinstance(source.read(0), bytes | None):
            stream = _buffered(source)
        else:
            raise FormatError.of(
                "not_a_graph", f"expected a path, bytes, a binary file or a message, not {source!r:.60}"
            )
        size: int | None = stream.seek(0, io.SEEK_END)
        if _head(stream).startswith(_GZIP_MAGIC):
            stream = cast("IO[bytes]", stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb")))
            if (size or 0) * _BEST_GZIP_RATIO > limits.MESSAGE_BYTES:
                _measure(stream)
            size = None
        yield Opened(stream, _head(stream), size)


def _refuse_database(path: Path) -> None:
    """This comes before the file is opened, since to close it again would drop the locks of any connection."""
    if store_files.is_one(path):
        raise FormatError.of("not_a_graph", "this is a gstore database, not a graph file")
    if store_files.belongs_to_sqlite(path):
        advice = "if it is a store, open it with gstore.open() or --store"
        raise FormatError.of("not_a_graph", f"this seems to be a SQLite database, or part of one: {advice}")


def _buffered(stream: IO[bytes]) -> IO[bytes]:
    buffer = io.BytesIO()
    for chunk in streams.read_chunks(stream, 1 << 24):
        buffer.write(chunk)
        check_size(buffer.tell())
    return buffer


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    return head


def _measure(stream: IO[bytes]) -> None:
    """Unpack once without keeping anything, so that a gzip bomb costs no memory."""
    while stream.read(1 << 22):
        check_size(stream.tell())
