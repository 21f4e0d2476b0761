"""The warnings at a commit. They look only at what was touched, and never refuse."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gstore.analysis.checks.serving import missing_assets, signature_findings
from gstore.analysis.checks.variables import variable_findings
from gstore.core import attr_sets
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault, listed
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow
from gstore.tf import function_names, wrappers
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families, rules
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

_NAME_BYTE = re.compile(rb"[A-Za-z0-9_./>-]")
_LONGEST_PORT = len(":999")


class _Alike(NamedTuple):
    """Nodes that agree in these are checked once."""

    op: str
    device: str
    attrs: bytes
    has_new_op: bool


def node_warnings(state: State, delta: Delta) -> Iterator[Fault]:
    """What is suspicious about the nodes that a change leaves, however they came to be."""
    for body, changes in delta.bodies.items():
        groups: dict[_Alike, list[str]] = {}
        for old, new in changes.nodes.values():
            if new is None or new.stand_in:
                continue
            has_new_op = old is None or old.op != new.op
            groups.setdefault(_Alike(new.op, new.device, new.attrs, has_new_op), []).append(new.name)
            if body == MAIN and (old is None or old.name != new.name):
                yield from rules.name_warnings(new.name, body)

        names_by_problem: dict[rules.Problem, list[str]] = {}
        for alike, names in groups.items():
            for problem in _problems(state, alike):
                names_by_problem.setdefault(problem, []).extend(names)
        for problem, names in names_by_problem.items():
            message = f"{listed(names, 3)}: {problem.message}"
            yield warning(problem.kind, message, *names, function=body, advice=problem.advice, subject=problem.subject)


def _problems(state: State, node: _Alike) -> Iterator[rules.Problem]:
    yield from rules.node_warnings(state.ops, node.op, node.device, node.attrs)
    yield from rules.constant_problems(node.op, node.attrs)
    if node.has_new_op and state.ops.is_given(node.op) and not state.ops.is_stock(node.op):
        yield rules.custom_op(node.op)


def renaming_warnings(state: State, delta: Delta) -> Iterator[Fault]:
    """Places where an old name may live on, which an edit cannot update."""
    changes = delta.bodies[MAIN]
    variables = [row.name for row in _renamed(changes).values() if row.op in families.VARIABLE]
    if variables:
        problem = "keep their old checkpoint keys; a saver in the graph still restores them, but a new Saver will not"
        yield warning("checkpoint_keys", f"the renamed variables {listed(variables, 3)} {problem}", *variables)
    yield from _opaque_references(state, changes)


def _opaque_references(state: State, changes: BodyDelta) -> Iterator[Fault]:
    lost = changes.lost_names()
    if not lost:
        return
    for key in state.collections:
        opaque = b"\0".join(record.data for record in state.collections.records(key) if record.message is None)
        if not opaque:
            continue
        names = sorted(name for name in lost if _may_name(opaque, name.encode()))
        if names:
            problem = f"collection {key!r} holds bytes of unknown form, which may name {listed(names, 3)}"
            yield warning("opaque_reference", problem, *names)


def _may_name(data: bytes, name: bytes) -> bool:
    """Whether a name stands whole in some bytes: apart from other names, or behind its length as in a protobuf."""
    start = data.find(name)
    while start >= 0:
        before = data[max(start - 1, 0) : start]
        after = data[start + len(name) : start + len(name) + 1]
        stands_apart = not _NAME_BYTE.match(before) and not _NAME_BYTE.match(after)
        longest = len(name) + _LONGEST_PORT if after == b":" else len(name)
        follows_its_length = bool(before) and len(name) <= ord(before) <= longest
        if stands_apart or follows_its_length:
            return True
        start = data.find(name, start + 1)
    return False


def loader_warnings(state: State, delta: Delta, trusted: Collection[int] = ()) -> Iterator[Fault]:
    """A change to top-level nodes of a TensorFlow 2 model, which only one of its two loaders runs."""
    if not state.meta_graph.has_object_graph:
        return
    changes = delta.bodies[MAIN]
    changed = _computing_differently(state, changes) | _reading_differently(changes)
    names = sorted(row.name for row in state.body(MAIN).numbered(changed.difference(trusted)))
    if names:
        problem = (
            "tf.saved_model.load runs this model's functions, not its top-level nodes,"
            f" and will not see the edit to {listed(names, 3)}"
        )
        advice = Advice(
            "to reach both loaders, make it inside a function, with m.function(NAME)",
            "to reach both loaders, make it inside a function, with -f NAME",
        )
        yield warning("top_level_only", problem, *names, advice=advice)


def is_inlined(state: State) -> bool:
    """Whether a TensorFlow 2 model has a signature whose main graph calls no function."""
    keys = state.signatures.served if state.meta_graph.has_object_graph else []
    return not all(function_names.signature_calls(state, key) for key in keys)


def inlined_warnings(state: State, delta: Delta, trusted: Mapping[str, Collection[int]]) -> Iterator[Fault]:
    """A change to a function whose body the main graph has a copy of, so that only tf.saved_model.load runs it."""
    functions = delta.bodies.keys() - {MAIN}
    edited = {body for body in functions if delta.bodies[body].node_ids().difference(trusted.get(body, ()))}
    if not edited or not is_inlined(state):
        return
    run_by_sessions = state.library.called_from(state.library.named_by_nodes(state.body(MAIN).columns()))
    missed = sorted(body for body in edited - run_by_sessions if body in state.library)
    if missed:
        problem = f"the main graph was inlined, so only tf.saved_model.load will see the edit to {listed(missed, 3)}"
        yield warning("function_only", problem, advice=Advice("make it before inlining, or freeze the model first"))


def variable_warnings(before: State, after: State) -> list[Fault]:
    """What a change makes wrong between the model and its checkpoint."""
    return _caused(partial(variable_findings, read_values=False), before, after)


def serving_warnings(before: State, after: State, delta: Delta) -> list[Fault]:
    """What a change makes wrong with the model's signatures, or with the files beside it."""
    kinds = {Part.of(key).kind for key in delta.parts}
    changes = delta.bodies[MAIN]
    is_altered = any(old and new and not old.runs_like(new) for old, new in changes.nodes.values())
    is_rebuilt = is_altered or changes.edges or changes.removal
    checks = []
    if is_rebuilt or PartKind.SIGNATURE in kinds:
        checks.append(signature_findings)
    if kinds & {PartKind.FILE, PartKind.ASSETS}:
        checks.append(missing_assets)
    return [fault for find in checks for fault in _caused(find, before, after)]


