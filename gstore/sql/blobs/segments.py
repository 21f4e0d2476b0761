"""Storing the blobs that hold tensors as segments, so that the store has each tensor once, and encoded.

A new segment gets a container blob of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple

from gstore.core.blobs import CHUNK_BYTES, LEAST_ENCODED_BYTES, Blobs, Segment
from gstore.core.reporting import report
from gstore.sql import tables as t
from gstore.sql.blobs import blob_reads, blob_writes, chunk_writes
from gstore.sql.blobs.blob_reads import NO_CONTAINER, StoredSegment
from gstore.sql.blobs.blob_writes import EncodedBlob, Location
from gstore.sql.blobs.chunk_writes import NewChunk
from gstore.sql.blobs.tensor_chunks import NO_CHUNK
from gstore.sql.session import Session
from gstore.tf.tensor_spans import TensorEnd, TensorSpan


class _NewSegment(NamedTuple):
    """A segment with a lazy reader of its bytes, and the tensor whose values it holds, if any."""

    segment: Segment
    chunks: Iterable[bytes]
    tensor: TensorSpan | None

    @property
    def is_encoded(self) -> bool:
        """Whether the segment is to be stored in encoded chunks."""
        return bool(self.tensor and self.tensor.is_weight) and self.segment.size >= LEAST_ENCODED_BYTES


def write_segmented(
    session: Session, spans: Mapping[str, list[TensorSpan]], pending: Blobs, least_state: int = t.PLAIN
) -> None:
    """Store blobs of `pending`, each cut at the ends of its tensors. `spans` lists those by the blob's digest.

    The bytes of a segment that the store has, in `least_state` or a higher one, are hashed and not stored again.
    """
    cut = {digest: _cut(pending, digest, tensors) for digest, tensors in spans.items()}
    distinct = {new.segment.digest: new for segments in cut.values() for new in segments}
    locations = blob_writes.locate(session, distinct, least_state)
    absent = [new for digest, new in distinct.items() if digest not in locations]
    plain = {new.segment.digest: new.chunks for new in absent if not new.is_encoded}
    encoded = _store_chunks(session, [new for new in absent if new.is_encoded])
    containers = [*blob_writes.insert_plain(session, plain), *blob_writes.insert_encoded(session, encoded)]
    locations |= zip([*plain, *encoded], map(Location, containers), strict=True)
    located = {
        digest: [StoredSegment(*new.segment, *locations[new.segment.digest]) for new in segments]
        for digest, segments in cut.items()
    }
    blob_writes.insert_segmented(session, located)


def _cut(pending: Blobs, digest: str, tensors: list[TensorSpan]) -> list[_NewSegment]:
    """Cut a blob at both ends of each tensor. It may be cut off before a tensor's end, or go on after its last."""
    size = pending.size(digest)
    offsets = {0, size, *(offset for tensor in tensors for offset in (tensor.start, tensor.stop) if offset < size)}
    by_range = {(tensor.start, tensor.stop): tensor for tensor in tensors}
    segments = pending.split(digest, sorted(offsets))
    return [_NewSegment(each, chunks, by_range.get((each.start, each.stop))) for each, chunks in segments.items()]


def _store_chunks(session: Session, tensors: list[_NewSegment]) -> dict[str, EncodedBlob]:
    """Store the chunks of tensors, as differences from their earlier versions if that pays. Return them by digest."""
    earlier = _earlier_containers(session, [new.tensor.earlier if new.tensor else None for new in tensors])
    bases = chunk_writes.bases_of_blobs(session, list(set(earlier) - {NO_CONTAINER}))
    counts = [-(-new.segment.size // CHUNK_BYTES) for new in tensors]

    def new_chunks() -> Iterator[NewChunk]:
        """Yield every chunk of every tensor."""
        for done, (new, container, count) in enumerate(zip(tensors, earlier, counts, strict=True)):
            report("Storing tensors", done, len(tensors))
            assert new.tensor is not None
            known_digest = new.segment.digest if count == 1 else None
            for pos, plain in enumerate(new.chunks):
                yield NewChunk(plain, new.tensor.width, bases.get((container, pos), NO_CHUNK), known_digest)

    ids = iter(chunk_writes.store(session, new_chunks()))
    return {
        new.segment.digest: EncodedBlob(new.segment.size, list(islice(ids, count)))
        for new, count in zip(tensors, counts, strict=True)
    }


def _earlier_containers(session: Session, ends: list[TensorEnd | None]) -> list[int]:
    """Return the id of the container of each of some stored tensors, or NO_CONTAINER."""

    @cache
    def by_stop(digest: str) -> dict[int, int]:
        """Return the containers of a blob's segments, by the offset at which each segment ends."""
        segments = blob_reads.stored_segments(session, blob_reads.find(session, digest))
        return {stored.segment.stop: stored.container for stored in segments}

    return [by_stop(end.blob).get(end.stop, NO_CONTAINER) if end else NO_CONTAINER for end in ends]
