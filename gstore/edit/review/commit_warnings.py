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


class _NodeGroup(NamedTuple):
    """The fields that decide a node's warnings. Nodes that agree in them are checked only once."""

    op: str
    device: str
    attrs: bytes
    has_new_op: bool


def node_warnings(state: State, delta: Delta) -> Iterator[Fault]:
    """Yield warnings about the names, ops, devices and attributes of the added and changed nodes."""
    for body, changes in delta.bodies.items():
        groups: dict[_NodeGroup, list[str]] = {}
        for old, new in changes.nodes.values():
            if new is None or new.stand_in:
                continue
            has_new_op = old is None or old.op != new.op
            groups.setdefault(_NodeGroup(new.op, new.device, new.attrs, has_new_op), []).append(new.name)
            if body == MAIN and (old is None or old.name != new.name):
                yield from rules.name_warnings(new.name, body)

        names_by_problem: dict[rules.Problem, list[str]] = {}
        for group, names in groups.items():
            for problem in _problems(state, group):
                names_by_problem.setdefault(problem, []).extend(names)
        for problem, names in names_by_problem.items():
            message = f"{listed(names, 3)}: {problem.message}"
            yield warning(problem.kind, message, *names, function=body, advice=problem.advice, subject=problem.subject)


def _problems(state: State, node: _NodeGroup) -> Iterator[rules.Problem]:
    """Yield the problems that all nodes of one group have."""
    yield from rules.node_warnings(state.ops, node.op, node.device, node.attrs)
    yield from rules.constant_problems(node.op, node.attrs)
    if node.has_new_op and state.ops.is_given(node.op) and not state.ops.is_stock(node.op):
        yield rules.custom_op(node.op)


def renaming_warnings(state: State, delta: Delta) -> Iterator[Fault]:
    """Yield warnings about the places where an old name may live on, which an edit cannot update."""
    changes = delta.bodies[MAIN]
    variables = [row.name for row in _renamed(changes).values() if row.op in families.VARIABLE]
    if variables:
        problem = "keep their old checkpoint keys; a saver in the graph still restores them, but a new Saver will not"
        yield warning("checkpoint_keys", f"the renamed variables {listed(variables, 3)} {problem}", *variables)
    yield from _opaque_references(state, changes)


def _opaque_references(state: State, changes: BodyDelta) -> Iterator[Fault]:
    """Yield a warning for each collection of unknown form that may hold a name which has gone."""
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
    """Return whether a whole name occurs in some bytes: apart from other names, or behind a protobuf length."""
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
    """Yield a warning if top-level nodes of a TensorFlow 2 model changed, which `tf.saved_model.load` ignores."""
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
    """Return whether a TensorFlow 2 model has a signature for which the main graph calls no function."""
    keys = state.signatures.served if state.meta_graph.has_object_graph else []
    return not all(function_names.signature_calls(state, key) for key in keys)


def inlined_warnings(state: State, delta: Delta, trusted: Mapping[str, Collection[int]]) -> Iterator[Fault]:
    """Yield a warning if functions changed after they were inlined, so that only `tf.saved_model.load` runs them."""
    functions = delta.bodies.keys() - {MAIN}
    edited = {body for body in functions if delta.bodies[body].node_ids().difference(trusted.get(body, ()))}
    if not edited or not is_inlined(state):
        return
    called_by_main = state.library.named_by_nodes(state.body(MAIN).columns())
    run_by_sessions = state.library.called_from(called_by_main)
    missed = sorted(body for body in edited - run_by_sessions if body in state.library)
    if missed:
        problem = f"the main graph was inlined, so only tf.saved_model.load will see the edit to {listed(missed, 3)}"
        yield warning("function_only", problem, advice=Advice("make it before inlining, or freeze the model first"))


def variable_warnings(before: State, after: State) -> list[Fault]:
    """Return warnings for the new disagreements between the model and its checkpoint."""
    return _new_warnings(partial(variable_findings, read_values=False), before, after)


def serving_warnings(before: State, after: State, delta: Delta) -> list[Fault]:
    """Return warnings for the new problems with the model's signatures and asset files."""
    kinds = {Part.of(key).kind for key in delta.parts}
    changes = delta.bodies[MAIN]
    is_altered = any(old and new and not old.runs_like(new) for old, new in changes.nodes.values())
    is_rebuilt = is_altered or changes.edges or changes.removal
    checks = []
    if is_rebuilt or PartKind.SIGNATURE in kinds:
        checks.append(signature_findings)
    if kinds & {PartKind.FILE, PartKind.ASSETS}:
        checks.append(missing_assets)
    return [fault for find in checks for fault in _new_warnings(find, before, after)]


def _new_warnings(find: Callable[[State], Iterable[Fault]], before: State, after: State) -> list[Fault]:
    """Return, as warnings, the findings of each kind and subject that `after` has more of than `before`."""
    found = list(find(after))
    if not found:
        return []
    added = Counter((fault.kind, fault.subject) for fault in found)
    added -= Counter((fault.kind, fault.subject) for fault in find(before))
    return [replace(fault, severity="warning") for fault in found if (fault.kind, fault.subject) in added]


def _renamed(changes: BodyDelta) -> dict[str, NodeRow]:
    """Return the new rows of the renamed nodes, by their old names."""
    return {old.name: new for old, new in changes.nodes.values() if old and new and old.name != new.name}


def _computing_differently(state: State, changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes whose op or attributes changed in a way that `tf.saved_model.load` will miss."""
    # That loader does read the value of each Const that a function has captured.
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
    """Return a node's attributes, without its colocations and its shape annotation."""
    return {key: value for key, value in attr_sets.values_of(row.attrs).items() if key not in ("_class", OUTPUT_SHAPES)}


def _reading_differently(changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes whose inputs changed by more than following a rename."""
    renamed = _renamed(changes)
    found = set()
    for (node, _, _), (before, after) in changes.edges.items():
        if before and before.src in renamed:
            before = before._replace(src=renamed[before.src].name)
        if before != after:
            found.add(node)
    return found
