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
from gstore.core.system.staging import new_name, staging_in
from gstore.formats import streams
from gstore.formats.copies import Copies
from gstore.formats.folders import SAVED_MODEL_FILES
from gstore.formats.remote_paths import Place, RemotePath, place_of

NOT_A_FOLDER = "a SavedModel is a folder, and that is a file"
NOT_A_MODEL = "the folder is neither empty nor a SavedModel"
_DESCRIPTOR_PATH = re.compile(r"(?:/dev|(?P<process>/proc/[0-9]+)(?:/task/[0-9]+)?)/fd/(?P<number>[0-9]{1,9})")
_MOST_LINKS = 40  # where Linux stops following them
_GZIP_LEVEL = 6
_HEADER_BYTES = 100  # enough to tell a SQLite file by
_WOULD_OVERWRITE_DATABASE = (
    "that would overwrite a gstore database, another SQLite database, or a file that goes with one"
)


class _Descriptor(NamedTuple):
    """An open file descriptor that a path such as /dev/fd/3 names."""

    number: int
    is_ours: bool  # and not another process's


def destination_of(given: str | os.PathLike[str]) -> Place:
    """Return the path or the URL that a user named to write to."""
    place = place_of(given)
    if isinstance(place, RemotePath) and place.is_web:
        problem = f"cannot write {str(place)!r}: a web address can only be read"
        raise FormatError.of("unwritable", problem, advice=Advice("name the bucket, as in s3://bucket/model"))
    if isinstance(place, RemotePath) and place.has_query:
        problem = f"cannot write {str(place)!r}: its query would become a part of the name"
        raise FormatError.of("unwritable", problem, advice=Advice("leave it out, and give the credentials to fsspec"))
    return place


def is_stream(path: Place) -> bool:
    """Return whether the path names an open descriptor, a pipe or a device."""
    if isinstance(path, RemotePath):
        return False
    with reporting_write_errors(path):
        if path.is_dir():
            return False
        is_special = path.exists() and not path.is_file()
        return is_special or _descriptor_named_by(path) is not None


def check_file(path: Place) -> None:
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
            raise OSError(NOT_A_FOLDER)
        is_saved_model = any((path / name).is_file() for name in SAVED_MODEL_FILES)
        if not is_saved_model and any(path.iterdir()):
            raise OSError(NOT_A_MODEL)
        for file in _files_under(path):
            if store_files.belongs_to_sqlite(file):
                raise OSError(f"{_WOULD_OVERWRITE_DATABASE}: {str(file)!r}")


def check_destination(path: Place) -> None:
    """Raise if nothing may be written here, be it a file or a folder."""
    with reporting_write_errors(path):
        _check_destination(path)


def _check_destination(path: Place) -> None:
    """Raise OSError if the path is unreachable, lies below a file, or belongs to a SQLite database."""
    if isinstance(path, RemotePath):
        entry = path.entry()
        if entry and entry.size and store_files.starts_as_sqlite_data(path.read(min(entry.size, _HEADER_BYTES))):
            raise OSError(_WOULD_OVERWRITE_DATABASE)
        if entry is None and (file := _file_above(path)):
            raise OSError(f"{str(file)!r} is no folder")
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # raises for a loop of links, a name that is too long, or a folder that cannot be searched
    _check_can_be_folder(path.parent)
    try:
        if store_files.belongs_to_sqlite(path):
            raise OSError(_WOULD_OVERWRITE_DATABASE)
    except PermissionError as error:
        raise OSError(f"{error.filename!r} cannot be read, so it may be a database") from error


def _file_above(url: RemotePath) -> RemotePath | None:
    """Return the file that stands where a folder above a URL should be, if any. Some servers would replace it."""
    place = url.parent
    with suppress(OSError):  # a user may have rights only further down
        while place.name:
            if entry := place.entry():
                holds_data = entry.type == "file" and entry.size > 0  # some tools mark a folder by an empty object
                return place if holds_data else None
            place = place.parent
    return None


def _check_can_be_folder(path: Path) -> None:
    """Raise OSError if a file or a broken link is where this folder, or one above it, should be.

    Nor is a folder made for a ~ that no shell has expanded.
    """
    if str(path).startswith("~") and not os.path.lexists(path.parts[0]):
        raise OSError(f"there is no folder {path.parts[0]!r}; write out the home folder's path")
    nearest = next(filter(os.path.lexists, (path, *path.parents)), path)
    if not nearest.is_dir():
        raise OSError(f"{str(nearest)!r} is no folder")


def make_folder(path: Path) -> None:
    """Make a folder and those above it, unless they exist. Raises OSError if one would take a database's name."""
    _check_can_be_folder(path)
    for folder in (path, *path.parents):
        if not folder.exists() and store_files.belongs_to_sqlite(folder):
            raise OSError(_WOULD_OVERWRITE_DATABASE)
    path.mkdir(parents=True, exist_ok=True)


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield every file under a folder, at any depth. Raises if a subfolder cannot be listed."""

    def fail(error: OSError) -> None:
        """Raise the error, which `os.walk` would otherwise ignore."""
        raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        yield from (Path(parent, name) for name in names)


def write_file(path: Place, data: Iterable[bytes]) -> None:
    """Write to whatever the path or URL names, making missing folders. A name that ends in .gz compresses."""
    write_as_is(path, _compressed_if_gz(path, data))


def write_as_is(path: Place, data: Iterable[bytes]) -> None:
    """Write as `write_file` does, whatever the name ends in."""
    if isinstance(path, RemotePath):
        _upload_file(path, data)
        return
    if is_stream(path):
        with reporting_write_errors(path), _opened_in_place(path) as stream:
            _send(stream, data)
        return
    check_file(path)
    with reporting_write_errors(path):
        make_folder(path.parent)
    target = Path(os.path.realpath(path))
    with reporting_write_errors(path), staging_in(target.parent) as staging:
        write_new_file(staging.new / target.name, data)
        if target.exists():
            copy_permissions(target, staging.new / target.name)
        staging.move_file(target.name)


def _upload_file(url: RemotePath, data: Iterable[bytes]) -> None:
    """Write the chunks to a temporary file, so that an error in them changes nothing, and upload that."""
    check_file(url)
    with reporting_write_errors(url), Copies() as copies:
        local = copies.new_folder() / "upload"
        with local.open("wb") as file:
            file.writelines(data)
        url.replace_with(local, temporary_name=new_name())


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


def _compressed_if_gz(path: Place, data: Iterable[bytes]) -> Iterable[bytes]:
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
def reporting_write_errors(path: Place | None) -> Iterator[None]:
    """Turn an OSError into an Error that names the path, or else the stream."""
    try:
        yield
    except OSError as error:
        label = "to the stream" if path is None else repr(str(path))
        raise FormatError.of("unwritable", f"cannot write {label}: {error.strerror or error}") from error
