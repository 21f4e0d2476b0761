"""Where to cut the blobs of a checkpoint, so that each tensor is a piece of its own."""

from collections import defaultdict
from collections.abc import Iterable

from gstore.core.reader import GraphReader
from gstore.tf.checkpoint.files import Files
from gstore.tf.checkpoint.layout import StoredEntry
from gstore.tf.checkpoint.tensors import Checkpoint

Cuts = dict[str, list[int]]  # for each blob, increasing offsets from 0 to its size


def of_shards(reader: GraphReader) -> Cuts:
    """Empty if the index cannot be read."""
    files = Files(reader)
    return _around(map(files.locate, files.index.stored()), reader)


def of_new_values(reader: GraphReader) -> Cuts:
    return _around(Checkpoint(reader).changed.values(), reader)


def _around(stored: Iterable[StoredEntry], reader: GraphReader) -> Cuts:
    offsets: dict[str, set[int]] = defaultdict(set)
    for entry, blob in stored:
        if blob:
            offsets[blob].update((0, entry.offset, entry.stop))
    cuts = {}
    for blob, wanted in offsets.items():
        size = reader.size(blob)  # a shard may be cut off, or go on past its last tensor
        cuts[blob] = [*sorted(offset for offset in wanted if offset < size), size]
    return cuts
