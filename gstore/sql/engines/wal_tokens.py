"""Tokens that tie a SQLite write-ahead log to the database file that it was written for.

SQLite finds its log by name alone, and applies it to whichever file has that name, such as a restored backup. So the
first commit after each checkpoint puts a new token in the database header's `user_version`. Each token is a hash of
the one before and of the store's identity. A log belongs to a file if it holds the file's token or the next one.
"""

import struct
import zlib
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import NamedTuple

_LARGEST_TOKEN = 2**31 - 1

# The layouts are those of sqlite.org/fileformat.html.
_LOG_HEADER = struct.Struct(">8x I 4x 8s 8x")  # the page size and the salt
_FRAME_START = struct.Struct(">I 4x 8s 8x 40x I 16x I")  # the page number and salt; for page 1, two header fields
_FRAME_HEADER_BYTES = 24


class FileHeader(NamedTuple):
    """What a database file says of itself, without its log."""

    identity: str  # empty if it has none
    token: int
    schema_version: int  # 0 for an empty database


class _LoggedHeader(NamedTuple):
    """One version of the database header, in the log."""

    token: int
    schema_version: int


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
    has_tokens = False
    try:
        with FileIO(log) as file:
            log_header = file.read(_LOG_HEADER.size)
            for logged in _logged_headers(file, log_header):
                has_tokens = True
                is_rebuilt = header.schema_version > logged.schema_version  # VACUUM INTO keeps the token
                if logged.token in expected and not is_rebuilt:
                    return False
            file.seek(0)
            return has_tokens and file.read(_LOG_HEADER.size) == log_header
    except OSError:  # there is no log, or SQLite cannot read it either
        return False


def _logged_headers(file: FileIO, log_header: bytes) -> Iterator[_LoggedHeader]:
    """Yield each version of the database header that the log holds, oldest first."""
    if len(log_header) < _LOG_HEADER.size:
        return
    page_size, log_salt = _LOG_HEADER.unpack(log_header)
    offset = _LOG_HEADER.size
    while True:
        file.seek(offset)
        frame = file.read(_FRAME_START.size)
        if len(frame) < _FRAME_START.size:
            return
        page_number, salt, schema_version, token = _FRAME_START.unpack(frame)
        if salt != log_salt:  # the frame is left over from before the log's last restart
            return
        if page_number == 1:
            yield _LoggedHeader(token, schema_version)
        offset += _FRAME_HEADER_BYTES + page_size
