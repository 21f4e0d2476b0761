"""Reading one committed revision. It needs no lock and no open transaction, because it never changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING, Any

from gstore import core, sql
from gstore.core import limits
from gstore.core.blobs import Segment
from gstore.core.errors import StoreError
from gstore.core.parts import FUNCTION, STORAGE_NAMES
from gstore.core.reader import BodyReader, GraphReader, renaming_between
from gstore.core.rows import MAIN, Edge, IncidentEdges, NodeRow, Reference
from gstore.sql import catalog, notes
from gstore.sql.cache import CacheKey
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import CheckedReads, Database, KnownHead
from gstore.sql.identity_check import RevisionRef
from gstore.sql.read import lookups, snapshots
from gstore.sql.read.read_ahead import ReadAhead
from gstore.sql.read.snapshots import Snapshot
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Statement
from gstore.tf.state import Identity, State

if TYPE_CHECKING:
    from gstore.core.columns import Columns
    from gstore.core.delta import Delta
    from gstore.tf.ops.registry import CustomOps

_NO_BODY = -1  # the id of a function that has no rows yet
_NO_LIMIT = 2**31 - 1
_NAMES_WORTH_A_SCAN = 50_000
_FANOUTS_WORTH_KEEPING = 10_000  # whoever lists a hub's consumers often draws it next


def graph_key(database: Database, graph: GraphRecord) -> Hashable:
    """Return a key that is equal for two handles of one graph."""
    return database.key, graph.id, graph.root_digest


class RevisionReader(GraphReader):
    """A reader of one committed revision of a graph."""

    def __init__(
        self,
        database: Database,
        graph: GraphRecord,
        revision_ref: RevisionRef,
        session: Session | None = None,
        known: KnownHead | None = None,
    ) -> None:
        """Read through `session` if a transaction is open, and otherwise borrow a connection for each statement.

        `known` may be given only for a graph's head, under its lock.
        """
        super().__init__(known.decoded_parts if known else None)
        self.known = known
        self._parts = known.parts if known else None
        self.database = database
        self.graph = graph
        self.revision_ref = revision_ref
        self.revision = revision_ref.revision
        self.session = session
        self.reads: Reads = session or CheckedReads(database, revision_ref)
        self._readers: dict[str, _BodyReader] = {}
        self._headers_ahead: ReadAhead[str, bytes] = ReadAhead()
        self._bodies_ahead: ReadAhead[int, Columns] = ReadAhead()

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisionReader, (self.database, self.graph, self.revision_ref)

    def at(self, revision: int) -> RevisionReader:
        """Return a reader of another revision of the same graph, in the same transaction if there is one."""
        revision_ref = catalog.revision_ref_at(self.reads, self.graph, revision)
        return RevisionReader(self.database, self.graph, revision_ref, self.session)

    def without_lock(self) -> RevisionReader:
        """Return a reader of the same revision outside any transaction.

        Reads of other graphs that are reached from it then pass the identity check too.
        """
        return RevisionReader(self.database, self.graph, self.revision_ref)

    def state(self, custom_ops: CustomOps) -> State:
        """Return the revision as a `State`, for analysis."""
        key = graph_key(self.database, self.graph)
        identity = Identity(key, self.graph.name, self.revision, self.revision_ref.digest)
        return State(self, custom_ops, identity)

    def check_alive(self) -> None:
        """Raise if the store no longer has this revision. Under a transaction's lock, it cannot go."""
        if self.session is None:
            self.database.check(self.revision_ref)

    @cached_property
    def body_ids(self) -> dict[str, int]:
        """The id of every body that ever had a row, by the name that it has in this revision."""
        stored = catalog.body_ids(self.reads, self.graph)
        return {self.storage_names().new(storage_name): body for storage_name, body in stored.items()}

    def body_id(self, name: str) -> int:
        """Return a body's id, or an id that matches no row if the body was never stored."""
        return self.graph.main if name == MAIN else self.body_ids.get(name, _NO_BODY)

    def body(self, name: str) -> BodyReader:
        """Return the reader of the main graph or of a function."""
        if name not in self._readers:
            self._readers[name] = _BodyReader(self, name, self.body_id(name))
        return self._readers[name]

    def forget_bodies(self) -> None:
        """Drop the readers of bodies, with the rows that they remember."""
        self._readers.clear()

    def parts(self) -> Mapping[str, str]:
        """Return the digest of each part, by key."""
        if self._parts is None:
            self._parts = dict(self.reads.rows(lookups.parts, body=self.graph.main, revision=self.revision))
        return self._parts

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Yield the bytes of a blob, in chunks."""
        header = self._header_read_ahead(digest)
        if header is not None:
            yield header
            return
        with self._reading_blobs():
            yield from sql.blobs.blob_reads.chunks(self.reads, digest, self.require_values)

    @cached_property
    def _header_digests(self) -> set[str]:
        """The digests of the parts that hold function headers."""
        return {digest for key, digest in self.parts().items() if key.startswith(FUNCTION)}

    def _header_read_ahead(self, digest: str) -> bytes | None:
        """Return a blob's bytes if it is a function header that was read together with the others, or else None."""
        digests = self._header_digests
        if digest not in digests:
            return None
        return self._headers_ahead.take(digest, len(digests), self._small_headers)

    def _small_headers(self) -> dict[str, bytes]:
        """Read all small function headers at once, by digest."""
        return sql.blobs.blob_reads.small_blobs(self.reads, list(self._header_digests))

    def function_read_ahead(self, body: int) -> Columns | None:
        """Return a function's columns if they were read together with those of the others, or else None."""
        return self._bodies_ahead.take(body, len(self.body_ids), self._small_functions)

    def _small_functions(self) -> dict[int, Columns]:
        """Read the columns of all small functions at once, by body id."""
        names = {number: name for name, number in self.body_ids.items() if name != MAIN}
        small = sql.read.small_bodies.read(self.reads, list(names), self.revision, lambda body: self.order(names[body]))
        found = dict(small)
        self.check_alive()  # the rows are incomplete if the graph was dropped meanwhile
        return found

    def size(self, digest: str) -> int:
        """Return the size of a blob in bytes."""
        with self._reading_blobs():
            return sql.blobs.blob_reads.find(self.reads, digest).size

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        """Yield a blob's bytes from `start` to `stop`, in chunks."""
        with self._reading_blobs():
            yield from sql.blobs.blob_reads.span(self.reads, digest, start, stop, self.require_values)

    def segments(self, digest: str) -> list[Segment]:
        """Return the segments that a blob is stored as, if any."""
        with self._reading_blobs():
            return sql.blobs.blob_reads.segments(self.reads, digest)

    def require_values(self) -> None:
        """Raise NotFoundError if the revision has expired. That can happen at any time, so this always asks."""
        notes.refuse_expired(self.reads, self.graph, self.revision)

    @contextmanager
    def _reading_blobs(self) -> Iterator[None]:
        """Report a missing blob as a dropped graph or an expired revision, rather than as damage, if it is one."""
        try:
            yield
        except StoreError as error:
            self.check_alive()
            if error.kind == "damaged":
                self.require_values()
            raise


