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
from gstore.history.compare.match_bodies import BodyNames, pair_body
from gstore.history.compare.matching import Matching
from gstore.history.compare.versions import NewName, Pair, paired_by_id, paired_by_position, versions_at, versions_in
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
    """False exactly when the two states export the same."""

    renaming: Renaming = NO_RENAMING  # of functions
    nodes: list[Pair] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    reordered: list[str] = field(default_factory=list)  # bodies
    reaches_variables: bool = False  # if not, they are known to be the same
    # By the new name of each body, the new names of its old nodes that differ. None for one that was removed.
    _new_names: dict[str, dict[str, str | None]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.parts or self.reordered)

    def add_body(self, old: BodyReader, new: BodyReader, pairs: list[Pair], may_be_resorted: bool) -> None:
        self.nodes += [pair for pair in pairs if pair.differs]
        self._new_names[new.name] = {was.row.name: now and now.row.name for was, now in pairs if was}
        counterparts = {pair.old.row: pair.new.row for pair in pairs if pair.old and pair.new}
        may_have_moved = may_be_resorted or any(before.id != after.id for before, after in counterparts.items())
        new_names = {before.name: after.name for before, after in counterparts.items()}
        if may_have_moved and _order_differs(old, new, new_names):
            self.reordered.append(new.name)

    def new_name(self, body: str) -> NewName:
        """A lookup for the old nodes of a body, which is given by its new name."""
        differing = self._new_names.get(body, {})
        return lambda name: differing.get(name, name)


def shared_delta(old: State, new: State) -> Delta | None:
    """The rows that differ, if `old` is a revision and `new` a state of the same graph. Then ids tell of renames."""
    start, end = old.reader, new.reader
    if old.identity.graph != new.identity.graph or not isinstance(start, RevisionReader):
        return None
    if isinstance(end, Overlay):
        return delta_between(start, end.head).then(end.delta)
    return delta_between(start, end) if isinstance(end, RevisionReader) else None


def differences(pairing: Matching, by_identity: bool = True) -> Differences:
    old, new = pairing.old, pairing.new
    delta = shared_delta(old, new) if by_identity else None
    if delta is None or _renames_hide_equality(old, new, delta.renaming):
        found = _as_paired(pairing)
        found.reaches_variables = True
    else:
        found = _by_identity(old, new, delta)
        found.reaches_variables = may_change_variables(new, delta)
    found.parts = _differing_parts(old.reader, new.reader)
    # Any other change drops the fingerprint from the export, which then goes without saying.
    if not found and Contents.of(old.reader).fingerprint() != Contents.of(new.reader).fingerprint():
        found.parts.append(FINGERPRINT)
    holds_its_checkpoint = old.stored is old and new.stored is new  # unlike a flat view
    if holds_its_checkpoint and not found:
        found.reaches_variables = False
    return found


def body_differences(old: State, new: State, bodies: BodyNames) -> Differences:
    """Those of two bodies alone."""
    before, after = old.body(bodies.old), new.body(bodies.new)
    found = Differences(Renaming({bodies.old: bodies.new}))
    found.add_body(before, after, _by_partners(before, after, pair_body(old, new, bodies, {})), may_be_resorted=True)
    return found


def _by_identity(old: State, new: State, delta: Delta) -> Differences:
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
    """So that a hub's inputs are not read for a change of its device. They hold names, so those must have stayed."""
    rows = changes.nodes.values()
    names_stay = all(old and new and (old.name, old.stand_in) == (new.name, new.stand_in) for old, new in rows)
    return changes.rewired_ids() if names_stay else changes.node_ids()


def _renames_hide_equality(old: State, new: State, renaming: Renaming) -> bool:
    """A function that gave its name to another may export as it did, though all the rows differ."""
    return any(name in old.library and name in new.library for name in renaming.moves)


def _as_paired(pairing: Matching) -> Differences:
    old, new, paired = pairing.old, pairing.new, pairing.bodies
    found = Differences(renaming=Renaming({pair.old_name: name for name, pair in paired.items()}))
    for body in sorted({MAIN, *map(found.renaming.new, old.library), *new.library}):
        before, after = old.body(found.renaming.old(body)), new.body(body)
        counterparts = paired[body].counterparts if body in paired else np.full(after.count(), ABSENT, np.int32)
        found.add_body(before, after, _by_partners(before, after, counterparts), may_be_resorted=True)
    return found


def _by_partners(old: BodyReader, new: BodyReader, counterparts: Ints) -> list[Pair]:
    """The nodes that may differ."""
    old_differs, new_differs = differing_as_stored(old.columns(), new.columns(), counterparts)
    before = versions_at(old.name, old.columns(), np.flatnonzero(old_differs))
    after = versions_at(new.name, new.columns(), np.flatnonzero(new_differs))
    return paired_by_position(before, after, counterparts)


def _differing_parts(old: GraphReader, new: GraphReader) -> list[Part]:
    keys = sorted(key for key in {*old.parts(), *new.parts()} if old.digest(key) != new.digest(key))
    if any(map(layout.is_of_checkpoint, keys)) and _checkpoints_export_alike(old, new):
        keys = [key for key in keys if not layout.is_of_checkpoint(key)]
    parts = map(Part.of, keys)
    return [part for part in parts if not _is_compared_apart(part)]


def _is_compared_apart(part: Part) -> bool:
    """An order and a fingerprint can be stored differently, and still export the same. The rest is not exported."""
    return part.kind in _ABOUT_STORAGE or part == FINGERPRINT


def _checkpoints_export_alike(old: GraphReader, new: GraphReader) -> bool:
    """Different parts can, if one side holds as a new value what the other has in its files."""
    return (writer.has_new_values(old) or writer.has_new_values(new)) and writer.export_alike(old, new)


def _order_differs(old: BodyReader, new: BodyReader, new_names: dict[str, str]) -> bool:
    """Whether the nodes that both have come in another order."""
    taken_over = set(new_names.values()) - new_names.keys()  # by another node than the one that had the name
    before = [new_names.get(name, name) for name in _exported_names(old) if name not in taken_over]
    after = _exported_names(new)
    common = set(before).intersection(after)
    return [name for name in before if name in common] != [name for name in after if name in common]


def _exported_names(body: BodyReader) -> list[str]:
    columns = body.columns()
    return pick(columns.names, np.flatnonzero(columns.stand_ins == StandIn.NO))
