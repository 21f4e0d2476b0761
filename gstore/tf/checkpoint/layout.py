"""Where a graph keeps its checkpoint. This is part of the storage format.

The files are parts, under the names that they have in a SavedModel. A tensor that was given a new value is a part too,
which takes the place of the files' own: an entry's size as four bytes, the entry, and then the bytes that it describes.
An empty part in that place says that the tensor was dropped.
"""

import re
from typing import NamedTuple

from gstore.core import parts
from gstore.core.blobs import digest_of
from gstore.core.reader import GraphReader
from gstore.tf.checkpoint.index import CheckpointEntry

PREFIX = "variables/variables"
INDEX_SUFFIX = ".index"
SUFFIX = re.compile(r"\.index|\.data-\d{5}-of-\d{5}")
DROPPED = b""
DROPPED_DIGEST = digest_of([DROPPED])
_SIZE_BYTES = 4


class StoredEntry(NamedTuple):
    """An entry, with the digest of the blob that its offset points into."""

    entry: CheckpointEntry
    blob: str | None  # None if the shard is absent


def shard_suffix(shard: int, count: int) -> str:
    """Return the ending of the file name for one of `count` shards."""
    return f".data-{shard:05}-of-{count:05}"


def shard_count_in(suffix: str) -> int:
    """Return how many shards the checkpoint has, according to the ending of one shard's name."""
    return int(suffix.rpartition("-")[2])


def file_key(suffix: str) -> str:
    """Return the part key of the checkpoint's file with this ending."""
    return f"{parts.FILE}{PREFIX}{suffix}"


def suffix_of(key: str) -> str:
    """Return the ending of a checkpoint's file, given its part key."""
    return key.removeprefix(file_key(""))


def is_file(key: str) -> bool:
    """Return whether the part with this key is the index or a shard."""
    start = file_key("")
    return key.startswith(start) and SUFFIX.fullmatch(key, len(start)) is not None


def is_of_checkpoint(key: str) -> bool:
    """Return whether the part with this key is the index, a shard, or a changed or dropped tensor."""
    return is_file(key) or key.startswith(parts.TENSOR)


def holds_values(key: str) -> bool:
    """Return whether the part with this key is a shard, or a changed or dropped tensor."""
    return is_of_checkpoint(key) and key != file_key(INDEX_SUFFIX)


def tensor_part(entry: CheckpointEntry, data: bytes) -> bytes:
    """Return the bytes of the part that holds a tensor's new value."""
    encoded = entry.encode()
    return len(encoded).to_bytes(_SIZE_BYTES, "little") + encoded + data


def read_tensor_part(reader: GraphReader, blob: str) -> StoredEntry:
    """Return the entry in a part that `tensor_part` made, pointing at the value's bytes, which are not read."""
    size = int.from_bytes(b"".join(reader.span(blob, 0, _SIZE_BYTES)), "little")
    data_start = _SIZE_BYTES + size
    entry = CheckpointEntry.decode(b"".join(reader.span(blob, _SIZE_BYTES, data_start)))
    return StoredEntry(entry._replace(offset=data_start), blob)
