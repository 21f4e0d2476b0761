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
from gstore.core.delta import Delta
from gstore.core.errors import StoreError
from gstore.core.parts import FUNCTION
from gstore.core.reader import BodyReader, GraphReader, renaming_between
from gstore.core.rows import MAIN, Around, Edge, NodeRow, Reference
from gstore.sql import catalog
from gstore.sql.blobs import blob_reads
from gstore.sql.cache import CacheKey
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import CheckedReads, Database
from gstore.sql.identity_check import RevisionRef
from gstore.sql.read import lookups, snapshots
from gstore.sql.read.read_ahead import ReadAhead
from gstore.sql.read.snapshots import Snapshot
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Statement
from gstore.tf.parts import STORAGE_NAMES
from gstore.tf.state import Identity, State

if TYPE_CHECKING:
    from gstore.core.columns import Columns
    from gstore.tf.ops.registry import CustomOps

_NO_BODY = -1  # the id of a function that has no rows yet
_LAST_CHARACTER = chr(0x10FFFF)
_SURROGATES = range(0xD800, 0xE000)
_NO_LIMIT = 2**31 - 1
_NAMES_WORTH_A_SCAN = 50_000


def graph_key(database: Database, graph: GraphRecord) -> Hashable:
    """Equal for two handles of one graph."""
    return database.key, graph.id, graph.root_digest


class RevisionReader(GraphReader):
    def __init__(
        self, database: Database, graph: GraphRecord, revision_ref: RevisionRef, session: Session | None = None
    ) -> None:
        """With the `session` of an open transaction, that is used in place of a borrowed connection."""
        super().__init__()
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
        revision_ref = catalog.revision_ref_at(self.reads, self.graph, revision)
        return RevisionReader(self.database, self.graph, revision_ref, self.session)

    def without_lock(self) -> RevisionReader:
        """The same revision, outside any transaction. Other graphs that are reached from it are then guarded too."""
        return RevisionReader(self.database, self.graph, self.revision_ref)

    def state(self, custom_ops: CustomOps) -> State:
        identity = Identity(
            graph_key(self.database, self.graph), self.graph.name, self.revision, self.revision_ref.digest
        )
        return State(self, custom_ops, identity)

    def check_alive(self) -> None:
        """Raise if the store no longer has this revision. Under a transaction's lock, it cannot go."""
        if self.session is None:
            self.database.check(self.revision_ref)

    @cached_property
    def body_ids(self) -> dict[str, int]:
        """Every body that ever had a row, by the name that it has in this revision."""
        return {
            self.storage_names().new(storage_name): number
            for storage_name, number in catalog.body_ids(self.reads, self.graph).items()
        }

    def body_id(self, name: str) -> int:
        return self.graph.main if name == MAIN else self.body_ids.get(name, _NO_BODY)

    def body(self, name: str) -> BodyReader:
        if name not in self._readers:
            self._readers[name] = _BodyReader(self, name, self.body_id(name))
        return self._readers[name]

    @cached_property
    def _parts(self) -> dict[str, str]:
        known = self.database.committed_parts.get(self.revision_ref) if self.session else None
        return known or dict(self.reads.rows(lookups.parts, body=self.graph.main, revision=self.revision))

    def parts(self) -> Mapping[str, str]:
        return self._parts

    def chunks(self, digest: str) -> Iterator[bytes]:
        header = self._header_ahead(digest)
        if header is not None:
            yield header
            return
        with self._reading_blobs():
            yield from blob_reads.chunks(self.reads, digest)

    @cached_property
    def _header_digests(self) -> set[str]:
        return {digest for key, digest in self._parts.items() if key.startswith(FUNCTION)}

    def _header_ahead(self, digest: str) -> bytes | None:
        digests = self._header_digests
        if digest not in digests:
            return None
        return self._headers_ahead.take(digest, len(digests), lambda: blob_reads.small_blobs(self.reads, list(digests)))

    def function_ahead(self, body: int) -> Columns | None:
        """A function's columns, if they were read together with those of others."""
        return self._bodies_ahead.take(body, len(self.body_ids), self._small_functions)

    def _small_functions(self) -> dict[int, Columns]:
        names = {number: name for name, number in self.body_ids.items() if name != MAIN}
        found = dict(
            sql.read.small_bodies.read(self.reads, list(names), self.revision, lambda body: self.order(names[body]))
        )
        self.check_alive()  # what was read is whole only if the graph is still there
        return found

    def size(self, digest: str) -> int:
        with self._reading_blobs():
            return blob_reads.find(self.reads, digest).size

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        with self._reading_blobs():
            yield from blob_reads.span(self.reads, digest, start, stop)

    def segments(self, digest: str) -> list[Segment]:
        with self._reading_blobs():
            return blob_reads.pieces(self.reads, digest)

    @contextmanager
    def _reading_blobs(self) -> Iterator[None]:
        """A blob that is gone is no damage if its graph was dropped."""
        try:
            yield
        except StoreError:
            self.check_alive()
            raise


