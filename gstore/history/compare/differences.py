"""What differs between two states, as data. Between two states of one graph, only the nodes that changed are read."""

from dataclasses import dataclass, field

import numpy as np

from gstore.core.arrays import ABSENT, Ints, pick
from gstore.core.compare import differing_as_stored
from gstore.core.delta import BodyDelta, Delta
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.rows import MAIN, StandIn
from gstore.edit.overlay import Overlay
from gstore.formats.assemble import Contents
from gstore.history.compare.match_bodies import BodyNames, match_body
from gstore.history.compare.matching import Matching
from gstore.history.compare.versions import (
    NewName,
    NodePair,
    paired_by_id,
    paired_by_position,
    versions_at,
    versions_in,
)
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.checkpoint import layout, writer
from gstore.tf.parts import FINGERPRINT, Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.relevance import may_change_variables

_ABOUT_STORAGE = (
    PartKind.ORDER,
    PartKind.STORAGE_NAMES,
    PartKind.RULES,
    PartKind.FINGERPRINTED,
    PartKind.ABSENT_SHARDS,
)


@dataclass
class Differences:
    """The nodes, parts and node orders that differ as stored. It is false exactly when the states export the same."""

    renaming: Renaming = NO_RENAMING  # of functions, from old names to new
    nodes: list[NodePair] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    reordered: list[str] = field(default_factory=list)  # the bodies whose node order differs
    reaches_variables: bool = False  # if False, the variables are known to be the same
    # By the new name of each body, the new names of its old nodes that differ. None for one that was removed.
    _new_names: dict[str, dict[str, str | None]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.parts or self.reordered)

    def add_body(self, old: BodyReader, new: BodyReader, pairs: list[NodePair], may_be_resorted: bool) -> None:
        """Record which of a body's `pairs` differ, what their new names are, and whether the node order differs."""
        self.nodes += [pair for pair in pairs if pair.differs]
        self._new_names[new.name] = {was.row.name: now and now.row.name for was, now in pairs if was}
        counterparts = {pair.old.row: pair.new.row for pair in pairs if pair.old and pair.new}
        may_have_moved = may_be_resorted or any(before.id != after.id for before, after in counterparts.items())
        new_names = {before.name: after.name for before, after in counterparts.items()}
        if may_have_moved and _order_differs(old, new, new_names):
            self.reordered.append(new.name)

    def new_name(self, body: str) -> NewName:
        """Return a lookup from old to new node names, for the body with this new name."""
        differing = self._new_names.get(body, {})
        return lambda name: differing.get(name, name)


def shared_delta(old: State, new: State) -> Delta | None:
    """Return the delta from `old` to `new`, or None unless `old` is a revision and `new` a state of the same graph.

    With a delta, the nodes' ids reveal renames.
    """
    start, end = old.reader, new.reader
    if old.identity.graph != new.identity.graph or not isinstance(start, RevisionReader):
        return None
    if isinstance(end, Overlay):
        return delta_between(start, end.head).then(end.delta)
    return delta_between(start, end) if isinstance(end, RevisionReader) else None


def differences(matching: Matching, by_identity: bool = True) -> Differences:
    """Return what differs between two states: by node ids if they share them and `by_identity`, or else by matching."""
    old, new = matching.old, matching.new
    delta = shared_delta(old, new) if by_identity else None
    if delta is None or _renames_hide_equality(old, new, delta.renaming):
        found = _by_matching(matching)
        found.reaches_variables = True
    else:
        found = _by_identity(old, new, delta)
        found.reaches_variables = may_change_variables(new, delta)
    found.parts = _differing_parts(old.reader, new.reader)
    # Any other change drops fingerprint.pb from the export, so it is listed only if nothing else differs.
    if not found and Contents.of(old.reader).fingerprint() != Contents.of(new.reader).fingerprint():
        found.parts.append(FINGERPRINT)
    holds_its_checkpoint = old.stored is old and new.stored is new  # unlike a flat view
    if holds_its_checkpoint and not found:
        found.reaches_variables = False
    return found


def body_differences(old: State, new: State, bodies: BodyNames) -> Differences:
    """Return what differs between two bodies, ignoring the rest of their states."""
    before, after = old.body(bodies.old), new.body(bodies.new)
    found = Differences(Renaming({bodies.old: bodies.new}))
    pairs = _pairs_that_may_differ(before, after, match_body(old, new, bodies, {}))
    found.add_body(before, after, pairs, may_be_resorted=True)
    return found


