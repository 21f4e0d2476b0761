"""Telling SQLite's files from others. Other code must never replace one, or open() one that is in use."""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gstore.core.system import descriptors

_COMPANIONS = ("-wal", "-shm", "-journal", "-lock", "-queue")
_DATABASE_HEADER = b"SQLite format 3\0"
_LOG_HEADERS = (
    bytes.fromhex("377f0682"),  # a write-ahead log with little-endian checksums
    bytes.fromhex("377f0683"),  # and with big-endian ones
    bytes.fromhex("d9d505f920a163d7"),  # a rollback journal
)

_open_stores: dict[object, list[str]] = {}  # the real paths of each open store's files


def register(database: Path, owner: object) -> Callable[[], object]:
    """Note that a store is open in this file, until `owner` is collected or the returned function is called."""
    token = object()
    _open_stores[token] = [os.path.realpath(database) + suffix for suffix in ("", *_COMPANIONS)]
    unregister = weakref.finalize(owner, _open_stores.pop, token)
    unregister.atexit = False  # another exit handler may still use the store
    return unregister


def is_open_store_file(path: Path) -> bool:
    """Return whether a path is, under any name, a file of a store that this process has open."""
    if not path.is_file():
        return False
    known = {file for files in _open_stores.copy().values() for file in files}
    if os.path.realpath(path) in known:
        return True
    has_hard_links = path.stat().st_nlink > 1
    return has_hard_links and any(_are_one_file(path, file) for file in known)


def belongs_to_sqlite(path: Path) -> bool:
    """Return whether a path is any SQLite database, or is named as a database's journal, log or lock file.

    Such a companion file need not exist yet. Raises OSError if the answer depends on a file that cannot be read.
    """
    owners = []
    for name in {str(path), os.path.realpath(path)}:
        owners += [Path(name[: -len(suffix)]) for suffix in _COMPANIONS if name.lower().endswith(suffix)]
    return any(map(_holds_sqlite_data, [path, *owners]))


def _holds_sqlite_data(path: Path) -> bool:
    """Return whether a file is an open store's, or is a SQLite database, write-ahead log or journal."""
    if not path.is_file():
        return False
    if is_open_store_file(path):
        return True
    header = next(descriptors.read_chunks(path, len(_DATABASE_HEADER)), b"")
    if not header:  # a new database is empty until its first commit
        return os.path.lexists(f"{os.path.realpath(path)}-journal")
    return starts_as_sqlite_data(header)


def starts_as_sqlite_data(start: bytes) -> bool:
    """Return whether a file's first bytes are those of a SQLite database, write-ahead log or journal."""
    return start.startswith((_DATABASE_HEADER, *_LOG_HEADERS))


def _are_one_file(path: Path, other: str) -> bool:
    """Return whether two paths lead to the same file. A path that cannot be examined gives False."""
    with suppress(OSError):
        return path.samefile(other)
    return False
