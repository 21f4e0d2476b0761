"""Drafts of nodes, with the semantics of TensorFlow's Mutation, and the Delta that they add up to.

A draft records only what was asked of it, so that editing a hub does not read its inputs.
"""

from collections import defaultdict
from dataclasses import dataclass

from gstore.core.delta import BodyDelta, Delta
from gstore.core.inputs import Input
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.core.system.collector import RareCollections
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.input_suffixes import update_suffixes
from gstore.edit.workspace import Workspace

_MANY_DRAFTS = 2000
_FEW_CONTROLS = 20  # up to this many are looked up one by one, since the node may be a hub


@dataclass(slots=True)
class Draft:
    """The staged changes to one node."""

    body: str
    old: NodeRow | None  # None for a node that is being added
    row: NodeRow
    slots: dict[int, Input | None]  # None empties a slot
    controls: dict[str, bool]  # by source: True adds the control input, False removes it
    removed: bool = False
    is_staged: bool = True

    def will_be_named(self, name: str) -> bool:
        """Return whether the node will exist under this name after the apply."""
        return not self.removed and self.row.name == name


class Staging:
    """The drafts since the last apply. With `overwrite`, a draft may take the name of an unchanged node."""

    def __init__(self, workspace: Workspace, overwrite: bool) -> None:
        self._workspace = workspace
        self._overwrite = overwrite
        self._drafts: dict[str, dict[int, Draft]] = defaultdict(dict)  # by body and id
        self._claims: dict[str, dict[str, Draft]] = defaultdict(dict)  # the last draft to take each name
        self._collector = RareCollections()

    def clear(self) -> None:
        """Discard all drafts."""
        for drafts in self._drafts.values():
            for draft in drafts.values():
                draft.is_staged = False
        self._drafts = defaultdict(dict)
        self._claims.clear()
        self._collector.end()

    def get(self, body: str, node: int) -> Draft | None:
        """Return the draft of the node with this id, or None if it has none."""
        return self._drafts[body].get(node)

    def draft(self, body: str, row: NodeRow) -> Draft:
        """Return the draft of an applied node, and begin one if it has none."""
        drafts = self._drafts[body]
        if row.id not in drafts:
            self._keep(Draft(body, row, row, {}, {}))
        return drafts[row.id]

    def add(self, draft: Draft) -> None:
        """Stage the draft of a new node."""
        self._keep(draft)
        self._claims[draft.body][draft.row.name] = draft

    def _keep(self, draft: Draft) -> None:
        """Keep a new draft. Once there are many, the garbage collector would spend longer on them than the edits do."""
        drafts = self._drafts[draft.body]
        drafts[draft.row.id] = draft
        if len(drafts) == _MANY_DRAFTS:
            self._collector.begin()

    def rename(self, draft: Draft, name: str) -> None:
        """Give a draft another name."""
        draft.row = draft.row._replace(name=name)
        self._claims[draft.body][name] = draft

    def node_named(self, body: str, name: str) -> NodeRow | None:
        """Return the node that will have a name once the drafts are applied, or None if no node will."""
        claimant = self._claims[body].get(name)
        if claimant and claimant.will_be_named(name):
            return claimant.row
        applied = self._workspace.overlay.body(body).node(name)
        draft = self.get(body, applied.id) if applied else None
        if draft is None:
            return applied
        return draft.row if draft.will_be_named(name) else None

    def apply(self) -> None:
        """Apply all drafts as one change. Whether or not this succeeds, nothing is staged afterwards."""
        staged = {name: drafts for name, drafts in self._drafts.items() if drafts}
        with_new_names = set(self._claims)
        self.clear()
        delta = Delta()
        for name, drafts in staged.items():
            # A draft that changes nothing is checked too, since another writer may have made it so.
            self._workspace.check_base(name, drafts)
            body = self._workspace.overlay.body(name)
            builder = DeltaBuilder(self._workspace, name, delta)
            _stage(body, builder, delta.bodies[name], list(drafts.values()))
            if name in with_new_names:
                builder.remove(self._overwritten(body, delta.bodies[name]))
            if name != MAIN:
                update_suffixes(self._workspace.state, name, delta.bodies[name])
        self._workspace.apply(delta)

    def _overwritten(self, body: BodyReader, changes: BodyDelta) -> list[NodeRow]:
        """Return the unchanged nodes to remove because a draft takes their name.

        Without `overwrite`, those are only stand-ins for missing nodes. Any other stays, and the validator reports it.
        """
        claimed = list(changes.new_names().values())
        if not claimed:
            return []
        holders = [row for row in body.named(claimed) if self._overwrite or row.stand_in == StandIn.MISSING]
        changed = changes.node_ids() if holders else ()
        return [row for row in holders if row.id not in changed]


def _stage(body: BodyReader, builder: DeltaBuilder, changes: BodyDelta, drafts: list[Draft]) -> None:
    """Add the drafts of one body to the delta."""
    if removed := [draft for draft in drafts if draft.removed]:
        builder.remove(draft.old for draft in removed if draft.old)
        drafts = [draft for draft in drafts if not draft.removed]
    rewired = [draft.row.id for draft in drafts if draft.slots and draft.old]
    old_edges = {edge.key: edge for edge in body.fanins(rewired, control=False)} if rewired else {}
    for draft in drafts:
        node = draft.row.id
        changes.nodes.put(node, draft.old, draft.row)
        for pos, read in draft.slots.items():
            key = (node, False, pos)
            old = old_edges.get(key)
            if read is None:
                changes.edges.put(key, old, None)
            elif old is None or not _reads_the_same(body, old, read):
                changes.edges.put(key, old, Edge(node, pos, *read))
        if draft.controls:
            _stage_controls(body, builder, draft)


def _reads_the_same(body: BodyReader, old: Edge, read: Input) -> bool:
    """Return whether an edge already reads an input.

    In the main graph `x` and `x:0` are the same input, so the edge keeps the suffix that it has.
    """
    if body.name != MAIN:
        return old.input == read
    return old.src == read.src and old.output_index == read.output_index


def _stage_controls(body: BodyReader, builder: DeltaBuilder, draft: Draft) -> None:
    """Add to the delta the control inputs that a draft adds or removes."""
    node = draft.row.id
    if draft.old is None:
        edges = []
    elif len(draft.controls) <= _FEW_CONTROLS:
        edges = [edge for source in draft.controls for edge in body.between(source, node) if edge.is_control]
    else:
        edges = body.fanins([node], control=True)
    present = {edge.src: edge for edge in edges}
    unwanted = [present[source] for source, wanted in draft.controls.items() if source in present and not wanted]
    absent = [source for source, wanted in draft.controls.items() if wanted and source not in present]
    builder.disconnect(unwanted)
    builder.add_controls({node: absent})
