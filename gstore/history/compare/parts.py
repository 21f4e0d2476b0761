"""Describing the changes to what is neither a node nor a variable: parts, function names and node orders."""

from collections.abc import Iterator

from gstore.history.compare.diff import Change
from gstore.history.compare.differences import Differences
from gstore.tf.parts import FINGERPRINT, Part, PartKind
from gstore.tf.signatures import describe_tensor
from gstore.tf.state import State


def other_changes(old: State, new: State, found: Differences) -> list[Change]:
    """Return the changes to function names, parts and node orders. New tensor values are left to the variables."""
    renamed = {name: now for name, now in found.renaming.moves.items() if name in old.library and now in new.library}
    changes = [Change("function", name, renamed[name], "renamed") for name in sorted(renamed)]
    renamed_headers = {Part(PartKind.FUNCTION, name) for name in (*renamed, *renamed.values())}
    for part in found.parts:
        if part.kind is not PartKind.TENSOR and part not in renamed_headers:
            changes += _signature_changes(old, new, part) or [part_change(old, new, part)]
    for body in found.reordered:
        changes.append(Change(f"node order of function {body!r}" if body else "node order", None, None, "changed"))
    return changes


def part_change(old: State, new: State, part: Part) -> Change:
    """Return the change that says whether a part was added, removed or changed."""
    note = "changed"
    if part != FINGERPRINT and not old.reader.digest(part.key):
        note = "added"
    elif part != FINGERPRINT and not new.reader.digest(part.key):
        note = "removed"
    label = "versions and other fields" if part.kind is PartKind.GRAPH else part.label
    return Change(label, None, None, note)


def _signature_changes(old: State, new: State, part: Part) -> list[Change]:
    """Return a change for each input and output of a signature that differs, and none for any other part."""
    if part.kind is not PartKind.SIGNATURE:
        return []
    before = dict(_signature_tensors(old, part.name))
    after = dict(_signature_tensors(new, part.name))
    differing = [field for field in before | after if before.get(field) != after.get(field)]
    return [Change(f"{part.label} {field}", before.get(field), after.get(field)) for field in differing]


def _signature_tensors(state: State, key: str) -> Iterator[tuple[str, str]]:
    """Yield a label and a description for each input and output of a signature, if the state has it."""
    if key in state.signatures:
        signature = state.signatures[key]
        for role, infos in (("input", signature.inputs), ("output", signature.outputs)):
            yield from ((f"{role} {name!r}", describe_tensor(infos[name])) for name in sorted(infos))
