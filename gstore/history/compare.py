"""Working out a Diff. Between two revisions of one graph it reads only the nodes that changed."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.core import attr_sets, attr_values, parts
from gstore.core.blobs import Blobs
from gstore.core.columns import pick
from gstore.core.compare import differing_nodes
from gstore.core.inputs import spell
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, Delta, NodeRow, StandIn
from gstore.core.tensor import Tensor, count_differences, shape_from_proto
from gstore.errors import Error
from gstore.formats.assemble import Contents
from gstore.history.diff import Change, Diff, Kind, NodeDiff
from gstore.history.draw import draw_diff
from gstore.history.fields import ATTR, Value, input_field, row_fields, shown, small_value
from gstore.tf.parts import FINGERPRINT, Part
from gstore.tf.state import State
from gstore.values import DType

_EXTRAS = "debug info and full type"
_UNSEEN_PARTS = (parts.ORDER, parts.FINGERPRINT, parts.FINGERPRINTED)


class _Node(NamedTuple):
    row: NodeRow
    fields: list[tuple[str, Value]]  # in order, since that of the control inputs shows in an export


def compare(old: State, new: State, delta: Delta | None) -> Diff:
    """`delta` is given when both are states of one graph, whose ids then tell a rename from a removal."""
    bodies = {MAIN, *old.reader.functions(), *new.reader.functions()} if delta is None else set(delta.bodies)
    resorted = {key.removeprefix(parts.ORDER) for key in delta.parts if key.startswith(parts.ORDER)} if delta else set()
    nodes, other = [], list(_part_changes(old.reader, new.reader))
    for body in sorted(bodies | resorted):
        before, after = _candidates(old.reader.body(body), new.reader.body(body), delta)
        pairs = _pair(before, after, by_id=delta is not None)
        nodes += [
            _node_diff(old, new, body, *pair)
            for pair in pairs
            if not (pair[0] and pair[1] and pair[0].fields == pair[1].fields)
        ]
        replaced = any(a and b and a.row.id != b.row.id for a, b in pairs)
        renames = {a.row.name: b.row.name for a, b in pairs if a and b}
        if (delta is None or replaced or body in resorted) and _order_differs(
            old.reader.body(body), new.reader.body(body), renames
        ):
            other.append(Change(f"node order of function {body!r}" if body else "node order", None, None, "changed"))
    if not nodes and not other and Contents.of(old.reader).fingerprint() != Contents.of(new.reader).fingerprint():
        other.append(Change(FINGERPRINT.label, None, None, "changed"))
    return Diff(tuple(nodes), tuple(other), partial(draw_diff, old.reader, new.reader))


def _candidates(old: BodyReader, new: BodyReader, delta: Delta | None) -> tuple[list[_Node], list[_Node]]:
    if delta is not None:
        ids = delta.bodies[old.name].node_ids()
        return _described(old, sorted(old.numbered(ids))), _described(new, sorted(new.numbered(ids)))
    _, old_differs, new_differs = differing_nodes(old.columns(), new.columns())
    return _described(old, old.columns().rows(np.flatnonzero(old_differs))), _described(
        new, new.columns().rows(np.flatnonzero(new_differs))
    )


def _described(body: BodyReader, rows: list[NodeRow]) -> list[_Node]:
    inputs: dict[int, list[tuple[str, Value]]] = {row.id: [] for row in rows if row.stand_in != StandIn.MISSING}
    for edge in body.inputs(inputs):
        inputs[edge.dst].append((input_field(edge), spell(*edge.input, bool(body.name))))
    found = []
    for row in (row for row in rows if row.id in inputs):
        fields, extras = list(row_fields(row).items()), attr_sets.decode(row.attrs).extras
        found.append(_Node(row, fields[:3] + inputs[row.id] + fields[3:] + [(_EXTRAS, extras)] * bool(extras)))
    return found


def _pair(before: list[_Node], after: list[_Node], by_id: bool) -> list[tuple[_Node | None, _Node | None]]:
    """Equal namesakes first, as an export would show no difference; then the same node; then any namesake."""
    left, partners = {node.row.name: node for node in before}, {}
    names = {node.row.id: node.row.name for node in before} if by_id else {}
    for node in after:
        if node.row.name in left and left[node.row.name].fields == node.fields:
            partners[node.row.name] = left.pop(node.row.name)
    for old_name in (lambda row: names.get(row.id), lambda row: row.name):
        for node in after:
            if node.row.name not in partners and (name := old_name(node.row)) in left:
                partners[node.row.name] = left.pop(name)
    return [*((node, None) for node in left.values()), *((partners.get(node.row.name), node) for node in after)]


def _order_differs(old: BodyReader, new: BodyReader, renames: dict[str, str]) -> bool:
    before, after = (pick(t.names, np.flatnonzero(t.stand_ins == StandIn.NO)) for t in (old.columns(), new.columns()))
    taken = set(renames.values())
    before = [renames.get(name, name) for name in before if name in renames or name not in taken]
    common = set(before).intersection(after)
    return [name for name in before if name in common] != [name for name in after if name in common]


def _node_diff(old: State, new: State, body: str, before: _Node | None, after: _Node | None) -> NodeDiff:
    had, has = (dict(node.fields[1:]) if node else {} for node in (before, after))
    node = after or before
    assert node
    changes = [
        _change(old, new, node.row.op, field, had.get(field), has.get(field), both_exist=bool(before and after))
        for field in had | has
        if had.get(field) != has.get(field) and (had.get(field) or has.get(field) or field != "device")
    ]
    if [field for field in had if field in has] != [field for field in has if field in had]:
        changes.append(Change("order of control inputs", None, None, "changed"))
    kind: Kind = (
        "removed"
        if not after
        else "added"
        if not before
        else "changed"
        if before.row.name == node.row.name
        else "renamed"
    )
    return NodeDiff(kind, node.row.name, before.row.name if before else None, body, tuple(changes))


def _change(
    old: State, new: State, op: str, field: str, was: Value | None, now: Value | None, both_exist: bool
) -> Change:
    texts = [None if value is None else "(present)" if field == _EXTRAS else shown(value) for value in (was, now)]
    note = "changed" if texts[0] == texts[1] else ""
    if both_exist and field.startswith(ATTR) and not isinstance(was, str) and not isinstance(now, str):
        key = field.removeprefix(ATTR)
        if was is not None and now is not None:
            note = _tensor_note(attr_values.read(was, old.reader.blob), attr_values.read(now, new.reader.blob)) or note
        elif key in (defaults := new.ops.defaults(op)) and attr_sets.store(key, defaults[key], Blobs()) in (was, now):
            note = "the default, so no change in meaning"
    if not field.startswith(ATTR):
        return Change(field, texts[0], texts[1], note)
    return Change(field, texts[0], texts[1], note, small_value(was), small_value(now))


def _tensor_note(old: object, new: object) -> str:
    if not (isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape):
        return ""
    try:
        was, now = old.numpy(), new.numpy()
    except Error:  # a type that NumPy lacks, or too large to expand
        return ""
    return f"{count_differences(was, now):,} of {was.size:,} values differ"


def _part_changes(old: GraphReader, new: GraphReader) -> Iterator[Change]:
    for key in sorted({*old.parts(), *new.parts()}):
        if old.digest(key) != new.digest(key) and not key.startswith(_UNSEEN_PARTS):
            label = Part.of(key).label
            had, has = _signature_fields(old, key), _signature_fields(new, key)
            detailed = [
                Change(f"{label} {field}", had.get(field), has.get(field))
                for field in had | has
                if had.get(field) != has.get(field)
            ]
            note = "added" if not old.digest(key) else "removed" if not new.digest(key) else "changed"
            yield from detailed or [
                Change("versions and other fields" if key == parts.GRAPH else label, None, None, note)
            ]


def _signature_fields(graph: GraphReader, key: str) -> dict[str, str]:
    data = graph.part(key) if key.startswith(parts.SIGNATURE) else None
    return {
        f"{side} {name!r}": f"{info.name or '(composite)'} {DType(info.dtype)}{shape_from_proto(info.tensor_shape)}"
        for signature in proto.MetaGraphDef.FromString(data or b"").signature_def.values()
        for side, infos in (("input", signature.inputs), ("output", signature.outputs))
        for name, info in sorted(infos.items())
    }
