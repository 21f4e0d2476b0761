"""The files that a checkpoint is exported as. They are streamed, apart from a new value that must be sliced."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from gstore.core import parts
from gstore.core.blobs import digest_of
from gstore.core.errors import FormatError
from gstore.core.reader import GraphReader
from gstore.core.values import DType
from gstore.tf.checkpoint import elements, index, layout, slices
from gstore.tf.checkpoint.index import CheckpointEntry
from gstore.tf.checkpoint.tensors import Checkpoint

# TensorFlow cuts a partition out of a whole tensor only for these types. Any other must be stored in its very slices.
_SLICED_BY_TENSORFLOW = frozenset(
    {DType.FLOAT, DType.DOUBLE, DType.BFLOAT16, DType.COMPLEX64, DType.COMPLEX128, DType.BOOL}
    | {DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.UINT8, DType.QINT8, DType.QUINT8, DType.QINT32}
)


class _Content(NamedTuple):
    """An entry of the new index, with its bytes."""

    entry: CheckpointEntry
    chunks: Iterable[bytes]


class ExportedFile(NamedTuple):
    """The content of one file to export, with its digest if that is known without reading it."""

    chunks: Iterable[bytes]
    known_digest: str | None = None

    def digest(self) -> str:
        """Return the file's SHA-256. Unless it is known, this consumes `chunks`."""
        return self.known_digest or digest_of(self.chunks)


def exported_files(reader: GraphReader) -> dict[str, ExportedFile]:
    """Return the files to export, by the endings of their names.

    They are those that were loaded, unless a tensor was changed or dropped.
    """
    if has_new_values(reader):
        return _new_files(Checkpoint(reader))
    loaded = {layout.suffix_of(key): blob for key, blob in reader.parts().items() if layout.is_file(key)}
    return {suffix: ExportedFile(reader.chunks(blob), blob) for suffix, blob in loaded.items()}


def _new_files(checkpoint: Checkpoint) -> dict[str, ExportedFile]:
    """Return a new index and one shard for the current tensors.

    Bytes are copied with their checksums, so that damage stays as visible as it was.
    """
    if checkpoint.files.problems:
        raise FormatError(*checkpoint.files.problems)
    contents = {
        key: _Content(located.entry, checkpoint.files.chunks(located)) for key, located in checkpoint.entries().items()
    }
    for changed_key in checkpoint.changed:
        contents |= _in_former_slices(checkpoint, changed_key)
    entries = {}
    stored = []
    offset = 0
    for key in sorted(contents):
        entry, chunks = contents[key]
        if not entry.slices:
            entry = entry._replace(shard=0, offset=offset)
            offset = entry.stop
            stored.append(chunks)
        entries[key] = entry
    return {
        layout.INDEX_SUFFIX: ExportedFile([index.write(entries.items())]),
        layout.shard_suffix(0, 1): ExportedFile(chain.from_iterable(stored)),
    }


def _in_former_slices(checkpoint: Checkpoint, key: str) -> dict[bytes, _Content]:
    """Return a changed tensor cut into the slices that it was loaded in, or nothing if it can be written whole."""
    raw_key = checkpoint.files.raw_keys.get(key)
    if raw_key is None:
        return {}
    former = checkpoint.files.index.entries[raw_key]
    new = checkpoint.changed[key].entry
    if not former.slices or new.dtype in _SLICED_BY_TENSORFLOW or (former.dtype, former.dims) != (new.dtype, new.dims):
        return {}
    value = checkpoint.read(key)
    contents = {raw_key: _Content(former, ())}
    for extents, region in zip(former.slices, former.regions(), strict=True):
        place = tuple(slice(start, start + length) for start, length in region)
        entry, data = elements.encode(np.asarray(value[place], value.dtype), new.dtype)
        contents[slices.slice_key(raw_key, extents)] = _Content(entry, [data])
    return contents


def has_new_values(reader: GraphReader) -> bool:
    """Return whether any tensor was given a new value, or was dropped."""
    return bool(reader.keys_under(parts.TENSOR))


def export_alike(first: GraphReader, second: GraphReader) -> bool:
    """Return whether two checkpoints export the same bytes. A shard is read only if both indexes are the same."""
    try:
        ours = exported_files(first)
        theirs = exported_files(second)
    except FormatError:
        return False
    if ours.keys() != theirs.keys():
        return False
    index_first = sorted(ours, key=lambda suffix: suffix != layout.INDEX_SUFFIX)
    return all(ours[suffix].digest() == theirs[suffix].digest() for suffix in index_first)
