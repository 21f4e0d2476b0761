"""Following a node by its identity, from the graph that an edit was made on to the new base."""

from functools import cached_property

from gstore.core.reader import renaming_between
from gstore.core.values import Origin
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge.node_mapping import NodeMapping
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader


class _Route:
    """What became of the nodes between two revisions."""

    def __init__(self, mapping: NodeMapping) -> None:
        self.renaming = mapping.renaming
        self._moves = {old: new for old, new in mapping.moves if old}

    def end_of(self, start: Origin) -> Origin | None:
        """Return where a node has gone, or None if it is not there."""
        return self._moves.get(start, Origin(self.renaming.new(start.function), start.name))


class Identities:
    """The places in `onto` of the nodes of `start`.

    The way leads through the revision that `start` was last forked from or rebased onto, since the nodes that a rebase
    has copied are known only by the names that they had there.
    """

    def __init__(self, start: RevisionReader, onto: RevisionReader) -> None:
        self._start = start
        self._onto = onto

    def function(self, name: str) -> str | None:
        """Return the name that a function has in `onto`, or None if identities are not known."""
        return self._to_onto.renaming.new(name) if self._to_onto and name in self._start.functions() else None

    def place(self, function: str, node: int) -> Origin | None:
        """Return where the node with this id is in `onto`, or None if that is not known."""
        return self._follow(self._to_onto, function, node)

    def was_removed(self, function: str, node: int) -> bool:
        """Return whether `onto` once had a node, and has removed it without putting another in its place.

        A later export may well have given its name to a node that has nothing to do with it.
        """
        base, onto = self._base, self._onto
        place = self._follow(self._to_base, function, node)
        if not base or not place or base.graph != onto.graph:
            return False
        body = renaming_between(base, onto).new(place.function)
        holder = next((row.id for row in base.body(place.function).named([place.name])), None)
        if holder is None:
            return False
        while holder is not None and not onto.body(body).numbered([holder]):
            holder = _successor(onto, body, holder)
        return holder is None

    def _follow(self, route: _Route | None, function: str, node: int) -> Origin | None:
        """Return where a route leads the node of `start` that has this id."""
        rows = self._start.body(function).numbered([node]) if route else []
        return route.end_of(Origin(function, rows[0].name)) if route and rows else None

    @cached_property
    def _base(self) -> RevisionReader | None:
        """The revision that `start` was last forked from or rebased onto, if the store has it."""
        links = {number: link for number, link in lineage.links_of(self._start).items() if link["do"] != "merge"}
        return lineage.linked(self._start, links[max(links)]).reader if links else None

    @cached_property
    def _mapping_to_base(self) -> NodeMapping | None:
        """The mapping from `start` to its base."""
        return node_mapping.by_identity(self._start, self._base) if self._base else None

    @cached_property
    def _to_base(self) -> _Route | None:
        """The route from `start` to its base."""
        return _Route(self._mapping_to_base) if self._mapping_to_base else None

    @cached_property
    def _to_onto(self) -> _Route | None:
        """The route from `start` to `onto`."""
        start, onto = self._start, self._onto
        from_base = node_mapping.by_identity(self._base, onto) if self._base else None
        if self._mapping_to_base and from_base:
            return _Route(self._mapping_to_base.then(from_base).rejoined(start, onto))
        mapping = node_mapping.by_identity(start, onto)
        return _Route(mapping) if mapping else None


def _successor(head: RevisionReader, body: str, node: int) -> int | None:
    """Return the id of the node that was added under a node's name by the revision that removed it, or None."""
    last_changes = changes.revisions_of(head.reads, head.body_id(body), node, head.revision, 1)
    if not last_changes:
        return None
    readers = head.at(max(last_changes) - 1), head.at(max(last_changes))
    before, after = (each.body(renaming_between(head, each).new(body)) for each in readers)
    namesakes = after.named([row.name for row in before.numbered([node])])
    return next((row.id for row in namesakes if not before.numbered([row.id])), None)
