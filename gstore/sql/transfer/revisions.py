"""Copying the later revisions of a graph to another store, row for row, so that their digests stay the same."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, select, union_all

from gstore.core.delta import Delta
from gstore.core.reporting import report
from gstore.sql import catalog, notes
from gstore.sql import tables as t
from gstore.sql.audit.row_digests import WRONG_TYPE_ERRORS, RowDigests
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.derived import upkeep
from gstore.sql.derived.head import GraphHead
from gstore.sql.digest import RevisionDigest
from gstore.sql.read import blob_uses
from gstore.sql.read.revision_reader import RevisionReader, delta_between, reader_at_head
from gstore.sql.read.scans import page_size
from gstore.sql.read.selects import in_body
from gstore.sql.session import Row, Session, as_columns
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table
from gstore.sql.transfer.shared_rows import SharedRows, digest_mismatch
from gstore.sql.write import closing, revision_writer

_ROWS_PER_BATCH = 200_000
_SINCE = 0  # the index of that column in a row of `_changed_rows`


@Statement
def _changed_rows(syntax: Syntax, table: Table, is_first: bool) -> ClauseElement:
    """Select the rows of a body that were opened or closed after the revision `after`, or all for a first transfer.

    Names and labels are numbered in order of arrival, so the new ones are those after `last_id`.
    """
    content = [table.c[name] for name in t.CONTENT[table]]
    if table in t.TEXT:
        is_new = table.c.id > bindparam("last_id")
        return select(table.c.since, const(0), *content).where(in_body(table), is_new)
    rows = select(table.c.since, table.c.until, *content).where(in_body(table))
    if is_first:
        return rows
    after: Expression = bindparam("after")
    closed = rows.where(table.c.until > after, table.c.since <= after)
    opened = rows.where(table.c.since > after, table.c.since != const(1))
    return union_all(closed, opened)


def _column_names(table: Table) -> list[str]:
    """Return the names of the columns that `_changed_rows` selects from a table."""
    return ["since", "until", *t.CONTENT[table]]


@Statement
def _log(syntax: Syntax) -> ClauseElement:
    """Select a graph's log entries after the revision `after`, oldest first."""
    log = t.revisions.c
    entries = select(t.revisions.core).where(log.graph == bindparam("graph"), log.number > bindparam("after"))
    return entries.order_by(log.number)


class TransferResult(NamedTuple):
    """A graph's head after a transfer, and how it differs from the head before. A new graph has no delta."""

    head: RevisionReader
    delta: Delta | None


def copy_revisions(
    sent: RevisionReader, target: Database, session: Session, graph: GraphRecord, before: RevisionReader | None
) -> TransferResult:
    """Copy the revisions after `before` to a graph of the target store, and bring its derived tables up to date."""
    assert sent.session is not None
    last_shared = before.revision if before else 0
    _Transfer(sent.session, sent.graph, session, graph, last_shared).run()
    after = reader_at_head(target, session, graph)
    if before is None:
        upkeep.build(GraphHead.of(after))
        return TransferResult(after, None)
    delta = delta_between(before, after)
    upkeep.update(GraphHead.of(after), before, delta)
    return TransferResult(after, delta)


