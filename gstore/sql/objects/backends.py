"""The two kinds of place that hold objects: a local folder, and whatever fsspec reaches.

Names are relative, with slashes. A failure is whatever the system or the driver raises.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Protocol

from gstore.core.errors import Advice, FormatError, StoreError
from gstore.core.system import permissions, remote
from gstore.formats.paths import checked_path
from gstore.formats.remote_paths import RemotePath

_FILE_SCHEME = "file://"


class Backend(Protocol):
    """A folder of objects."""

    def create(self) -> None:
        """Make the folder."""

    def make_private(self) -> None:
        """Let only the folder's owner enter it, if the place has such permissions."""

    def write(self, name: str, data: bytes) -> None:
        """Write a new object durably."""

    def read(self, name: str, most_bytes: int) -> bytes:
        """Return an object, or its start if it is longer. Raise FileNotFoundError if it is absent."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each entry of a folder, by its own name."""

    def delete(self, name: str) -> None:
        """Delete an object, which may be gone already."""


class LocalFolder:
    """Objects as files. fsspec will not do here, since it does not sync what it writes."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self) -> None:
        """Make the folder and its parents."""
        self._path.mkdir(parents=True)
        _sync_folder(self._path.parent)

    def make_private(self) -> None:
        """Take all permissions from the folder's group and from other users."""
        permissions.restrict(self._path, permissions.PRIVATE)

    def write(self, name: str, data: bytes) -> None:
        """Write a new file, and sync it and the folders that lead to it."""
        folders = [self._path / folder for folder in reversed(PurePosixPath(name).parents)]
        for folder in folders[1:]:
            folder.mkdir(exist_ok=True)
        with (self._path / name).open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        for folder in folders:
            _sync_folder(folder)

    def read(self, name: str, most_bytes: int) -> bytes:
        """Return the first `most_bytes` of a file."""
        with (self._path / name).open("rb") as file:
            return file.read(most_bytes)

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each entry of a folder."""
        found = {}
        for entry in (self._path / folder).iterdir():
            with suppress(FileNotFoundError):  # another collection has just deleted it
                found[entry.name] = entry.stat().st_size
        return found

    def delete(self, name: str) -> None:
        """Delete a file."""
        (self._path / name).unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Make a folder's entries durable."""
    if sys.platform == "win32":  # which cannot open a folder, and needs no such step
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RemoteFolder:
    """Objects under a URL."""

    def __init__(self, url: str) -> None:
        self._url = url

    def _locate(self, name: str) -> RemotePath:
        """Return the path of a name. Its file system is looked up each time, since a fork cannot inherit one."""
        try:
            folder = RemotePath.of(self._url)
        except StoreError as error:
            if error.kind == "missing_extra":
                raise
            raise ConnectionError(str(error)) from None  # some drivers connect at once
        return folder / name if name else folder

    def create(self) -> None:
        """Do nothing, since `write` makes any folder that is needed."""

    def make_private(self) -> None:
        """Do nothing, since the permissions are the bucket's own."""

    def write(self, name: str, data: bytes) -> None:
        """Upload an object."""
        path = self._locate(name)
        path.parent.make_folder()
        path.write(data)

    def read(self, name: str, most_bytes: int) -> bytes:
        """Download the first `most_bytes` of an object."""
        return self._locate(name).read(most_bytes)

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each entry of a folder."""
        return {name: entry.size for name, entry in self._locate(folder).listing().items()}

    def delete(self, name: str) -> None:
        """Delete an object. fsspec's `rm` would take many, but it reads paths as patterns, and hides S3's refusals."""
        self._locate(name).remove()


def backend_for(location: str, folder: str) -> Backend:
    """Return the folder of this name at a location that `checked_location` gave."""
    return RemoteFolder(f"{location}/{folder}") if remote.is_url(location) else LocalFolder(Path(location, folder))


def checked_location(given: str | os.PathLike[str]) -> str:
    """Return a URL or a folder as a store records it, so that it means the same to every process."""
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise FormatError.of("bad_name", f"the weights need a URL or a folder, not {name!r:.80}")
    name = name.strip()
    if name.startswith(_FILE_SCHEME) or not remote.is_url(name):
        folder = checked_path(name.removeprefix(_FILE_SCHEME))
        return os.path.abspath(os.path.expanduser(folder))  # noqa: PTH100, PTH111
    has_password = remote.shown(name).count(":") < name.count(":")  # a user alone has no colon, and may stay
    if has_password or "?" in name:
        problem = "the weights' URL holds a password or a query, which every reader of the store would see"
        raise FormatError.of("bad_name", problem, advice=Advice("give the credentials to fsspec, as in AWS_PROFILE"))
    return name if name.endswith("://") else name.rstrip("/")
