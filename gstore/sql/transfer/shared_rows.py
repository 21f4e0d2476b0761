"""Copying attribute sets and blobs to a store that lacks them. Their bytes are hashed on the way."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial

import sqlalchemy as sa

from gstore.core import attr_sets
from gstore.core.blobs import CHUNK_BYTES, checking_digest, digest_of
from gstore.core.errors import Advice, StoreError
from gstore.core.reporting import report
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads, blob_writes, interning
from gstore.sql.blobs.blob_reads import NO_CONTAINER, StoredBlob, StoredSegment
from gstore.sql.blobs.blob_writes import EncodedBlob, Location
from gstore.sql.blobs.tensor_chunks import NO_CHUNK
from gstore.sql.session import Session
from gstore.sql.statements import Statement, Syntax
from gstore.sql.transfer.tensor_chunks import copy_chunk

_VERIFY = Advice("verify the store that it came from")


def digest_mismatch(what: str) -> StoreError:
    """Return the error for copied content that does not match its digest."""
    return StoreError.of("altered", f"{what} does not match its digest, so nothing was copied", advice=_VERIFY)


class SharedRows:
    """A copier of the rows that graphs share: attribute sets and blobs.

    `set_digests` has the hash of each attribute set that was asked for, by its id in the source. `freed` has the
    digests of the blobs that were asked for, and that neither store has whole.
    """

    def __init__(self, source: Session, target: Session) -> None:
        self._source = source
        self._target = target
        self.set_digests: dict[int, bytes] = {}
        self.freed: set[str] = set()
        self._set_ids: dict[int, int] = {}

    def copy_sets(self, ids: Iterable[int]) -> dict[int, int]:
        """Copy the attribute sets that the target lacks.

        Return the target's id of every set so far, by the source's.
        """
        wanted = sorted(set(ids) - self._set_ids.keys())
        found = interning.read_sets(self._source, wanted) if wanted else {}
        if len(found) < len(wanted):
            raise digest_mismatch("a node")
        distinct = list(dict.fromkeys(found.values()))
        if distinct:
            self.copy_blobs(value.digest for data in distinct for value in attr_sets.large_values(data))
            target_ids = interning.Sets(distinct).intern(self._target)
            new_ids = dict(zip(distinct, target_ids, strict=True))
            self._set_ids |= {source_id: new_ids[data] for source_id, data in found.items()}
            self.set_digests |= {source_id: hashlib.sha256(data).digest() for source_id, data in found.items()}
        return self._set_ids

    def copy_blobs(self, digests: Iterable[str]) -> None:
        """Copy the blobs that the target lacks. Of a checkpoint, only the missing tensors are sent."""
        absent = blob_writes.absent_blobs(self._target, digests)
        for done, digest in enumerate(absent):
            report("Copying tensors and files", done, len(absent))
            state_there = blob_writes.states(self._target, [digest]).get(digest)  # it may have come as a segment
            if state_there in (t.PLAIN, t.CURRENT):
                continue
            blob = blob_reads.find(self._source, digest)
            if blob.state == t.FREED:
                self.freed.add(digest)
            if blob.state != t.FREED or state_there is None:
                self._copy_blob(blob)

    def _copy_blob(self, blob: StoredBlob) -> None:
        """Copy one blob, in chunks or as segments as the source has it. Raise if it does not match its digest."""
        segments = blob_reads.stored_segments(self._source, blob)
        if segments:
            blob_writes.insert_segmented(self._target, {blob.digest: self._copy_segments(segments)}, blob.state)
        elif blob.state == t.FREED:
            blob_writes.insert_freed(self._target, blob.digest, blob.size)
        else:
            self._copy_container(StoredSegment(0, blob.size, blob.digest, blob.id, 0))
        has_all_segments = bool(segments) and blob.state != t.FREED
        if has_all_segments and digest_of(blob_reads.chunks(self._target, blob.digest)) != blob.digest:
            raise digest_mismatch(f"the blob {blob.digest}")

    def _copy_segments(self, segments: list[StoredSegment]) -> list[StoredSegment]:
        """Copy the segments that the target lacks and that were not freed, and return all as the target has them."""
        locations = blob_writes.locate(self._target, (stored.digest for stored in segments))
        copied = []
        for stored in segments:
            if stored.container == NO_CONTAINER:
                copied.append(stored)
                continue
            if stored.digest not in locations:
                locations[stored.digest] = Location(self._copy_container(stored))
            copied.append(StoredSegment(*stored.segment, *locations[stored.digest]))
        return copied

    def _copy_container(self, stored: StoredSegment) -> int:
        """Copy a segment into a blob of its own, encoded if it is, and return that blob's id. Check its digest."""
        mismatch = partial(digest_mismatch, f"the blob {stored.digest}")
        links = self._source.rows(_links, blob=stored.container)
        if not links or any(encoded == NO_CHUNK for _, encoded in links):
            state = links[0][0] if links else t.CURRENT
            chunks = checking_digest(_full_chunks(self._source, stored), stored.digest, mismatch)
            [container] = blob_writes.insert_plain(self._target, {stored.digest: chunks}, max(state, t.PLAIN))
            return container
        ids = [copy_chunk(self._source, self._target, encoded, mismatch) for _, encoded in links]
        [container] = blob_writes.insert_encoded(self._target, {stored.digest: EncodedBlob(stored.size, ids)})
        copy = StoredSegment(0, stored.size, stored.digest, container, 0)
        if digest_of(blob_reads.segment_bytes(self._target, copy)) != stored.digest:
            raise mismatch()
        return container


@Statement
def _links(syntax: Syntax) -> sa.ClauseElement:
    """Select the state of a blob beside the encoded chunk of each of its chunks, in order."""
    link = t.blob_chunks.c
    of_blob = link.blob == sa.bindparam("blob"), t.blobs.c.id == link.blob
    return sa.select(t.blobs.c.state, link.encoded).where(*of_blob).order_by(link.pos)


def _full_chunks(source: Session, stored: StoredSegment) -> Iterator[bytes]:
    """Yield a segment's bytes in chunks that are full but for the last, as a store needs them."""
    for offset in range(0, stored.size, CHUNK_BYTES):
        size = min(CHUNK_BYTES, stored.size - offset)
        part = stored._replace(size=size, container_start=stored.container_start + offset)
        yield b"".join(blob_reads.segment_bytes(source, part))
