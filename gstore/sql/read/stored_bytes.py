"""How many bytes of the store each blob rests on, and what each graph's own rows and its exports take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.blobs.tensor_chunks import NO_CHUNK
from gstore.sql.catalog import GraphRecord
from gstore.sql.read.scans import scan
from gstore.sql.session import Reads, Session
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table

_BYTES_PER_ROW = 35  # of a node, a name or an edge with its index entries, on SQLite
_FILE_BYTES_PER_NODE = 8  # the tags and lengths around a node's fields in a file
_FILE_BYTES_PER_INPUT = 2


class Stored(NamedTuple):
    """Bytes that are stored once, however many blobs rest on them: an encoded chunk, or the plain chunks of a blob."""

    table: str
    id: int
    size: int


class Lifetime(NamedTuple):
    """The bytes that some rows add to the export of each revision from `since` up to `until`, or to the head if 0."""

    since: int
    until: int
    size: int


@Statement
def _chunk_sizes(syntax: Syntax) -> sa.ClauseElement:
    """Select the id, base and stored size of every encoded chunk."""
    chunk = t.tensor_chunks.c
    return sa.select(chunk.id, chunk.base, chunk.stored_size)


@Statement
def _links(syntax: Syntax) -> sa.ClauseElement:
    """Select the blob, encoded chunk and plain size of every chunk of a blob."""
    link = t.blob_chunks.c
    return sa.select(link.blob, link.encoded, sa.func.length(link.data))


class BlobBytes:
    """The stored bytes behind every blob of a store. It reads the sizes of all chunks, and none of their data."""

    def __init__(self, session: Session) -> None:
        chunks, bases = {}, {}
        for chunk, base, size in session.rows(_chunk_sizes):
            chunks[chunk], bases[chunk] = Stored(t.tensor_chunks.name, chunk, size), base
        self._own: dict[int, set[Stored]] = defaultdict(set)  # by the id of a blob
        plain_sizes: dict[int, int] = defaultdict(int)
        for blob, chunk, size in session.rows(_links):
            if chunk == NO_CHUNK:
                plain_sizes[blob] += size
            else:
                self._own[blob].update(chunks[each] for each in (chunk, bases.get(chunk)) if each in chunks)
        for blob, size in plain_sizes.items():
            self._own[blob].add(Stored(t.blobs.name, blob, size))
        self._containers = defaultdict(set)
        for blob, _, _, _, container, _ in scan(session, t.blob_pieces):
            self._containers[blob].add(container)
        self._ids = defaultdict(list)
        self.sizes: dict[str, int] = {}  # the plain size of each blob, by digest
        self.plain_blobs: set[int] = set()  # the ids of those from before tensors were encoded
        for blob, digest, size, state in scan(session, t.blobs):
            self._ids[digest].append(blob)
            self.sizes[digest] = size
            if state == t.PLAIN:
                self.plain_blobs.add(blob)

    def behind(self, digests: Iterable[str]) -> set[Stored]:
        """Return all that some blobs rest on, including the bases of their differences."""
        blobs = {blob for digest in digests for blob in self._ids[digest]}
        blobs = blobs.union(*(self._containers[blob] for blob in blobs))
        return set().union(*(self._own[blob] for blob in blobs))

    def is_weight(self, stored: Stored) -> bool:
        """Return whether expiry can free these bytes."""
        return stored.table == t.tensor_chunks.name or stored.id in self.plain_blobs


def total(stored: Iterable[Stored]) -> int:
    """Return the sum of some stored sizes."""
    return sum(each.size for each in stored)


def _sum(column: Expression) -> Expression:
    """Return the sum of a column, which is 0 for no rows."""
    return sa.func.coalesce(sa.func.sum(column), const(0))


def _in_graph(table: Table) -> Expression:
    """Return the condition that a row is in one of the bodies of the graph `graph`."""
    return table.c.body.in_(sa.select(t.bodies.c.id).where(t.bodies.c.graph == sa.bindparam("graph")))


@Statement
def _row_bytes(syntax: Syntax) -> sa.ClauseElement:
    """Select the approximate size of a graph's rows in each table."""
    length, log = sa.func.length, t.revisions.c
    per_row = const(_BYTES_PER_ROW)
    sizes = [sa.select(sa.func.count() * per_row).where(_in_graph(table)) for table in t.BODY_TABLES]
    sizes.append(sa.select(_sum(length(t.names.c.name)) * const(2)).where(_in_graph(t.names)))  # the index has them too
    sizes.append(sa.select(_sum(length(t.snapshots.c.data))).where(_in_graph(t.snapshots)))
    entry_size = length(log.edits) + length(log.message) + length(log.author) + length(log.digest) + per_row
    sizes.append(sa.select(_sum(entry_size)).where(log.graph == sa.bindparam("graph")))
    return sa.union_all(*sizes)


def row_bytes(reads: Reads, graph: GraphRecord) -> int:
    """Return about how many bytes a graph's nodes, edges and log take."""
    return sum(int(size) for (size,) in reads.rows(_row_bytes, graph=graph.id))


def _text_length(table: Table, body: Expression, number: Expression) -> Expression:
    """Return the length of the name or label with a number."""
    text = table.c[t.TEXT[table]]
    return sa.select(sa.func.length(text)).where(table.c.body == body, table.c.id == number).scalar_subquery()


@Statement
def _file_bytes(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select the fields of `Lifetime` for the nodes, or the edges of one kind, in the body `body`."""
    row = table.c
    if table is t.nodes:
        attrs = sa.select(sa.func.length(t.attr_sets.c.data)).where(t.attr_sets.c.id == row.attrs).scalar_subquery()
        texts = _text_length(t.names, row.body, row.name) + _text_length(t.labels, row.body, row.op)
        size = texts + _text_length(t.labels, row.body, row.device) + attrs + const(_FILE_BYTES_PER_NODE)
    else:
        size = _text_length(t.names, row.body, row.src) + const(_FILE_BYTES_PER_INPUT)
    sizes = sa.select(row.since, row.until, _sum(size)).where(row.body == sa.bindparam("body"))
    return sizes.group_by(row.since, row.until)


def node_bytes_in_files(reads: Reads, graph: GraphRecord) -> Iterator[Lifetime]:
    """Yield about how many bytes a graph's nodes take in the exports of its revisions, without their large values."""
    for body in catalog.body_ids(reads, graph).values():
        for table in (t.nodes, *t.EDGE_TABLES):
            for since, until, size in reads.rows(_file_bytes(table), body=body):
                yield Lifetime(since, until, int(size))


@Statement
def _blob_bytes(syntax: Syntax) -> sa.ClauseElement:
    """Select the stored size of the data in each table of shared values."""
    tables = t.blob_chunks, t.tensor_chunks, t.attr_sets
    return sa.union_all(*(sa.select(_sum(sa.func.length(table.c.data))) for table in tables))


def shared_bytes(reads: Reads) -> int:
    """Return the size of all tensors, files and attribute sets in the database."""
    return sum(int(size) for (size,) in reads.rows(_blob_bytes))
