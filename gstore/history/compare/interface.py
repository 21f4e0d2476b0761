"""What has changed for those who load and call a model: its tags, signatures, keys and assets."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from gstore import proto
from gstore.core import wire
from gstore.history.compare.computations import init_entry
from gstore.history.compare.diff import Change
from gstore.history.compare.match_computations import matched_signatures
from gstore.history.compare.pairs import NewName
from gstore.history.compare.parts import part_change
from gstore.tf import assets, signatures
from gstore.tf.checkpoint import layout
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State


class MatchedSignature(NamedTuple):
    """An old and a new signature, with a lookup from the node names of the old to those of the new."""

    old: proto.SignatureDef
    new: proto.SignatureDef
    new_name: NewName


def interface_changes(
    old: State, new: State, paired: Mapping[str, MatchedSignature], parts: list[Part]
) -> list[Change]:
    """Return the changes to a model's signatures, tags and init op, and to the files that affect its results.

    `paired` has each signature that both states have, by its new key. `parts` are the parts that differ.
    """
    old_keys = matched_signatures(old, new)
    gone = [key for key in old.signatures.served if key not in old_keys.values()]
    changes = [Change(f"signature {key!r}", None, None, "removed") for key in gone]
    for key in new.signatures.served:
        if key not in old_keys:
            changes.append(Change(f"signature {key!r}", None, None, "added"))
            continue
        if old_keys[key] != key:
            changes.append(Change("signature", repr(old_keys[key]), repr(key), "renamed"))
        changes += _signature_changes(f"signature {key!r}", paired[key])
    changes += _loading_changes(old, new)
    return changes + [part_change(old, new, part) for part in parts if _may_change_results(old, new, part)]


def _signature_changes(label: str, pair: MatchedSignature) -> Iterator[Change]:
    """Yield the changes to one signature's inputs, outputs, method and defaults."""
    yield from _key_changes(f"{label} input", pair.old.inputs, pair.new.inputs, pair.new_name)
    yield from _key_changes(f"{label} output", pair.old.outputs, pair.new.outputs, pair.new_name)
    if pair.old.method_name != pair.new.method_name:
        yield Change(f"{label} method", pair.old.method_name, pair.new.method_name)
    if pair.old.defaults != pair.new.defaults:
        yield Change(f"{label} defaults", None, None, "changed")


def _key_changes(
    label: str, old: Mapping[str, proto.TensorInfo], new: Mapping[str, proto.TensorInfo], new_name: NewName
) -> Iterator[Change]:
    """Yield a change for each of a signature's inputs, or outputs, that was renamed, removed, changed or added."""
    before = {key: _comparable(old[key], new_name) for key in sorted(old)}
    after = {key: _comparable(new[key], str) for key in sorted(new)}
    added = [key for key in after if key not in before]
    for key, comparable in before.items():
        was = signatures.describe_tensor(old[key])
        new_key = None
        if key not in after:
            new_key = next((each for each in added if after[each] == comparable), None)
        if new_key is not None:
            added.remove(new_key)
            yield Change(label, repr(key), repr(new_key), "renamed")
        elif key not in after:
            yield Change(f"{label} {key!r}", was, None)
        elif after[key] != comparable:
            now = signatures.describe_tensor(new[key])
            yield Change(f"{label} {key!r}", was, now, "changed" if was == now else "")
    for key in added:
        yield Change(f"{label} {key!r}", None, signatures.describe_tensor(new[key]))


def _comparable(info: proto.TensorInfo, new_name: NewName) -> Hashable:
    """Return a key for the types and shapes of an input or output, and for its tensors under their new names."""
    tensors = [(new_name(read.src), read.output_index) for read in signatures.tensors_of(info)]
    unnamed = proto.TensorInfo.FromString(info.SerializeToString())
    for each in signatures.dense_infos(unnamed):
        each.ClearField("encoding")
    return wire.canonical(unnamed), tuple(tensors)


def _loading_changes(old: State, new: State) -> Iterator[Change]:
    """Yield a change if the tags differ, and one if an init op was added or removed."""
    if set(old.meta_graph.tags) != set(new.meta_graph.tags):
        yield Change("tags", ",".join(old.meta_graph.tags) or None, ",".join(new.meta_graph.tags) or None)
    had_init_op, has_init_op = (init_entry(state) is not None for state in (old, new))
    if had_init_op != has_init_op:
        yield Change("init op", None, None, "added" if has_init_op else "removed")


def _may_change_results(old: State, new: State, part: Part) -> bool:
    """Return whether a part that differs may change a model's results, as an asset does.

    What cannot be looked into counts too: a damaged checkpoint, and a SavedModel's other meta graphs.
    """
    if part.kind is PartKind.SAVED_MODEL:
        return bool(old.meta_graph.other_meta_graphs or new.meta_graph.other_meta_graphs)
    if layout.is_file(part.key):
        return bool(old.checkpoint.problems() or new.checkpoint.problems())
    return assets.is_asset(part)