def _caused(find: Callable[[State], Iterable[Fault]], before: State, after: State) -> list[Fault]:
    """The findings of a kind and subject that the change leaves more of, as warnings."""
    found = list(find(after))
    if not found:
        return []
    added = Counter((fault.kind, fault.subject) for fault in found)
    added -= Counter((fault.kind, fault.subject) for fault in find(before))
    return [replace(fault, severity="warning") for fault in found if (fault.kind, fault.subject) in added]


def _renamed(changes: BodyDelta) -> dict[str, NodeRow]:
    """The new rows, by their old names."""
    return {old.name: new for old, new in changes.nodes.values() if old and new and old.name != new.name}


def _computing_differently(state: State, changes: BodyDelta) -> set[int]:
    """The nodes whose op or attributes changed in a way that tf.saved_model.load will miss."""
    # It does read the value of each Const that a function has captured.
    captured = {saved.constant.operation for saved in state.meta_graph.object_graph.nodes}
    mirrored = wrappers.mirrored_placeholders(state)
    found = set()
    for old, new in changes.nodes.values():
        if old is None or new is None:
            continue
        is_mirrored = old.op == new.op == "Placeholder" and new.name in mirrored
        is_captured = new.op == "Const" and new.name in captured
        differs = old.op != new.op or _attrs_that_compute(old) != _attrs_that_compute(new)
        if differs and not is_captured and not is_mirrored:
            found.add(new.id)
    return found


def _attrs_that_compute(row: NodeRow) -> dict[str, attr_sets.Stored]:
    return {key: value for key, value in attr_sets.values_of(row.attrs).items() if key not in ("_class", OUTPUT_SHAPES)}


def _reading_differently(changes: BodyDelta) -> set[int]:
    """The nodes whose inputs changed by more than following a rename."""
    renamed = _renamed(changes)
    found = set()
    for (node, _, _), (before, after) in changes.edges.items():
        if before and before.src in renamed:
            before = before._replace(src=renamed[before.src].name)
        if before != after:
            found.add(node)
    return found
