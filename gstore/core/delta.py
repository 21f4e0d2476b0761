"""The difference between two states of a graph, as old and new rows. Every edit ends up as a Delta."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Generic, TypeVar

from gstore.core.parts import ORDER
from gstore.core.renaming import NO_RENAMING, Renaming
from gstore.core.rows import Edge, EdgeKey, NodeRow, Reference

if TYPE_CHECKING:
    from gstore.core.removal import Removal

PartWrites = Mapping[str, bytes | None]  # the new bytes of some parts, by key. None removes one.

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class Changes(dict[K, tuple[R | None, R | None]], Generic[K, R]):
    """The old and the new row under each key that differs. None stands for an absent row."""

    def put(self, key: K, old: R | None, new: R | None) -> None:
        """Record a further change under a key. A change that restores the original row removes the entry."""
        if key in self:
            old, _ = self[key]
        if old == new:
            self.pop(key, None)
        else:
            self[key] = old, new

    def extend(self, later: Changes[K, R]) -> None:
        """Add changes that were made after these."""
        if self.keys().isdisjoint(later.keys()):
            self.update(later)
            return
        for key, (old, new) in later.items():
            self.put(key, old, new)

    def inverted(self) -> Changes[K, R]:
        """Return the changes that undo these."""
        return Changes({key: (new, old) for key, (old, new) in self.items()})

    def after(self, key: K, unchanged: R | None) -> R | None:
        """Return the new row under a key, or `unchanged` if these changes leave the key alone."""
        if key not in self:
            return unchanged
        _, new = self[key]
        return new

    def removes(self, key: K) -> bool:
        """Return whether these changes remove the row under a key."""
        return key in self and self.after(key, None) is None

    def closed(self) -> list[R]:
        """Return the old version of each row that is removed or changed."""
        return [old for old, _ in self.values() if old is not None]

    def opened(self) -> list[R]:
        """Return the new version of each row that is added or changed."""
        return [new for _, new in self.values() if new is not None]


@dataclass
class BodyDelta:
    """The changes to one body's nodes, edges and references.

    A bulk removal is held as a mask in `removal`, and its nodes and their inputs are not listed in `nodes` and `edges`.
    None of those nodes is a stand-in or has a colocation, and no other change here involves their ids or names.
    """

    nodes: Changes[int, NodeRow] = field(default_factory=Changes)
    edges: Changes[EdgeKey, Edge] = field(default_factory=Changes)
    references: Changes[Reference, Reference] = field(default_factory=Changes)
    removal: Removal | None = None

    def __bool__(self) -> bool:
        return bool(self.nodes or self.edges or self.references or self.removal)

    def extend(self, later: BodyDelta) -> None:
        """Add changes that were made after these. A later `removal` must be of nodes that these changes leave alone."""
        if later.removal:
            self.removal = self.removal | later.removal if self.removal else later.removal
        if self.removal and later._overlaps(self.removal):
            self._remove_as_rows(self.removal)
            self.removal = None
        self.nodes.extend(later.nodes)
        if later.edges:
            self.edges.extend(later.edges)
        if later.references:
            self.references.extend(later.references)

    def _overlaps(self, removal: Removal) -> bool:
        """Return whether a row of these changes has the id or the name of a node in `removal`."""
        shares_an_id = any(node in removal for node in self.nodes.keys() | self.rewired_ids())
        return shares_an_id or any(name in removal.names for name in self.new_names().values())

    def _remove_as_rows(self, removal: Removal) -> None:
        """List each node and input of `removal` as a removed row in `nodes` and `edges`."""
        self.nodes.update((row.id, (row, None)) for row in removal.rows())
        self.edges.update((edge.key, (edge, None)) for edge in removal.edge_rows())

    def as_rows(self) -> BodyDelta:
        """Return the same changes without a `removal`, so that all are listed in `nodes` and `edges`."""
        if not self.removal:
            return self
        listed = BodyDelta(Changes(self.nodes), Changes(self.edges), self.references)
        listed._remove_as_rows(self.removal)
        return listed

    def inverted(self) -> BodyDelta:
        """Return the changes that undo these."""
        listed = self.as_rows()
        return BodyDelta(listed.nodes.inverted(), listed.edges.inverted(), listed.references.inverted())

    def only_moves_nodes(self) -> bool:
        """Return whether these changes are only to the devices of real nodes."""
        if self.edges or self.references or self.removal:
            return False
        pairs = self.nodes.values()
        return all(old and new and not new.stand_in and old.differs_only_in_device(new) for old, new in pairs)

    def row_count(self) -> int:
        """Return how many node and edge rows these changes open or close."""
        rows = [*chain.from_iterable(self.nodes.values()), *chain.from_iterable(self.edges.values())]
        listed = len(rows) - rows.count(None)
        return listed + (self.removal.row_count() if self.removal else 0)

    def has_node(self, node: int) -> bool:
        """Return whether these changes add, replace or remove the row of the node with this id."""
        return node in self.nodes or (self.removal is not None and node in self.removal)

    def has_edge(self, edge: Edge) -> bool:
        """Return whether these changes add, replace or remove the input in an edge's slot."""
        return edge.key in self.edges or (self.removal is not None and edge.dst in self.removal)

    def add_edge(self, edge: Edge) -> None:
        """Record that an edge is added."""
        self.edges.put(edge.key, None, edge)

    def remove_edge(self, edge: Edge) -> None:
        """Record that an edge is removed."""
        self.edges.put(edge.key, edge, None)

    def node_ids(self) -> set[int]:
        """Return the ids of the nodes whose own row or inputs differ."""
        ids = self.nodes.keys() | self.rewired_ids()
        return ids.union(self.removal.ids.tolist()) if self.removal else ids

    def rewired_ids(self) -> set[int]:
        """Return the ids of the nodes that have a changed input in `edges`."""
        return {node for node, _, _ in self.edges}

    def removed_ids(self) -> set[int]:
        """Return the ids of the nodes that `nodes` removes. Those of `removal` are not included."""
        return {node for node, (_, new) in self.nodes.items() if new is None}

    def new_names(self) -> dict[int, str]:
        """Return the new name of each node that is added or renamed, by id."""
        return {new.id: new.name for old, new in self.nodes.values() if new and (old is None or old.name != new.name)}

    def lost_names(self) -> Set[str]:
        """Return the names that a removed or renamed node had, and that no node has afterwards."""
        given_up = {old.name for old, new in self.nodes.values() if old and (new is None or new.name != old.name)}
        if given_up:
            given_up.difference_update(row.name for row in self.nodes.opened())
        if self.removal:
            return self.removal.names | given_up if given_up else self.removal.names
        return given_up


