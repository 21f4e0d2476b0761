"""Recomputing the hash of every blob and of every encoded chunk, from what a reader would get."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import starmap
from typing import NamedTuple

import sqlalchemy as sa

from gstore.core.blobs import CHUNK_BYTES, checking_digest, digest_of
from gstore.core.errors import StoreError
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads, parallel, tensor_chunks
from gstore.sql.blobs.blob_reads import NO_CONTAINER, StoredBlob, StoredSegment
from gstore.sql.blobs.tensor_chunks import NO_CHUNK, StoredChunk
from gstore.sql.objects.object_store import ObjectStore
from gstore.sql.read.scans import scan
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax


class _Content(NamedTuple):
    """The digest and size of some bytes."""

    digest: str
    size: int


class _Link(NamedTuple):
    """A row of `blob_chunks`, with the size of its plain data in place of that."""

    pos: int
    plain_size: int
    encoded: int


class _Chunk(NamedTuple):
    """What identifies a row of `tensor_chunks`."""

    id: int
    digest: str
    base: int
    object: str
    stored_size: int


class AuditedBlobs(NamedTuple):
    """The result of checking every blob."""

    sound: set[str]  # the digests of the blobs that match their hashes, or were freed and are otherwise in order
    freed: set[str]  # those of them that cannot be read whole
    containers: set[str]  # the digests of the blobs that hold the bytes of segments
    problems: list[str]


@Statement
def _links(syntax: Syntax) -> sa.ClauseElement:
    """Select the blob and the fields of `_Link` for every chunk of a blob, in order."""
    link = t.blob_chunks.c
    return sa.select(link.blob, link.pos, sa.func.length(link.data), link.encoded).order_by(link.blob, link.pos)


@Statement
def _encoded_chunks(syntax: Syntax) -> sa.ClauseElement:
    """Select the fields of `_Chunk` for every encoded chunk."""
    chunk = t.tensor_chunks.c
    return sa.select(chunk.id, chunk.digest, chunk.base, chunk.object, chunk.stored_size)


def audit_blobs(session: Session) -> AuditedBlobs:
    """Hash the stored bytes of every blob, and compare them with its recorded digest and size."""
    links: dict[int, list[_Link]] = defaultdict(list)
    for blob_id, *fields in session.rows(_links):
        links[blob_id].append(_Link(*fields))
    segments: dict[int, list[StoredSegment]] = defaultdict(list)
    for blob_id, *fields in scan(session, t.blob_pieces):
        segments[blob_id].append(StoredSegment(*fields))
    container_ids = {segment.container for each in segments.values() for segment in each}
    chunks, problems = _audit_encoded_chunks(session, {link.encoded for each in links.values() for link in each})

    found = AuditedBlobs(sound=set(), freed=set(), containers=set(), problems=problems)
    unsound = set()
    whole: set[str] = set()
    for blob_id, digest, size, state in list(scan(session, t.blobs)):
        found.sound.add(digest)
        (found.freed if state == t.FREED else whole).add(digest)
        if blob_id in container_ids:
            found.containers.add(digest)
        blob = StoredBlob(blob_id, digest, size, state, is_segmented=blob_id in segments)
        if not _is_sound(session, blob, links.pop(blob_id, []), segments.pop(blob_id, []), chunks):
            unsound.add(digest)
            found.problems.append(f"blob {digest!r} does not match its hash")
    found.sound.difference_update(unsound)
    found.freed.difference_update(whole)
    if links or segments:
        found.problems.append("there are chunks or pieces that belong to no blob")
    return found


def _audit_encoded_chunks(session: Session, linked: set[int]) -> tuple[dict[int, _Content], list[str]]:
    """Decode every encoded chunk. Return the content of the sound ones by id, and the problems of the others."""
    rows = list(starmap(_Chunk, session.rows(_encoded_chunks)))
    stored = ((row, tensor_chunks.read(session, row.id)) for row in rows)
    objects = session.objects
    verdicts = parallel.in_parallel(
        lambda each: _content_if_sound(objects, *each), stored, lambda each: _size_to_decode(each[1]), bool(objects)
    )

    sound, problems = {}, []
    for row, content in zip(rows, verdicts, strict=True):
        if content:
            sound[row.id] = content
        elif objects:
            problems.append(f"the object {row.object!r} or its base is missing, or does not match its hash")
        else:
            problems.append(f"the tensor chunk {row.digest!r} does not match its hash")
    bases_in_use = {row.base for row in rows if row.id in linked}
    if {row.id for row in rows} - linked - bases_in_use:
        problems.append("there are tensor chunks that no blob uses")
    return sound, problems


def _size_to_decode(chunk: StoredChunk) -> int:
    """Return a chunk's plain size, or that of a full chunk if the stored size is no number."""
    return chunk.size if isinstance(chunk.size, int) else CHUNK_BYTES


