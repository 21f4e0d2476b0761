"""Putting Differences into words, as a Diff."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from gstore.core import attr_sets, attr_values, constants
from gstore.core.blobs import Blobs
from gstore.core.tensor import Tensor, count_differences
from gstore.errors import Error, FormatError
from gstore.history.diff import Change, Diff, Kind, NodeDiff
from gstore.history.differences import Pair, differences
from gstore.history.draw import draw_diff
from gstore.history.fields import DEVICE, NAME, Field, FieldKind, Value, shown
from gstore.tf.parts import FINGERPRINT, Part, PartKind
from gstore.tf.signatures import describe_tensor
from gstore.tf.state import State


def diff(old: State, new: State, also: Sequence[Change] = ()) -> Diff:
    """Compare two states. The changes in `also` are listed last."""
    found = differences(old, new)
    nodes = [_node_diff(old, new, pair) for pair in found.nodes]
    changes = (change for part in found.parts for change in _part_changes(old, new, part))
    other = list(dict.fromkeys(changes))  # the two copies of a variable say the same
    for body in found.reordered:
        other.append(Change(f"node order of function {body!r}" if body else "node order", None, None, "changed"))
    return Diff(tuple(nodes), (*other, *also), partial(draw_diff, old.reader, new.reader))


def _kind(pair: Pair) -> Kind:
    if pair.new is None:
        return "removed"
    if pair.old is None:
        return "added"
    return "changed" if pair.old.row.name == pair.new.row.name else "renamed"


def _node_diff(old: State, new: State, pair: Pair) -> NodeDiff:
    before = pair.old.fields if pair.old else {}
    after = pair.new.fields if pair.new else {}
    changes = []
    for field in before | after:
        was, now = before.get(field), after.get(field)
        is_unplaced = field == DEVICE and not was and not now
        if was != now and field != NAME and not is_unplaced:
            changes.append(_change(old, new, pair, field))
    old_order = [field for field in before if field in after]
    new_order = [field for field in after if field in before]
    if old_order != new_order:  # no other fields can move
        changes.append(Change("order of control inputs", None, None, "changed"))

    latest = pair.new or pair.old
    assert latest
    old_name = pair.old.row.name if pair.old else None
    return NodeDiff(_kind(pair), latest.row.name, old_name, pair.body, tuple(changes))


def _change(old: State, new: State, pair: Pair, field: Field) -> Change:
    was = pair.old.fields.get(field) if pair.old else None
    now = pair.new.fields.get(field) if pair.new else None
    old_text = None if was is None else shown(field, was)
    new_text = None if now is None else shown(field, now)
    note = "changed" if old_text == new_text else ""
    if field.kind is not FieldKind.ATTR:
        return Change(str(field), old_text, new_text, note)

    assert not isinstance(was, str) and not isinstance(now, str)
    if was is not None and now is not None:
        note = _tensor_note(attr_values.read(was, old.reader.blob), attr_values.read(now, new.reader.blob)) or note
    elif pair.old and pair.new:
        added_or_removed = now if was is None else was
        if added_or_removed == _default(new, pair.new.row.op, str(field.key)):
            note = "the default, so no change in meaning"
    return Change(str(field), old_text, new_text, note, _small_value(was), _small_value(now))


def _default(state: State, op: str, key: str) -> Value | None:
    default = state.ops.defaults(op).get(key)
    return None if default is None else attr_sets.store(key, default, Blobs())


def _small_value(value: attr_sets.Stored | None) -> str | None:
    return None if value is None else constants.small_value(value)


def _tensor_note(old: object, new: object) -> str:
    if not (isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape):
        return ""
    try:
        was, now = old.numpy(), new.numpy()
    except Error:  # a type that NumPy lacks, or too large to expand
        return ""
    return f"{count_differences(was, now):,} of {was.size:,} values differ"


def _part_changes(old: State, new: State, part: Part) -> list[Change]:
    if part.kind is PartKind.TENSOR:
        return [_value_change(old, new, part.name)]
    detailed = list(_signature_changes(old, new, part)) if part.kind is PartKind.SIGNATURE else []
    if detailed:
        return detailed
    note = "changed"
    if part != FINGERPRINT and not old.reader.digest(part.key):
        note = "added"
    elif part != FINGERPRINT and not new.reader.digest(part.key):
        note = "removed"
    label = "versions and other fields" if part.kind is PartKind.GRAPH else part.label
    return [Change(label, None, None, note)]


def _value_change(old: State, new: State, key: str) -> Change:
    variable = new.variables.of_key(key) or old.variables.of_key(key)
    was, now = old.checkpoint.get(key), new.checkpoint.get(key)
    old_text = f"{was.dtype}{was.shape}" if was else None
    new_text = f"{now.dtype}{now.shape}" if now else None
    note = ""
    if old_text == new_text:
        note = "changed"
        with suppress(FormatError):  # a damaged tensor
            values = old.checkpoint.read(key)
            note = f"{count_differences(values, new.checkpoint.read(key)):,} of {values.size:,} values differ"
    return Change(f"variable {variable.name if variable else key!r}", old_text, new_text, note)


def _signature_changes(old: State, new: State, part: Part) -> Iterator[Change]:
    before = _signature_tensors(old, part.name)
    after = _signature_tensors(new, part.name)
    for field in before | after:
        if before.get(field) != after.get(field):
            yield Change(f"{part.label} {field}", before.get(field), after.get(field))


def _signature_tensors(state: State, key: str) -> dict[str, str]:
    signature = state.signatures.get(key)
    if signature is None:
        return {}
    inputs = {f"input {name!r}": describe_tensor(signature.inputs[name]) for name in sorted(signature.inputs)}
    outputs = {f"output {name!r}": describe_tensor(signature.outputs[name]) for name in sorted(signature.outputs)}
    return inputs | outputs
