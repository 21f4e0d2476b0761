"""Copying another graph's state into a branch of the workspace, so that both share ids and differ by a Delta."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from gstore.core.arrays import ints, pick
from gstore.core.delta import BodyDelta, Delta
from gstore.core.reader import BodyReader, renaming_between, with_order, with_storage_names
from gstore.core.renaming import Renaming
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.replacing import replace_inputs
from gstore.edit.workspace import Workspace
from gstore.history.merge.node_mapping import Move, NodeMapping
from gstore.sql.read.revision_reader import delta_between
from gstore.tf.parts import Part
from gstore.tf.state import State


def branch_delta(start: Workspace, end: Workspace) -> Delta:
    """Return the delta that turns one branch into another. References are left out, since they follow from the rest."""
    delta = start.overlay.delta.inverted()
    if start.overlay.head is not end.overlay.head:
        delta.extend(delta_between(start.overlay.head, end.overlay.head))
    delta = delta.then(end.overlay.delta)
    for changes in delta.bodies.values():
        changes.references.clear()
    return delta


def branch_at(workspace: Workspace, start: Workspace, target: State, mapping: NodeMapping) -> Workspace:
    """Return a branch that equals `target`. `mapping` leads there from `start`, the workspace or a branch of it."""
    branch = start.branch()
    branch.apply_unchecked(_renaming_delta(branch, mapping.renaming))
    moves_in: dict[str, list[Move]] = defaultdict(list)
    for move in mapping.moves:
        if move.new:
            moves_in[move.new.function].append(move)
        elif move.old:
            moves_in[mapping.renaming.new(move.old.function)].append(move)

    delta = Delta()
    our_names = renaming_between(branch.overlay, workspace.overlay)
    for body, moves in moves_in.items():
        ids = _IdAllocator(workspace, our_names.new(body), branch.overlay.body(body))
        _copy_nodes(delta.bodies[body], branch.overlay.body(body), target.body(body), moves, ids)
    for key in branch.overlay.parts().keys() | target.reader.parts().keys():
        if not Part.of(key).is_graph_specific:
            delta.parts.put(key, branch.overlay.digest(key), target.reader.digest(key))
    branch.apply_unchecked(delta)
    return branch


def copy_node_order(branch: Workspace, target: State, bodies: Collection[str]) -> None:
    """Give the named bodies of a branch the node order that they have in `target`."""
    delta = Delta()
    for body in bodies:
        if body == MAIN or body in target.library:
            own, wanted = branch.state.body(body).columns(), target.body(body).columns()
            ids = dict(zip(own.names, own.ids.tolist(), strict=True))
            exported = pick(wanted.names, np.flatnonzero(wanted.stand_ins != StandIn.MISSING))
            DeltaBuilder(branch, body, delta).set_order(ints(ids[name] for name in exported))
    branch.apply_unchecked(delta)


def _renaming_delta(branch: Workspace, renaming: Renaming) -> Delta:
    """Return the delta that gives a branch's functions other names. Their headers keep the old ones."""
    delta = Delta(renaming=renaming)
    if renaming:
        overlay = branch.overlay
        writes = dict(with_storage_names(overlay.storage_names().then(renaming)))
        for name, new_name in renaming.moves.items():
            order = overlay.order(name)
            writes |= with_order(new_name, ints(()) if order is None else order)
        DeltaBuilder(branch, MAIN, delta).write(writes)
    return delta


class _IdAllocator:
    """A source of ids for the nodes that a branch gains in one body."""

    def __init__(self, workspace: Workspace, our_name: str, branch_body: BodyReader) -> None:
        self._workspace = workspace
        self._ours = workspace.overlay.body(our_name)
        self._branch_body = branch_body

    def of(self, names: list[str]) -> dict[str, int]:
        """Return an id for each name. If the workspace has added a node of that name too, both get the same id."""
        namesakes = {row.name: row.id for row in self._ours.named(names)}
        taken = {row.id for row in self._branch_body.numbered(namesakes.values())}
        free = {name: number for name, number in namesakes.items() if number not in taken}
        return {name: free[name] if name in free else self._workspace.new_id(self._ours.name) for name in names}


def _copy_nodes(
    changes: BodyDelta, own: BodyReader, target: BodyReader, moves: list[Move], new_ids: _IdAllocator
) -> None:
    """Record in `changes` what gives the moved nodes of `own` the rows and inputs that they have in `target`."""
    before = {row.name: row for row in own.named([old.name for old, _ in moves if old])}
    after: list[NodeRow] = sorted(target.named([new.name for _, new in moves if new]))
    ids = {new.name: before[old.name].id for old, new in moves if old and new}
    ids |= new_ids.of([row.name for row in after if row.name not in ids])

    for row in before.values():
        changes.nodes.put(row.id, row, None)
    for row in after:
        changes.nodes.put(ids[row.name], None, row._replace(id=ids[row.name]))
    own_ids = {row.id: ids[row.name] for row in after}
    inputs = [edge._replace(dst=own_ids[edge.dst]) for edge in target.inputs(own_ids)]
    replace_inputs(changes, own.inputs([row.id for row in before.values()]), inputs)
