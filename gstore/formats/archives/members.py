"""Recognising a zip or tar archive by its content, and reading its members in order."""

import stat
import tarfile
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from importlib import import_module
from typing import IO, Any, NamedTuple

from gstore.core import limits
from gstore.core.blobs import CHUNK_BYTES
from gstore.core.errors import Advice, Error, FormatError
from gstore.formats.sources import FETCH_AGAIN

UNPACK_IT = Advice("if you trust it, unpack it yourself and load what is inside")
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# These modules are imported when they are needed, since some Pythons are built without the last two.
_DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
}
_ENCRYPTED = 0x1  # among a zip member's flags
_LONGEST_LINK = 4096


class Kind(Enum):
    """What a member of an archive is."""

    FILE = auto()
    FOLDER = auto()
    SYMBOLIC_LINK = auto()  # whose target is relative to its own folder
    HARD_LINK = auto()  # whose target is relative to the top of the archive
    SPECIAL = auto()


class Member(NamedTuple):
    """A member of an archive. Its chunks must be read before the next member, and never exceed `size`."""

    name: str
    kind: Kind
    size: int
    chunks: Iterator[bytes]
    target: str = ""


def is_archive(stream: IO[bytes]) -> bool:
    """Return whether a seekable stream holds a zip archive, or a tar archive that may be compressed."""
    if _is_zip(stream):
        return True
    try:
        tarfile.TarInfo.frombuf(_decompressed(stream).read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
    except Exception:  # whoever reads it as a graph says what is wrong
        return False
    return True


def members_of(stream: IO[bytes], check_totals: Callable[[int, int], None]) -> Generator[Member, None, None]:
    """Yield an archive's members. A zip archive first gives their number and their total size to `check_totals`."""
    with _reporting_damage():
        yield from _zip_members(stream, check_totals) if _is_zip(stream) else _tar_members(stream)


def _start_of(stream: IO[bytes]) -> bytes:
    """Return the first few bytes of a stream, and rewind it."""
    stream.seek(0)
    start = stream.read(8)
    stream.seek(0)
    return start


def _is_zip(stream: IO[bytes]) -> bool:
    """Return whether a stream starts as a zip archive does."""
    return _start_of(stream).startswith(_ZIP_MAGIC)


def _decompressed(stream: IO[bytes]) -> Any:
    """Return a reader of a stream's plain bytes, from their start."""
    start = _start_of(stream)
    for magic, module in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return import_module(module).open(stream)
    return stream


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turn what the readers of archives raise into a FormatError."""
    try:
        yield
    except Error:
        raise
    except UnicodeDecodeError:
        raise FormatError.of("bad_file", "a name in the archive is not in UTF-8", advice=UNPACK_IT) from None
    except Exception as error:  # damage shows as nearly any error
        problem = f"the archive is cut off or damaged ({error!s:.200})"
        raise FormatError.of("bad_file", problem, advice=FETCH_AGAIN) from None


def _chunks(open_member: Callable[[], Any], size: int) -> Iterator[bytes]:
    """Yield the content of a member, which must have the size that it declares."""
    with _reporting_damage(), open_member() as file:
        while chunk := file.read(CHUNK_BYTES):
            size -= len(chunk)
            yield chunk
        if size:
            raise EOFError("a member is shorter than it claims")


def _zip_members(stream: IO[bytes], check_totals: Callable[[int, int], None]) -> Iterator[Member]:
    """Yield the members of a zip archive."""
    with zipfile.ZipFile(stream, metadata_encoding="utf-8") as archive:  # macOS does not mark its names as UTF-8
        infos = archive.infolist()
        check_totals(len(infos), sum(info.file_size for info in infos))
        for info in infos:
            _check_readable(info)
            name = info.filename.replace("\\", "/")  # as Windows PowerShell writes them
            chunks = _chunks(partial(archive.open, info), info.file_size)
            if name.endswith("/"):
                yield Member(name, Kind.FOLDER, info.file_size, chunks)
            elif not stat.S_ISLNK(info.external_attr >> 16):
                yield Member(name, Kind.FILE, info.file_size, chunks)
            elif info.file_size > _LONGEST_LINK:
                raise ValueError("a link is longer than any path")
            else:
                yield Member(name, Kind.SYMBOLIC_LINK, 0, iter(()), b"".join(chunks).decode())


def _check_readable(info: zipfile.ZipInfo) -> None:
    """Raise if a zip member is encrypted, or is compressed by a method that `zipfile` cannot read in bounded memory."""
    if info.flag_bits & _ENCRYPTED:
        raise FormatError.of("bad_file", "the archive is encrypted", advice=UNPACK_IT)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        problem = f"{info.filename!r} is compressed by another method than deflate"
        raise FormatError.of("bad_file", problem, advice=UNPACK_IT)


class _TarStream:
    """The plain bytes of a tar archive. `tarfile` reads headers whole, whatever size they claim, so this stops it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = _decompressed(stream)
        self.seek = self._stream.seek
        self.tell = self._stream.tell
        self.seekable = self._stream.seekable
        self.allowance = limits.ARCHIVE_HEADER_BYTES  # how much more may be read
        self.last_read = b""

    def read(self, size: int) -> bytes:
        """Read within the allowance."""
        self.allowance -= size
        if size < 0 or self.allowance < 0:
            raise limits.exceeded(f"a header in the archive is longer than {limits.ARCHIVE_HEADER_BYTES:,} bytes")
        data: bytes = self._stream.read(size)
        self.last_read = data
        return data

    def check_end(self) -> None:
        """Raise unless only the end mark and its padding are left. `tarfile` takes any bad header for the end.

        This reads to the end of the compressed data, which is where its checksum is verified.
        """
        has_end_mark = self.last_read == bytes(tarfile.BLOCKSIZE)
        padding = self._stream.read(CHUNK_BYTES)
        if not has_end_mark or padding.strip(b"\0") or self._stream.read(1):
            raise EOFError("it does not end as a tar archive does")


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    """Yield the members of a tar archive, in one pass."""
    plain: Any = _TarStream(stream)
    with tarfile.TarFile(fileobj=plain, encoding="utf-8") as archive:
        while info := archive.next():
            if info.size < 0:
                raise ValueError("a member has a negative size")
            plain.allowance = info.size
            chunks = _chunks(partial(archive.extractfile, info), info.size)
            yield Member(info.name, _kind_of(info), info.size, chunks, info.linkname)
            plain.allowance = limits.ARCHIVE_HEADER_BYTES
            archive.pax_headers = {}  # these would pile up, and be copied into every later member
            info.pax_headers = {}
            info.sparse = None
    plain.check_end()


def _kind_of(info: tarfile.TarInfo) -> Kind:
    """Return what a tar member is."""
    if info.isreg():
        return Kind.FILE
    if info.isdir():
        return Kind.FOLDER
    if info.issym():
        return Kind.SYMBOLIC_LINK
    return Kind.HARD_LINK if info.islnk() else Kind.SPECIAL
