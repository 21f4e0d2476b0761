"""Tokens that tie a SQLite write-ahead log to the database file that it was written for.

SQLite finds its log by name alone, and applies it to whichever file has that name, such as a restored backup. So the
first commit after each checkpoint puts a new token in the database header's `user_version`. Each token is a hash of
the one before and of the store's identity. A log belongs to a file if it holds the file's token or the next one.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import FileIO
from itertools import count
from pathlib import Path
from typing import NamedTuple

_LARGEST_TOKEN = 2**31 - 1

# The layouts are those of sqlite.org/fileformat.html.
_LOG_HEADER = struct.Struct(">I 4x I 4x 8s 8s")  # the magic number, page size, salt and checksum
_FRAME_HEADER = struct.Struct(">I 4x 8s 8s")  # the page number, salt and checksum
_FIRST_PAGE = struct.Struct(">40x I 16x I")  # the schema version and the token
_CHECKSUM = struct.Struct(">II")
_CHECKED_HEADER_BYTES = 8  # of a frame
_PAGE_SIZES = {2**power for power in range(9, 17)}


class FileHeader(NamedTuple):
    """What a database file says of itself, without its log."""

    identity: str  # empty if it has none
    token: int
    schema_version: int  # 0 for an empty database


class _LoggedHeader(NamedTuple):
    """One version of the database header, in the log."""

    schema_version: int
    token: int
    is_whole: Callable[[], bool]  # False while a writer has only begun its frame, over whatever was there before


def next_token(token: int, identity: str) -> int:
    """Return the token that follows `token` in the store with this identity."""
    return zlib.crc32(f"{identity} {token}".encode()) & _LARGEST_TOKEN


def is_foreign(log: Path, header: FileHeader) -> bool:
    """Return whether the log was written for another database, or for a later state of this one.

    A log without tokens is trusted, and so is one that a writer restarts while it is read.
    """
    if header.schema_version == 0:
        return False
    expected = (header.token, next_token(header.token, header.identity))
    others = []
    try:
        with FileIO(log) as file:
            log_header = file.read(_LOG_HEADER.size)
            for logged in _logged_headers(file, log_header):
                is_rebuilt = header.schema_version > logged.schema_version  # VACUUM INTO keeps the token
                if logged.token in expected and not is_rebuilt:
                    return False
                others.append(logged)
            file.seek(0)
            return file.read(_LOG_HEADER.size) == log_header and any(logged.is_whole() for logged in others)
    except OSError:  # there is no log, or SQLite cannot read it either
        return False


def _logged_headers(file: FileIO, log_header: bytes) -> Iterator[_LoggedHeader]:
    """Yield each version of the database header that the log holds, oldest first."""
    if len(log_header) < _LOG_HEADER.size:
        return
    magic, page_size, log_salt, previous_checksum = _LOG_HEADER.unpack(log_header)
    if page_size not in _PAGE_SIZES:  # SQLite ignores such a log too
        return
    byte_order = ">" if magic & 1 else "<"
    for offset in count(_LOG_HEADER.size, _FRAME_HEADER.size + page_size):
        file.seek(offset)
        frame_header = file.read(_FRAME_HEADER.size)
        if len(frame_header) < _FRAME_HEADER.size:
            return
        page_number, salt, checksum = _FRAME_HEADER.unpack(frame_header)
        if salt != log_salt:  # the frame is left over from before the log's last restart
            return
        if page_number == 1:
            page = file.read(page_size)
            if len(page) < page_size:
                return
            checked = frame_header[:_CHECKED_HEADER_BYTES] + page
            is_whole = partial(_has_checksum, checked, checksum, previous_checksum, byte_order)
            schema_version, token = _FIRST_PAGE.unpack_from(page)
            yield _LoggedHeader(schema_version, token, is_whole)
        previous_checksum = checksum


def _has_checksum(data: bytes, checksum: bytes, previous: bytes, byte_order: str) -> bool:
    """Return whether a frame's data gives its checksum, which continues from that of the frame before."""
    first, second = _CHECKSUM.unpack(previous)
    for even, odd in struct.iter_unpack(f"{byte_order}II", data):
        first = (first + even + second) % 2**32
        second = (second + odd + first) % 2**32
    return _CHECKSUM.pack(first, second) == checksum
