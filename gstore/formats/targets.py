"""Writing output to files and streams. A file is replaced whole or not at all; a stream is written in place."""

import gzip
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from gstore.core.errors import Advice, FormatError
from gstore.core.system import store_files
from gstore.core.system.permissions import copy_permissions, count_shared_permissions
from gstore.core.system.staging import staging_in
from gstore.formats import streams
from gstore.formats.folders import SAVED_MODEL_FILES

_DESCRIPTOR_PATH = re.compile(r"(?:/dev|(?P<process>/proc/[0-9]+)(?:/task/[0-9]+)?)/fd/(?P<number>[0-9]{1,9})")
_MOST_LINKS = 40  # where Linux stops following them
_GZIP_LEVEL = 6
_WOULD_OVERWRITE_DATABASE = (
    "that would overwrite a gstore database, another SQLite database, or a file that goes with one"
)


class _Descriptor(NamedTuple):
    """An open file descriptor that a path such as /dev/fd/3 names."""

    number: int
    is_ours: bool  # and not another process's


def is_stream(path: Path) -> bool:
    """Return whether the path names an open descriptor, a pipe or a device."""
    with reporting_write_errors(path):
        if path.is_dir():
            return False
        is_special = path.exists() and not path.is_file()
        return is_special or _descriptor_named_by(path) is not None


def check_file(path: Path) -> None:
    """Raise unless a file may be written here."""
    with reporting_write_errors(path):
        _check_destination(path)
        if path.is_dir():
            raise OSError("it is a folder")


def check_folder(path: Path) -> None:
    """Raise unless a SavedModel may be written here."""
    with reporting_write_errors(path):
        _check_destination(path)
        if not path.exists():
            return
        if not path.is_dir():
            raise OSError("a SavedModel is a folder, and that is a file")
        is_saved_model = any((path / name).is_file() for name in SAVED_MODEL_FILES)
        if not is_saved_model and any(path.iterdir()):
            raise OSError("the folder is neither empty nor a SavedModel")
        for file in _files_under(path):
            if store_files.belongs_to_sqlite(file):
                raise OSError(f"{_WOULD_OVERWRITE_DATABASE}: {str(file)!r}")


def check_destination(path: Path) -> None:
    """Raise if nothing may be written here, be it a file or a folder."""
    with reporting_write_errors(path):
        _check_destination(path)


