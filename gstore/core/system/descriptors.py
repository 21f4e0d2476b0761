"""Reading a file without harm to this process's locks on it.

Closing any descriptor of a file drops every POSIX lock that the process holds on that file, SQLite's included.
So a file that is open already is read through the descriptor that is there.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def read_chunks(path: Path, size: int, start: int = 0, stop: int = sys.maxsize) -> Iterator[bytes]:
    """Yield the content of a regular file between two offsets, at most `size` bytes at a time."""
    descriptor = _existing_descriptor(path)
    if descriptor is None:
        with path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(size, stop - file.tell())):
                yield chunk
        return
    offset = start
    while True:
        chunk = os.pread(descriptor, min(size, stop - offset), offset)
        if not chunk:
            return
        yield chunk
        offset += len(chunk)


def _existing_descriptor(path: Path) -> int | None:
    """Return a descriptor through which this process can already read the file, or None."""
    wanted = path.stat()
    for descriptor in _open_descriptors():
        with suppress(OSError):  # it has been closed since, or it is only for writing
            if os.path.samestat(os.fstat(descriptor), wanted):
                os.pread(descriptor, 1, 0)
                return descriptor
    return None


def _open_descriptors() -> list[int]:
    """Return this process's open file descriptors, or an empty list on a system that does not list them."""
    folder = Path("/dev/fd")
    if sys.platform == "win32" or not folder.is_dir():  # on Windows a lock belongs to its handle
        return []
    return [int(entry.name) for entry in folder.iterdir()]
