"""An open store, on whichever engine: its reads, its transactions, and the guard that precedes both.

Ids and revision numbers mean something only within one history. A file can be replaced, a backup restored, and a
standby can lag or be promoted. So every read and transaction first proves that it has the history that it expects.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, bindparam, null, select

from gstore.errors import Error, NotFoundError, StoreError
from gstore.sql import migrate, tables
from gstore.sql.cache import TableCache
from gstore.sql.parameters import Parameters
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, Syntax
from gstore.system.cleanup import always

UPGRADE = "@creation"  # what a migration locks in place of a graph; no graph can have this name


@dataclass(frozen=True)
class Options:
    timeout: float
    readonly: bool
    create: bool
    cache_bytes: int

    @property
    def may_create(self) -> bool:
        return self.create and not self.readonly


class Anchor(NamedTuple):
    """A revision that a reader relies on. Its digest stands for the graph's whole history up to it."""

    graph_id: int
    graph_name: str
    revision: int
    digest: str


class Seen(NamedTuple):
    """What the guard found: the store's identity, and the digest of the anchor's revision."""

    identity: str | None
    digest: str | None


class _Holder(NamedTuple):
    process: int
    thread: int
    store: Hashable
    lock: Hashable


_holders: set[_Holder] = set()


def dropped(name: str) -> NotFoundError:
    return NotFoundError.of("dropped", f"the graph {name!r} was dropped")


def lost_revision(name: str, revision: int) -> StoreError:
    return StoreError.of(
        "lost_revision",
        f"the store does not have revision {revision} of {name!r} as it was when it was first read; a standby that"
        " lags will have it soon, but after a failover or a restore it is lost, so look the graph up again",
    )


@Statement
def _identity(syntax: Syntax) -> ClauseElement:
    return select(tables.store_identity.c.identity)


@Statement
def _guard(syntax: Syntax, has_identity: bool) -> ClauseElement:
    """Its columns are those of Seen."""
    log = tables.revisions.c
    identity = select(tables.store_identity.c.identity).scalar_subquery() if has_identity else null()
    digest = select(log.digest).where(log.graph == bindparam("graph"), log.number == bindparam("revision"))
    return select(identity, digest.scalar_subquery())


@Statement
def _graph_state(syntax: Syntax) -> ClauseElement:
    return select(tables.graphs.c.state).where(tables.graphs.c.id == bindparam("graph"))


