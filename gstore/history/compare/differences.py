"""What differs between two states, as data. Between two states of one graph, only the nodes that changed are read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Ints, ints, pick
from gstore.core.compare import differing_as_stored
from gstore.core.delta import Delta
from gstore.core.node_table import NodeTable
from gstore.core.reader import BodyReader, GraphReader, renaming_between
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.rows import MAIN, StandIn
from gstore.edit.overlay import Overlay
from gstore.formats.assemble import Contents
from gstore.history.compare.match_bodies import BodyNames, match_body
from gstore.history.compare.matching import Matching
from gstore.history.compare.pairs import ContentPair, NewName, NodePairs, in_diff_order, paired_by_id
from gstore.sql.read import changed_nodes
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.checkpoint import layout, writer
from gstore.tf.ops import families
from gstore.tf.parts import FINGERPRINT, STORAGE_NAMES, Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables import relevance

_Changed = dict[str, tuple[NodeTable, NodeTable]]  # the old and the new nodes of each body, by its new name

_MANY_NODES = 50_000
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
    is_by_identity: bool = False  # if so, only the nodes that changed were read
    nodes: dict[str, NodePairs] = field(default_factory=dict)  # by the new name of each body that has any
    parts: list[Part] = field(default_factory=list)
    reordered: list[str] = field(default_factory=list)  # the bodies whose node order differs
    reaches_variables: bool = False  # if False, the variables are known to be the same

    def __bool__(self) -> bool:
        return bool(self.nodes or self.parts or self.reordered)

    def add_body(self, old: BodyReader, new: BodyReader, pairs: NodePairs, may_be_resorted: bool) -> None:
        """Record which of a body's `pairs` differ, and whether the node order differs."""
        if pairs.differs.any():
            self.nodes[new.name] = pairs.take(pairs.differs)
        on_both_sides = pairs.is_on_both_sides
        if may_be_resorted or (on_both_sides & (pairs.old.ids != pairs.new.ids)).any():
            new_names = dict(zip(pairs.old.names[on_both_sides], pairs.new.names[on_both_sides], strict=True))
            if _order_differs(old, new, new_names):
                self.reordered.append(new.name)

    def new_name(self, body: str) -> NewName:
        """Return a lookup from old to new node names, for the body with this new name."""
        pairs = self.nodes.get(body)
        return lambda name: pairs.new_names.get(name, name) if pairs else name


class _Revisions(NamedTuple):
    """Two states of one graph: two revisions, and perhaps an open mutation on top of the second."""

    start: RevisionReader
    end: RevisionReader
    overlay: Overlay | None

    def committed_renaming(self) -> Renaming:
        """Return the renaming that takes the functions' names in the first revision to those in the second."""
        is_same = self.start.digest(STORAGE_NAMES.key) == self.end.digest(STORAGE_NAMES.key)
        return NO_RENAMING if is_same else renaming_between(self.start, self.end)

    def renaming(self) -> Renaming:
        """Return the renaming that takes the functions' names in the first state to those in the second."""
        committed = self.committed_renaming()
        return committed.then(self.overlay.delta.renaming) if self.overlay else committed


def _revisions_of(old: State, new: State) -> _Revisions | None:
    """Return the revisions of two states, or None unless `old` is a revision and `new` a state of the same graph."""
    start, end = old.reader, new.reader
    if old.identity.graph != new.identity.graph or not isinstance(start, RevisionReader):
        return None
    if isinstance(end, Overlay):
        return _Revisions(start, end.head, end)
    return _Revisions(start, end, None) if isinstance(end, RevisionReader) else None


def shared_renaming(old: State, new: State) -> Renaming | None:
    """Return how the functions were renamed between two states of one graph, or None if the states share no ids."""
    revisions = _revisions_of(old, new)
    return revisions.renaming() if revisions else None


def differences(matching: Matching, by_identity: bool = True) -> Differences:
    """Return what differs between two states: by node ids if they share them and `by_identity`, or else by matching."""
    old, new = matching.old, matching.new
    old_parts, new_parts = old.reader.parts(), new.reader.parts()
    keys = sorted(key for key in {*old_parts, *new_parts} if old_parts.get(key) != new_parts.get(key))
    revisions = _revisions_of(old, new) if by_identity else None
    renaming = revisions.renaming() if revisions else NO_RENAMING
    if revisions is None or _renames_hide_equality(old, new, renaming):
        found = _by_matching(matching)
        found.reaches_variables = True
    else:
        found = _by_identity(old, new, revisions, renaming, list(map(Part.of, keys)))
    found.parts = _differing_parts(old.reader, new.reader, keys)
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


