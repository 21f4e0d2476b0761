"""Recomputing the hash of every blob, from its chunks or from its pieces."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from gstore.core.errors import StoreError
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads
from gstore.sql.blobs.blob_reads import HeldPiece
from gstore.sql.read.scans import scan
from gstore.sql.session import Row, Session


class _Content(NamedTuple):
    digest: str
    size: int


_EMPTY = _Content(hashlib.sha256().hexdigest(), 0)
_SPOILED = _Content("", -1)


class AuditedBlobs(NamedTuple):
    sound: set[str]
    holders: set[str]  # of pieces
    problems: list[str]


def audit_blobs(session: Session) -> AuditedBlobs:
    actual = {number: _of_chunks(chunks) for number, chunks in groupby(scan(session, t.blob_chunks), itemgetter(0))}
    pieces: dict[int, list[HeldPiece]] = defaultdict(list)
    for number, *fields in scan(session, t.blob_pieces):
        pieces[number].append(HeldPiece(*fields))
    for number, its_pieces in pieces.items():
        actual[number] = _SPOILED if number in actual else _of_pieces(session, its_pieces)
    holder_ids = {piece.holder for its_pieces in pieces.values() for piece in its_pieces}

    found = AuditedBlobs(sound=set(), holders=set(), problems=[])
    unsound = set()
    for number, digest, size in scan(session, t.blobs):
        found.sound.add(digest)
        if number in holder_ids:
            found.holders.add(digest)
        if actual.pop(number, _EMPTY) != _Content(digest, size):
            unsound.add(digest)
            found.problems.append(f"blob {digest!r} does not match its hash")
    found.sound.difference_update(unsound)
    if actual:
        found.problems.append("there are chunks or pieces that belong to no blob")
    return found


def _of_chunks(chunks: Iterable[Row]) -> _Content:
    hasher = hashlib.sha256()
    size = 0
    for expected, (_, pos, data) in enumerate(chunks):
        is_in_place = pos == expected and isinstance(data, bytes) and len(data) > 0
        if not is_in_place:
            return _SPOILED
        hasher.update(data)
        size += len(data)
    return _Content(hasher.hexdigest(), size)


def _of_pieces(session: Session, pieces: list[HeldPiece]) -> _Content:
    whole = hashlib.sha256()
    size = 0
    for held in pieces:
        numbers = (held.start, held.size, held.holder, held.holder_start)
        if not all(isinstance(number, int) for number in numbers) or held.start != size or held.size <= 0:
            return _SPOILED
        hasher = hashlib.sha256()
        try:
            for chunk in blob_reads.piece_span(session, held, held.start, held.piece.stop):
                whole.update(chunk)
                hasher.update(chunk)
        except StoreError as error:
            if error.kind != "damaged":
                raise
            return _SPOILED
        if hasher.hexdigest() != held.digest:
            return _SPOILED
        size += held.size
    return _Content(whole.hexdigest(), size)
