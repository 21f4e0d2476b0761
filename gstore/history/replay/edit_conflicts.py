"""Finding what the new base has changed under one edit: a field that the edit sets, or a value that it rests on.

An edit that only states an intent, such as a freeze, has no conflicts. It is simply made again.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import zip_longest
from typing import NamedTuple

from gstore import proto
from gstore.analysis.checks.rules import rules_of
from gstore.core import attr_sets, constants, inputs, wire
from gstore.core.attr_sets import Stored
from gstore.core.errors import Conflict, NotFoundError
from gstore.core.fields import DIGITS_SHOWN, FieldKind, NodeField, shown, shown_in_full
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.tensor import shape_from_proto, shape_to_proto
from gstore.core.values import Origin, Shape
from gstore.edit.edit_log import Edit
from gstore.edit.editor import Editor
from gstore.edit.staging import Draft
from gstore.history.compare.canonical_nodes import canonical_nodes_of, stem
from gstore.history.compare.checkpoint_digests import stored_values
from gstore.history.replay.name_translation import LeftOut, NameTranslator
from gstore.history.replay.replaced_nodes import (
    regular_inputs,
    replaced_nodes,
    replacement,
    staged_sources,
)
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_VALUE = NodeField(FieldKind.ATTR, "value")


class EditConflict(NamedTuple):
    """A conflict of one edit. `problem` words it, unless the three values say enough.

    `fingerprint` stays the same from one rebase to the next for as long as the other side's value does.
    """

    conflict: Conflict
    fingerprint: str
    problem: str = ""


def fingerprint(*values: object) -> str:
    """Return a short digest of some values."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


class ReplayedEdit:
    """One edit that is about to be replayed, with the editors of both graphs.

    The applied nodes of both are as the edit finds them. A staged edit has run on `then` already, so its draft is
    there. `committed` is the state that the edit's revision has left.
    """

    def __init__(self, names: NameTranslator, translated: Edit, then: Editor, now: Editor, committed: State) -> None:
        self.names = names
        self.edit = names.edit
        self.translated = translated
        self.then = then
        self.now = now
        self.committed = committed
        self.old = then.workspace.state
        self.new = now.workspace.state

    def conflicts(self) -> list[EditConflict]:
        """Return the conflicts in what the edit sets, removes or replaces."""
        finders = _FINDERS.get(self.edit["do"], ())
        return [conflict for find in finders for conflict in find(self)]

    def rows(self, old: str | int, new: str | int) -> list[tuple[NodeRow, NodeRow]]:
        """Return a node's applied row in both graphs, or nothing for a node that is only staged."""
        if isinstance(old, int) or isinstance(new, int):
            return []
        before, after = self.old.body(self.names.old_body).node(old), self.new.body(self.names.body).node(new)
        return [(before, after)] if before and after else []

    def rows_of(self, parameter: str) -> list[tuple[NodeRow, NodeRow]]:
        """Return both rows of each node that one of the edit's parameters names."""
        old, new = self.edit[parameter], self.translated[parameter]
        pairs = zip(old, new, strict=True) if isinstance(old, list) else [(old, new)]
        return [rows for pair in pairs for rows in self.rows(*pair)]

    def conflict(self, node: str | None, field: str, texts: Iterable[str | None], theirs: object) -> EditConflict:
        """Return a conflict in the edit's body. `texts` show the base, ours and theirs, and `theirs` is their value."""
        return EditConflict(Conflict(self.names.body, node, field, *texts), fingerprint(field, theirs))

    def source(self, tensor: str) -> str:
        """Return the name of the node that gives a tensor of the edit's body."""
        return inputs.parse(tensor, self.names.body != MAIN).src