def _by_identity(old: State, new: State, revisions: _Revisions, renaming: Renaming, parts: list[Part]) -> Differences:
    """Return the nodes and orders that differ, reading only the nodes that changed. `parts` are those that did."""
    found = Differences(renaming, is_by_identity=True, reaches_variables=any(map(relevance.is_related, parts)))
    resorted = {part.name for part in parts if part.kind is PartKind.ORDER}
    resorted |= set(map(renaming.new, resorted))
    changed = changed_nodes.between(revisions.start, revisions.end, revisions.committed_renaming())
    if revisions.overlay:
        changed = _with_uncommitted(old, new, revisions.overlay.delta, renaming, changed)
    for body in sorted({*changed, *resorted}):
        before, after = old.body(renaming.old(body)), new.body(body)
        old_nodes, new_nodes = changed.get(body) or (_read_nodes(before, set()), _read_nodes(after, set()))
        pairs = paired_by_id(old_nodes, new_nodes)
        found.add_body(before, after, pairs, body in resorted)
        found.reaches_variables = found.reaches_variables or _may_change_variables(new, pairs)
    return found


def _with_uncommitted(old: State, new: State, delta: Delta, renaming: Renaming, committed: _Changed) -> _Changed:
    """Return the nodes that revisions have changed, together with those that an open mutation's `delta` changes."""
    ids = {body: changes.node_ids() for body, changes in delta.bodies.items() if changes}
    for body, tables in committed.items():
        ids.setdefault(delta.renaming.new(body), set()).update(*(table.ids.tolist() for table in tables))
    return {
        body: (_read_nodes(old.body(renaming.old(body)), wanted), _read_nodes(new.body(body), wanted))
        for body, wanted in ids.items()
    }


def _read_nodes(body: BodyReader, ids: set[int]) -> NodeTable:
    """Return the nodes that have some ids, sorted by id."""
    if len(ids) < _MANY_NODES:
        return NodeTable.of(body.name, sorted(body.numbered(ids)), body.inputs(ids))
    columns = body.columns()
    positions = np.flatnonzero(np.isin(columns.ids, ints(ids)) & (columns.stand_ins != StandIn.MISSING))
    return NodeTable.at(body.name, columns, positions[columns.ids[positions].argsort()])


def _may_change_variables(new: State, pairs: NodePairs) -> bool:
    """Return whether the changes to some nodes can have changed the model's variables."""
    did_more_than_move = pairs.has_other_name | ~pairs.contents.where(_runs_alike)
    if not relevance.has_saver_or_objects(new):
        changed = pairs.contents.take(did_more_than_move).in_use()
        ops = {content.op for pair in changed for content in pair if content}
        return pairs.new.body == MAIN and not families.VARIABLE.isdisjoint(ops)
    if np.count_nonzero(did_more_than_move) >= _MANY_NODES:  # finding the variables again is then quicker
        return True
    did_more_than_move[pairs.changed_inputs.node] = True
    rows = pairs.old.rows(did_more_than_move) + pairs.new.rows(did_more_than_move)
    return relevance.rows_reach_the_saver(new, pairs.new.body, rows)


def _runs_alike(pair: ContentPair) -> bool:
    """Return whether a node is on both sides, with the same op and attributes."""
    return bool(pair.old and pair.new and pair.old.op == pair.new.op and pair.old.attrs == pair.new.attrs)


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


def _pairs_that_may_differ(old: BodyReader, new: BodyReader, counterparts: Ints) -> NodePairs:
    """Return the nodes of two matched bodies that are not stored alike, each with its counterpart."""
    before, after = old.columns(), new.columns()
    old_differs, new_differs = differing_as_stored(before, after, counterparts)
    in_new = np.flatnonzero(new_differs & (after.stand_ins != StandIn.MISSING))
    in_old, in_new = in_diff_order(np.flatnonzero(old_differs), in_new, counterparts[in_new])
    return NodePairs(NodeTable.at(old.name, before, in_old), NodeTable.at(new.name, after, in_new))


def _differing_parts(old: GraphReader, new: GraphReader, keys: list[str]) -> list[Part]:
    """Return those of the changed parts whose difference shows in an export, apart from orders and fingerprint.pb."""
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
    before = [new_names.get(name, name) for name in exported_names(old) if name not in taken_over]
    return is_reordered(before, exported_names(new))


def is_reordered(one: list[str], other: list[str]) -> bool:
    """Return whether the names that two lists share come in different orders."""
    shared = set(one).intersection(other)
    return [name for name in one if name in shared] != [name for name in other if name in shared]


def exported_names(body: BodyReader) -> list[str]:
    """Return the names of a body's nodes in their order, without the stand-ins."""
    columns = body.columns()
    return pick(columns.names, np.flatnonzero(columns.stand_ins == StandIn.NO))
