"""Drafts of nodes, with the semantics of TensorFlow's Mutation, and the Delta that they add up to.

A draft records only what was asked of it, so that editing a hub does not read its inputs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gstore.core import attr_sets
from gstore.core.attr_sets import Stored
from gstore.core.inputs import CONTROL, Input
from gstore.core.reader import BodyReader
from gstore.core.rows import BodyDelta, Delta, Edge, NodeRow, StandIn
from gstore.edit.workspace import Workspace

_FEW_CONTROLS = 20


@dataclass
class Draft:
    old: NodeRow | None
    row: NodeRow
    slots: dict[int, Input | None] = field(default_factory=dict)  # None empties a slot
    controls: dict[str, bool] = field(default_factory=dict)  # whether each is wanted
    removed: bool = False

    def set_attr(self, key: str, value: Stored | None) -> None:
        self.row = with_attrs(self.row, {key: value})


def with_attrs(row: NodeRow, changes: dict[str, Stored | None]) -> NodeRow:
    """A row with some attributes set, or for None removed."""
    values, extras = attr_sets.decode(row.attrs)
    merged = {key: value for key, value in {**values, **changes}.items() if value is not None}
    return row._replace(attrs=attr_sets.encode(merged, extras))


def remove_nodes(body: BodyReader, step: BodyDelta, rows: Iterable[NodeRow]) -> None:
    """Close nodes with their inputs."""
    doomed = {row.id: row for row in rows}
    for row in doomed.values():
        step.nodes.put(row.id, row, None)
    for edge in body.fanins(doomed, False) + body.fanins(doomed, True):
        step.remove_edge(edge)


def add_controls(body: BodyReader, step: BodyDelta, node: int, sources: Iterable[str]) -> None:
    """Append control inputs that a node does not have yet."""
    if sources := list(sources):
        for pos, source in enumerate(sources, body.next_control_position(node)):
            edge = Edge(node, pos, source, CONTROL)
            step.edges.put(edge.key, None, edge)


class Staging:
    def __init__(self, workspace: Workspace, overwrite: bool) -> None:
        self._workspace, self._overwrite = workspace, overwrite
        self._drafts: dict[str, dict[int, Draft]] = {}
        self._claims: dict[tuple[str, str], Draft] = {}

    def __bool__(self) -> bool:
        return any(self._drafts.values())

    def clear(self) -> None:
        self._drafts, self._claims = {}, {}

    def get(self, body: str, node: int) -> Draft | None:
        return self._drafts.get(body, {}).get(node)

    def draft(self, body: str, row: NodeRow) -> Draft:
        return self._drafts.setdefault(body, {}).setdefault(row.id, Draft(row, row))

    def add(self, body: str, draft: Draft) -> None:
        self._drafts.setdefault(body, {})[draft.row.id] = draft
        self.rename(body, draft, draft.row.name)

    def rename(self, body: str, draft: Draft, name: str) -> None:
        draft.row = draft.row._replace(name=name)
        self._claims[body, name] = draft

    def holder(self, body: str, name: str) -> NodeRow | None:
        """The node that will have a name once what is staged is applied."""
        draft = self._claims.get((body, name))
        if draft is None or draft.removed or draft.row.name != name:
            row = self._workspace.graph.body(body).node(name)
            draft = row and (self.get(body, row.id) or Draft(row, row))
        return draft.row if draft and not draft.removed and draft.row.name == name else None

    def apply(self) -> None:
        """Whether or not this succeeds, nothing is staged afterwards."""
        workspace, staged, step = self._workspace, self._drafts, Delta()
        self.clear()
        for name, drafts in staged.items():
            if workspace.base:  # also for an edit that changes nothing, since another writer may have made it so
                workspace.base.check(name, drafts)
            body = workspace.graph.body(name)
            _stage(body, step.bodies[name], list(drafts.values()))
            self._overwrite_holders(body, step.bodies[name])
        workspace.apply(step)

    def _overwrite_holders(self, body: BodyReader, step: BodyDelta) -> None:
        """An unchanged node whose name is claimed makes way. Without consent it stays, and the validator objects."""
        claimed = {new.name for old, new in step.nodes.values() if new and (old is None or old.name != new.name)}
        if claimed:
            changed = step.node_ids()
            holders = (row for row in body.named(claimed) if row.id not in changed)
            remove_nodes(body, step, (row for row in holders if self._overwrite or row.stand_in == StandIn.MISSING))


def _stage(body: BodyReader, step: BodyDelta, drafts: list[Draft]) -> None:
    remove_nodes(body, step, (draft.old for draft in drafts if draft.removed and draft.old))
    drafts = [draft for draft in drafts if not draft.removed]
    regular = {edge[:2]: edge for edge in body.fanins([d.row.id for d in drafts if d.slots and d.old], False)}
    for draft in drafts:
        node = draft.row.id
        step.nodes.put(node, draft.old, draft.row)
        for pos, read in draft.slots.items():
            old = regular.get((node, pos))
            respells = body.name and old and read and old.spelling != read.spelling
            if respells or not (old and read and (old.src, old.output_index) == read[:2]):
                step.edges.put((node, False, pos), old, read and Edge(node, pos, *read))
        if draft.controls:
            _stage_controls(body, step, draft)


def _stage_controls(body: BodyReader, step: BodyDelta, draft: Draft) -> None:
    node = draft.row.id
    if draft.old is None:
        edges = []
    elif len(draft.controls) <= _FEW_CONTROLS:
        edges = [edge for source in draft.controls for edge in body.between(source, node) if edge.is_control]
    else:
        edges = body.fanins([node], True)
    present = {edge.src: edge for edge in edges}
    for source, wanted in draft.controls.items():
        if source in present and not wanted:
            step.remove_edge(present[source])
    add_controls(
        body, step, node, (source for source, wanted in draft.controls.items() if wanted and source not in present)
    )
