"""Building the bases of a merge.

Mostly the base is the latest revision that both sides build on. After crossed merges there are several of those, and
they are merged into a virtual base, as in git's recursive strategy. Where they conflict, either value may be the base,
so a base is built for each. One more base has the work that both sides hold only as a copy.
"""

from typing import NamedTuple

from gstore.core.reader import renaming_between
from gstore.core.values import Origin
from gstore.edit.workspace import Workspace
from gstore.history.merge import lineage, node_mapping
from gstore.history.merge.branches import SharedIds, branch_at, copy_node_order
from gstore.history.merge.copied_work import shared_copies
from gstore.history.merge.lineage import Ancestor
from gstore.history.merge.several_bases import three_way_over
from gstore.history.merge.sides import Three
from gstore.sql.read.revision_reader import RevisionReader


class MergeInputs(NamedTuple):
    """The branches that a merge works on."""

    bases: list[Workspace]
    theirs: Workspace
    common: list[RevisionReader]  # the latest revisions that both sides build on


class _Version(NamedTuple):
    """A revision, and a branch that equals it."""

    reader: RevisionReader
    branch: Workspace


def merge_inputs(workspace: Workspace, theirs: RevisionReader) -> MergeInputs | None:
    """Return the branches for a merge of `theirs` into the workspace, or None if the graphs are not related."""
    return _BaseBuilder(workspace).inputs(theirs)


class _BaseBuilder:
    """Copies revisions into branches of one workspace, with one id for each node, and merges them into bases."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._ops = workspace.state.custom_ops
        self._head = _Version(workspace.overlay.head.without_lock(), workspace)
        self._ids: SharedIds = {}
        self._versions: dict[str, _Version] = {}  # by digest

    def inputs(self, theirs: RevisionReader) -> MergeInputs | None:
        """Return the branches for a merge of `theirs`, or None if there is no common revision."""
        ours = self._head.reader
        our_history, their_history = lineage.ancestors(ours), lineage.ancestors(theirs)
        common = lineage.latest_common(ours, our_history, their_history)
        if not common:
            return None
        versions = [self._of_ancestor(each) for each in common]
        base, *others = versions
        for other in others:
            self._follow_renames(other, theirs)
        to_theirs = node_mapping.map_nodes(base.reader, theirs, self._ops)
        their_state = theirs.state(self._ops)
        branch = branch_at(self._workspace, base.branch, their_state, to_theirs, self._ids)
        states = Three(base.reader.state(self._ops), self._workspace.state, their_state)
        copy_node_order(Three(base.branch, self._workspace, branch), states, to_theirs.resorted)

        bases = self._bases(common, our_history, their_history, _Version(theirs, branch))
        return MergeInputs(bases, branch, [each.reader for each in versions])

    def _bases(
        self, common: list[Ancestor], one: list[Ancestor], other: list[Ancestor], other_head: _Version
    ) -> list[Workspace]:
        """Return the bases of two histories whose latest common revisions are `common`."""
        near = self._head.reader
        first = self._of_ancestor(common[0])
        bases = [first.branch]
        history = lineage.ancestors_of(near, common[0])
        for ancestor in common[1:]:
            version = self._of_ancestor(ancestor)
            its_history = lineage.ancestors_of(near, ancestor)
            if older := lineage.latest_common(near, history, its_history):
                bases = _merged_into(bases, self._bases(older, history, its_history, version), version.branch)
            else:
                bases = [*bases, version.branch]
            history = history + its_history

        copies = shared_copies(one, other, history)
        with_copies = bases
        for reader in copies:
            after = self._version(reader, other_head if lineage.is_among(other, reader) else self._head)
            before = self._version(reader.at(reader.revision - 1), after) if reader.revision > 1 else first
            with_copies = _merged_into(with_copies, [before.branch], after.branch)
        return bases + with_copies if copies else bases

    def _of_ancestor(self, ancestor: Ancestor) -> _Version:
        """Return the version of a common revision."""
        assert ancestor.content
        return self._version(ancestor.content, self._head)

    def _version(self, reader: RevisionReader, start: _Version) -> _Version:
        """Return the version of a revision. If it has none yet, its nodes are followed from `start`."""
        digest = reader.revision_ref.digest
        if digest not in self._versions:
            mapping = node_mapping.map_nodes(start.reader, reader, self._ops)
            branch = branch_at(self._workspace, start.branch, reader.state(self._ops), mapping, self._ids)
            self._versions[digest] = _Version(reader, branch)
        return self._versions[digest]

    def _follow_renames(self, base: _Version, theirs: RevisionReader) -> None:
        """Note the ids of the nodes that `theirs` has renamed since one base, since another base may lack them."""
        our_names = renaming_between(base.branch.overlay, self._workspace.overlay)
        for old, new in node_mapping.map_nodes(base.reader, theirs, self._ops).moves:
            if old and new and old.name != new.name:
                for row in base.branch.overlay.body(old.function).named([old.name]):
                    self._ids[Origin(our_names.new(old.function), new.name)] = row.id


def _merged_into(targets: list[Workspace], bases: list[Workspace], theirs: Workspace) -> list[Workspace]:
    """Return a branch of each target with `theirs` merged in. After a conflict, one more has their values."""
    merged = [target.branch() for target in targets]
    results = [three_way_over(each, bases, theirs, "ours", check=False) for each in merged]
    if any(result.conflicts for result in results):
        other_way = targets[0].branch()
        is_broken = three_way_over(other_way, bases, theirs, "theirs", check=False).unresolved
        merged.append(theirs if is_broken else other_way)
    return merged