def reader_at_head(database: Database, session: Session, graph: GraphRecord) -> RevisionReader:
    head = catalog.head(session, graph)
    return RevisionReader(database, graph, graph.revision_ref(head.number, head.digest), session)


def _storable(names: Collection[str]) -> list[str]:
    """Leave out text that no engine can store. It names no node, and must not reach a driver."""
    return [name for name in names if not limits.text_problem(name)]


def _first_text_after(prefix: str) -> str | None:
    """The least text that sorts after all that start with `prefix`, if there is one.

    >>> _first_text_after("scope/"), _first_text_after("")
    ('scope0', None)
    """
    stem = prefix.rstrip(_LAST_CHARACTER)
    if not stem:
        return None
    successor = ord(stem[-1]) + 1
    return stem[:-1] + chr(_SURROGATES.stop if successor in _SURROGATES else successor)


class _BodyReader(BodyReader):
    def __init__(self, graph: RevisionReader, name: str, body: int) -> None:
        self.name = name
        self._graph = graph
        self._body = body
        self._count: int | None = None
        self._searched: dict[int, NodeRow] = {}  # by id. A mutation often goes on to edit each node that it found

    def _rows(self, statement: Statement, **parameters: Any) -> list[Row]:
        asks_for_nothing = [] in parameters.values()
        if asks_for_nothing:
            return []
        return self._graph.reads.rows(statement, body=self._body, revision=self._graph.revision, **parameters)

    def named(self, names: Collection[str]) -> list[NodeRow]:
        return list(starmap(NodeRow, self._rows(lookups.nodes_named, names=_storable(names))))

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        wanted = set(ids)
        if wanted <= self._searched.keys():
            return [self._searched[number] for number in sorted(wanted)]
        return list(starmap(NodeRow, self._rows(lookups.nodes_numbered, ids=list(ids))))

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        rows = self._search(prefix, ops, limit)
        if self._graph.session:
            self._searched |= {row.id: row for row in rows}
        return rows

    def _search(self, prefix: str, ops: Collection[str] | None, limit: int | None) -> list[NodeRow]:
        if limits.text_problem(prefix):
            return []
        if ops is not None and not prefix:
            return self._of_ops(ops)
        high = _first_text_after(prefix)
        statement = lookups.nodes_in_range(high is not None)
        rows = self._rows(statement, low=prefix, high=high, most=limit or _NO_LIMIT)
        return [row for row in starmap(NodeRow, rows) if ops is None or row.op in ops]

    def _of_ops(self, ops: Collection[str]) -> list[NodeRow]:
        """A mutation that finds many nodes will need the columns anyway, and they give rows four times as fast."""
        if self._graph.session and self._has_snapshot_at_hand():
            columns = self.columns()
            return columns.rows(columns.is_op(ops).nonzero()[0])
        return list(starmap(NodeRow, self._rows(lookups.nodes_of_ops, ops=_storable(ops))))

    def _has_snapshot_at_hand(self) -> bool:
        """Whether this is a main graph whose snapshot needs no patching."""
        graph = self._graph
        return self.name == MAIN and snapshots.snapshot_revision(graph.reads, self._body) == graph.revision

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        return list(starmap(Edge, self._rows(lookups.fanins(control), ids=list(ids))))

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        rows = self._rows(lookups.fanouts(control), names=list(names))
        return [(Edge(*fields), consumer) for *fields, consumer in rows]

    def around(self, node: NodeRow) -> Around | None:
        rows = self._rows(lookups.around, node=node.id, name=node.name)
        if len(rows) > lookups.FEW_EDGES:
            return None
        fanins = []
        fanouts = []
        for dst, pos, output_index, spelling, is_outward, other_end in sorted(rows):
            if is_outward:
                fanouts.append((Edge(dst, pos, node.name, output_index, spelling), other_end))
            else:
                fanins.append(Edge(dst, pos, other_end, output_index, spelling))
        return Around(fanins, fanouts)

    def between(self, src: str, dst: int) -> list[Edge]:
        if limits.text_problem(src):
            return []
        return list(starmap(Edge, self._rows(lookups.between, src=src, dst=dst)))

    def references(self, names: Collection[str]) -> list[Reference]:
        if len(names) <= _NAMES_WORTH_A_SCAN:
            return list(starmap(Reference, self._rows(lookups.references_to, names=list(names))))
        wanted = set(names)
        references = starmap(Reference, self._rows(lookups.all_references))
        return [reference for reference in references if reference.name in wanted]

    def count(self) -> int:
        count = self._count
        if count is None:
            count = sum(number for (number,) in self._rows(lookups.count))
        self._graph.check_alive()  # a dropped graph counts as empty, and a remembered count asked the store nothing
        self._count = count
        return count

    def op_counts(self, ops: Collection[str]) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for op, count in self._rows(lookups.op_counts, ops=_storable(ops)):
            counts[op] += count
        return counts

    def next_id(self) -> int:
        return max((last + 1 for (last,) in self._rows(lookups.last_ids) if last is not None), default=0)

    def next_control_position(self, node: int) -> int:
        [(last,)] = self._rows(lookups.last_control, dst=node)
        return 0 if last is None else int(last) + 1

    def columns(self) -> Columns:
        graph = self._graph
        key = CacheKey(self._body, graph.revision, graph.revision_ref.digest)
        columns = graph.database.cache.get(key)
        if columns is None:
            columns = self._find_columns(key)
            graph.database.cache.put(key, columns)
        else:
            graph.check_alive()
        self._count = len(columns)
        return columns

    def _find_columns(self, wanted: CacheKey) -> Columns:
        """From those of another revision that is cached, or else from the snapshot, or else from the rows."""
        ahead = None if self.name == MAIN else self._graph.function_ahead(self._body)
        if ahead is not None:
            return ahead
        cache = self._graph.database.cache
        size = self.next_id()
        key = cache.nearest(wanted)
        cached = key and cache.get(key)
        if key and cached is not None and self._is_near(key.revision, key.digest, size):
            return self._patched(cached, key.revision, key.digest)
        snapshot = self._snapshot(size)
        if snapshot and self._is_near(snapshot.revision, snapshot.digest, size):
            try:
                columns = core.packing.unpack(snapshot.sections)
            except core.packing.UNPACKING_ERRORS:  # which `verify` reports
                return read_rows(self._graph, self.name, size)
            return self._patched(columns, snapshot.revision, snapshot.digest)
        return read_rows(self._graph, self.name, size)

    def _snapshot(self, size: int) -> Snapshot | None:
        return snapshots.read_snapshot(self._graph.reads, self._body) if snapshots.is_worthwhile(size) else None

    def _is_near(self, revision: int, digest: str, size: int) -> bool:
        """Whether a revision is of this history, and patching its columns is quicker than reading the rows."""
        graph = self._graph
        if revision == graph.revision:
            return digest == graph.revision_ref.digest
        is_of_this_history = catalog.digest_of(graph.reads, graph.graph, revision) == digest
        changed_rows = sql.read.changes.count_between(graph.reads, self._body, revision, graph.revision)
        return is_of_this_history and snapshots.is_worth_patching(changed_rows, size)

    def _patched(self, columns: Columns, revision: int, digest: str) -> Columns:
        graph = self._graph
        if revision == graph.revision:
            return columns
        nearby = RevisionReader(graph.database, graph.graph, graph.graph.revision_ref(revision, digest), graph.session)
        delta = delta_between(nearby, graph, {self.name: self._body})
        return core.patching.patched(columns, delta.bodies[self.name], graph.order(self.name))


def read_rows(reader: RevisionReader, body: str, size: int = 0) -> Columns:
    """A body's columns from its rows alone. `size` is about its number of nodes."""
    size = 0 if reader.session else size  # a transaction has one connection, so no threads
    number = reader.body_id(body)
    return sql.read.bulk.read_columns(reader.reads, reader.graph, number, reader.revision, reader.order(body), size)


def delta_between(start: RevisionReader, end: RevisionReader, bodies: Mapping[str, int] | None = None) -> Delta:
    """What turns one revision of a graph into another, in some bodies or in all. Either may be the later."""
    earlier, later = sorted((start, end), key=lambda reader: reader.revision)
    delta = sql.read.changes.between(later.reads, bodies or end.body_ids, start.revision, end.revision)
    if STORAGE_NAMES.key in delta.parts:
        delta.renaming = renaming_between(start, end)
    earlier.check_alive()  # it may be of a history that was lost, or the graph may have been dropped meanwhile
    return delta
