"""Finding the work that a revision has and another graph lacks, and which nodes and variables it changed."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from gstore.history.attribution import Attribution, Change, Credits
from gstore.history.merge import lineage
from gstore.history.merge.lineage import Ancestor
from gstore.history.node_keys import NodeKey, body_in
from gstore.history.variable_log import VariableTrail
from gstore.sql import catalog
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.ops.registry import CustomOps


class NewWork:
    """The revisions behind `head` that the `known` ancestors lack, as they were first made. Lists are newest first."""

    def __init__(self, head: RevisionReader, known: list[Ancestor]) -> None:
        self._head = head
        self._known = known
        self._shared = max((lineage.shared_revisions(head, each.reader) for each in known if each.reader), default=0)
        self._after = max(self._shared, 1)
        self._are_new: dict[Attribution, bool] = {}

    @cached_property
    def _credits(self) -> dict[int, Credits]:
        """The credits of the graph's own new revisions, by number."""
        entries = catalog.read_log(self._head.reads, self._head.graph, range(self._head.revision, self._after, -1))
        return {entry.number: Credits(entry) for entry in entries}

    @cached_property
    def _start(self) -> RevisionReader:
        """The revision before the graph's own new ones."""
        return self._head.at(self._after)

    @cached_property
    def _inherited(self) -> "NewWork | None":
        """The new work of the revision that the graph was forked from, if there can be any."""
        origin = None if self._shared else lineage.origin_of(self._head)
        if origin is None or origin.reader is None or lineage.covers(self._known, origin):
            return None
        return NewWork(origin.reader, self._known)

    def revisions(self) -> list[Attribution]:
        """Return all the new work."""
        own = self._new(change for recorded in self._credits.values() for change in recorded.changes())
        return own + (self._inherited.revisions() if self._inherited else [])

    def on_nodes(self, function: str) -> dict[str, list[Attribution]]:
        """Return the work on each node of a body, by its name. A removed node has its name from before all the work."""
        head = self._head
        storage_name = head.storage_names().old(function)
        by_id: dict[int, list[Attribution]] = defaultdict(list)
        touches = changes.touches(head.reads, head.body_id(function), self._after, head.revision)
        for node, number in sorted(touches, reverse=True):
            by_id[node] += self._new(self._credits[number].of_node(NodeKey(storage_name, node)))

        body_at_start = body_in(self._start, storage_name)
        inherited = self._inherited.on_nodes(storage_name) if self._inherited else {}
        for row in body_at_start.named(list(inherited)):
            by_id[row.id] += inherited.pop(row.name)

        names = {
            row.id: row.name for body in (body_at_start, head.body(function)) for row in body.numbered(list(by_id))
        }
        found = defaultdict(list, inherited)
        for node, name in names.items():
            found[name] = by_id[node] + found[name]
        return found

    def on_variables(self, ops: CustomOps, names: Iterable[str]) -> dict[str, list[Attribution]]:
        """Return the work on each of some variables, by the latest name that it has had."""
        trail = VariableTrail(self._head, ops, names)
        found: dict[str, list[Attribution]] = {name: [] for name in trail.keys}
        self._add_work_on_variables(trail, found)
        return found

    def _add_work_on_variables(self, trail: VariableTrail, found: dict[str, list[Attribution]]) -> None:
        """Follow a trail back through the new work, and add what it finds."""
        for name, made in trail.changes(self._head, self._after):
            found[name] += self._new(made)
        if self._inherited:
            self._inherited._add_work_on_variables(trail, found)  # noqa: SLF001

    def _new(self, made: Iterable[Change]) -> list[Attribution]:
        """Return where some changes were first made, without those that came from the known ancestors."""
        attributions = [change.attribution(self._head.graph) for change in made]
        for each in attributions:
            if each not in self._are_new:
                revision = Ancestor(each.lineage, each.number, each.digest, None)
                self._are_new[each] = not lineage.covers(self._known, revision)
        return [each for each in attributions if self._are_new[each]]
