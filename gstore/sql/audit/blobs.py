"""Recomputing the hash of every blob, from its chunks or from its segments."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from gstore.core.errors import StoreError
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads
from gstore.sql.blobs.blob_reads import StoredSegment
from gstore.sql.read.scans import scan
from gstore.sql.session import Row, Session


class _Content(NamedTuple):
    """The digest and size of a blob's bytes."""

    digest: str
    size: int


_EMPTY = _Content(hashlib.sha256().hexdigest(), 0)
_DAMAGED = _Content("", -1)


class AuditedBlobs(NamedTuple):
    """The result of checking every blob."""

    sound: set[str]  # the digests of the blobs that match their hashes
    containers: set[str]  # the digests of the blobs that hold the bytes of segments
    problems: list[str]


def audit_blobs(session: Session) -> AuditedBlobs:
    """Hash the stored bytes of every blob, and compare them with its recorded digest and size."""
    chunks_by_blob = groupby(scan(session, t.blob_chunks), itemgetter(0))
    actual = {blob_id: _hash_chunks(chunks) for blob_id, chunks in chunks_by_blob}
    segments_by_blob: dict[int, list[StoredSegment]] = defaultdict(list)
    for blob_id, *fields in scan(session, t.blob_pieces):
        segments_by_blob[blob_id].append(StoredSegment(*fields))
    for blob_id, segments in segments_by_blob.items():
        has_chunks_too = blob_id in actual
        actual[blob_id] = _DAMAGED if has_chunks_too else _hash_segments(session, segments)
    container_ids = {segment.container for segments in segments_by_blob.values() for segment in segments}

    found = AuditedBlobs(sound=set(), containers=set(), problems=[])
    unsound = set()
    for blob_id, digest, size in scan(session, t.blobs):
        found.sound.add(digest)
        if blob_id in container_ids:
            found.containers.add(digest)
        if actual.pop(blob_id, _EMPTY) != _Content(digest, size):
            unsound.add(digest)
            found.problems.append(f"blob {digest!r} does not match its hash")
    found.sound.difference_update(unsound)
    if actual:
        found.problems.append("there are chunks or pieces that belong to no blob")
    return found


def _hash_chunks(chunks: Iterable[Row]) -> _Content:
    """Return the digest and size of a blob's chunks, or `_DAMAGED` if one is missing, empty or not bytes."""
    hasher = hashlib.sha256()
    size = 0
    for expected, (_, pos, data) in enumerate(chunks):
        is_in_place = pos == expected and isinstance(data, bytes) and len(data) > 0
        if not is_in_place:
            return _DAMAGED
        hasher.update(data)
        size += len(data)
    return _Content(hasher.hexdigest(), size)


def _hash_segments(session: Session, segments: list[StoredSegment]) -> _Content:
    """Return the digest and size of a blob's segments, or `_DAMAGED` if one is misplaced or fails its own hash."""
    whole = hashlib.sha256()
    size = 0
    for stored in segments:
        numbers = (stored.start, stored.size, stored.container, stored.container_start)
        are_integers = all(isinstance(number, int) for number in numbers)
        is_in_place = are_integers and stored.start == size and stored.size > 0
        if not is_in_place:
            return _DAMAGED
        hasher = hashlib.sha256()
        try:
            for chunk in blob_reads.segment_span(session, stored, stored.start, stored.segment.stop):
                whole.update(chunk)
                hasher.update(chunk)
        except StoreError as error:
            if error.kind != "damaged":
                raise
            return _DAMAGED
        if hasher.hexdigest() != stored.digest:
            return _DAMAGED
        size += stored.size
    return _Content(whole.hexdigest(), size)
