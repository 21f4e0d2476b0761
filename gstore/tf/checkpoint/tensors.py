"""A graph's checkpoint as a mapping of tensors. Only the index is held in memory."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.core import limits, parts, wire
from gstore.core.blobs import digest_of
from gstore.core.delta import PartWrites
from gstore.core.elements import LAYOUTS, dtype_from_numpy, numpy_type
from gstore.core.errors import Fault, FormatError, not_found
from gstore.core.reader import GraphReader
from gstore.core.values import DType, Shape
from gstore.tf.checkpoint import elements, layout, slices
from gstore.tf.checkpoint.checksums import Damage
from gstore.tf.checkpoint.files import Files, fault
from gstore.tf.checkpoint.index import CheckpointEntry
from gstore.tf.checkpoint.layout import StoredEntry

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class StoredTensor(NamedTuple):
    key: str
    dtype: DType
    shape: Shape
    size: int  # in bytes


class _Tensor(NamedTuple):
    entry: CheckpointEntry
    stored: list[StoredEntry]  # its slices in the entry's order, or else just itself


class Checkpoint(Mapping[str, StoredTensor]):
    """The tensors by key, with the values that they were last given. It is empty if the index cannot be read.

    Whatever reads a tensor raises FormatError if that is damaged or its shard is absent.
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
        return key in self.files.spellings if blob is None else blob != layout.DROPPED_DIGEST

    @property
    def is_present(self) -> bool:
        """Whether the graph has any file of a checkpoint, sound or not."""
        return bool(self.files.spellings) or any(map(layout.is_file, self._reader.parts()))

    @cached_property
    def changed(self) -> dict[str, StoredEntry]:
        """The tensors whose values are not those in the files."""
        values = {key: self._new_value(key) for key in self._reader.keys_under(parts.TENSOR)}
        return {key: value for key, value in values.items() if value}

    @cached_property
    def dropped(self) -> set[str]:
        """The keys of the tensors that the files hold, and the checkpoint no longer does."""
        return {key for key in self._reader.keys_under(parts.TENSOR) if key not in self}

    def problems(self) -> list[Fault]:
        """What is wrong with the files, as far as can be told without reading a tensor. Having none is no problem."""
        return list(self.files.problems) if self.is_present else []

    def damaged_tensors(self) -> list[Fault]:
        """Verify each tensor, and give its key as a fault's `subject`. What `problems` explains is left out."""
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
        """A tensor's values, in the type that `numpy_type` gives. Strings are bytes objects."""
        return self._read(key, self._tensor(key))

    def blocks(self, key: str) -> Iterator[NDArray[Any]]:
        """Each element once, in flat arrays of a few megabytes and in no fixed order. Strings come all at once."""
        tensor = self._tensor(key)
        with _blaming(key):
            self._check_readable(tensor)
            for located in tensor.stored:
                yield from self._decode(located)

    def digest(self, key: str) -> str:
        """A hash of a tensor's type, shape and bytes, which does not depend on files, shards or slices."""
        return self._digest(key, self._tensor(key))

    def with_value(self, key: str, array: NDArray[Any]) -> PartWrites:
        """Give a tensor this array's values, shape and type. Whether the graph can use those is for the caller to say.

        Raises ValueError for an array that TensorFlow has no type for.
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
        """Drop tensors. The files stay as they are in the store, and an export leaves those tensors out."""
        return {
            limits.checked_text(parts.TENSOR + key, "key"): layout.DROPPED if key in self.files.spellings else None
            for key in keys
        }

    def object_graph(self) -> proto.TrackableObjectGraph:
        """The objects that TensorFlow 2 saved, with the keys of their values. It is empty if there are none."""
        if OBJECT_GRAPH_KEY not in self:
            return proto.TrackableObjectGraph()
        with _blaming(OBJECT_GRAPH_KEY):
            entry = self._tensor(OBJECT_GRAPH_KEY).entry
            if entry.dtype != DType.STRING or entry.dims:
                raise Damage("it is not one string")
            try:
                return proto.TrackableObjectGraph.FromString(self.read(OBJECT_GRAPH_KEY).item())
            except wire.PARSE_ERRORS:
                raise Damage("it does not parse") from None

    def entries(self) -> dict[bytes, StoredEntry]:
        """What an index of these tensors would list, and where the bytes of each entry are now."""
        entries = {key: self.files.locate(entry) for key, entry in self.files.index.entries.items()}
        for key in self.changed.keys() | self.dropped:
            spelled = self.files.spellings.get(key, key.encode())
            old_slices = entries[spelled].entry.slices if spelled in entries else ()
            for extents in old_slices:
                entries.pop(slices.slice_key(spelled, extents), None)
            if key in self.changed:
                entries[spelled] = self.changed[key]
            else:
                entries.pop(spelled, None)
        return entries

    def _keys(self) -> set[str]:
        return (self.files.spellings.keys() | self.changed.keys()) - self.dropped

    def _part_digest(self, key: object) -> str | None:
        return self._reader.digest(parts.TENSOR + key) if isinstance(key, str) else None

    def _new_value(self, key: object) -> StoredEntry | None:
        """As `changed` has it, without reading the others."""
        blob = self._part_digest(key)
        if blob is None or blob == layout.DROPPED_DIGEST:
            return None
        return self._reader.derived(blob, layout.read_tensor_part)

    def _tensor(self, key: str) -> _Tensor:
        if new_value := self._new_value(key):
            return _Tensor(new_value.entry, [new_value])
        if key not in self:
            raise not_found("variable", key, self)
        return self._tensor_in_files(key)

    def _tensor_in_files(self, key: str) -> _Tensor:
        entries = self.files.index.entries
        spelled = self.files.spellings[key]
        entry = entries[spelled]
        stored = [entries[slices.slice_key(spelled, extents)] for extents in entry.slices] or [entry]
        return _Tensor(entry, list(map(self.files.locate, stored)))

    def _check_readable(self, tensor: _Tensor) -> None:
        if tensor.entry.dtype not in LAYOUTS:
            raise Damage(f"NumPy has no type for {tensor.entry.dtype}")
        for located in tensor.stored:
            self.files.require(located)
        if tensor.entry.slices:
            slices.check_cover(tensor.entry.dims, tensor.entry.regions())

    def _decode(self, located: StoredEntry) -> Iterator[NDArray[Any]]:
        return elements.decode(located.entry, self.files.chunks(located))

    def _read(self, key: str, tensor: _Tensor) -> NDArray[Any]:
        with _blaming(key):
            self._check_readable(tensor)
            if not tensor.entry.slices:
                return self._array(tensor.stored[0])
            whole = _empty(tensor.entry)
            for region, located in zip(tensor.entry.regions(), tensor.stored, strict=True):
                place = tuple(slice(start, start + length) for start, length in region)
                whole[place] = self._array(located)
            return whole

    def _array(self, located: StoredEntry) -> NDArray[Any]:
        array = _empty(located.entry)
        flat = array.reshape(-1)
        filled = 0
        for block in self._decode(located):
            flat[filled : filled + block.size] = block
            filled += block.size
        return array

    def _digest(self, key: str, tensor: _Tensor) -> str:
        entry = tensor.entry
        if entry.slices and entry.dtype in LAYOUTS:
            _, data = elements.encode(self._read(key, tensor), entry.dtype)
            return _tensor_digest(entry, digest_of([data]))
        with _blaming(key):
            return _tensor_digest(entry, "".join(map(self.files.digest, tensor.stored)))

    def _dtype_for(self, key: str, array: NDArray[Any]) -> DType:
        """A quantized tensor is read as plain integers, so those do not change its type."""
        if key in self:
            current = self[key].dtype
            if current in LAYOUTS and numpy_type(current) == array.dtype:
                return current
        return dtype_from_numpy(array.dtype)

    def _files_hold(self, key: str, entry: CheckpointEntry, data: bytes) -> bool:
        if key not in self.files.spellings:
            return False
        tensor = self._tensor_in_files(key)
        if not tensor.entry.slices and tensor.entry.checksum != entry.checksum:
            return False
        try:
            return self._digest(key, tensor) == _tensor_digest(entry, digest_of([data]))
        except FormatError:  # a new value mends a damaged one
            return False


def _tensor_digest(entry: CheckpointEntry, digest_of_bytes: str) -> str:
    return hashlib.sha256(f"{int(entry.dtype)} {list(entry.dims)} {digest_of_bytes}".encode()).hexdigest()


def _empty(entry: CheckpointEntry) -> NDArray[Any]:
    try:
        return np.empty(entry.dims, numpy_type(entry.dtype))
    except ValueError:
        raise Damage("NumPy cannot hold its shape") from None


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        raise FormatError(fault(f"the checkpoint's tensor {key!r} cannot be read: {damage}", key)) from None
