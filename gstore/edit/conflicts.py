"""Refusing to write over what others committed after the revision that an edit is based on."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from gstore import tf
from gstore.core.errors import Advice, ConflictError, Fault, FormatError
from gstore.core.rows import MAIN
from gstore.sql import catalog
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader


class _Touched(NamedTuple):
    """The nodes of one body that changed after the base."""

    last_revisions: dict[int, int]  # by id
    ids: dict[str, int]  # by the name at the base, and at the head


class Base:
    """The revision that an edit is based on, which finds the edit's conflicts with later commits."""

    def __init__(self, head: RevisionReader, revision: int) -> None:
        self._head = head
        self._revision = revision
        self._touched: dict[str, _Touched] = {}
        self._checkpoints: dict[int, tf.checkpoint.tensors.Checkpoint] = {}

    def check(self, body: str, ids: Iterable[int], names: Iterable[str]) -> None:
        """Raise ConflictError if a node with one of these ids or names changed after the base."""
        touched = self._touched_in(body)
        clashing = touched.last_revisions.keys() & ids
        clashing |= {touched.ids[name] for name in names if name in touched.ids}
        if not clashing:
            return
        name_of = {number: name for name, number in touched.ids.items()}
        revisions = {name_of.get(node, f"node {node}"): touched.last_revisions[node] for node in sorted(clashing)}
        raise self._conflict(body, revisions)

    def check_values(self, variable: str, keys: list[str]) -> None:
        """Raise ConflictError if the checkpoint has other values under these keys than it had at the base."""
        at_base = self._digests(self._revision, keys)
        if self._digests(self._head.revision, keys) == at_base:
            return
        later = range(self._revision + 1, self._head.revision + 1)
        first_changed = bisect_left(later, True, key=lambda revision: self._digests(revision, keys) != at_base)
        raise self._conflict(MAIN, {variable: later[first_changed]})

    def _digests(self, revision: int, keys: list[str]) -> list[str | None]:
        """Return the digest of each key's tensor at a revision, or None for a tensor that is absent or damaged."""
        if revision not in self._checkpoints:
            self._checkpoints[revision] = tf.checkpoint.tensors.Checkpoint(self._head.at(revision))
        digests: dict[str, str | None] = dict.fromkeys(keys)
        for key in keys:
            with suppress(FormatError):
                if key in self._checkpoints[revision]:
                    digests[key] = self._checkpoints[revision].digest(key)
        return list(digests.values())

    def _conflict(self, body: str, revisions: Mapping[str, int]) -> ConflictError:
        """Return the error for nodes or variables that changed after the base, in the given revisions."""
        why = f"after revision {self._revision}, on which this edit is based"
        advice = Advice("take a new view and try again", "look at that change, and give a later --base")
        return ConflictError(*conflicts(self._head, body, revisions, why, advice))

    def _touched_in(self, body: str) -> _Touched:
        """Return the nodes of a body that changed after the base. The answer is cached."""
        if body not in self._touched:
            head = self._head
            last_revisions = changes.last_touched(head.reads, head.body_id(body), self._revision, head.revision)
            now = head.body(body).numbered(last_revisions)
            then = head.at(self._revision).body(body).numbered(last_revisions)
            self._touched[body] = _Touched(last_revisions, {row.name: row.id for row in now + then})
        return self._touched[body]


def conflicts(head: RevisionReader, body: str, revisions: Mapping[str, int], why: str, advice: Advice) -> list[Fault]:
    """Return a conflict fault for each node, which says who changed it.

    `revisions` gives, by a node's name, the revision that last changed it. `why` ends each message.
    """
    entries = catalog.read_log(head.reads, head.graph, sorted(set(revisions.values())))
    log = {entry.number: entry for entry in entries}
    faults = []
    for name, number in revisions.items():
        entry = log[number]
        problem = f"{name!r} was changed by {entry.author!r} in revision {number} ({entry.message!r:.80}), {why}"
        faults.append(Fault("conflict", problem, (name,), body, advice=advice))
    return faults