def _check_destination(path: Path) -> None:
    """Raise OSError if the path is unreachable, lacks its folder, or belongs to a SQLite database."""
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # raises for a loop of links, a name that is too long, or a folder that cannot be searched
    if not path.parent.is_dir():
        raise OSError(f"there is no folder {str(path.parent)!r}")
    try:
        if store_files.belongs_to_sqlite(path):
            raise OSError(_WOULD_OVERWRITE_DATABASE)
    except PermissionError as error:
        raise OSError(f"{error.filename!r} cannot be read, so it may be a database") from error


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield every file under a folder, at any depth. Raises if a subfolder cannot be listed."""

    def fail(error: OSError) -> None:
        """Raise the error, which `os.walk` would otherwise ignore."""
        raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        yield from (Path(parent, name) for name in names)


def write_file(path: Path, data: Iterable[bytes]) -> None:
    """Write to whatever the path names. A name that ends in .gz compresses."""
    if is_stream(path):
        with reporting_write_errors(path), _opened_in_place(path) as stream:
            _send(stream, _compressed_if_gz(path, data))
        return
    check_file(path)
    target = Path(os.path.realpath(path))
    with reporting_write_errors(path), staging_in(target.parent) as staging:
        write_new_file(staging.new / target.name, _compressed_if_gz(path, data))
        if target.exists():
            copy_permissions(target, staging.new / target.name)
        staging.move_file(target.name)


def write_files(files: Mapping[Path, Iterable[bytes]], outdated: Collection[Path]) -> None:
    """Write files of one folder that belong together, and remove the outdated ones.

    Old and new files are never mixed, and the first file is there only while all the others are.
    """
    replaced = list(dict.fromkeys([*files, *outdated]))
    for path in replaced:
        check_file(path)
    first = replaced[0]
    with reporting_write_errors(first), staging_in(first.parent) as staging:
        most_private = min(filter(Path.exists, replaced), key=count_shared_permissions, default=None)
        for path, data in files.items():
            write_new_file(staging.new / path.name, _compressed_if_gz(path, data))
            old = path if path.exists() else most_private
            if old:
                copy_permissions(old, staging.new / path.name)
        staging.move_together(path.name for path in replaced)


def _compressed_if_gz(path: Path, data: Iterable[bytes]) -> Iterable[bytes]:
    """Return the chunks gzipped if the path ends in .gz, or else as they are."""
    return _compressed(data) if path.suffix == ".gz" else data


def write_stream(stream: IO[bytes], data: Iterable[bytes]) -> None:
    """Write the chunks to a binary stream and flush it, leaving it open."""
    with reporting_write_errors(None):
        try:
            stream.write(b"")
        except TypeError:
            advice = Advice("give a binary one, such as sys.stdout.buffer")
            raise FormatError.of("unwritable", "cannot write to the stream: it takes text", advice=advice) from None
        except ValueError:
            raise OSError("it is closed, or not open for writing") from None
        _send(stream, data)


def write_new_file(path: Path, data: Iterable[bytes]) -> None:
    """Write the chunks straight to a file, and sync it to disk."""
    with path.open("wb") as file:
        file.writelines(data)
        file.flush()
        os.fsync(file.fileno())


def _send(stream: IO[bytes], data: Iterable[bytes]) -> None:
    """Write every chunk to a stream and flush it, unless the stream leads to a database."""
    descriptor = streams.descriptor_of(stream)
    if descriptor is not None:
        _refuse_open_database(Path(f"/dev/fd/{descriptor}"))
    for chunk in data:
        streams.write_all(stream, chunk)
    streams.flush(stream)


def _refuse_open_database(path: Path) -> None:
    """Raise OSError if a stream's path leads to a SQLite database, or to a file that goes with one."""
    with suppress(PermissionError):  # a process may be handed a log that it cannot read
        if store_files.belongs_to_sqlite(path):
            raise OSError(_WOULD_OVERWRITE_DATABASE)


def _opened_in_place(path: Path) -> IO[bytes]:
    """Open a stream's path. Our own descriptor is used as it is, which keeps its position and works for a socket."""
    _refuse_open_database(path)
    descriptor = _descriptor_named_by(path)
    if descriptor is not None and descriptor.is_ours:
        return io.FileIO(descriptor.number, "w", closefd=False)
    return path.open("ab", buffering=0)


def _descriptor_named_by(path: Path) -> _Descriptor | None:
    """Return the descriptor that a path leads to, or None.

    Links are followed one at a time, since the descriptor's own link leads on to a mere file name.
    """
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        named = _DESCRIPTOR_PATH.fullmatch(str(path))
        if named:
            is_ours = named["process"] in (None, os.path.realpath("/proc/self"))
            return _Descriptor(int(named["number"]), is_ours)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _compressed(data: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the chunks gzipped, with no name or time in the header, so that equal data gives equal bytes."""
    packed = io.BytesIO()
    with gzip.GzipFile(filename="", mode="wb", compresslevel=_GZIP_LEVEL, fileobj=packed, mtime=0) as packer:
        for chunk in data:
            packer.write(chunk)
            yield packed.getvalue()
            packed.seek(0)
            packed.truncate()
    yield packed.getvalue()


@contextmanager
def reporting_write_errors(path: Path | None) -> Iterator[None]:
    """Turn an OSError into an Error that names the path, or else the stream."""
    try:
        yield
    except OSError as error:
        label = "to the stream" if path is None else repr(str(path))
        raise FormatError.of("unwritable", f"cannot write {label}: {error.strerror or error}") from error
