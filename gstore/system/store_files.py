"""Telling SQLite's files from others. Other code must never replace one, or open() one that is in use."""

import os
from contextlib import suppress
from pathlib import Path

from gstore.system import descriptors

_COMPANIONS = ("-wal", "-shm", "-journal", "-lock", "-queue")
_DATABASE_HEADER = b"SQLite format 3\0"
_LOG_HEADERS = (bytes.fromhex("377f0682"), bytes.fromhex("377f0683"), bytes.fromhex("d9d505f920a163d7"))

_files: set[str] = set()


def register(database: Path) -> None:
    """Note that this process has opened a store in this file."""
    _files.update(os.path.realpath(database) + suffix for suffix in ("", *_COMPANIONS))


def is_one(path: Path) -> bool:
    """Whether this is, under any name, a file of a store that this process has opened."""
    if not path.is_file():
        return False
    if os.path.realpath(path) in _files:
        return True
    has_hard_links = path.stat().st_nlink > 1
    return has_hard_links and any(_are_one_file(path, known) for known in _files.copy())


def belongs_to_sqlite(path: Path) -> bool:
    """Whether this is any SQLite database, or has the name of a companion of one, which need not exist yet.

    Raises OSError if that depends on a file which cannot be read.
    """
    names = {str(path), os.path.realpath(path)}
    owners = [Path(name[: -len(end)]) for name in names for end in _COMPANIONS if name.lower().endswith(end)]
    return any(map(_holds_sqlite_data, [path, *owners]))


def _holds_sqlite_data(path: Path) -> bool:
    if not path.is_file():
        return False
    if is_one(path):
        return True
    header = next(descriptors.read_chunks(path, len(_DATABASE_HEADER)), b"")
    if not header:  # a new database is empty until its first commit
        return os.path.lexists(f"{os.path.realpath(path)}-journal")
    return header.startswith((_DATABASE_HEADER, *_LOG_HEADERS))


def _are_one_file(path: Path, other: str) -> bool:
    with suppress(OSError):
        return path.samefile(other)
    return False
