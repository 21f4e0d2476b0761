"""A graph's checkpoint as a mapping of tensors. Only the index is held in memory."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.core import limits, parts, wire
from gstore.core.blobs import digest_of
from gstore.core.delta import PartWrites
from gstore.core.elements import LAYOUTS, dtype_from_numpy, numpy_type
from gstore.core.errors import Fault, FormatError, NotFoundError, not_found
from gstore.core.reader import GraphReader
from gstore.core.values import DType, Shape
from gstore.tf.checkpoint import elements, layout, slices
from gstore.tf.checkpoint.errors import Damage, reporting_damage
from gstore.tf.checkpoint.files import Files
from gstore.tf.checkpoint.index import CheckpointEntry
from gstore.tf.checkpoint.layout import StoredEntry

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class StoredTensor(NamedTuple):
    """The key, type, shape and size of a checkpoint's tensor, without its values."""

    key: str
    dtype: DType
    shape: Shape
    size: int  # in bytes


class _Tensor(NamedTuple):
    """A tensor's entry, with the entries that hold its bytes."""

    entry: CheckpointEntry
    stored: list[StoredEntry]  # its slices in the entry's order, or else just itself


class Checkpoint(Mapping[str, StoredTensor]):
    """A checkpoint's tensors by key, with the values that they were last given. An unreadable index lists no tensors.

    A method that reads a tensor raises FormatError if the tensor is damaged or its shard is absent.
    """

    def __init__(self, reader: GraphReader, files: Files | None = None) -> None:
        self._reader = reader
        self.files = files or Files(reader)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._keys()))

    def __len__(self) -> int:
        return len(self._keys())

    def __getitem__(self, key: str) -> StoredTensor:
        entry, stored = self._tensor(key)
        return StoredTensor(key, entry.dtype, Shape(entry.dims), sum(each.entry.size for each in stored))

    def __contains__(self, key: object) -> bool:
        blob = self._part_digest(key)
        return key in self.files.raw_keys if blob is None else blob != layout.DROPPED_DIGEST

    @property
    def is_present(self) -> bool:
        """Whether the graph has any file of a checkpoint, sound or not."""
        return bool(self.files.raw_keys) or any(map(layout.is_file, self._reader.parts()))

    @cached_property
    def changed(self) -> dict[str, StoredEntry]:
        """The entries of the tensors that edits have given new values, by key."""
        values = {key: self._new_value(key) for key in self._reader.keys_under(parts.TENSOR)}
        return {key: value for key, value in values.items() if value}

    @cached_property
    def dropped(self) -> set[str]:
        """The keys of the tensors that the files hold, but that an edit has dropped."""
        return {key for key in self._reader.keys_under(parts.TENSOR) if key not in self}

    def value_keys(self) -> list[str]:
        """Return the keys of all tensors but the record of objects."""
        return [key for key in self if key != OBJECT_GRAPH_KEY]

    def problems(self) -> list[Fault]:
        """Return the faults in the files that show without reading a tensor. A graph without a checkpoint has none."""
        return list(self.files.problems) if self.is_present else []

    def damaged_tensors(self) -> list[Fault]:
        """Read every tensor, and return a fault for each damaged one, with its key as the `subject`.

        Tensors whose loss `problems` already explains are left out.
        """
        faults: list[Fault] = []
        for key in self:
            entry, stored = self._tensor(key)
            if entry.dtype not in LAYOUTS or not all(map(self.files.holds, stored)):
                continue
            try:
                for _ in self.blocks(key):
                    pass
            except FormatError as error:
                faults += error.faults
        return faults

    def read(self, key: str) -> NDArray[Any]:
        """Return a tensor's values, in the type that `numpy_type` gives. Strings are bytes objects."""
        return self._read(key, self._tensor(key))

    def blocks(self, key: str) -> Iterator[NDArray[Any]]:
        """Yield a tensor's elements in flat arrays of a few megabytes, in no fixed order. Strings come all at once."""
        tensor = self._tensor(key)
        with reporting_damage(key):
            self._check_readable(key, tensor)
            for located in tensor.stored:
                yield from self._decode(located)

    def digest(self, key: str) -> str:
        """Return a hash of a tensor's type, shape and bytes, which does not depend on files, shards or slices."""
        return self._digest(key, self._tensor(key))

    def digest_of_slices(self, key: str) -> str | None:
        """Return a hash of a tensor's slices as they are stored, which expiry leaves, or None if it has no slices."""
        tensor = self._tensor(key)
        return self._stored_digest(key, tensor) if tensor.entry.slices else None

    def with_value(self, key: str, array: NDArray[Any]) -> PartWrites:
        """Return the part writes that give a tensor this array's values, shape and type.

        The caller must check that the graph can use those. Raises ValueError for an array that TensorFlow has no type
        for.
        """
        if self.files.problems:
            raise FormatError(*self.files.problems)
        if not key:
            raise ValueError("a tensor's key cannot be empty")
        part = limits.checked_text(parts.TENSOR + key, "key")
        entry, data = elements.encode(array, self._dtype_for(key, array))
        is_as_in_files = self._files_hold(key, entry, data)
        return {part: None if is_as_in_files else layout.tensor_part(entry, data)}

    def without(self, keys: Iterable[str]) -> PartWrites:
        """Return the part writes that drop tensors.

        The stored files stay as they are, and an export leaves the tensors out.
        """
        return {
            limits.checked_text(parts.TENSOR + key, "key"): layout.DROPPED if key in self.files.raw_keys else None
            for key in keys
        }

    def object_graph(self) -> proto.TrackableObjectGraph:
        """Return the objects that TensorFlow 2 saved, with the keys of their values, or an empty message."""
        if OBJECT_GRAPH_KEY not in self:
            return proto.TrackableObjectGraph()
        with reporting_damage(OBJECT_GRAPH_KEY):
            entry = self._tensor(OBJECT_GRAPH_KEY).entry
            if entry.dtype != DType.STRING or entry.dims:
                raise Damage("it is not one string")
            try:
                return proto.TrackableObjectGraph.FromString(self.read(OBJECT_GRAPH_KEY).item())
            except wire.PARSE_ERRORS:
                raise Damage("it does not parse") from None

    def entries(self) -> dict[bytes, StoredEntry]:
        """Return the entries that an index of the current tensors would list, each with where its bytes are now."""
        entries = {key: self.files.locate(entry) for key, entry in self.files.index.entries.items()}
        for key in self.changed.keys() | self.dropped:
            raw_key = self.files.raw_keys.get(key, key.encode())
            old_slices = entries[raw_key].entry.slices if raw_key in entries else ()
            for extents in old_slices:
                entries.pop(slices.slice_key(raw_key, extents), None)
            if key in self.changed:
                entries[raw_key] = self.changed[key]
            else:
                entries.pop(raw_key, None)
        return entries

    def location(self, raw_key: bytes) -> StoredEntry | None:
        """Return where the current bytes of a tensor or a slice are, or None if it has none of its own."""
        key = raw_key.decode(errors="backslashreplace")
        if self._part_digest(key) is not None:
            return self._new_value(key)
        entry = self.files.index.entries.get(raw_key)
        return self.files.locate(entry) if entry and not entry.slices else None

    def _keys(self) -> set[str]:
        """Return the keys of the current tensors."""
        return (self.files.raw_keys.keys() | self.changed.keys()) - self.dropped

    def _part_digest(self, key: object) -> str | None:
        """Return the digest of the part that changes or drops a tensor, or None if no edit has done so."""
        return self._reader.digest(parts.TENSOR + key) if isinstance(key, str) else None

    def _new_value(self, key: object) -> StoredEntry | None:
        """Return the entry of the value that an edit gave to one tensor, or None.

        Unlike `changed`, this reads no others.
        """
        blob = self._part_digest(key)
        if blob is None or blob == layout.DROPPED_DIGEST:
            return None
        return self._reader.derived(blob, layout.read_tensor_part)

    def _tensor(self, key: str) -> _Tensor:
        """Return the entries of a tensor's current value. Raises NotFoundError for an unknown key."""
        if new_value := self._new_value(key):
            return _Tensor(new_value.entry, [new_value])
        if key not in self:
            raise not_found("variable", key, self)
        return self._tensor_in_files(key)

    def _tensor_in_files(self, key: str) -> _Tensor:
        """Return the entries that a tensor has in the files, ignoring any new value."""
        entries = self.files.index.entries
        raw_key = self.files.raw_keys[key]
        entry = entries[raw_key]
        stored = [entries[slices.slice_key(raw_key, extents)] for extents in entry.slices] or [entry]
        return _Tensor(entry, list(map(self.files.locate, stored)))

    def _check_readable(self, key: str, tensor: _Tensor) -> None:
        """Raise Damage if NumPy lacks a tensor's type, its bytes are missing, or its slices do not cover it.

        Raise NotFoundError if it has expired, which the object graph never does.
        """
        if key != OBJECT_GRAPH_KEY:
            self._reader.require_values()
        if tensor.entry.dtype not in LAYOUTS:
            raise Damage(f"NumPy has no type for {tensor.entry.dtype}")
        for located in tensor.stored:
            self.files.require(located)
        if tensor.entry.slices:
            slices.check_cover(tensor.entry.dims, tensor.entry.regions())

    def _decode(self, located: StoredEntry) -> Iterator[NDArray[Any]]:
        """Yield the elements of one stored entry as flat arrays."""
        return elements.decode(located.entry, self.files.chunks(located))

    def _read(self, key: str, tensor: _Tensor) -> NDArray[Any]:
        """Return a tensor's values as one array, assembled from its slices if it has any."""
        with reporting_damage(key):
            self._check_readable(key, tensor)
            if not tensor.entry.slices:
                return self._array(tensor.stored[0])
            whole = _empty(tensor.entry)
            for region, located in zip(tensor.entry.regions(), tensor.stored, strict=True):
                place = tuple(slice(start, start + length) for start, length in region)
                whole[place] = self._array(located)
            return whole

    def _array(self, located: StoredEntry) -> NDArray[Any]:
        """Return the elements of one stored entry as an array of its shape."""
        array = _empty(located.entry)
        flat = array.reshape(-1)
        filled = 0
        for block in self._decode(located):
            flat[filled : filled + block.size] = block
            filled += block.size
        return array

    def _digest(self, key: str, tensor: _Tensor) -> str:
        """Return the hash of a tensor's type, shape and bytes. A sliced one is hashed whole, unless it has expired."""
        entry = tensor.entry
        if entry.slices and entry.dtype in LAYOUTS:
            with suppress(NotFoundError):
                _, data = elements.encode(self._read(key, tensor), entry.dtype)
                return _tensor_digest(entry, digest_of([data]))
        return self._stored_digest(key, tensor)

    def _stored_digest(self, key: str, tensor: _Tensor) -> str:
        """Return the hash of a tensor's type, shape and the digest of each of its stored entries."""
        with reporting_damage(key):
            return _tensor_digest(tensor.entry, "".join(map(self.files.digest, tensor.stored)))

    def _dtype_for(self, key: str, array: NDArray[Any]) -> DType:
        """Return the type to store an array as.

        A quantized tensor is read as plain integers, so those keep its type.
        """
        if key in self:
            current = self[key].dtype
            if current in LAYOUTS and numpy_type(current) == array.dtype:
                return current
        return dtype_from_numpy(array.dtype)

    def _files_hold(self, key: str, entry: CheckpointEntry, data: bytes) -> bool:
        """Return whether the files already hold exactly this value under `key`."""
        if key not in self.files.raw_keys:
            return False
        tensor = self._tensor_in_files(key)
        if not tensor.entry.slices and tensor.entry.checksum != entry.checksum:
            return False
        try:
            return self._digest(key, tensor) == _tensor_digest(entry, digest_of([data]))
        except FormatError:  # a new value mends a damaged one
            return False


def _tensor_digest(entry: CheckpointEntry, digest_of_bytes: str) -> str:
    """Combine an entry's type and shape with the digest of its bytes into one digest."""
    return hashlib.sha256(f"{int(entry.dtype)} {list(entry.dims)} {digest_of_bytes}".encode()).hexdigest()


def _empty(entry: CheckpointEntry) -> NDArray[Any]:
    """Return an uninitialised array of an entry's type and shape. Raises Damage if NumPy cannot hold the shape."""
    try:
        return np.empty(entry.dims, numpy_type(entry.dtype))
    except ValueError:
        raise Damage("NumPy cannot hold its shape") from None