def _op_or_device(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have changed the op, or the device, that an edit sets."""
    field = "op" if "op" in step.edit else "device"
    for old, new in step.rows_of("node"):
        base = step.names.op(old.op) if field == "op" else old.device
        ours, theirs = step.translated[field], getattr(new, field)
        if theirs not in (base, ours):
            yield step.conflict(new.name, field, (base, ours, theirs), theirs)


def _attribute(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have changed the attribute that an edit sets or removes."""
    key = step.edit["key"]
    for old, new in step.rows_of("node"):
        draft = step.then.staging.get(step.names.old_body, old.id)
        assert draft
        yield from _attribute_conflict(step, key, old, new, _attr(step.old, draft.row, key))


def _shape(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have changed a placeholder's shape."""
    dims = step.edit["shape"]
    value = proto.AttrValue(shape=shape_to_proto(Shape(None if dims is None else tuple(dims))))
    for old, new in step.rows_of("node"):
        yield from _attribute_conflict(step, "shape", old, new, value.SerializeToString())


def _attribute_conflict(
    step: ReplayedEdit, key: str, old: NodeRow, new: NodeRow, ours: Stored | None
) -> Iterator[EditConflict]:
    """Yield a conflict unless a node's attribute is still as the edit found it, or already as the edit leaves it."""
    base, theirs = _attr(step.old, old, key), _attr(step.new, new, key)
    if key == OUTPUT_SHAPES or any(_is_same_attr(step.names, key, each, theirs) for each in (base, ours)):
        return
    field = NodeField(FieldKind.ATTR, key)
    texts = [None if each is None else shown_in_full(field, each) for each in (base, ours, theirs)]
    yield step.conflict(new.name, str(field), texts, theirs)


def _attr(state: State, row: NodeRow, key: str) -> Stored | None:
    """Return a node's attribute, or its op's default, or None."""
    return attr_sets.values_of(row.attrs).get(key, canonical_nodes_of(state).defaults(row.op).get(key))


def _is_same_attr(names: NameTranslator, key: str, old: Stored | None, new: Stored | None) -> bool:
    """Return whether an old value equals a new one, once the names in it are translated."""
    if old == new:
        return True
    with suppress(NotFoundError, LeftOut):
        return isinstance(old, bytes) and wire.canonical(names.attr_value(key, attr_sets.peek(old))) == new
    return False


def _input(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have changed one input, or the other side has changed what it cuts off."""
    index = step.edit["index"]
    ours = inputs.normalised(step.translated["input"], step.names.body != MAIN) if "input" in step.edit else None
    for old, new in step.rows_of("node"):
        base = _input_at(step.old, step.names.old_body, old, index)
        theirs = _input_at(step.new, step.names.body, new, index)
        if _tensor(theirs) == _tensor(ours):
            continue
        if not _is_same_input(step.names, base, theirs):
            texts = [each and inputs.spell(*each, step.names.body != MAIN) for each in (base, ours, theirs)]
            yield step.conflict(new.name, str(NodeField(FieldKind.INPUT, index)), texts, theirs and stem(theirs.src))
        elif base and ours and theirs:
            yield from _replaced(step, ([base.src], [theirs.src]), ([step.source(step.edit["input"])], [ours.src]))


def _input_at(state: State, body: str, row: NodeRow, index: int) -> Input | None:
    """Return one of a node's regular inputs, or None if it has fewer."""
    return next((edge.input for edge in regular_inputs(state, body, row) if edge.pos == index), None)


def _tensor(read: Input | None) -> tuple[str, int] | None:
    """Return the node and the output that an input reads, however it is written."""
    return read and (read.src, read.output_index)


def _is_same_input(names: NameTranslator, old: Input | None, new: Input | None) -> bool:
    """Return whether a new input reads the counterpart of what an old one read."""
    with suppress(NotFoundError, LeftOut):
        return _tensor(old and old._replace(src=names.node(old.src))) == _tensor(new)
    return False


def _rewired(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if the other side has changed what a rewire cuts off."""
    old, new = (([step.source(step.edit[key])], [step.source(step.translated[key])]) for key in ("old", "new"))
    return _replaced(step, old, new)


def _matches_replaced(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict for each match of a rewrite function whose nodes the other side has changed."""
    for old, new in zip(step.edit["replacements"], step.translated["replacements"], strict=True):
        matched = [old["root"], *old["matched"]], [new["root"], *new["matched"]]
        results = [step.source(old["tensor"])], [step.source(new["tensor"])]
        yield from _replaced(step, matched, results, always=True)


_InBoth = tuple[list[str], list[str]]  # some nodes, by their old and by their new names


def _replaced(step: ReplayedEdit, roots: _InBoth, results: _InBoth, always: bool = False) -> Iterator[EditConflict]:
    """Yield a conflict if `results` take the place of `roots`, and the other side has changed the replaced nodes.

    Unless `always`, that matters only if the replacement has values, which may have been computed from those nodes.
    """
    names = step.names
    (old_roots, new_roots), (old_results, new_results) = roots, results

    def was_added(name: str) -> bool:
        """Return whether an edit has given a node of `then` its name."""
        return Origin(names.body, name) in names.own.given or name.startswith(names.own.spliced_scopes)

    old_replacement = replacement(step.then, names.old_body, old_results, was_added)
    if not always and not old_replacement.has_values:
        return
    added_now = {names.own.given.get(Origin(names.body, name), name) for name in old_replacement.added}
    new_replacement = replacement(step.now, names.body, new_results, added_now.__contains__)
    before = replaced_nodes(step.old, names.old_body, old_roots, old_replacement)
    after = replaced_nodes(step.new, names.body, new_roots, new_replacement)
    for old, new in zip_longest(before, after):
        if old is None or new is None or old.content != new.content:
            texts = old and node_text(*old), "replaced", new and node_text(*new)
            yield step.conflict((new or old).row.name, "node", texts, [each.content for each in after])
            return


def node_text(row: NodeRow, content: object) -> str:
    """Return a node's op or a constant's value as text for a conflict, with a digest of the node's `content`."""
    value = attr_sets.values_of(row.attrs).get("value") if row.op == "Const" else None
    is_small_constant = isinstance(value, bytes) and constants.small_value(value) is not None
    if value and is_small_constant:
        return shown_in_full(_VALUE, value)
    return f"{shown(_VALUE, value) if value else row.op} #{fingerprint(content)[:DIGITS_SHOWN]}"


def _removed(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict for each removed node that the other side has changed, in more than its weights."""

    def outline(state: State, row: NodeRow) -> object:
        """Return a key for a node's op, device and attributes, without tensor values."""
        canonical = canonical_nodes_of(state).of(row.op, row.attrs)
        return canonical.op, canonical.outline, row.device

    for old, new in step.rows_of("nodes" if "nodes" in step.edit else "node"):
        if outline(step.old, old) != outline(step.new, new):
            theirs = new.op if new.op != old.op else f"{new.op}, changed"
            yield step.conflict(new.name, "node", (old.op, None, theirs), outline(step.new, new))


def _renamed(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have renamed a node, a scope or a key. A mere new number is no renaming."""
    old, new = ("node", "name") if step.edit["do"] == "set_name" else ("old", "new")
    base, ours, theirs = step.edit[old], step.translated[new], step.translated[old]
    if isinstance(base, str) and isinstance(theirs, str) and theirs != ours and stem(theirs) != stem(base.rstrip("/")):
        yield step.conflict(theirs, "name", (base, ours, theirs), stem(theirs))


def given_name(edit: Edit) -> str:
    """Return the name that `add_node`, `build` or `set_name` gives."""
    name: str = edit["def"].get("name", "") if "def" in edit else edit["name"]
    return name


def _name_taken(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have given one name, or if a new node replaces one that the other side changed."""
    names = step.names
    old_name, new_name = given_name(step.edit), given_name(step.translated)
    row = step.then.staging.node_named(names.old_body, old_name)
    ours = row and step.then.staging.get(names.old_body, row.id)
    if ours is None:
        return
    theirs = upstream_namesake(step)
    if theirs and not _is_same_node(step, ours, theirs):
        yield step.conflict(new_name, "node", (None, ours.row.op, theirs.op), theirs.op)
    elif ours.old is None and step.rows(old_name, new_name):
        sources = staged_sources(step.then, names.old_body, ours.row)
        results = sources, [names.node(name) for name in sources]
        yield from _replaced(step, ([old_name], [new_name]), results, always=True)


def upstream_namesake(step: ReplayedEdit) -> NodeRow | None:
    """Return the node that only the other side has under the name that an edit gives, or None."""
    name = given_name(step.translated)
    if step.old.body(step.names.old_body).node(given_name(step.edit)) or step.translated.get("node") == name:
        return None
    holder = step.new.body(step.names.body).node(name)
    stays = holder and holder.stand_in != StandIn.MISSING and step.now.staging.node_named(step.names.body, name)
    return holder if stays else None


def _is_same_node(step: ReplayedEdit, ours: Draft, theirs: NodeRow) -> bool:
    """Return whether the other side has added the very node that an edit adds."""
    if ours.old or not ours.row.runs_like(theirs) or ours.row.device != theirs.device:
        return False
    wanted = [(step.names.node(read.src), read.output_index) for read in ours.slots.values() if read]
    wanted += [(step.names.node(name), inputs.CONTROL) for name in ours.controls]
    return wanted == [_tensor(edge.input) for edge in step.new.body(step.names.body).inputs([theirs.id])]


def _variable(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have changed the variable that an edit sets."""
    old = step.old.variables.require(step.edit["name"])
    new = step.new.variables.require(step.translated["name"])
    committed = step.committed.variables.find(old.name)
    base, theirs = variable_text(step.old, old), variable_text(step.new, new)
    ours = variable_text(step.committed, committed) if committed else "a new value"
    if theirs not in (base, ours):
        yield EditConflict(Conflict(MAIN, new.name, "value", base, ours, theirs), fingerprint(theirs))


def _resized(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if the other side has changed the size of the axis that an edit cuts or grows."""
    axis = step.edit.get("axis", -1 if step.edit["do"] == "slice_variable" else 0)
    name = step.translated["name"]
    old, new = (
        _weight_shape(step.old, step.names.old_body, step.edit["name"]),
        _weight_shape(step.new, step.names.body, name),
    )
    if len(old) != len(new) or old[axis] != new[axis]:
        yield step.conflict(name, "shape", (str(Shape(old)), "resized", str(Shape(new))), new)


def _weight_shape(state: State, body: str, name: str) -> tuple[int | None, ...]:
    """Return the sizes of a variable, or of a constant that stands for one."""
    if variable := state.variables.find(name):
        return variable.shape.dims or ()
    [row] = state.body(body).require([name])
    return shape_from_proto(attr_sets.peek_at(row.attrs, "value").tensor.tensor_shape).dims or ()


def variable_text(state: State, variable: ModelVariable) -> str:
    """Return a variable's type, shape and digest as text."""
    return f"{variable.dtype}{variable.shape} #{fingerprint(sorted(stored_values(state, variable)))}"


def _rules(step: ReplayedEdit) -> Iterator[EditConflict]:
    """Yield a conflict if both sides have changed the graph's rules."""
    base, ours, theirs = (rules_of(state.reader) for state in (step.old, step.committed, step.new))
    if theirs not in (base, ours):
        yield step.conflict(None, "rules", (str(asdict(each)) for each in (base, ours, theirs)), theirs)


_FINDERS: dict[str, tuple[Callable[[ReplayedEdit], Iterable[EditConflict]], ...]] = {
    "add_node": (_name_taken,),
    "build": (_name_taken,),
    "set_name": (_renamed, _name_taken),
    "set_op": (_op_or_device,),
    "set_device": (_op_or_device,),
    "set_attr": (_attribute,),
    "remove_attr": (_attribute,),
    "set_shape": (_shape,),
    "set_fanin": (_input,),
    "remove_fanin": (_input,),
    "rewire": (_rewired,),
    "replace_matches": (_matches_replaced,),
    "remove_node": (_removed,),
    "remove": (_removed,),
    "bypass": (_removed,),
    "rename": (_renamed,),
    "rename_scope": (_renamed,),
    "rename_input": (_renamed,),
    "rename_output": (_renamed,),
    "rename_signature": (_renamed,),
    "set_variable": (_variable,),
    "slice_variable": (_resized,),
    "extend_variable": (_resized,),
    "set_rules": (_rules,),
}
