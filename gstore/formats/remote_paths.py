"""A file or folder behind a URL, with the few operations that loads, exports and stored weights need."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

from gstore.core.errors import FormatError
from gstore.core.reporting import report
from gstore.core.system import remote
from gstore.formats import paths

# Of what the drivers tell about a file, these change when it is written and not when it is read.
_SIGNS_OF_CHANGE = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "modify", "created")
_S3_PART_BYTES = 2**23
_S3_PARTS_AT_ONCE = 4
_S3_MOST_PARTS = 9000  # of one upload, where S3 allows 10,000


class Entry(NamedTuple):
    """What a listing says about a file or a folder."""

    type: str  # "file", "directory", or another of fsspec's words
    size: int = 0
    stamp: tuple[object, ...] = ()  # which changes when a file is written

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder, or in a bucket a prefix."""
        return self.type == "directory"

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        """Convert what fsspec tells about a path."""
        if info["type"] == "directory":
            return cls("directory")
        return cls(info["type"], int(info.get("size") or 0), tuple(map(info.get, _SIGNS_OF_CHANGE)))


class Progress:
    """The progress of a transfer of one or more files."""

    def __init__(self, stage: str, total: int | None = None) -> None:
        self._stage = stage
        self._total = total
        self._done = 0

    @contextmanager
    def of_file(self, local: Path) -> Iterator[Any]:
        """Yield the callback that fsspec takes for the transfer from or to a local file."""
        from fsspec.callbacks import Callback  # noqa: PLC0415  (needs the extra `remote`)

        def announce(size: int | None, value: int, **_: object) -> None:
            """Report how far the whole transfer has come."""
            report(self._stage, self._done + value, self._total or size)

        announce(None, 0)
        yield Callback(hooks={"report": announce})
        size = local.stat().st_size
        announce(size, size)
        self._done += size


