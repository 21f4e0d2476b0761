"""Copying attribute sets and blobs to a store that lacks them. Their bytes are hashed on the way."""

import hashlib
from collections.abc import Iterable, Iterator

from gstore.core import attr_sets
from gstore.core.blobs import CHUNK_BYTES, Blobs, digest_of
from gstore.core.errors import Advice, StoreError
from gstore.core.reporting import report
from gstore.sql.blobs import blob_reads, interning, segments
from gstore.sql.session import Session

_VERIFY = Advice("verify the store that it came from")


def digest_mismatch(what: str) -> StoreError:
    """Return the error for copied content that does not match its digest."""
    return StoreError.of("altered", f"{what} does not match its digest, so nothing was copied", advice=_VERIFY)


class SharedRows:
    """A copier of the rows that graphs share: attribute sets and blobs.

    `set_digests` has the hash of each attribute set that was asked for, by its id in the source.
    """

    def __init__(self, source: Session, target: Session) -> None:
        self._source = source
        self._target = target
        self.set_digests: dict[int, bytes] = {}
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
            target_ids = interning.Sets(distinct).intern(self._target, Blobs())
            new_ids = dict(zip(distinct, target_ids, strict=True))
            self._set_ids |= {source_id: new_ids[data] for source_id, data in found.items()}
            self.set_digests |= {source_id: hashlib.sha256(data).digest() for source_id, data in found.items()}
        return self._set_ids

    def copy_blobs(self, digests: Iterable[str]) -> None:
        """Copy the blobs that the target lacks. Of a checkpoint, only the missing tensors are sent."""
        absent = interning.absent_blobs(self._target, digests)
        for done, digest in enumerate(absent):
            report("Copying tensors and files", done, len(absent))
            if not interning.has_blob(self._target, digest):  # it may have come as a segment of another
                self._copy_blob(digest)

    def _copy_blob(self, digest: str) -> None:
        """Copy one blob, in chunks or as segments as the source has it. Raise if it does not match its digest."""
        source = self._source
        source_segments = blob_reads.segments(source, digest)
        if not source_segments:
            chunks = _checking_digest(blob_reads.chunks(source, digest), digest)
            interning.insert_blobs(self._target, {digest: chunks})
            return
        contents = {}
        for segment in source_segments:
            chunks = _full_chunks(source, digest, segment.start, segment.stop)
            contents[segment] = _checking_digest(chunks, segment.digest)
        segments.write_segmented(self._target, {digest: contents})
        if digest_of(blob_reads.chunks(self._target, digest)) != digest:
            raise digest_mismatch(f"the blob {digest}")


def _full_chunks(source: Session, digest: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield a blob's bytes from `start` to `stop` in chunks that are full but for the last, as a store needs them."""
    for offset in range(start, stop, CHUNK_BYTES):
        yield b"".join(blob_reads.span(source, digest, offset, min(offset + CHUNK_BYTES, stop)))


def _checking_digest(chunks: Iterable[bytes], digest: str) -> Iterator[bytes]:
    """Yield the chunks, and raise after the last unless they hash to `digest`."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != digest:
        raise digest_mismatch(f"the blob {digest}")
