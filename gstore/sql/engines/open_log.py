"""Keeping the sync of SQLite's write-ahead log cheap: it is slower if the file's size or time has changed too.

A writer has the log open for the locks of graphs.
"""

import os
from contextlib import suppress
from io import FileIO

_ZEROS = bytes(2**16)  # Linux may cache a longer write as one unit, which is then slow to overwrite in part
_FULL_BYTES = 8_300_000  # a log of small commits starts over after a checkpoint at 1,000 pages
_LEAST_BYTES = 500_000  # a program that commits only a few times would gain nothing


def present_name(log: FileIO) -> str | None:
    """Return the path that the log has now, or None if the system cannot tell. A deleted log has another path.

    Reading its status would do too, but Linux then gives the next write a time of its own.
    """
    try:
        return os.readlink(f"/proc/self/fd/{log.fileno()}")  # noqa: PTH115  (pathlib doubles its cost)
    except OSError:
        return None


def grow_ahead(log: FileIO, last_size: int) -> int:
    """Double a log that has grown past `last_size`, up to its full size, and return its size.

    The caller holds SQLite's write lock. SQLite takes the added zeros for the end of the log, and overwrites them.
    """
    size = log.seek(0, os.SEEK_END)
    if size > last_size and _LEAST_BYTES < size < _FULL_BYTES:
        with suppress(OSError):  # on a full disk, the commit itself may still fit
            for _ in range(size, min(2 * size, _FULL_BYTES), len(_ZEROS)):
                size += log.write(_ZEROS)
    return size
