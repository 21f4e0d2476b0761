"""Copying another graph's state into a branch of the workspace, so that both share ids and differ by a Delta."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from gstore.core.arrays import Ints, ints, pick
from gstore.core.delta import BodyDelta, Delta
from gstore.core.reader import BodyReader, renaming_between, with_order, with_storage_names
from gstore.core.renaming import Renaming
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.values import Origin
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.replacing import replace_inputs
from gstore.edit.workspace import Workspace
from gstore.history.merge.node_mapping import Move, NodeMapping
from gstore.history.merge.sides import Three
from gstore.sql.read.revision_reader import delta_between
from gstore.tf.parts import RULES, Part
from gstore.tf.state import State

SharedIds = dict[Origin, int]  # the ids of the nodes that branches have gained, by our name for the body and their own


def branch_delta(start: Workspace, end: Workspace) -> Delta:
    """Return the delta that turns one branch into another. References are left out, since they follow from the rest."""
    delta = start.overlay.delta.inverted()
    if start.overlay.head is not end.overlay.head:
        delta.extend(delta_between(start.overlay.head, end.overlay.head))
    delta = delta.then(end.overlay.delta)
    for changes in delta.bodies.values():
        changes.references.clear()
    return delta


def branch_at(
    workspace: Workspace, start: Workspace, target: State, mapping: NodeMapping, shared_ids: SharedIds
) -> Workspace:
    """Return a branch that equals `target`, but has the workspace's rules.

    `mapping` leads there from `start`, the workspace or a branch of it. All branches of a merge get one `shared_ids`.
    """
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
        ids = _IdAllocator(workspace, our_names.new(body), branch.overlay.body(body), shared_ids)
        _copy_nodes(delta.bodies[body], branch.overlay.body(body), target.body(body), moves, ids)
    for key in branch.overlay.parts().keys() | target.reader.parts().keys():
        if not Part.of(key).is_graph_specific and key != RULES.key:
            delta.parts.put(key, branch.overlay.digest(key), target.reader.digest(key))
    branch.apply_unchecked(delta)
    return branch


def copy_node_order(branches: Three[Workspace], states: Three[State], bodies: Collection[str]) -> None:
    """Give the named bodies of their branch the node order of their state, unless only our side has moved old nodes."""
    theirs = branches.theirs
    delta = Delta()
    for body in bodies:
        if body == MAIN or body in states.theirs.library:
            storage_name = theirs.overlay.storage_names().old(body)
            orders = Three(*(_node_order(*each, storage_name) for each in zip(branches, states, strict=True)))
            if _is_reordered(orders.base, orders.theirs) or not _is_reordered(orders.base, orders.ours):
                DeltaBuilder(theirs, body, delta).set_order(orders.theirs)
    theirs.apply_unchecked(delta)


def _node_order(branch: Workspace, state: State, storage_name: str) -> Ints:
    """Return the ids that a branch has for a body's nodes, in the order of the state that it was copied from."""
    body = branch.overlay.storage_names().new(storage_name)
    own, wanted = branch.state.body(body).columns(), state.body(body).columns()
    ids = dict(zip(own.names, own.ids.tolist(), strict=True))
    exported = pick(wanted.names, np.flatnonzero(wanted.stand_ins != StandIn.MISSING))
    return ints(ids[name] for name in exported)


def _is_reordered(before: Ints, after: Ints) -> bool:
    """Return whether two orders differ in the nodes that both have."""
    return not np.array_equal(before[np.isin(before, after)], after[np.isin(after, before)])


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

    def __init__(self, workspace: Workspace, our_name: str, branch_body: BodyReader, shared_ids: SharedIds) -> None:
        self._workspace = workspace
        self._ours = workspace.overlay.body(our_name)
        self._branch_body = branch_body
        self._shared_ids = shared_ids

    def of(self, names: list[str]) -> dict[str, int]:
        """Return an id for each name. If the workspace or another branch has added a namesake, both get the same id."""
        places = {name: Origin(self._ours.name, name) for name in names}
        namesakes = {row.name: row.id for row in self._ours.named(names)}
        namesakes |= {name: self._shared_ids[place] for name, place in places.items() if place in self._shared_ids}
        taken = {row.id for row in self._branch_body.numbered(set(namesakes.values()))}
        ids = {}
        for name in names:
            if name in namesakes and namesakes[name] not in taken:
                ids[name] = namesakes[name]
                taken.add(ids[name])
            else:
                ids[name] = self._workspace.new_id(self._ours.name)
                self._shared_ids.setdefault(places[name], ids[name])
        return ids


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