@dataclass(frozen=True, repr=False)
class RemotePath:
    """A path in one of fsspec's file systems. It prints without secrets, and so do the OSErrors that it raises."""

    _url: str  # as the user gave it, which may be the URL of another path nearby
    _filesystem: Any
    _path: str
    _shown: str

    @classmethod
    def of(cls, url: str) -> Self:
        """Return the path that a URL names."""
        filesystem, path = remote.filesystem(url)
        return cls(url, filesystem, path, remote.shown(url))

    def with_own_connection(self) -> Self:
        """Return the same path for another thread, since not every driver can be shared."""
        filesystem, _ = remote.filesystem(self._url, skip_instance_cache=True)
        return replace(self, _filesystem=filesystem)

    def __str__(self) -> str:
        return self._shown

    def __repr__(self) -> str:
        return f"<RemotePath {self._shown!r}>"

    @property
    def is_web(self) -> bool:
        """Whether this is an HTTP address, which can only be read, and has no folders to list."""
        return self._path.startswith(("http://", "https://"))

    @property
    def has_query(self) -> bool:
        """Whether the path ends in a query, which a bucket would take for a part of the name."""
        return remote.shown(self._path) != self._path

    @property
    def _has_real_folders(self) -> bool:
        """Whether folders must be made. In fsspec a bucket's paths have no root, and to make one may make a bucket."""
        return self._path.startswith("/")

    @property
    def name(self) -> str:
        """The last name in the path."""
        return PurePosixPath(remote.shown(self._path)).name

    @property
    def suffix(self) -> str:
        """The ending of the name."""
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        """The folder above. A web address keeps its query, which may give access to the whole folder."""
        shown = self._shown.rstrip("/").removesuffix(f"/{self.name}")
        return replace(self, _path=self._changed_path(posixpath.dirname), _shown=shown)

    def __truediv__(self, relative: str) -> Self:
        added = quote(relative) if self.is_web else relative
        shown = f"{self._shown.removesuffix('/')}/{relative}"
        return replace(self, _path=self._changed_path(lambda path: posixpath.join(path, added)), _shown=shown)

    def _changed_path(self, change: Callable[[str], str]) -> str:
        """Return the path with a change, which leaves the host and the query of a web address alone."""
        if not self.is_web:
            return change(self._path.rstrip("/") or self._path)
        address = urlsplit(self._path)
        return address._replace(path=change(address.path)).geturl()

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        """Yield the file system, and turn whatever its driver raises into an OSError without secrets."""
        try:
            yield self._filesystem
        except Exception as error:
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(remote.cause_of(error, self._url)) from None

    def entry(self) -> Entry | None:
        """Return what is at the path, or None if nothing is."""
        with suppress(FileNotFoundError), self._calling() as filesystem:
            filesystem.invalidate_cache()
            return Entry.of(filesystem.info(self._path))
        return None

    def exists(self) -> bool:
        """Return whether anything is at the path."""
        return self.entry() is not None

    def is_dir(self) -> bool:
        """Return whether the path is a folder."""
        entry = None if self.is_web else self.entry()
        return entry is not None and entry.is_folder

    def listing(self) -> dict[str, Entry]:
        """Return a folder's entries by name. A folder that does not exist has none."""
        with suppress(FileNotFoundError), self._calling() as filesystem:
            filesystem.invalidate_cache()
            infos = {info["name"].strip("/"): info for info in filesystem.ls(self._path, detail=True)}
            infos.pop(self._path.strip("/"), None)  # the empty object by which some tools mark a folder
            return {posixpath.basename(path): Entry.of(info) for path, info in sorted(infos.items())}
        return {}

    def tree(self, is_wanted: Callable[[str], bool] = bool) -> dict[str, Entry]:
        """Return the files and empty folders under a folder by relative path, for the wanted names at its top."""
        found = {}
        pending = [(name, entry) for name, entry in self.listing().items() if is_wanted(name)]
        while pending:
            relative, entry = pending.pop()
            if posixpath.basename(relative) in (".", ".."):  # which a bucket allows
                raise FormatError.of("outside_path", f"the path {relative!r} leads out of the model's folder")
            inside = (self / relative).listing() if entry.is_folder else {}
            pending += [(f"{relative}/{name}", each) for name, each in inside.items()]
            if not inside:
                found[relative] = entry
        return dict(sorted(found.items()))

    def read(self, size: int | None = None) -> bytes:
        """Return a small file's content, or its first `size` bytes."""
        with self._calling() as filesystem:
            return bytes(filesystem.cat_file(self._path, start=0, end=size))

    def write(self, data: bytes) -> None:
        """Write a small file."""
        with self._calling() as filesystem:
            filesystem.pipe_file(self._path, data)

    def download(self, local: Path, progress: Progress) -> None:
        """Copy the file to a local path, making its folders."""
        local.parent.mkdir(parents=True, exist_ok=True)
        with progress.of_file(local) as callback, self._calling() as filesystem:
            filesystem.get_file(self._path, str(local), callback=callback, **self._transfer_options(0))

    def upload(self, local: Path, progress: Progress) -> None:
        """Copy a local file here."""
        options = self._transfer_options(local.stat().st_size)
        with progress.of_file(local) as callback, self._calling() as filesystem:
            filesystem.put_file(str(local), self._path, callback=callback, **options)

    def _transfer_options(self, upload_bytes: int) -> dict[str, int]:
        """Return the options that keep a transfer's memory small. By its own defaults, s3fs holds over a gigabyte."""
        if not self._url.startswith(("s3://", "s3a://")):
            return {}
        return {"chunksize": max(_S3_PART_BYTES, upload_bytes // _S3_MOST_PARTS), "max_concurrency": _S3_PARTS_AT_ONCE}

    def replace_with(self, local: Path, temporary_name: str) -> None:
        """Upload a file whole or not at all. A bucket does so by itself, and elsewhere it takes a temporary name."""
        progress = Progress(f"Uploading to {self}")
        if not self._has_real_folders:
            self.upload(local, progress)
            return
        self.parent.make_folder()
        temporary = self.parent / temporary_name
        try:
            temporary.upload(local, progress)
            self.take_from(temporary)
        finally:
            with suppress(OSError):
                temporary.remove()

    def take_from(self, other: Self) -> None:
        """Give this path the content of another file, on the server. The other file may be gone afterwards."""
        self.parent.make_folder()
        with self._calling() as filesystem:
            if self._has_real_folders and _has_own(filesystem, "mv"):
                filesystem.mv(other._path, self._path)
            else:
                filesystem.cp_file(other._path, self._path)

    def make_folder(self) -> None:
        """Make the folder and those above it, where there are real folders."""
        if self._has_real_folders:
            with self._calling() as filesystem:
                filesystem.makedirs(self._path, exist_ok=True)

    def remove(self) -> None:
        """Remove the file, if it is there."""
        with suppress(FileNotFoundError), self._calling() as filesystem:
            filesystem.rm_file(self._path)

    def remove_if_empty(self) -> None:
        """Remove a real folder if it holds nothing."""
        if self._has_real_folders and not self.listing():
            with suppress(FileNotFoundError), self._calling() as filesystem:
                filesystem.rmdir(self._path)


def _has_own(filesystem: Any, method: str) -> bool:
    """Return whether a driver implements a method itself. fsspec's own `mv` takes a name such as a[1] for a pattern."""
    return not getattr(filesystem, method).__qualname__.startswith("AbstractFileSystem.")


Place = Path | RemotePath


def place_of(given: str | os.PathLike[str]) -> Place:
    """Return the place that a user's path or URL names. A file:// URL gives a local path, with all its safeguards."""
    if not isinstance(given, str) or not paths.is_url(given):
        return paths.checked_path(given)
    if given.startswith(("file://", "local://")):
        return paths.checked_path(remote.filesystem(given)[1])
    return RemotePath.of(given)
