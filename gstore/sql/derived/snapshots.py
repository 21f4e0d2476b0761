"""Deciding when a large body gets a new snapshot, and packing, writing and verifying it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from gstore import core, sql
from gstore.core.delta import Delta
from gstore.core.errors import Fault
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN
from gstore.core.system.lazy import np
from gstore.core.system.threads import in_background
from gstore.sql import catalog, tables
from gstore.sql.derived.head import GraphHead, Precompute, altered_cache, delete_rows
from gstore.sql.read.revision_reader import RevisionReader, read_rows
from gstore.sql.read.snapshots import Snapshot, is_worth_patching, is_worthwhile, read_snapshot, snapshot_revision
from gstore.sql.session import Column

if TYPE_CHECKING:
    from gstore.core.columns import Columns
    from gstore.core.packing import Sections

TABLE = tables.snapshots

# A context manager that packs snapshots while its block runs. It gives a function that returns them, by body.
Packing = AbstractContextManager[Callable[[], dict[str, "Sections"]]]

_REVISIONS_BETWEEN_COUNTS = 100  # how often to count the rows that small commits have changed since a snapshot


def build(head: GraphHead) -> None:
    """Write a snapshot of each large body."""
    packed = head.packed
    if packed is None:
        packed = _pack_stored(head, head.reader.body_ids)
    _write(head, packed)


def update(head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
    """Replace the snapshots that the change has made too old to patch."""
    packed = head.packed
    if packed is None:
        packed = _pack_stored(head, _outdated_by(delta, parent))
    _write(head, packed)


def verify(head: GraphHead) -> Iterator[Fault]:
    """Yield a fault for each snapshot that differs from the rows of its revision."""
    for body in head.reader.body_ids.values():
        snapshot = read_snapshot(head.session, body)
        if snapshot and not (snapshot.is_of_one_revision and _matches_rows(snapshot, head, body)):
            yield altered_cache(TABLE, f"a snapshot of {head.graph.name!r}")


def packing_new_graph(bodies: Mapping[str, Columns], precompute: Precompute) -> Packing:
    """Pack the large bodies of a new graph on a second thread, while the block writes their rows."""

    def pack() -> dict[str, Sections]:
        """Return the packed sections of each large body, with its precomputed answers."""
        packed = {}
        for name, columns in bodies.items():
            if is_worthwhile(len(columns)):
                ids = np.arange(len(columns), dtype=np.int32)  # as the nodes of a new graph get them
                written = replace(columns, ids=ids, memo=dict(columns.memo))
                precompute(written)
                packed[name] = core.packing.pack(written)
        return packed

    return in_background(pack, len(bodies[MAIN]))


def packing_change(parent: RevisionReader, delta: Delta, result: GraphReader) -> Packing:
    """Pack the snapshots that a change outdates on a second thread, while the block writes its rows.

    A body that has become small gets no sections.
    """
    outdated = _outdated_by(delta, parent)
    if not outdated:
        return nullcontext(dict)
    emptied: dict[str, Sections] = {}
    starts = {}
    for name in outdated:
        before = parent.body(delta.renaming.old(name)).columns()
        if is_worthwhile(result.body(name).count()):
            starts[name] = before, result.order(name)
        else:
            emptied[name] = {}

    def pack() -> dict[str, Sections]:
        """Apply the delta to each outdated body's columns, and return the packed sections by body."""
        packed = dict(emptied)
        for name, (columns, order) in starts.items():
            packed[name] = core.packing.pack(core.patching.patched(columns, delta.bodies[name], order))
        return packed

    return in_background(pack, sum(len(columns) for columns, _ in starts.values()))


def _pack_stored(head: GraphHead, bodies: Iterable[str]) -> dict[str, Sections]:
    """Read and pack each of these bodies that is large. A body that has become small gets no sections."""
    packed = {}
    for name in bodies:
        body = head.reader.body(name)
        if is_worthwhile(body.next_id()):
            columns = body.columns()
            if head.precompute:
                head.precompute(columns)
            packed[name] = core.packing.pack(columns) if is_worthwhile(len(columns)) else {}
    return packed


def _write(head: GraphHead, packed: Mapping[str, Sections]) -> None:
    """Replace the snapshots of some bodies. A body with no sections is left without one."""
    revision_ref = head.reader.revision_ref
    for name, sections in packed.items():
        body = head.reader.body_id(name)
        delete_rows(head.session, TABLE, [body])
        columns: dict[str, Column] = {"section": list(sections), "data": list(sections.values())}
        head.session.insert(TABLE, columns, body=body, revision=revision_ref.revision, digest=revision_ref.digest)


def _outdated_by(delta: Delta, parent: RevisionReader) -> list[str]:
    """Return the large bodies that would have no snapshot worth patching, once `delta` is committed on `parent`."""
    is_time_to_count = parent.revision % _REVISIONS_BETWEEN_COUNTS == 0
    outdated = []
    for body, change in delta.bodies.items():
        rows = change.row_count()
        old_name = delta.renaming.old(body)
        if rows and is_time_to_count:
            rows_since = _rows_since_snapshot(parent, old_name)
            if rows_since is None and is_worthwhile(parent.body(old_name).next_id()):
                outdated.append(body)
                continue
            rows += 2 * (rows_since or 0)  # counted twice, so that it is renewed while it can still be patched
        may_be_large = not is_worth_patching(rows, nodes=0)  # saves a small commit the query of `next_id`
        if may_be_large and not is_worth_patching(rows, parent.body(old_name).next_id()):
            outdated.append(body)
    return outdated


def _rows_since_snapshot(head: RevisionReader, name: str) -> int | None:
    """Return how many rows of a body have changed since its snapshot, or None if it has no snapshot."""
    body = head.body_id(name)
    revision = snapshot_revision(head.reads, body)
    return None if revision is None else sql.read.changes.count_between(head.reads, body, revision, head.revision)


def _matches_rows(snapshot: Snapshot, head: GraphHead, body: int) -> bool:
    """Return whether a snapshot holds exactly what the rows of its revision give."""
    if catalog.digest_of(head.session, head.graph, snapshot.revision) != snapshot.digest:
        return False
    reader = head.reader.at(snapshot.revision)
    [name] = [name for name, number in reader.body_ids.items() if number == body]
    columns = read_rows(reader, name)
    try:
        unpacked = core.packing.unpack(snapshot.sections)
        found = dict(core.packing.plain_sections(unpacked))
    except core.packing.UNPACKING_ERRORS:
        return False
    if unpacked.memo and head.precompute:
        head.precompute(columns)
    return found.items() <= dict(core.packing.plain_sections(columns)).items()
