"""The database files of this process. Other code must never open() one: closing it drops SQLite's locks."""

from pathlib import Path

_COMPANIONS = ("", "-wal", "-shm", "-journal", "-lock", "-queue")
_files: set[Path] = set()


def register(database: Path) -> None:
    _files.update(Path(f"{database.resolve()}{suffix}") for suffix in _COMPANIONS)


def is_one(path: Path) -> bool:
    return path.resolve() in _files and path.exists()