class _Bodies(dict[str, BodyDelta]):
    """The changes to each body, by name. Looking up an absent body adds an empty entry."""

    def __missing__(self, body: str) -> BodyDelta:
        return self.setdefault(body, BodyDelta())


@dataclass
class Delta:
    """A change to a whole graph. `parts` maps a part's key to the digests of its old and new bytes.

    `bodies` is keyed by the names that hold after `renaming`. Looking up a body that it lacks adds an empty entry.
    """

    bodies: dict[str, BodyDelta] = field(default_factory=_Bodies)
    parts: Changes[str, str] = field(default_factory=Changes)
    renaming: Renaming = NO_RENAMING  # of functions; it follows from the change to the part of storage names
    # Set only if it surely changes nothing but devices. Few steps of a commit then have anything to do.
    only_moves_nodes: bool = field(default=False, compare=False)

    def __bool__(self) -> bool:
        return bool(self.parts) or any(self.bodies.values())

    def resorted_bodies(self) -> set[str]:
        """Return the names of the bodies whose stored order differs."""
        return {key.removeprefix(ORDER) for key in self.parts if key.startswith(ORDER)}

    def rename(self, renaming: Renaming) -> None:
        """Record a further renaming of functions, and move each body's changes to its new name."""
        if renaming:
            self.bodies = _Bodies({renaming.new(body): changes for body, changes in self.bodies.items()})
            self.renaming = self.renaming.then(renaming)

    def extend(self, later: Delta) -> None:
        """Add a delta that was made after this one."""
        self.rename(later.renaming)
        self.parts.extend(later.parts)
        for body, changes in later.bodies.items():
            self.bodies[body].extend(changes)

    def then(self, later: Delta) -> Delta:
        """Return a new delta that is this one followed by `later`, with every bulk removal listed as rows."""
        both = Delta()
        for each in (self, later):
            listed = _Bodies({body: changes.as_rows() for body, changes in each.bodies.items()})
            both.extend(Delta(listed, each.parts, each.renaming))
        return both

    def inverted(self) -> Delta:
        """Return the delta that undoes this one."""
        bodies = _Bodies({self.renaming.old(body): changes.inverted() for body, changes in self.bodies.items()})
        return Delta(bodies, self.parts.inverted(), self.renaming.inverted())
