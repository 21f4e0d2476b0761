"""Telling which revisions of a graph are edits that still count, and which came from files or were taken back."""

from collections.abc import Iterator
from typing import NamedTuple

from gstore.core.values import Revision
from gstore.edit.edit_log import Edit
from gstore.history.merge import lineage
from gstore.sql import catalog
from gstore.sql.read.revision_reader import RevisionReader

DISCARD_EDITS = "discard_edits"  # a key of an update's logged edit
KEPT_PARTS = "kept_parts"  # beside it, if the graph kept parts that the file's format cannot hold
EDITED = "edited"  # a key of a fork's logged edit, which still tells whether it inherits edits once its origin is gone

_NO_EDITS = ("load", "create", "fork", "update", "set_rules")


class Run(NamedTuple):
    """Consecutive revisions that are all edits, given by the revision before the first, and by the last."""

    before: int
    after: int


class EditHistory(NamedTuple):
    """The edits that a revision builds on."""

    runs: list[Run]  # oldest first
    inherits: bool  # whether edits that were made before the graph was forked may count too
    was_discarded: bool  # whether an update has since been allowed to discard edits


def edit_history(head: RevisionReader) -> EditHistory:
    """Return the edits that were made since a file last replaced the whole graph, and were not taken back."""
    runs: list[Run] = []
    inherits = was_discarded = False
    for entry, edits in _in_effect(head):
        inherits = _inherits_edits(head, edits[0])
        was_discarded |= DISCARD_EDITS in edits[0]
        if _is_edit(edits):
            joins_later_run = bool(runs) and runs[-1].before == entry.number
            after = runs.pop().after if joins_later_run else entry.number
            runs.append(Run(entry.number - 1, after))
    return EditHistory(runs[::-1], inherits, was_discarded)


def has_edits(head: RevisionReader) -> bool:
    """Return whether a revision may hold any edit, of its own graph or of an origin."""
    return any(_is_edit(edits) or _inherits_edits(head, edits[0]) for _, edits in _in_effect(head))


def _is_edit(edits: list[Edit]) -> bool:
    """Return whether a revision with these logged edits is work that was done in the store. A merge is."""
    return any(edit["do"] not in _NO_EDITS for edit in edits)


def _inherits_edits(head: RevisionReader, edit: Edit) -> bool:
    """Return whether a logged edit is a fork of a revision that may hold edits."""
    if edit["do"] != "fork":
        return False
    if EDITED in edit:
        return bool(edit[EDITED])
    origin = lineage.linked(head, edit)  # an earlier release made the fork
    return has_edits(origin.reader) if origin.reader else origin.number > 1


def _in_effect(head: RevisionReader) -> Iterator[tuple[Revision, list[Edit]]]:
    """Yield the revisions that the head's content comes from, newest first, each with its logged edits.

    Left out are a revert and what it reverted, a restore and what it went back over, and all before an update that
    discarded every edit.
    """
    latest = head.revision
    reverted = set()
    for entry in catalog.read_log(head.reads, head.graph, range(head.revision, 0, -1)):
        if entry.number > latest or entry.number in reverted:
            continue
        edits = entry.edits
        first = edits[0]
        if first["do"] == "revert":
            reverted.add(first["revision"])
        elif first["do"] == "restore":
            latest = first["revision"]
        else:
            yield entry, edits
        if DISCARD_EDITS in first and KEPT_PARTS not in first:
            return
