"""Building one delta from operations on many nodes at a time. Nothing shows until it is applied."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gstore import core, edit, proto, tf
from gstore.core import attr_sets
from gstore.core.arrays import Ints, Mask, as_set, ints
from gstore.core.attr_sets import COLOCATION_PREFIX, with_attrs
from gstore.core.blobs import Blobs
from gstore.core.delta import Delta, PartWrites
from gstore.core.inputs import CONTROL, Input
from gstore.core.reader import with_order
from gstore.core.rows import NO_NODE, Edge, NodeRow, StandIn
from gstore.core.system.lazy import np
from gstore.edit.workspace import Workspace
from gstore.tf.parts import PartKind

if TYPE_CHECKING:
    from gstore.core.columns import Columns
    from gstore.tf.references import NameOccurrence, Visit

T = TypeVar("T")
AttrChanges = Mapping[str, proto.AttrValue | None]  # None removes an attribute


class NewNode(NamedTuple):
    """A node to add. With `in_place_of` it takes over that node's identity and place in the order."""

    name: str
    op: str
    inputs: Sequence[Input] = ()
    attrs: AttrChanges = MappingProxyType({})
    device: str = ""
    stand_in: StandIn = StandIn.NO
    in_place_of: NodeRow | None = None


class DeltaBuilder:
    """Collects changes to one body, which are validated and applied together. Take a new builder after `apply`.

    The rows and edges that it is given, and all that it looks up, are as the graph has them before the delta. Changes
    to a node's fields add up. Of two changes to one input, or to one part, the later replaces the earlier.
    """

    def __init__(self, workspace: Workspace, body: str, delta: Delta | None = None) -> None:
        self._workspace = workspace
        self._body = workspace.overlay.body(body)
        self._delta = Delta() if delta is None else delta
        self._changes = self._delta.bodies[body]

    def __bool__(self) -> bool:
        """Return whether the delta changes anything."""
        return bool(self._delta)

    def within(self, body: str) -> DeltaBuilder:
        """Return a builder that adds changes of another body to the same delta."""
        return DeltaBuilder(self._workspace, body, self._delta)

    def apply(self) -> None:
        """Validate the delta and apply it to the workspace, or raise MutationError."""
        self._workspace.apply(self._delta)

    def add(self, nodes: Iterable[NewNode]) -> None:
        """Add nodes. A node that one of them replaces loses its inputs, and keeps its consumers if the name stays."""
        nodes = list(nodes)
        self.remove(node.in_place_of for node in nodes if node.in_place_of)
        for node in nodes:
            number = node.in_place_of.id if node.in_place_of else self._workspace.new_id(self._body.name)
            row = NodeRow(number, node.name, node.op, node.device, b"", node.stand_in)
            self.put(with_attrs(row, self._stored(node.attrs)), node.inputs)

    def add_copy(self, row: NodeRow, name: str, reads: Sequence[Input]) -> None:
        """Add a copy of a node, with a new id and the given name and inputs."""
        self.put(row._replace(id=self._workspace.new_id(self._body.name), name=name), reads)

    def put(self, row: NodeRow, reads: Sequence[Input]) -> None:
        """Add a row with its inputs. Its id is new, or that of a node which this delta has removed."""
        self._changes.nodes.put(row.id, None, row)
        regular = [read for read in reads if not read.is_control]
        controls = [read for read in reads if read.is_control]
        for pos, read in [*enumerate(regular), *enumerate(controls)]:
            self._changes.add_edge(Edge(row.id, pos, *read))

    def remove(self, rows: Iterable[NodeRow]) -> None:
        """Remove nodes with their inputs."""
        removed = {row.id: row for row in rows}
        if not removed:
            return
        for row in removed.values():
            self._changes.nodes.put(row.id, row, None)
        self.disconnect(self._body.fanins(removed, control=False))
        self.disconnect(self._body.fanins(removed, control=True))

    def remove_where(self, columns: Columns, removed: Mask) -> None:
        """Remove the nodes that a mask selects in the body's columns, with their inputs.

        This is quicker than `remove` for a large share of a body. The rest of the delta must not use the ids or names
        of these nodes.
        """
        is_changed = np.isin(columns.ids, ints(self._body.changed_ids()))
        # A plain node goes through the removal mask, which is far quicker than a row of its own in the delta.
        is_plain = ~is_changed & (columns.stand_ins == StandIn.NO) & ~columns.attrs.where(attr_sets.colocations)
        as_rows = removed & ~is_plain
        for row in columns.rows(np.flatnonzero(as_rows)):
            self._changes.nodes.put(row.id, row, None)
        self.disconnect(columns.edge_rows(as_rows[columns.edges.dst]))
        plain_ids = columns.ids[removed & is_plain]
        if len(plain_ids):
            at_head = self._body.head.columns()
            self._changes.removal = core.removal.Removal(at_head, np.isin(at_head.ids, plain_ids))

    def replace_body(self, columns: Columns) -> None:
        """Replace the body's nodes, edges and order by those of `columns`. A node whose name stays keeps its id.

        The delta must make no other change to this body.
        """
        name = self._body.name
        old = self._body.columns()
        counterparts = core.compare.positions_by_name(old.names, columns.names)
        new_id = partial(self._workspace.new_id, name)
        placed = edit.replacing.replace_nodes(self._changes, old, columns, counterparts, new_id)
        is_emptied = len(placed) == 0  # then the empty order removes the stored one
        if is_emptied or not edit.replacing.is_in_order(placed, self._workspace.overlay.order(name)):
            self.set_order(placed.ids)

    @property
    def blobs(self) -> Blobs:
        """The mutation's new blobs. Code that makes rows itself must put their large attributes here."""
        return self._workspace.overlay.blobs

    def rename(self, names: Mapping[NodeRow, str]) -> None:
        """Rename nodes. Their consumers and every other reference follow."""
        self._update(names, lambda row, name: row._replace(name=name))
        self.update_references({row.name: name for row, name in names.items()})

    def update_references(self, new_names: Mapping[str, str]) -> None:
        """Point the inputs and references that use the old names at the new names."""
        for edge, _ in self._body.consumers(new_names):
            self._changes.edges.put(edge.key, edge, edge._replace(src=new_names[edge.src]))

        def renamed(occurrence: NameOccurrence) -> str:
            """Return the text of a name occurrence with its new name."""
            return new_names.get(occurrence.name, occurrence.name) + occurrence.suffix

        self.rewrite_colocations(new_names)
        self.rewrite_occurrences(new_names, renamed)

    def set_device(self, rows: Iterable[NodeRow], device: str) -> None:
        """Place nodes on a device."""
        self._update(dict.fromkeys(rows, device), NodeRow.on)

    def set_attrs(self, rows: Iterable[NodeRow], values: AttrChanges) -> None:
        """Set the same attributes on each of the nodes. A value of None removes the attribute."""
        self._update(dict.fromkeys(rows, self._stored(values)), with_attrs)

    def redirect(self, reads: Mapping[Edge, Input]) -> None:
        """Make each edge read the input that `reads` maps it to."""
        for edge, read in reads.items():
            self._changes.edges.put(edge.key, edge, edge.reading(read))

    def set_inputs(self, row: NodeRow, reads: Sequence[Input]) -> None:
        """Replace all of a node's regular inputs."""
        self.disconnect(self._body.fanins([row.id], control=False))
        for pos, read in enumerate(reads):
            self._changes.add_edge(Edge(row.id, pos, *read))

    def disconnect(self, edges: Iterable[Edge]) -> None:
        """Remove inputs. Later regular inputs do not shift down."""
        for edge in edges:
            self._changes.remove_edge(edge)

    def add_controls(self, sources: Mapping[int, Collection[str]]) -> None:
        """Add control inputs, given as the names of their sources by the consumer's id.

        The consumer must not have them yet, and must get all its new ones in a single call.
        """
        for node, names in sources.items():
            if names:
                for pos, name in enumerate(names, self._body.next_control_position(node)):
                    self._changes.add_edge(Edge(node, pos, name, CONTROL))

    def set_order(self, ids: Ints) -> None:
        """Store the order in which the body's nodes are exported."""
        self.write(with_order(self._body.name, ids))

    def write(self, parts: PartWrites) -> None:
        """Replace or remove parts, such as signatures and function headers."""
        overlay = self._workspace.overlay
        for key, data in parts.items():
            digest = None if data is None else overlay.blobs.add(data)
            self._delta.parts.put(key, overlay.digest(key), digest)

    def rewrite_occurrences(self, names: Collection[str], visit: Visit) -> None:
        """Replace each occurrence of these node names in the graph's parts by what `visit` returns for it.

        `visit` may be shown other names too, and must leave those as they are.
        """
        references = self._body.references(names)
        self.write(self._workspace.state.references.rewritten(self._body.name, references, visit, as_set(names)))

    def rewrite_colocations(self, names: Mapping[str, str | None]) -> None:
        """Point colocations at new names, or drop those whose new name is None."""
        referrers = {reference.referrer for reference in self._body.references(names)} - {NO_NODE}
        for row in self._body.numbered(referrers):
            current = self._changes.nodes.after(row.id, row)
            if current:
                self.set_attrs([row], {"_class": _colocations(current, names)})

    def drop_optional_references(self, names: Collection[str], *, and_lists: bool = False) -> None:
        """Drop the references to removed nodes that nothing needs, such as those in debug info.

        With `and_lists`, colocations and the entries of collections go too. The validator refuses any reference that is
        left.
        """
        removed = dict.fromkeys(names)

        def dropped(occurrence: NameOccurrence) -> str | None:
            """Return None for an occurrence to drop, and otherwise its unchanged text."""
            is_listed = and_lists and occurrence.part.kind is PartKind.COLLECTION
            can_go = occurrence.role is tf.references.Role.NOTED or is_listed
            return None if can_go and occurrence.name in removed else occurrence.text

        if and_lists:
            self.rewrite_colocations(removed)
        self.rewrite_occurrences(removed, dropped)

    def _update(self, values: Mapping[NodeRow, T], change: Callable[[NodeRow, T], NodeRow]) -> None:
        """Replace each row by `change(row, value)`, on top of the delta's earlier changes. Skip removed rows."""
        for row, value in values.items():
            current = self._changes.nodes.after(row.id, row)
            if current:
                self._changes.nodes.put(row.id, row, change(current, value))

    def _stored(self, values: AttrChanges) -> dict[str, attr_sets.Stored | None]:
        """Convert attribute values to their stored form, putting large ones among the mutation's blobs."""
        blobs = self._workspace.overlay.blobs
        return {key: None if value is None else attr_sets.store(key, value, blobs) for key, value in values.items()}


def _colocations(row: NodeRow, names: Mapping[str, str | None]) -> proto.AttrValue | None:
    """Return a node's `_class` attribute with the new names, or None if no entry is left."""
    value = attr_sets.peek(attr_sets.values_of(row.attrs).get("_class"))
    entries = []
    for entry in value.list.s:
        name = attr_sets.colocated_name(entry)
        if name is None or name not in names:
            entries.append(entry)
            continue
        new_name = names[name]
        if new_name is not None:
            entries.append(COLOCATION_PREFIX + new_name.encode())
    value.list.s[:] = entries
    return value if entries else None
