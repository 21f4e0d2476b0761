"""Merging when the base is in doubt. The merge is made over each base, and what comes out differently is a conflict."""

from collections.abc import Iterator
from typing import NamedTuple

from gstore.core.errors import Conflict
from gstore.core.fields import NodeField, shown_in_full
from gstore.edit.workspace import Workspace
from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import differing_variables, is_seed_pair
from gstore.history.compare.versions import NodeState, versions_in
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.nodes import DERIVED_FIELDS, WHOLE_NODE
from gstore.history.merge.parts import never_conflicts, part_conflict
from gstore.history.merge.sides import MergeConflict, Side, Three, other_side
from gstore.history.merge.three_way import MergeResult, three_way
from gstore.history.merge.variables import variable_conflict
from gstore.history.node_keys import NodeKey, body_in, body_name, by_storage_name, nodes_changed_by
from gstore.tf.checkpoint import layout
from gstore.tf.parts import Part

_PROBLEM = "both sides have had one change, and only one still has it"


class _Difference(NamedTuple):
    """A field in which a node differs between two branches. The field is None if one of them lacks the node."""

    key: NodeKey
    name: str
    field: NodeField | None


def three_way_over(
    workspace: Workspace, bases: list[Workspace], theirs: Workspace, prefer: Side, check: bool = True
) -> MergeResult:
    """Merge `theirs` into the workspace as `three_way` does, given that any of the `bases` may be the right one."""
    first, *others = bases
    if not others:
        return three_way(workspace, first, theirs, prefer, check)
    sides = Three(first, workspace.branch(), theirs)
    merged = workspace.branch()
    results = [three_way(merged, first, theirs, prefer, check)]
    conflicts = list(results[0].conflicts)
    for base in others:
        alternative = workspace.branch()
        results.append(three_way(alternative, base, theirs, prefer, check))
        conflicts += results[-1].conflicts
        if any(result.unresolved for result in results):
            break
        if disagreements := list(_disagreements(merged, alternative, sides)):
            conflicts += disagreements
            # Seen from the side that is passed over, only the preferred side's value is a change, so that value wins.
            results.append(three_way(merged, sides.of(other_side(prefer)), alternative, "ours", check))

    unresolved = [fault for result in results for fault in result.unresolved]
    if not unresolved:
        workspace.apply(branch_delta(sides.ours, merged), source=merged.state)
    return MergeResult(_once_each(conflicts), unresolved, any(result.takes_whole for result in results))


def _once_each(conflicts: list[MergeConflict]) -> list[MergeConflict]:
    """Return the first conflict about each subject."""
    first: dict[object, MergeConflict] = {}
    for each in conflicts:
        first.setdefault((each.conflict.function, each.conflict.node, each.conflict.field), each)
    return list(first.values())


def _disagreements(one: Workspace, other: Workspace, sides: Three[Workspace]) -> Iterator[MergeConflict]:
    """Yield a conflict for each field, part and variable in which two results of a merge differ."""
    for key, name, field in _node_differences(one, other):
        versions = (_versions(side, key.storage_name, [key.id]).get(key.id) for side in sides)
        texts = (_text(version, field) for version in versions)
        function = body_name(one.overlay, key.storage_name)
        yield MergeConflict(Conflict(function, name, str(field or WHOLE_NODE), *texts), key, _PROBLEM)

    states = sides.map(lambda side: side.state)
    parts = _differing_parts(one, other)
    for part in parts:
        if not never_conflicts(part) and not layout.is_of_checkpoint(part.key):
            yield part_conflict(states, part)._replace(problem=_PROBLEM)
    if any(layout.is_of_checkpoint(part.key) for part in parts):
        for pair in differing_variables(one.state, other.state, Matching(one.state, other.state).variables):
            if not is_seed_pair(pair):
                variables = Three(*(state.variables.find(pair.first_name) for state in states))
                yield variable_conflict(states, pair.first_name, variables)._replace(problem=_PROBLEM)


def _differing_parts(one: Workspace, other: Workspace) -> list[Part]:
    """Return the parts that differ between two branches, apart from node orders and storage names."""
    parts = map(Part.of, sorted(branch_delta(one, other).parts))
    return [part for part in parts if not part.is_graph_specific]


def _node_differences(one: Workspace, other: Workspace) -> Iterator[_Difference]:
    """Yield the differences between the nodes of two branches."""
    for storage_name, ids in by_storage_name(nodes_changed_by(branch_delta(one, other), other.overlay)).items():
        before, after = _versions(one, storage_name, ids), _versions(other, storage_name, ids)
        for node, version in (after | before).items():
            key = NodeKey(storage_name, node)
            if node not in before or node not in after:
                yield _Difference(key, version.row.name, None)
                continue
            old, new = before[node].fields, after[node].fields
            for field in old | new:
                if old.get(field) != new.get(field) and field not in DERIVED_FIELDS:
                    yield _Difference(key, version.row.name, field)


def _versions(branch: Workspace, storage_name: str, ids: list[int]) -> dict[int, NodeState]:
    """Read those of the given nodes that a branch has, by id."""
    return versions_in(body_in(branch.overlay, storage_name), ids)


def _text(version: NodeState | None, field: NodeField | None) -> str | None:
    """Return a field's value as text for a conflict, or the node's op if there is no field. None stands for absent."""
    if version is None:
        return None
    if field is None:
        return version.row.op
    return shown_in_full(field, version.fields[field]) if field in version.fields else None
