"""The files of a graph's checkpoint: whether they are whole, and the bytes of each entry."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from gstore.core.blobs import digest_of
from gstore.core.errors import Fault, StoreError, listed
from gstore.core.reader import GraphReader
from gstore.tf.checkpoint import index, layout, sorted_table
from gstore.tf.checkpoint.errors import Damage, Unsupported, fault
from gstore.tf.checkpoint.index import CheckpointEntry, CheckpointIndex
from gstore.tf.checkpoint.layout import StoredEntry

_NO_INDEX = CheckpointIndex(shard_count=0, entries={})


def _absent_shard_faults(shards: list[str]) -> list[Fault]:
    """Return one fault that names these absent shards, or no fault if there are none."""
    return [fault(f"the checkpoint lacks its data in {listed(shards)}", shards[0])] if shards else []


class _ReadIndex(NamedTuple):
    """The outcome of reading an index: its content, or an empty index and a clause that says what went wrong."""

    content: CheckpointIndex
    problem: str | None = None
    is_unsupported: bool = False  # the index may be whole, but gstore does not read it


def _read_index(file: bytes) -> _ReadIndex:
    """Parse an index file, and return any failure as the result's `problem`."""
    try:
        return _ReadIndex(index.read(file))
    except (Unsupported, StoreError) as error:  # no store is used here, so a StoreError means a limit
        return _ReadIndex(_NO_INDEX, f"cannot be read: {error}", is_unsupported=True)
    except Damage as error:
        return _ReadIndex(_NO_INDEX, f"cannot be read: {error}")


class Files:
    """A checkpoint's index and shards as they were loaded, without the values that edits have set since."""

    def __init__(self, reader: GraphReader, prefix: str = layout.PREFIX) -> None:
        """Read the checkpoint that `reader` has. Messages name its files by `prefix`."""
        self._reader = reader
        self._prefix = prefix
        self._blobs: dict[str, str | None] = {}  # by part
        self._sizes: dict[str, int] = {}
        self._digests_by_blob: dict[str, dict[tuple[int, int], str]] = {}

    def _blob(self, part: str) -> str | None:
        """Return a file's digest, or None if it is absent. The first answer is remembered for `is_outdated`."""
        return self._blobs.setdefault(part, self._reader.digest(part))

    def is_outdated(self) -> bool:
        """Return whether a mutation has changed one of the files that were looked at."""
        return any(self._reader.digest(part) != blob for part, blob in self._blobs.items())

    @cached_property
    def raw_keys(self) -> dict[str, bytes]:
        """The key of each tensor as the index's bytes, by the same key as text."""
        return {key.decode(errors="backslashreplace"): key for key in self.index.tensor_keys()}

    @cached_property
    def _read(self) -> _ReadIndex:
        """The parsed index, or the reason why it cannot be read."""
        key = layout.file_key(layout.INDEX_SUFFIX)
        blob = self._blob(key)
        if blob is None:
            return _ReadIndex(_NO_INDEX, "is absent")
        size = self._size(blob)
        try:
            sorted_table.check_size(size)
        except StoreError as error:
            return _ReadIndex(_NO_INDEX, f"cannot be read: {error}", is_unsupported=True)
        return self._reader.decoded(key, _read_index)

    @property
    def index(self) -> CheckpointIndex:
        """The index, which is empty if its file is absent or cannot be read."""
        return self._read.content

    @property
    def is_unsupported(self) -> bool:
        """Whether the index is past a limit, or of a kind that gstore does not read."""
        return self._read.is_unsupported

    @cached_property
    def problems(self) -> list[Fault]:
        """The faults that show without reading a tensor: an unreadable index, and absent or truncated shards."""
        if self._read.problem:
            name = self._prefix + layout.INDEX_SUFFIX
            return [fault(f"the checkpoint's index {name!r} {self._read.problem}", name)]
        faults = []
        absent = []
        needed_bytes = {entry.shard: entry.stop for entry in self.index.stored()}
        for shard, needed in needed_bytes.items():
            name = self._prefix + self._suffix(shard)
            blob = self._shard(shard)
            if blob is None:
                absent.append(name)
            elif self._size(blob) < needed:
                problem = f"the checkpoint's shard {name!r} is cut off: it has {self._size(blob):,} of {needed:,} bytes"
                faults.append(fault(problem, name))
        return faults + _absent_shard_faults(absent)

    def gaps_among_shards(self) -> list[Fault]:
        """Return a fault if shards are absent, judging by the names of the other shards and not by the index."""
        shards = {layout.suffix_of(key) for key in self._reader.parts() if layout.is_file(key)} - {layout.INDEX_SUFFIX}
        if not shards:
            return [fault("the checkpoint has an index and no shard", self._prefix + layout.INDEX_SUFFIX)]
        absent_by_count = []  # an earlier save may have left shards of another count
        for count in sorted(set(map(layout.shard_count_in, shards))):
            expected = (layout.shard_suffix(shard, count) for shard in range(count))
            absent_by_count.append([self._prefix + suffix for suffix in expected if suffix not in shards])
        return _absent_shard_faults(min(absent_by_count, key=len))

    def locate(self, entry: CheckpointEntry) -> StoredEntry:
        """Return an entry with the blob of its shard."""
        return StoredEntry(entry, self._shard(entry.shard))

    def holds(self, located: StoredEntry) -> bool:
        """Return whether all of an entry's bytes are present."""
        entry, blob = located
        return entry.size == 0 or (blob is not None and entry.stop <= self._size(blob))

    def require(self, located: StoredEntry) -> None:
        """Raise Damage if an entry's shard is absent, or ends before the entry does."""
        if not self.holds(located):
            name = self._prefix + self._suffix(located.entry.shard)
            raise Damage(f"its shard {name!r} is {'cut off' if located.blob else 'absent'}")

    def chunks(self, located: StoredEntry) -> Iterator[bytes]:
        """Yield an entry's bytes, without verifying their checksum. Raises Damage if some are missing."""
        self.require(located)
        entry, blob = located
        if blob and entry.size:
            yield from self._reader.span(blob, entry.offset, entry.stop)

    def digest(self, located: StoredEntry) -> str:
        """Return the SHA-256 of an entry's bytes. They are read only if the store does not keep them as one segment."""
        entry, blob = located
        known = self._segment_digests(blob).get((entry.offset, entry.size)) if blob else None
        return known or digest_of(self.chunks(located))

    def _segment_digests(self, blob: str) -> dict[tuple[int, int], str]:
        """Return the digest of each stored segment of a blob, by the segment's start and size."""
        if blob not in self._digests_by_blob:
            segments = self._reader.segments(blob)
            self._digests_by_blob[blob] = {(each.start, each.size): each.digest for each in segments}
        return self._digests_by_blob[blob]

    def _suffix(self, shard: int) -> str:
        """Return the ending of a shard's file name."""
        return layout.shard_suffix(shard, self.index.shard_count)

    def _shard(self, shard: int) -> str | None:
        """Return the digest of a shard's blob, or None if the shard is absent."""
        return self._blob(layout.file_key(self._suffix(shard)))

    def _size(self, blob: str) -> int:
        """Return a blob's size, asking the reader only once."""
        if blob not in self._sizes:
            self._sizes[blob] = self._reader.size(blob)
        return self._sizes[blob]
