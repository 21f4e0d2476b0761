"""Where to split the blobs of a checkpoint, so that each tensor is a segment of its own."""

from collections import defaultdict
from collections.abc import Iterable

from gstore.core.reader import GraphReader
from gstore.tf.checkpoint.files import Files
from gstore.tf.checkpoint.layout import StoredEntry
from gstore.tf.checkpoint.tensors import Checkpoint

Boundaries = dict[str, list[int]]  # for each blob, increasing offsets from 0 to its size


def of_shards(reader: GraphReader) -> Boundaries:
    """Return the segment boundaries of each shard. There are none if the index cannot be read."""
    files = Files(reader)
    return _boundaries_of(map(files.locate, files.index.stored()), reader)


def of_new_values(reader: GraphReader) -> Boundaries:
    """Return the segment boundaries of each part that holds a tensor's new value."""
    return _boundaries_of(Checkpoint(reader).changed.values(), reader)


def _boundaries_of(stored: Iterable[StoredEntry], reader: GraphReader) -> Boundaries:
    """Return boundaries at both ends of each entry, and at both ends of the blobs that hold them."""
    offsets: dict[str, set[int]] = defaultdict(set)
    for entry, blob in stored:
        if blob:
            offsets[blob].update((0, entry.offset, entry.stop))
    boundaries = {}
    for blob, wanted in offsets.items():
        size = reader.size(blob)  # a shard may be cut off, or go on past its last tensor
        boundaries[blob] = [*sorted(offset for offset in wanted if offset < size), size]
    return boundaries
