"""Opening a path, a URL, bytes, a stream or a message as a seekable stream of uncompressed bytes."""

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
from gstore.formats import folders, paths, remote_paths, streams, wrong_file_types
from gstore.formats.copies import Copies, require_room
from gstore.formats.remote_paths import Place, Progress, RemotePath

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
    return paths.shown(source) if isinstance(source, str | os.PathLike) else "the file"


def place_of(source: Source) -> Place | None:
    """Return the URL or the path that a source names, or None for a source that is neither. A path must exist."""
    if not isinstance(source, str | os.PathLike):
        return None
    place = remote_paths.place_of(source) if paths.is_url(source) else source
    return place if isinstance(place, RemotePath) else paths.existing_path(place)


def place_for_copy(url: RemotePath, copies: Copies) -> Path:
    """Return a path with the same name as a URL in a new temporary folder, which messages will call by that URL."""
    is_usable = url.name and not folders.leads_out_anywhere(url.name) and limits.text_problem(url.name, 255) is None
    local = copies.new_folder() / (url.name if is_usable else "download")
    copies.name(local.parent, str(url.parent))
    copies.name(local, str(url).removesuffix("/"))
    return local


def download(url: RemotePath, local: Path) -> None:
    """Fetch one file. Raises NotFoundError if it is not there."""
    entry = None if url.is_web else url.entry()
    if entry and entry.is_folder:
        raise OSError("it is a folder")
    require_room(local.parent, entry.size if entry else 0)
    try:
        url.download(local, Progress(f"Fetching {url}"))
    except FileNotFoundError:
        raise paths.no_file(str(url)) from None


@contextmanager
def reading(source: Source) -> Iterator[Opened]:
    """Open a source that is one file, and name it in whatever goes wrong in the block. A URL is fetched first."""
    place = place_of(source)
    with reporting_read_errors(place), Copies() as copies:
        if isinstance(place, RemotePath):
            source = place_for_copy(place, copies)
            download(place, source)
        with opened(place if isinstance(place, Path) else source) as file:
            yield file


@contextmanager
def reporting_read_errors(path: Place | None) -> Iterator[None]:
    """Turn what goes wrong while reading into an Error that names the file."""
    label = f"{str(path)!r}: " if path else ""
    try:
        yield
    except Error as error:
        if error.kind == "no_file" and isinstance(path, RemotePath):  # which names it already
            raise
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
    with seekable(source) as stream, decompressed(stream) as file:
        yield file


@contextmanager
def seekable(source: Source) -> Iterator[IO[bytes]]:
    """Open a source as a stream of its bytes as they are, which can be read twice."""
    with ExitStack() as stack:
        yield _seekable(source, stack)


@contextmanager
def decompressed(stream: IO[bytes]) -> Iterator[Opened]:
    """Open a seekable stream at its start, unpacking it if it is gzipped."""
    size = stream.seek(0, io.SEEK_END)
    head = head_of(stream)
    if not head.startswith(_GZIP_MAGIC):
        yield Opened(stream, head, size)
        return
    with cast("IO[bytes]", gzip.GzipFile(fileobj=stream, mode="rb")) as unpacked:
        may_be_too_large = size * _BEST_GZIP_RATIO > limits.MESSAGE_BYTES
        if may_be_too_large:
            _check_unpacked_size(unpacked)
        yield Opened(unpacked, head_of(unpacked), size=None)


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


def head_of(stream: IO[bytes]) -> bytes:
    """Return the first HEAD_BYTES of a stream, and rewind it."""
    stream.seek(0)
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    return head


def _check_unpacked_size(stream: IO[bytes]) -> None:
    """Raise if a gzip stream unpacks to more than protobuf allows. Nothing is kept, so a gzip bomb costs no memory."""
    while stream.read(CHUNK_BYTES):
        check_size(stream.tell())
