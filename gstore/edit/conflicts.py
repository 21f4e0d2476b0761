"""Refusing to write over what others committed after the view that an edit was worked out on."""

from collections.abc import Collection, Iterable

from gstore.errors import ConflictError, Fault
from gstore.sql import catalog, changes
from gstore.sql.reads import RevisionReader


class Base:
    def __init__(self, head: RevisionReader, revision: int) -> None:
        self._head, self._revision = head, revision
        self._changed: dict[str, tuple[dict[int, int], dict[str, int]]] = {}

    def check(self, body: str, ids: Collection[int], names: Iterable[str] = ()) -> None:
        """Raise if one of these nodes, or a holder of one of these names, changed after the base."""
        touched, by_name = self._changes(body)
        clashing = {number for number in ids if number in touched} | {
            by_name[name] for name in names if name in by_name
        }
        if clashing:
            shown = {number: name for name, number in by_name.items()}
            found = {shown.get(number, f"node {number}"): touched[number] for number in sorted(clashing)}
            raise conflict(
                self._head,
                body,
                found,
                f"after revision {self._revision}, on which this edit is based",
                "take a new view and try again",
            )

    def _changes(self, body: str) -> tuple[dict[int, int], dict[str, int]]:
        if body not in self._changed:
            head = self._head
            touched = changes.last_touched(head.reads, head.body_id(body), self._revision, head.revision)
            rows = head.body(body).numbered(touched) + head.at(self._revision).body(body).numbered(touched)
            self._changed[body] = touched, {row.name: row.id for row in rows}
        return self._changed[body]


def conflict(head: RevisionReader, body: str, revisions: dict[str, int], when: str, advice: str) -> ConflictError:
    """`revisions` gives, for each node, the revision that last changed it."""
    log = {entry.number: entry for entry in catalog.read_log(head.reads, head.graph, sorted(set(revisions.values())))}
    faults = []
    for name, number in revisions.items():
        problem = (
            f"{name!r} was changed by {log[number].author!r} in revision {number} ({log[number].message!r:.80}), {when}"
        )
        faults.append(Fault("conflict", f"{problem}; {advice}", (name,), body))
    return ConflictError(*faults)