def _content_if_sound(objects: ObjectStore | None, row: _Chunk, chunk: StoredChunk) -> _Content | None:
    """Return the digest and size of a chunk's plain bytes, or None if they or its stored size do not match its row."""
    try:
        encoded = chunk.fetched(objects)
        digest = digest_of([encoded.decoded()])
    except StoreError as error:
        if error.kind != "damaged":
            raise
        return None
    is_in_one_place = not (chunk.data and chunk.object)
    is_sound = digest == row.digest and len(encoded.data) == row.stored_size and is_in_one_place
    return _Content(digest, chunk.size) if is_sound else None


def _is_sound(
    session: Session, blob: StoredBlob, links: list[_Link], segments: list[StoredSegment], chunks: dict[int, _Content]
) -> bool:
    """Return whether a blob's chunks or segments are in place, and give its digest unless it was freed."""
    if (links and segments) or not isinstance(blob.size, int) or blob.state not in (t.FREED, t.PLAIN, t.CURRENT):
        return False
    if not _are_segments_in_place(blob, segments) or not _are_chunks_in_place(blob, links, chunks):
        return False
    try:
        if blob.state == t.FREED:
            kept = [stored for stored in segments if stored.container != NO_CONTAINER]
            has_lost_something = len(kept) < len(segments) or not (links or segments)
            return has_lost_something and all(_is_segment_sound(session, stored) for stored in kept)
        if len(links) == 1 and links[0].encoded != NO_CHUNK:  # which was decoded already
            return chunks[links[0].encoded].digest == blob.digest
        plain = (
            _checked_segments(session, segments) if segments else blob_reads.stored_span(session, blob, 0, blob.size)
        )
        return digest_of(plain) == blob.digest
    except StoreError as error:
        if error.kind != "damaged":
            raise
        return False


def _are_chunks_in_place(blob: StoredBlob, links: list[_Link], chunks: dict[int, _Content]) -> bool:
    """Return whether a blob's own chunks, if it has any, are in order, are plain or sound, and add up to its size."""
    size = 0
    for expected, (pos, plain_size, encoded) in enumerate(links):
        is_plain = encoded == NO_CHUNK and plain_size > 0
        is_encoded = encoded in chunks and plain_size == 0
        if pos != expected or not (is_plain or is_encoded):
            return False
        size += plain_size if is_plain else chunks[encoded].size
    return not links or size == blob.size


def _are_segments_in_place(blob: StoredBlob, segments: list[StoredSegment]) -> bool:
    """Return whether a blob's segments, if it has any, follow each other from its start to its end."""
    size = 0
    for stored in segments:
        numbers = (stored.start, stored.size, stored.container, stored.container_start)
        if not all(isinstance(number, int) for number in numbers) or stored.start != size or stored.size <= 0:
            return False
        size += stored.size
    return not segments or size == blob.size


def _is_segment_sound(session: Session, stored: StoredSegment) -> bool:
    """Return whether a segment's bytes match its own digest."""
    return digest_of(blob_reads.segment_bytes(session, stored)) == stored.digest


def _checked_segments(session: Session, segments: Iterable[StoredSegment]) -> Iterator[bytes]:
    """Yield the bytes of some segments. Raise StoreError after one that does not match its own digest."""
    for stored in segments:
        mismatch = partial(StoreError.of, "damaged", f"the segment {stored.digest} does not match its hash")
        yield from checking_digest(blob_reads.segment_bytes(session, stored), stored.digest, mismatch)