def _by_identity(old: State, new: State, delta: Delta) -> Differences:
    """Return the nodes and orders that differ, reading only the nodes that a delta changes."""
    found = Differences(delta.renaming)
    resorted = delta.resorted_bodies() | set(map(delta.renaming.new, delta.resorted_bodies()))
    for body in sorted({*delta.bodies, *resorted}):
        before, after = old.body(delta.renaming.old(body)), new.body(body)
        changes = delta.bodies.get(body, BodyDelta())
        ids = changes.node_ids()
        with_inputs = _whose_inputs_may_differ(changes)
        old_versions = versions_in(before, sorted(before.numbered(ids)), with_inputs)
        new_versions = versions_in(after, sorted(after.numbered(ids)), with_inputs)
        found.add_body(before, after, paired_by_id(old_versions, new_versions), body in resorted)
    return found


def _whose_inputs_may_differ(changes: BodyDelta) -> set[int]:
    """Return the ids of the changed nodes whose inputs must be read.

    That spares reading a hub's inputs for a change of its device. Inputs hold names, so if any name has changed, the
    inputs of all changed nodes are read.
    """
    rows = changes.nodes.values()
    names_stay = all(old and new and (old.name, old.stand_in) == (new.name, new.stand_in) for old, new in rows)
    return changes.rewired_ids() if names_stay else changes.node_ids()


def _renames_hide_equality(old: State, new: State, renaming: Renaming) -> bool:
    """Return whether a renamed function's old name is still in use.

    The function of that name may then export as before, though all its rows differ.
    """
    return any(name in old.library and name in new.library for name in renaming.moves)


def _by_matching(matching: Matching) -> Differences:
    """Return the nodes and orders that differ between the matched bodies of two states."""
    old, new, paired = matching.old, matching.new, matching.bodies
    found = Differences(renaming=Renaming({pair.old_name: name for name, pair in paired.items()}))
    for body in sorted({MAIN, *map(found.renaming.new, old.library), *new.library}):
        before, after = old.body(found.renaming.old(body)), new.body(body)
        counterparts = paired[body].counterparts if body in paired else np.full(after.count(), ABSENT, np.int32)
        found.add_body(before, after, _pairs_that_may_differ(before, after, counterparts), may_be_resorted=True)
    return found


def _pairs_that_may_differ(old: BodyReader, new: BodyReader, counterparts: Ints) -> list[NodePair]:
    """Return the nodes of two matched bodies that are not stored alike, each with its counterpart."""
    old_differs, new_differs = differing_as_stored(old.columns(), new.columns(), counterparts)
    before = versions_at(old.name, old.columns(), np.flatnonzero(old_differs))
    after = versions_at(new.name, new.columns(), np.flatnonzero(new_differs))
    return paired_by_position(before, after, counterparts)


def _differing_parts(old: GraphReader, new: GraphReader) -> list[Part]:
    """Return the parts whose difference shows in an export, apart from node orders and fingerprint.pb."""
    keys = sorted(key for key in {*old.parts(), *new.parts()} if old.digest(key) != new.digest(key))
    if any(map(layout.is_of_checkpoint, keys)) and _checkpoints_export_alike(old, new):
        keys = [key for key in keys if not layout.is_of_checkpoint(key)]
    parts = map(Part.of, keys)
    return [part for part in parts if not _is_compared_separately(part)]


def _is_compared_separately(part: Part) -> bool:
    """Return whether a part's digest says nothing about the export.

    A node order and fingerprint.pb can be stored differently and still export the same. The other such parts are not
    exported.
    """
    return part.kind in _ABOUT_STORAGE or part == FINGERPRINT


def _checkpoints_export_alike(old: GraphReader, new: GraphReader) -> bool:
    """Return whether two checkpoints with different parts export the same.

    They can, if one side holds as a new value what the other has in its files.
    """
    return (writer.has_new_values(old) or writer.has_new_values(new)) and writer.export_alike(old, new)


def _order_differs(old: BodyReader, new: BodyReader, new_names: dict[str, str]) -> bool:
    """Return whether the nodes that both bodies have come in another order."""
    taken_over = set(new_names.values()) - new_names.keys()  # by another node than the one that had the name
    before = [new_names.get(name, name) for name in _exported_names(old) if name not in taken_over]
    after = _exported_names(new)
    common = set(before).intersection(after)
    return [name for name in before if name in common] != [name for name in after if name in common]


def _exported_names(body: BodyReader) -> list[str]:
    """Return the names of a body's nodes in their order, without the stand-ins."""
    columns = body.columns()
    return pick(columns.names, np.flatnonzero(columns.stand_ins == StandIn.NO))