class Database(ABC):
    def __init__(self, label: str, options: Options) -> None:
        """`label` says where the store is, and is safe to show."""
        self.label = label
        self.options = options
        self.cache = TableCache(options.cache_bytes)
        self.format: str | None = None
        self.identity = ""  # random; format 1 has none
        self.key: Hashable = None  # equal for two objects that opened the same store
        self.reopen: tuple[Callable[..., Database], tuple[Any, ...]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own connections."""
        if self.reopen is None:
            raise StoreError.of("in_memory", "a store in memory cannot be sent to another process; use a file")
        function, arguments = self.reopen
        return function, (*arguments, self.identity)

    def open(self) -> None:
        """Create or upgrade the store if need be. An older one that cannot be written is read as it is."""
        with self.snapshot() as session:
            self._recognise(session)
        if self.format is None and not self.options.may_create:
            raise NotFoundError.of("no_store", f"{self.label!r} holds no store yet; loading a graph creates one")
        if self.format != migrate.CURRENT and not self.options.readonly:
            try:
                self._upgrade()
            except StoreError as error:
                if self.format is None or error.kind != "read_only":
                    raise
        self.key = self._place(), self.identity

    def close(self) -> None:
        self.cache.clear()

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        return self.read(None, statement, parameters)

    def read(self, anchor: Anchor | None, statement: Statement | None, parameters: Mapping[str, Any]) -> list[Row]:
        """Run one statement by itself, or none, on a store that has the anchor."""
        seen, rows = self._guarded_read(anchor, statement, parameters)
        self._judge(seen, anchor, self)
        return rows

    def check(self, anchor: Anchor) -> None:
        """Raise unless the store still has this revision."""
        self.read(anchor, None, {})

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """Read many statements from one state of the store. No writer waits for this."""
        with self._session() as session:
            self._begin_snapshot(session)
            if self.identity:
                self._judge(self._run_guard(session, None), None, session)
            yield session

    @contextmanager
    def transaction(self, graph: str, anchor: Anchor | None = None) -> Iterator[Session]:
        """Wait for the lock that covers the named graph, and commit durably if the block ends well."""
        if self.options.readonly:
            raise StoreError.of("read_only", f"the store {self.label!r} is open for reading only")
        if self.format != migrate.CURRENT and graph != UPGRADE:  # it could not be written when it was opened
            self._upgrade()
        holder = _Holder(os.getpid(), threading.get_ident(), self._place(), self._lock_for(graph))
        if holder in _holders:
            problem = "this thread is inside a mutation that holds the lock, and would wait for itself"
            raise StoreError.of("nested_mutation", f"{problem}; finish that mutation first")
        session = self._new_session()

        def end() -> None:
            self._end(session)
            _holders.discard(holder)

        with always(end):
            _holders.add(holder)
            self._begin_writing(session, graph)
            if graph != UPGRADE:
                self._judge(self._run_guard(session, anchor), anchor, session)
            yield session
            if os.getpid() != holder.process:
                raise StoreError.of("forked", "a mutation can be committed only by the process that began it")
            self._commit(session)

    def not_a_store(self, why: str) -> StoreError:
        return StoreError.of("not_a_store", f"{self.label!r} is not a gstore database ({why}), and was left untouched")

    def replaced(self) -> StoreError:
        problem = f"the store {self.label!r} was deleted, moved or replaced while it was open"
        return StoreError.of("replaced", f"{problem}; open it again")

    @contextmanager
    def _session(self) -> Iterator[Session]:
        session = self._new_session()
        with always(partial(self._end, session)):
            yield session

    def _bind_guard(self, session: Session, anchor: Anchor | None) -> tuple[str, dict[str, int]]:
        sql = _guard(bool(self.identity)).sql(session.single_syntax)
        return sql, {"graph": anchor.graph_id if anchor else 0, "revision": anchor.revision if anchor else 0}

    def _run_guard(self, session: Session, anchor: Anchor | None) -> Seen:
        [row] = session.execute(*self._bind_guard(session, anchor))
        return Seen(*row)

    def _judge(self, seen: Seen, anchor: Anchor | None, reads: "Database | Session") -> None:
        if self.identity and seen.identity != self.identity:
            self.cache.clear()
            raise self.replaced()
        if anchor is None or seen.digest == anchor.digest:
            return
        states = reads.rows(_graph_state, graph=anchor.graph_id)
        if any(state != tables.LIVE for (state,) in states):
            raise dropped(anchor.graph_name)
        raise lost_revision(anchor.graph_name, anchor.revision)

    def _recognise(self, session: Session) -> None:
        """Take on the format and the identity of the store that is there."""
        found = self._stored_format(session)
        if found is not None and found not in migrate.FORMATS:
            problem = f"{self.label!r} has format {found!r}, which is newer than this gstore, and was left untouched"
            raise StoreError.of("newer_format", f"{problem}; upgrade gstore")
        if found not in (None, migrate.FIRST):
            identities = session.rows(_identity)
            if len(identities) != 1:
                raise StoreError.of(
                    "damaged", f"the store {self.label!r} has lost its identity; restore it from a copy"
                )
            [(self.identity,)] = identities
        self.format = found

    def _upgrade(self) -> None:
        with self.transaction(UPGRADE) as session:
            found = self._stored_format(session)  # another process may have been quicker
            if found is None and self.format is not None:
                raise self.replaced()
            if found is None or found in migrate.FORMATS[:-1]:
                self._migrate(session, found)
        with self.snapshot() as session:
            self._recognise(session)

    def release_free_space(self) -> None:  # noqa: B027
        """Give space back to the system, after many rows were deleted."""

    @abstractmethod
    def explain(self, error: Exception) -> Error:
        """A driver's error in the user's terms."""

    @abstractmethod
    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> tuple[list[str], list[Row]]:
        """Run a user's SELECT in such a way that it cannot write. Returns the columns' names and the rows."""

    @abstractmethod
    def _place(self) -> Hashable:
        """Where the store is, however its location was spelled."""

    @abstractmethod
    def _lock_for(self, graph: str) -> Hashable:
        """Equal for graphs that share a write lock."""

    @abstractmethod
    def _new_session(self) -> Session:
        """A session that has no connection yet."""

    @abstractmethod
    def _begin_snapshot(self, session: Session) -> None: ...

    @abstractmethod
    def _begin_writing(self, session: Session, graph: str) -> None: ...

    @abstractmethod
    def _commit(self, session: Session) -> None: ...

    @abstractmethod
    def _end(self, session: Session) -> None:
        """Roll back what was not committed, and let go of the connection and the lock. It may be called twice."""

    @abstractmethod
    def _guarded_read(
        self, anchor: Anchor | None, statement: Statement | None, parameters: Mapping[str, Any]
    ) -> tuple[Seen, list[Row]]: ...

    @abstractmethod
    def _stored_format(self, session: Session) -> str | None:
        """None if the database is empty. Raises if it is someone else's."""

    @abstractmethod
    def _migrate(self, session: Session, found: str | None) -> None: ...


class AnchoredReads(NamedTuple):
    """Statements that each stand alone, and raise unless the store that answers has the anchor."""

    database: Database
    anchor: Anchor

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        return self.database.read(self.anchor, statement, parameters)
