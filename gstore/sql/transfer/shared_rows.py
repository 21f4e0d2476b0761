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


def not_as_sent(what: str) -> StoreError:
    return StoreError.of("altered", f"{what} does not match its digest, so nothing was copied", advice=_VERIFY)


class SharedRows:
    """`set_digests` has the hash of each attribute set that was asked for, by its id in the source."""

    def __init__(self, source: Session, target: Session) -> None:
        self._source = source
        self._target = target
        self.set_digests: dict[int, bytes] = {}
        self._set_ids: dict[int, int] = {}

    def sets(self, ids: Iterable[int]) -> dict[int, int]:
        """The target's id for each of the source's."""
        wanted = sorted(set(ids) - self._set_ids.keys())
        found = interning.read_sets(self._source, wanted) if wanted else {}
        if len(found) < len(wanted):
            raise not_as_sent("a node")
        distinct = list(dict.fromkeys(found.values()))
        if distinct:
            self.blobs(value.digest for data in distinct for value in attr_sets.large_values(data))
            new_ids = dict(zip(distinct, interning.Sets(distinct).intern(self._target, Blobs()), strict=True))
            self._set_ids |= {number: new_ids[data] for number, data in found.items()}
            self.set_digests |= {number: hashlib.sha256(data).digest() for number, data in found.items()}
        return self._set_ids

    def blobs(self, digests: Iterable[str]) -> None:
        """Of a checkpoint, only the tensors that the target lacks are sent."""
        absent = interning.absent_blobs(self._target, digests)
        for done, digest in enumerate(absent):
            report("Copying tensors and files", done, len(absent))
            if not interning.has_blob(self._target, digest):  # it may have come as a piece of another
                self._copy(digest)

    def _copy(self, digest: str) -> None:
        source = self._source
        its_pieces = blob_reads.pieces(source, digest)
        if not its_pieces:
            interning.insert_blobs(self._target, {digest: _checked(blob_reads.chunks(source, digest), digest)})
            return
        contents = {
            piece: _checked(_in_chunks(source, digest, piece.start, piece.stop), piece.digest) for piece in its_pieces
        }
        segments.write_pieces(self._target, {digest: contents})
        if digest_of(blob_reads.chunks(self._target, digest)) != digest:
            raise not_as_sent(f"the blob {digest}")


def _in_chunks(source: Session, digest: str, start: int, stop: int) -> Iterator[bytes]:
    """Each but the last is full, as a store needs them."""
    for at in range(start, stop, CHUNK_BYTES):
        yield b"".join(blob_reads.span(source, digest, at, min(at + CHUNK_BYTES, stop)))


def _checked(chunks: Iterable[bytes], digest: str) -> Iterator[bytes]:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != digest:
        raise not_as_sent(f"the blob {digest}")
