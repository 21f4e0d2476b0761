"""What differs between two states, as data. Between two states of one graph, only the nodes that changed are read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import pick
from gstore.core.compare import differing_nodes
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, Delta, Edge, NodeRow, StandIn
from gstore.edit.overlay import Overlay
from gstore.formats.assemble import Contents
from gstore.history.fields import Field, Value, fields_of
from gstore.sql.reads import RevisionReader, delta_between
from gstore.tf.checkpoint import layout, writer
from gstore.tf.parts import FINGERPRINT, Part, PartKind
from gstore.tf.state import State


class Version(NamedTuple):
    """A node as one state has it."""

    row: NodeRow
    fields: dict[Field, Value]

    def exports_as(self, other: "Version") -> bool:
        return list(self.fields.items()) == list(other.fields.items())


class Pair(NamedTuple):
    """One node in both states. A side is None where the node is absent."""

    body: str
    old: Version | None
    new: Version | None

    @property
    def differs(self) -> bool:
        return self.old is None or self.new is None or not self.old.exports_as(self.new)


@dataclass
class Differences:
    """False exactly when the two states export the same."""

    nodes: list[Pair] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    reordered: list[str] = field(default_factory=list)  # bodies

    def __bool__(self) -> bool:
        return bool(self.nodes or self.parts or self.reordered)


def shared_delta(old: State, new: State) -> Delta | None:
    """The rows that differ, if `old` is a revision and `new` a state of the same graph. Then ids tell of renames."""
    start, end = old.reader, new.reader
    if old.identity.graph != new.identity.graph or not isinstance(start, RevisionReader):
        return None
    if isinstance(end, Overlay):
        return delta_between(start, end.head).then(end.delta)
    return delta_between(start, end) if isinstance(end, RevisionReader) else None


def differences(old: State, new: State) -> Differences:
    delta = shared_delta(old, new)
    if delta is None:
        bodies = {MAIN, *old.library, *new.library}
        resorted = bodies
    else:
        resorted = delta.resorted_bodies()
        bodies = {*delta.bodies, *resorted}

    found = Differences(parts=_differing_parts(old.reader, new.reader))
    for body in sorted(bodies):
        pairs = _pairs(old.body(body), new.body(body), delta)
        found.nodes += [pair for pair in pairs if pair.differs]
        partners = {pair.old.row: pair.new.row for pair in pairs if pair.old and pair.new}
        may_have_moved = body in resorted or any(before.id != after.id for before, after in partners.items())
        if may_have_moved and _order_differs(old.body(body), new.body(body), partners):
            found.reordered.append(body)
    # Any other change drops the fingerprint from the export, which then goes without saying.
    if not found and Contents.of(old.reader).fingerprint() != Contents.of(new.reader).fingerprint():
        found.parts.append(FINGERPRINT)
    return found


def _differing_parts(old: GraphReader, new: GraphReader) -> list[Part]:
    keys = sorted(key for key in {*old.parts(), *new.parts()} if old.digest(key) != new.digest(key))
    if any(map(layout.is_of_checkpoint, keys)) and _checkpoints_export_alike(old, new):
        keys = [key for key in keys if not layout.is_of_checkpoint(key)]
    parts = map(Part.of, keys)
    return [part for part in parts if not _is_compared_apart(part)]


def _is_compared_apart(part: Part) -> bool:
    """An order and a fingerprint can be stored differently, and still export the same. A note is not exported."""
    return part.kind in (PartKind.ORDER, PartKind.FINGERPRINTED, PartKind.ABSENT_SHARDS) or part == FINGERPRINT


def _checkpoints_export_alike(old: GraphReader, new: GraphReader) -> bool:
    """Different parts can, if one side holds as a new value what the other has in its files."""
    return (writer.has_new_values(old) or writer.has_new_values(new)) and writer.export_alike(old, new)


def _pairs(old: BodyReader, new: BodyReader, delta: Delta | None) -> list[Pair]:
    """Pair the nodes that may differ."""
    if delta is None:
        _, old_differs, new_differs = differing_nodes(old.columns(), new.columns())
        old_rows = old.columns().rows(np.flatnonzero(old_differs))
        new_rows = new.columns().rows(np.flatnonzero(new_differs))
    else:
        ids = delta.bodies[old.name].node_ids()
        old_rows = sorted(old.numbered(ids))
        new_rows = sorted(new.numbered(ids))
    return _paired(old.name, _versions(old, old_rows), _versions(new, new_rows), share_ids=delta is not None)


def _paired(body: str, before: list[Version], after: list[Version], *, share_ids: bool) -> list[Pair]:
    """Give each new version the old one that it most likely was, in three rounds."""
    unpaired = {version.row.name: version for version in before}
    partners: dict[str, Version] = {}  # by the new name

    def take(version: Version, old_name: str | None) -> None:
        if version.row.name not in partners and old_name in unpaired:
            partners[version.row.name] = unpaired.pop(old_name)

    for version in after:  # first equal namesakes, since an export would show no difference
        namesake = unpaired.get(version.row.name)
        if namesake and namesake.exports_as(version):
            take(version, version.row.name)
    if share_ids:  # then the same node, whatever its name
        old_names = {version.row.id: version.row.name for version in before}
        for version in after:
            take(version, old_names.get(version.row.id))
    for version in after:  # then any namesake
        take(version, version.row.name)

    removed = [Pair(body, version, None) for version in unpaired.values()]
    return removed + [Pair(body, partners.get(version.row.name), version) for version in after]


def _versions(body: BodyReader, rows: list[NodeRow]) -> list[Version]:
    rows = [row for row in rows if row.stand_in != StandIn.MISSING]
    inputs: dict[int, list[Edge]] = {row.id: [] for row in rows}
    for edge in body.inputs(inputs):
        inputs[edge.dst].append(edge)
    return [Version(row, fields_of(row, inputs[row.id], in_function=body.name != MAIN)) for row in rows]


def _order_differs(old: BodyReader, new: BodyReader, partners: dict[NodeRow, NodeRow]) -> bool:
    """Whether the nodes that both have come in another order."""
    new_names = {before.name: after.name for before, after in partners.items()}
    taken_over = set(new_names.values()) - new_names.keys()  # by another node than the one that had the name
    before = [new_names.get(name, name) for name in _exported_names(old) if name not in taken_over]
    after = _exported_names(new)
    common = set(before).intersection(after)
    return [name for name in before if name in common] != [name for name in after if name in common]


def _exported_names(body: BodyReader) -> list[str]:
    columns = body.columns()
    return pick(columns.names, np.flatnonzero(columns.stand_ins == StandIn.NO))