class _Transfer:
    """One copy of a graph's revisions after `after`, from a source store to a target store.

    The target's graph must have the source's first revisions, or none.
    """

    def __init__(self, source: Session, sent: GraphRecord, target: Session, received: GraphRecord, after: int) -> None:
        self._source = source
        self._sent = sent
        self._target = target
        self._received = received
        self._after = after
        self._shared = SharedRows(source, target)
        self._digests = RowDigests(lambda number: self._shared.set_digests[number])

    def run(self) -> None:
        """Copy the rows and the log. Raise unless the rows and blobs give the digests that the log has."""
        try:
            self._copy_bodies()
            self._copy_log()
            self._copy_expiries()
        except WRONG_TYPE_ERRORS:
            raise digest_mismatch(f"a row of {self._sent.name!r}") from None

    def _copy_bodies(self) -> None:
        """Create the bodies that the target lacks, and copy the changed rows of every body."""
        target_ids = catalog.body_ids(self._target, self._received)
        source_ids = catalog.body_ids(self._source, self._sent)
        new_bodies = [storage_name for storage_name in source_ids if storage_name not in target_ids]
        target_ids |= catalog.create_bodies(self._target, self._received, new_bodies)
        for storage_name, source_body in source_ids.items():
            for table in t.BODY_TABLES:
                self._copy_table(storage_name, table, source_body, target_ids[storage_name])

    def _copy_table(self, storage_name: str, table: Table, source_body: int, target_body: int) -> None:
        """Copy the changes of one body in one table, and add them to the digests of their revisions."""
        last_id = 0
        if table in t.TEXT:
            [(last_id,)] = self._target.rows(revision_writer.last_id(table), body=target_body)
        statement = _changed_rows(table, self._after == 0)
        rows = self._source.rows(statement, body=source_body, after=self._after, last_id=last_id)
        if not rows:
            return
        opened = [row for row in rows if row[_SINCE] > self._after]
        only_closed = [row for row in rows if row[_SINCE] <= self._after]
        set_ids = self._copy_shared_rows(table, opened)
        self._digests.add_opened(storage_name, table, opened)
        self._digests.add_closed(storage_name, table, rows)
        self._close(table, target_body, only_closed)
        self._insert(table, target_body, opened, set_ids)

    def _copy_shared_rows(self, table: Table, rows: list[Row]) -> dict[int, int]:
        """Copy the blobs and attribute sets that the rows use. Return the target's id of each set, by the source's."""
        index_of = {name: index for index, name in enumerate(_column_names(table))}
        if "blob" in index_of:
            oldest_first = sorted(rows)  # so that a base comes before the differences from it
            self._shared.copy_blobs(row[index_of["blob"]] for row in oldest_first)
        if "attrs" in index_of:
            return self._shared.copy_sets(row[index_of["attrs"]] for row in rows)
        return {}

    def _insert(self, table: Table, body: int, rows: list[Row], set_ids: dict[int, int]) -> None:
        """Insert rows into a body of the target in batches, with the target's ids for their attribute sets."""
        for start in range(0, len(rows), _ROWS_PER_BATCH):
            report(f"Copying {table.name.replace('_', ' ')}", start, len(rows))
            batch = as_columns(rows[start : start + _ROWS_PER_BATCH])
            columns = dict(zip(_column_names(table), batch, strict=True))
            if set_ids:
                columns["attrs"] = [set_ids[source_id] for source_id in columns["attrs"]]
            if "until" not in table.columns:
                del columns["until"]
            self._target.insert(table, columns, body=body)

    def _close(self, table: Table, body: int, rows: list[Row]) -> None:
        """Close the target's copy of each row, at the revision that closed it in the source."""
        key_width = len(t.KEYS[table])
        keys_by_revision = defaultdict(list)
        for _, until, *content in rows:
            keys_by_revision[until].append(tuple(content[:key_width]))
        closing.close_rows(self._target, table, body, keys_by_revision)

    def _copy_log(self) -> None:
        """Copy the log entries and move the head. Raise if an entry's digest is not that of the copied rows."""
        parent = catalog.digest_of(self._target, self._received, self._after) or ""
        last = self._after
        digests = self._digests.by_revision
        for page in self._source.pages(_log, page_size(t.revisions), graph=self._sent.id, after=self._after):
            for _, number, time, author, message, program, digest, edits in page:
                last += 1
                rows = digests.pop(last, RevisionDigest())
                computed = rows.finish(parent, last, time, author, message, program, edits)
                if number != last or computed != digest:
                    raise digest_mismatch(f"revision {last} of {self._sent.name!r}")
                parent = digest
            self._target.insert_rows(t.revisions, [(self._received.id, *entry) for _, *entry in page])
        if digests:  # a row begins or ends in a revision that was not sent
            raise digest_mismatch(f"a row of {self._sent.name!r}")
        catalog.set_head(self._target, self._received, last)

    def _copy_expiries(self) -> None:
        """Mark those of the copied revisions that have expired. Raise if another one lacks the values of a tensor."""
        expiries = notes.read(self._source, self._sent, notes.EXPIRY)
        notes.add(self._target, self._received, [note for note in expiries if note.revision > self._after])
        if self._shared.freed:
            uses = [use for use in blob_uses.blob_uses(self._target) if use.digest in self._shared.freed]
            if blob_uses.needed_digests(uses, blob_uses.all_expired(self._target)):
                raise digest_mismatch(f"a tensor of {self._sent.name!r}")
