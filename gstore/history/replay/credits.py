"""Finding out who made each change that a rebase commits: someone upstream, or the author of a replayed revision."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gstore.core.delta import Delta
from gstore.core.fields import NodeField, field_of, fields_of
from gstore.core.rows import MAIN
from gstore.core.values import Revision
from gstore.edit.workspace import Workspace
from gstore.history import blame, frozen_fields, variable_log
from gstore.history.attribution import Attribution, Credits, NewCredits, has_edit
from gstore.history.compare.matching import changed_variables
from gstore.history.compare.versions import versions_in
from gstore.history.find_authors import ChangedNode, changed_nodes
from gstore.history.merge import lineage
from gstore.history.new_work import NewWork
from gstore.history.node_keys import NodeKey, by_storage_name
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.checkpoint import layout
from gstore.tf.ops.registry import CustomOps
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

_Field = tuple[NodeKey, NodeField]


class RebaseCredits:
    """Notes who made what while revisions are replayed in a workspace that started at the upstream revision."""

    def __init__(self, replay: Workspace) -> None:
        self._replay = replay
        self._onto = replay.overlay.head
        self._ops = replay.state.custom_ops
        self._fields: dict[_Field, Attribution] = {}
        # What a freeze copied from upstream. Its authors are looked up only if the rebase turns out to change it.
        self._frozen_keys: dict[_Field, str] = {}
        self._inlined_from: dict[_Field, _Field] = {}
        self._variables: dict[str, Attribution] = {}  # by checkpoint key
        self._removers: dict[str, Attribution] = {}  # by the removed node's name

    @contextmanager
    def replaying(self, revision: RevisionReader, entry: Revision) -> Iterator[None]:
        """Credit what the block applies to the workspace to the revision that it replays."""
        needs_state = any(has_edit(entry, verb) for verb in ("freeze", "update", "merge", "cherry_pick"))
        before = self._replay.branch().state if needs_state else None
        with self._replay.recording() as delta:
            yield
        authors = _Authors(revision, entry, self._ops)
        self._note_nodes(authors, delta)
        if before and has_edit(entry, "freeze"):
            self._note_freeze(before, entry, delta)
        self._note_variables(authors, delta, before)

    def _note_nodes(self, authors: "_Authors", delta: Delta) -> None:
        """Note the authors of the fields and removals in a delta that was just applied."""
        state = self._replay.state
        for body, changes in delta.bodies.items():
            storage_name = state.reader.storage_names().old(body)
            fields: dict[int, list[NodeField]] = defaultdict(list)
            for node, (old, new) in changes.nodes.items():
                if new:
                    earlier = fields_of(old) if old else {}
                    fields[node] += [field for field, value in fields_of(new).items() if earlier.get(field) != value]
                elif old:
                    self._removers[old.name] = authors.own
            for edge in changes.edges.opened():
                fields[edge.dst].append(field_of(edge))
            for row in state.body(body).numbered(list(fields)):
                for field in fields[row.id]:
                    self._fields[NodeKey(storage_name, row.id), field] = authors.of_field(row.name, field)

    def _note_variables(self, authors: "_Authors", delta: Delta, before: State | None) -> None:
        """Note the authors of the variables in a delta that was just applied. Only new files need `before`."""
        keys = [part.name for part in map(Part.of, delta.parts) if part.kind is PartKind.TENSOR]
        if before and any(map(layout.is_file, delta.parts)):
            variables = [new or old for old, new in changed_variables(before, self._replay.state, delta)]
            keys = [key for variable in variables if variable for key in variable.keys]
        self._variables |= {key: authors.of_variable(key) for key in keys}

    def _note_freeze(self, before: State, entry: Revision, delta: Delta) -> None:
        """Take from a replayed freeze the credit for what it has only copied from variables and functions."""
        rows = delta.bodies[MAIN].nodes.opened()
        for node, variable in frozen_fields.frozen_variables(before, self._replay.state, entry, rows).items():
            frozen, key = (NodeKey(MAIN, node), frozen_fields.VALUE), variable.keys[0]
            self._frozen_keys[frozen] = key
            self._pass_on(frozen, self._variables.get(key))
        storage_names = before.reader.storage_names()
        for node, field, origin in frozen_fields.inlined_fields(before, entry, rows):
            frozen = NodeKey(MAIN, node), field
            self._inlined_from[frozen] = NodeKey(storage_names.old(origin.body), origin.row.id), field
            self._pass_on(frozen, self._fields.get(self._inlined_from[frozen]))

    def _pass_on(self, frozen: _Field, replayed: Attribution | None) -> None:
        """Credit a copied field to the replayed revision that set its original, or else leave it to upstream."""
        if replayed:
            self._fields[frozen] = replayed
        else:
            self._fields.pop(frozen, None)

    def _variables_set_upstream(self, keys: Collection[str]) -> dict[str, Attribution]:
        """Return who last set the variables that have these checkpoint keys upstream."""
        changes = variable_log.last_changes(self._onto, self._ops, keys) if keys else {}
        return {key: change.attribution(self._onto.graph) for key, change in changes.items()}

    def _set_upstream(self, nodes: Iterable[NodeKey]) -> dict[_Field, Attribution]:
        """Return who last set each field that some nodes have upstream."""
        found: dict[_Field, Attribution] = {}
        forks: blame.ForkPoints = {}
        for storage_name, ids in by_storage_name(set(nodes)).items():
            function = self._onto.storage_names().new(storage_name)
            for number, changes in blame.last_changes(self._onto, self._ops, function, ids, forks).items():
                node = NodeKey(storage_name, number)
                found |= {(node, field): change.attribution(self._onto.graph) for field, change in changes.items()}
        return found

    def of_rebase(self, workspace: Workspace) -> list[dict[str, Any]]:
        """Return the "credits" of the rebase in a workspace, which has been made equal to the replay."""
        work = NewWork(self._onto, lineage.ancestors(workspace.overlay.head.without_lock()))
        found = NewCredits(work.revisions())
        states = workspace.head_state, workspace.state
        for body, changed in changed_nodes(*states, workspace.overlay.delta):
            self._credit_nodes(found, work, body, changed)

        changed_values = changed_variables(*states, workspace.overlay.delta)
        keys = [variable.key for variable in (new or old for old, new in changed_values) if variable and variable.key]
        upstream = work.on_variables(self._ops, keys)
        others = [key for key in keys if not upstream[key] and key not in self._variables]
        setters = self._variables_set_upstream(others) | self._variables
        found.variables = {key: [setters[key]] if key in setters else list(upstream[key]) for key in keys}
        return found.as_json()

    def _credit_nodes(self, found: NewCredits, work: NewWork, body: str, changed: list[ChangedNode]) -> None:
        """Add the credits for the nodes that the rebase changes in one body."""
        storage_name = self._replay.overlay.storage_names().old(body)
        function = self._onto.storage_names().new(storage_name)
        replayed = self._replay.state.body(body).named([each.row.name for each in changed if each.new])
        ids = {row.name: row.id for row in replayed}
        upstream = versions_in(self._onto.body(function), list(ids.values()))
        on_nodes = work.on_nodes(function)

        in_replay: dict[_Field, _Field] = {}  # each changed field, with the id that its node has in the replay
        as_upstream = set()
        for node, row, new, fields in changed:
            if new is None:
                found.nodes[node] = [*on_nodes.get(row.name, ())] or [self._removers.get(row.name)]
                continue
            theirs = upstream.get(ids[row.name])
            found.nodes[node] = list(on_nodes.get(theirs.row.name, ())) if theirs else []
            for field in fields:
                in_replay[node, field] = NodeKey(storage_name, ids[row.name]), field
                if theirs and theirs.fields.get(field) == new.fields[field]:
                    as_upstream.add(in_replay[node, field])

        setters = self._setters_of_fields(set(in_replay.values()) - as_upstream, as_upstream)
        for (node, field), replayed_field in in_replay.items():
            found.fields.setdefault(node, {})[field] = setters.get(replayed_field)

    def _setters_of_fields(self, changed: set[_Field], as_upstream: set[_Field]) -> dict[_Field, Attribution]:
        """Return who set some fields that the replay has changed, and some that are as upstream has them."""
        found = {field: self._fields[field] for field in changed & self._fields.keys()}
        copied = changed - found.keys()
        keys = {field: self._frozen_keys[field] for field in copied & self._frozen_keys.keys()}
        by_key = self._variables_set_upstream(keys.values())
        found |= {field: by_key[key] for field, key in keys.items()}

        origins = {field: self._inlined_from[field] for field in copied & self._inlined_from.keys()}
        origins |= {field: field for field in as_upstream}
        upstream = self._set_upstream(node for node, _ in origins.values())
        return found | {field: upstream[origin] for field, origin in origins.items() if origin in upstream}


class _Authors:
    """Who did the work of one replayed revision. In a merge or a cherry-pick, that is told by names and keys."""

    def __init__(self, revision: RevisionReader, entry: Revision, ops: CustomOps) -> None:
        self.own = Attribution.to(revision.graph, entry)
        self._graph = revision.graph
        self._credits = Credits(entry)
        self._fields: dict[tuple[str, NodeField], Attribution] = {}
        self._usual = self.own
        if self._credits:
            earlier = revision.at(revision.revision - 1)
            states = earlier.state(ops), revision.state(ops)
            for _, changed in changed_nodes(*states, delta_between(earlier, revision)):
                for node, row, _, fields in changed:
                    for field in fields:
                        self._fields[row.name, field] = self._credits.of_field(node, field).attribution(self._graph)
            counts = Counter(self._fields.values())
            self._usual = max(counts, key=counts.__getitem__, default=self.own)

    def of_field(self, name: str, field: NodeField) -> Attribution:
        """Return who set a field of the node with this name, or who set the most if upstream has changed the names."""
        return self._fields.get((name, field), self._usual)

    def of_variable(self, key: str) -> Attribution:
        """Return who last set the variable with this checkpoint key."""
        latest, *_ = self._credits.of_variable([key])
        return latest.attribution(self._graph)
