"""Copying the later revisions of a graph to another store, row for row, so that their digests stay the same."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, select, union_all

from gstore.core.delta import Delta
from gstore.core.reporting import report
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.audit.row_digests import UNREADABLE, RowDigests
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.derived import upkeep
from gstore.sql.derived.head import GraphHead
from gstore.sql.digest import RevisionDigest
from gstore.sql.read.revision_reader import RevisionReader, delta_between, reader_at_head
from gstore.sql.read.scans import page_size
from gstore.sql.session import Row, Session, as_columns
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table
from gstore.sql.transfer.shared_rows import SharedRows, not_as_sent
from gstore.sql.write import closing, revision_writer

_ROWS_PER_STEP = 200_000


@Statement
def _rows(syntax: Syntax, table: Table, is_first: bool) -> ClauseElement:
    """Those that were opened or closed after a revision. Names and labels are numbered in the order of their coming."""
    content = [table.c[name] for name in t.CONTENT[table]]
    if table in t.TEXT:
        return select(table.c.since, const(0), *content).where(
            table.c.body == bindparam("body"), table.c.id > bindparam("last_id")
        )
    rows = select(table.c.since, table.c.until, *content).where(table.c.body == bindparam("body"))
    if is_first:
        return rows
    after: Expression = bindparam("after")
    closed = rows.where(table.c.until > after, table.c.since <= after)
    return union_all(closed, rows.where(table.c.since > after, table.c.since != const(1)))


@Statement
def _log(syntax: Syntax) -> ClauseElement:
    log = t.revisions.c
    return (
        select(t.revisions.core)
        .where(log.graph == bindparam("graph"), log.number > bindparam("after"))
        .order_by(log.number)
    )


class Arrival(NamedTuple):
    """A graph's head after a transfer, and how it differs from the head before. A new graph has no delta."""

    head: RevisionReader
    delta: Delta | None


def copy_revisions(
    sent: RevisionReader, target: Database, session: Session, graph: GraphRecord, before: RevisionReader | None
) -> Arrival:
    """Copy the revisions after `before` to a graph of the target store, and bring its derived tables up to date."""
    assert sent.session is not None
    _Transfer(sent.session, sent.graph, session, graph, before.revision if before else 0).run()
    after = reader_at_head(target, session, graph)
    if before is None:
        upkeep.build(GraphHead.of(after))
        return Arrival(after, None)
    delta = delta_between(before, after)
    upkeep.update(GraphHead.of(after), before, delta)
    return Arrival(after, delta)


class _Transfer:
    """The target's graph must have the source's first revisions, or none."""

    def __init__(self, source: Session, sent: GraphRecord, target: Session, received: GraphRecord, after: int) -> None:
        self._source = source
        self._sent = sent
        self._target = target
        self._received = received
        self._after = after
        self._shared = SharedRows(source, target)
        self._digests = RowDigests(lambda number: self._shared.set_digests[number])

    def run(self) -> None:
        """Raises unless the rows and blobs give the digests that the log has."""
        try:
            self._copy_bodies()
            self._copy_log()
        except UNREADABLE:
            raise not_as_sent(f"a row of {self._sent.name!r}") from None

    def _copy_bodies(self) -> None:
        known = catalog.body_ids(self._target, self._received)
        sent = catalog.body_ids(self._source, self._sent)
        known |= catalog.create_bodies(
            self._target, self._received, [storage_name for storage_name in sent if storage_name not in known]
        )
        for storage_name, body in sent.items():
            for table in t.BODY_TABLES:
                self._copy_table(storage_name, table, body, known[storage_name])

    def _copy_table(self, storage_name: str, table: Table, body: int, own_body: int) -> None:
        [(last_id,)] = self._target.rows(revision_writer.last_id(table), body=own_body) if table in t.TEXT else [(0,)]
        rows = self._source.rows(_rows(table, self._after == 0), body=body, after=self._after, last_id=last_id)
        if not rows:
            return
        contents = {name: at for at, name in enumerate(t.CONTENT[table], 2)}
        opened = [row for row in rows if row[0] > self._after]
        set_ids = self._shared.sets(row[contents["attrs"]] for row in opened) if "attrs" in contents else {}
        if "blob" in contents:
            self._shared.blobs(row[contents["blob"]] for row in opened)
        self._digests.add_opened(storage_name, table, opened)
        self._digests.add_closed(storage_name, table, rows)
        self._close(table, own_body, [row for row in rows if row[0] <= self._after])
        for start in range(0, len(opened), _ROWS_PER_STEP):
            report(f"Copying {table.name.replace('_', ' ')}", start, len(opened))
            step = as_columns(opened[start : start + _ROWS_PER_STEP])
            columns = dict(zip(("since", "until", *contents), step, strict=True))
            if set_ids:
                columns["attrs"] = [set_ids[number] for number in columns["attrs"]]
            self._target.insert(
                table, {name: each for name, each in columns.items() if name in table.columns}, body=own_body
            )

    def _close(self, table: Table, body: int, rows: list[Row]) -> None:
        key_width = len(t.KEYS[table])
        keys_by_revision = defaultdict(list)
        for _, until, *content in rows:
            keys_by_revision[until].append(tuple(content[:key_width]))
        closing.close_rows(self._target, table, body, keys_by_revision)

    def _copy_log(self) -> None:
        parent = catalog.digest_of(self._target, self._received, self._after) or ""
        last = self._after
        digests = self._digests.by_revision
        for page in self._source.pages(_log, page_size(t.revisions), graph=self._sent.id, after=self._after):
            for _, number, time, author, message, program, digest, edits in page:
                last += 1
                rows = digests.pop(last, RevisionDigest())
                computed = rows.finish(parent, last, time, author, message, program, edits)
                if number != last or computed != digest:
                    raise not_as_sent(f"revision {last} of {self._sent.name!r}")
                parent = digest
            self._target.insert_rows(t.revisions, [(self._received.id, *entry) for _, *entry in page])
        if digests:  # a row begins or ends in a revision that was not sent
            raise not_as_sent(f"a row of {self._sent.name!r}")
        catalog.set_head(self._target, self._received, last)
