"""The files that a checkpoint is exported as. They are streamed, so no tensor is ever held whole."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from gstore.core import parts
from gstore.core.blobs import digest_of
from gstore.core.errors import FormatError
from gstore.core.reader import GraphReader
from gstore.tf.checkpoint import index, layout
from gstore.tf.checkpoint.layout import StoredEntry
from gstore.tf.checkpoint.tensors import Checkpoint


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
    entries = {}
    stored: list[StoredEntry] = []
    offset = 0
    for key, located in sorted(checkpoint.entries().items()):
        entry = located.entry
        if not entry.slices:
            entry = entry._replace(shard=0, offset=offset)
            offset = entry.stop
            stored.append(located)
        entries[key] = entry
    shard = chain.from_iterable(map(checkpoint.files.chunks, stored))
    return {
        layout.INDEX_SUFFIX: ExportedFile([index.write(entries.items())]),
        layout.shard_suffix(0, 1): ExportedFile(shard),
    }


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
