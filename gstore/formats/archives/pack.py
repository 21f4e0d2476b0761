"""Packing a folder as a zip or tar archive. Members get no times or owners, so equal files give equal bytes."""

import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gstore.core.blobs import CHUNK_BYTES
from gstore.core.reporting import report
from gstore.core.system import descriptors
from gstore.core.system.lazy import LazyModule
from gstore.formats.streams import Sink

_FILE_MODE = 0o644
_FOLDER_MODE = 0o755
_DOS_FOLDER = 0x10  # among a zip member's attributes
_WITH_GZIP_HEADER = 16 + zlib.MAX_WBITS
_COMPRESSORS: dict[tuple[str, ...], Callable[[], Any]] = {
    (".tar.gz", ".tgz"): lambda: zlib.compressobj(wbits=_WITH_GZIP_HEADER),
    (".tar.bz2", ".tbz2", ".tbz"): lambda: LazyModule("bz2").BZ2Compressor(),
    (".tar.xz", ".txz"): lambda: LazyModule("lzma").LZMACompressor(),
}


class _Entry(NamedTuple):
    """A file or a folder to pack."""

    name: str
    is_folder: bool
    size: int
    chunks: Iterator[bytes]


def packed(folder: Path, name: str) -> Iterator[bytes]:
    """Yield the chunks of an archive of what a folder holds, of the kind that the ending of `name` stands for."""
    name = name.lower()
    entries = _entries(folder)
    if name.endswith(".zip"):
        return _zip(entries)
    for endings, new_compressor in _COMPRESSORS.items():
        if name.endswith(endings):
            return _compressed(_tar(entries), new_compressor())
    return _tar(entries)


def _entries(folder: Path) -> Iterator[_Entry]:
    """Yield everything under a folder in order, and report progress as the files are read."""
    sizes = {path: 0 if path.is_dir() else path.stat().st_size for path in sorted(folder.rglob("*"))}
    total = sum(sizes.values())
    done = 0

    def chunks_of(file: Path) -> Iterator[bytes]:
        """Yield a file's content."""
        nonlocal done
        for chunk in descriptors.read_chunks(file, CHUNK_BYTES):
            yield chunk
            done += len(chunk)
            report("Packing", done, total)

    for path, size in sizes.items():
        chunks = chunks_of(path) if size else iter(())
        yield _Entry(path.relative_to(folder).as_posix(), path.is_dir(), size, chunks)


def _zip(entries: Iterator[_Entry]) -> Iterator[bytes]:
    """Yield the chunks of a zip archive."""
    sink = Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for entry in entries:
            info = zipfile.ZipInfo(entry.name + "/" * entry.is_folder)
            info.compress_type = zipfile.ZIP_DEFLATED
            info.file_size = entry.size  # by which zipfile knows whether it needs 64 bits
            if entry.is_folder:
                info.external_attr = (stat.S_IFDIR | _FOLDER_MODE) << 16 | _DOS_FOLDER
            else:
                info.external_attr = (stat.S_IFREG | _FILE_MODE) << 16
            with archive.open(info, "w") as member:
                for chunk in entry.chunks:
                    member.write(chunk)
                    yield from sink.take()
    yield from sink.take()


def _tar(entries: Iterator[_Entry]) -> Iterator[bytes]:
    """Yield the chunks of a tar archive."""
    for entry in entries:
        info = tarfile.TarInfo(entry.name)
        info.size = entry.size
        info.type = tarfile.DIRTYPE if entry.is_folder else tarfile.REGTYPE
        info.mode = _FOLDER_MODE if entry.is_folder else _FILE_MODE
        yield info.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield from entry.chunks
        yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)  # the end mark


def _compressed(chunks: Iterator[bytes], compressor: Any) -> Iterator[bytes]:
    """Yield the chunks as a compressor gives them."""
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
