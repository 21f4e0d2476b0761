"""Digests that stand for a model's checkpoint tensors and assets, whatever their keys and file names are."""

from bisect import bisect_left
from collections.abc import Hashable
from functools import cached_property

from gstore import proto
from gstore.history.compare.checkpoint_digests import tensor_digest
from gstore.history.compare.seeds import idle_seed_keys
from gstore.tf import assets
from gstore.tf.checkpoint import layout
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State


class Contents:
    """The stored data of one model. Unless `with_weights` is set, all checkpoint tensors count as equal.

    The seeds that no result depends on always do.
    """

    def __init__(self, state: State, with_weights: bool) -> None:
        self._state = state.stored
        self._with_weights = with_weights

    def tensor(self, key: str) -> Hashable:
        """Return the digest of a checkpoint's tensor. For one that cannot be read, the whole checkpoint stands in."""
        if not self._with_weights or key not in self._state.checkpoint or key in idle_seed_keys(self._state):
            return None
        return tensor_digest(self._state, key) or (key, self.checkpoint)

    def tensors_under(self, prefix: str) -> Hashable:
        """Return the digests of the tensors whose keys start with a prefix, such as a table's keys and values."""
        found = []
        for at in range(bisect_left(self._keys, prefix), len(self._keys)):
            key = self._keys[at]
            if not key.startswith(prefix):
                break
            found.append((key.removeprefix(prefix), self.tensor(key)))
        return tuple(found)

    @cached_property
    def checkpoint(self) -> Hashable:
        """The digests of all the parts that make up the checkpoint."""
        parts = self._state.reader.parts().items() if self._with_weights else ()
        return frozenset((key, digest) for key, digest in parts if layout.is_of_checkpoint(key))

    def asset(self, asset: proto.AssetFileDef) -> Hashable:
        """Return the digest of an asset's file, or those of the files in it if it is a folder."""
        key = Part(PartKind.FILE, assets.path_of(asset)).key
        reader = self._state.reader
        if digest := reader.digest(key):
            return digest
        in_folder = frozenset((path, reader.digest(f"{key}/{path}")) for path in reader.keys_under(f"{key}/"))
        return in_folder or asset.filename  # a missing asset has only its name

    @cached_property
    def _keys(self) -> list[str]:
        """The checkpoint's keys, sorted."""
        return sorted(self._state.checkpoint)