def reader_at_head(database: Database, session: Session, graph: GraphRecord) -> RevisionReader:
    """Return a reader of a graph's newest revision that reads through an open transaction."""
    head = catalog.head(session, graph)
    return RevisionReader(database, graph, graph.revision_ref(head.number, head.digest), session)


class _BodyReader(BodyReader):
    """A reader of one body of a committed revision."""

    def __init__(self, graph: RevisionReader, name: str, body: int) -> None:
        self.name = name
        self._graph = graph
        self._body = body
        self._count: int | None = None
        # A mutation asks about the same nodes again as it validates and checks, so its reader remembers the answers.
        self._remembers = graph.session is not None
        self._by_id: dict[int, NodeRow] = {}
        self._by_name: dict[str, NodeRow | None] = {}
        self._last_fanouts: dict[bool, tuple[list[str], list[tuple[Edge, str]]]] = {}  # with the names asked for
        self._next_id = graph.known.next_id if graph.known and name == MAIN else None

    def _rows(self, statement: Statement, **parameters: Any) -> list[Row]:
        """Run a statement on this body and revision. An empty list parameter gives no rows, without a query."""
        asks_for_nothing = [] in parameters.values()
        if asks_for_nothing:
            return []
        return self._graph.reads.rows(statement, body=self._body, revision=self._graph.revision, **parameters)

    def named(self, names: Collection[str]) -> list[NodeRow]:
        """Return the nodes that have these names."""
        known = self._by_name
        if not self._remembers:
            return self._read_named(names)
        unknown = [name for name in names if name not in known]
        if unknown:
            rows = self._remember(self._read_named(unknown))
            known |= dict.fromkeys(unknown)
            known |= {row.name: row for row in rows}
        return list(dict.fromkeys(filter(None, map(known.__getitem__, names))))

    def _read_named(self, names: Collection[str]) -> list[NodeRow]:
        """Read the nodes that have these names from the store."""
        return list(starmap(NodeRow, self._rows(lookups.nodes_named, names=lookups.storable_texts(names))))

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        """Return the nodes that have these ids."""
        wanted = set(ids)
        if wanted <= self._by_id.keys():
            return [self._by_id[number] for number in sorted(wanted)]
        return self._remember(list(starmap(NodeRow, self._rows(lookups.nodes_numbered, ids=list(ids)))))

    def row(self, node: int) -> NodeRow | None:
        """Return the node with this id, or None."""
        return self._by_id.get(node) or super().row(node)

    def _remember(self, rows: list[NodeRow]) -> list[NodeRow]:
        """Keep some rows by id if this reader is a mutation's, and return them."""
        if self._remembers:
            self._by_id |= {row.id: row for row in rows}
        return rows

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        """Return the nodes with a name prefix and one of `ops`."""
        return self._remember(self._search(prefix, ops, limit))

    def _search(self, prefix: str, ops: Collection[str] | None, limit: int | None) -> list[NodeRow]:
        """Find the nodes by their range of names, or by op if there is no prefix."""
        if limits.text_problem(prefix):
            return []
        if ops is not None and not prefix:
            return self._of_ops(ops)
        high = lookups.first_text_after(prefix)
        statement = lookups.nodes_in_range(high is not None)
        rows = self._rows(statement, low=prefix, high=high, most=limit or _NO_LIMIT)
        return [row for row in starmap(NodeRow, rows) if ops is None or row.op in ops]

    def _of_ops(self, ops: Collection[str]) -> list[NodeRow]:
        """Return the nodes that have one of these ops.

        Columns give rows four times as fast, so cached ones are used. A mutation also reads them from a current
        snapshot, since it will need them anyway if it finds many nodes.
        """
        is_cached = self._graph.database.cache.get(self._cache_key()) is not None
        if is_cached or (self._graph.session and self._has_current_snapshot()):
            columns = self.columns()
            return columns.rows(columns.is_op(ops).nonzero()[0])
        return list(starmap(NodeRow, self._rows(lookups.nodes_of_ops, ops=lookups.storable_texts(ops))))

    def _has_current_snapshot(self) -> bool:
        """Return whether this is a main graph whose snapshot needs no patching."""
        graph = self._graph
        return self.name == MAIN and snapshots.snapshot_revision(graph.reads, self._body) == graph.revision

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        """Return the regular or control edges into these nodes."""
        return list(starmap(Edge, self._rows(lookups.fanins(control), ids=list(ids))))

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """Return the regular or control edges out of these nodes, each with its consumer's name."""
        listed = list(names)
        asked, found = self._last_fanouts.get(control, ([], []))
        if listed != asked:
            rows = self._rows(lookups.fanouts(control), names=listed)
            found = [(Edge(dst, pos, src, index, suffix), consumer) for dst, pos, src, index, suffix, consumer in rows]
        if self._remembers or len(found) >= _FANOUTS_WORTH_KEEPING:
            self._last_fanouts[control] = listed, found
        return list(found)

    def incident_edges(self, node: NodeRow) -> IncidentEdges | None:
        """Return all edges of a node with one statement, or None if it has too many."""
        rows = self._rows(lookups.around, node=node.id, name=node.name)
        if len(rows) > lookups.FEW_EDGES:
            return None
        fanins = []
        fanouts = []
        for dst, pos, output_index, suffix, is_outward, other_end in sorted(rows):
            if is_outward:
                fanouts.append((Edge(dst, pos, node.name, output_index, suffix), other_end))
            else:
                fanins.append(Edge(dst, pos, other_end, output_index, suffix))
        return IncidentEdges(fanins, fanouts)

    def between(self, src: str, dst: int) -> list[Edge]:
        """Return the edges from the node named `src` to the node with the id `dst`."""
        if limits.text_problem(src):
            return []
        return list(starmap(Edge, self._rows(lookups.between, src=src, dst=dst)))

    def references(self, names: Collection[str]) -> list[Reference]:
        """Return the references to these names. For very many names, scan all references instead of looking each up."""
        if len(names) <= _NAMES_WORTH_A_SCAN:
            return list(starmap(Reference, self._rows(lookups.references_to, names=list(names))))
        references = list(starmap(Reference, self._rows(lookups.all_references)))
        if not references:
            return []
        wanted = {reference.name for reference in references}.intersection(names)
        return [reference for reference in references if reference.name in wanted]

    def count(self) -> int:
        """Return the number of nodes, which is counted only once."""
        count = self._count
        if count is None:
            count = sum(number for (number,) in self._rows(lookups.count))
        self._graph.check_alive()  # a dropped graph counts as empty, and a remembered count asked the store nothing
        self._count = count
        return count

    def may_have_ops(self, ops: Collection[str]) -> bool:
        """Return whether any revision of the body has had one of these ops."""
        return bool(self._rows(lookups.labels_among, ops=list(ops)))

    def op_counts(self, ops: Collection[str]) -> dict[str, int]:
        """Return how many nodes have each of these ops."""
        counts: Counter[str] = Counter()
        for op, count in self._rows(lookups.op_counts, ops=lookups.storable_texts(ops)):
            counts[op] += count
        return counts

    def next_id(self) -> int:
        """Return an id above that of every node that the body ever had."""
        if self._next_id is None or not self._remembers:
            self._next_id = max((last + 1 for (last,) in self._rows(lookups.last_ids) if last is not None), default=0)
        return self._next_id

    def next_control_position(self, node: int) -> int:
        """Return the position after a node's last live control input."""
        [(last,)] = self._rows(lookups.last_control, dst=node)
        return 0 if last is None else int(last) + 1

    def columns(self) -> Columns:
        """Return the whole body as columns, from the store's cache if they are there."""
        graph = self._graph
        key = self._cache_key()
        columns = graph.database.cache.get(key)
        if columns is None:
            columns = self._find_columns(key)
            graph.database.cache.put(key, columns)
        else:
            graph.check_alive()
        self._count = len(columns)
        return columns

    def _cache_key(self) -> CacheKey:
        """Return the key that the body's columns have in the store's cache."""
        return CacheKey(self._body, self._graph.revision, self._graph.revision_ref.digest)

    def _find_columns(self, wanted: CacheKey) -> Columns:
        """Get the columns in the cheapest way: read ahead, patched from the cache or the snapshot, or from the rows."""
        ahead = None if self.name == MAIN else self._graph.function_read_ahead(self._body)
        if ahead is not None:
            return ahead
        cache = self._graph.database.cache
        size = self.next_id()
        key = cache.nearest(wanted)
        cached = key and cache.get(key)
        if key and cached is not None and self._is_worth_patching_from(key.revision, key.digest, size):
            return self._patched(cached, key.revision, key.digest)
        snapshot = self._snapshot(size)
        if snapshot and self._is_worth_patching_from(snapshot.revision, snapshot.digest, size):
            try:
                columns = core.packing.unpack(snapshot.sections)
            except core.packing.UNPACKING_ERRORS:  # `verify` reports the damaged snapshot
                return read_rows(self._graph, self.name, size)
            return self._patched(columns, snapshot.revision, snapshot.digest)
        return read_rows(self._graph, self.name, size)

    def _snapshot(self, size: int) -> Snapshot | None:
        """Read the body's snapshot, or return None if it has none or is too small to have one."""
        return snapshots.read_snapshot(self._graph.reads, self._body) if snapshots.is_worthwhile(size) else None

    def _is_worth_patching_from(self, revision: int, digest: str, size: int) -> bool:
        """Return whether a revision is of this history, and patching its columns is quicker than reading the rows."""
        graph = self._graph
        if revision == graph.revision:
            return digest == graph.revision_ref.digest
        is_of_this_history = catalog.digest_of(graph.reads, graph.graph, revision) == digest
        changed_rows = sql.read.changes.count_between(graph.reads, self._body, revision, graph.revision)
        return is_of_this_history and snapshots.is_worth_patching(changed_rows, size)

    def _patched(self, columns: Columns, revision: int, digest: str) -> Columns:
        """Turn the columns of another revision into those of this one, by applying the delta between the two."""
        graph = self._graph
        if revision == graph.revision:
            return columns
        nearby = RevisionReader(graph.database, graph.graph, graph.graph.revision_ref(revision, digest), graph.session)
        delta = delta_between(nearby, graph, {self.name: self._body})
        return core.patching.patched(columns, delta.bodies[self.name], graph.order(self.name))


def read_rows(reader: RevisionReader, body: str, size: int = 0) -> Columns:
    """Read a body's columns from its rows alone, with no cache or snapshot. `size` is about its number of nodes."""
    size = 0 if reader.session else size  # a transaction has one connection, so no threads
    number = reader.body_id(body)
    return sql.read.bulk.read_columns(reader.reads, reader.graph, number, reader.revision, reader.order(body), size)


def delta_between(start: RevisionReader, end: RevisionReader, bodies: Mapping[str, int] | None = None) -> Delta:
    """Return the delta that turns one revision of a graph into another, in the given bodies or in all.

    Either revision may be the later.
    """
    earlier, later = sorted((start, end), key=lambda reader: reader.revision)
    delta = sql.read.changes.between(later.reads, bodies or end.body_ids, start.revision, end.revision)
    if STORAGE_NAMES in delta.parts:
        delta.renaming = renaming_between(start, end)
    earlier.check_alive()  # it may be of a history that was lost, or the graph may have been dropped meanwhile
    return delta
