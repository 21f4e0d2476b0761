"""An open store, on whichever engine: its reads and its transactions, each of which passes the guard."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gstore.core.errors import Advice, Error, NotFoundError, StoreError
from gstore.core.system import permissions
from gstore.core.system.cleanup import always
from gstore.sql import identity_check, migrate
from gstore.sql.cache import ColumnsCache
from gstore.sql.identity_check import RevisionRef, SeenIdentity
from gstore.sql.parameters import Parameters, QueryResult
from gstore.sql.session import Reads, Row, Session
from gstore.sql.statements import Statement

UPGRADE = "@creation"  # what a migration locks in place of a graph; no graph can have this name
RESTORE = Advice("restore it from a copy")
VERIFY = Advice("call the store's verify()", "run `gstore verify`")

Reopen = tuple[Callable[..., "Database"], tuple[Any, ...]]  # a function that opens a store again, and its arguments


@dataclass(frozen=True)
class OpenOptions:
    timeout: float
    readonly: bool
    create: bool
    cache_bytes: int
    file_mode: int = 0o644  # of a new file, before the umask

    @property
    def may_create(self) -> bool:
        return self.create and not self.readonly


class _Holder(NamedTuple):
    """A thread that holds a write lock."""

    process: int
    thread: int
    store: Hashable
    lock: Hashable


_holders: set[_Holder] = set()


def no_store(problem: str) -> NotFoundError:
    advice = Advice("open it with create=True and readonly=False to make one", "`gstore load` creates one")
    return NotFoundError.of("no_store", problem, advice=advice)


class Database(ABC):
    def __init__(self, label: str, options: OpenOptions) -> None:
        """`label` says where the store is, and is safe to show."""
        self.label = label
        self.options = options
        self.cache = ColumnsCache(options.cache_bytes)
        self.committed_parts: dict[
            RevisionRef, dict[str, str]
        ] = {}  # of the last commit, which the next one starts from
        self.format: str | None = None
        self.identity = ""  # random, and known once the store is in the current format
        self.reopen: Reopen | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own connections."""
        if self.reopen is None:
            problem = "a store in memory cannot be sent to another process"
            raise StoreError.of("in_memory", problem, advice=Advice("use a file"))
        function, arguments = self.reopen
        return function, (*arguments, self._identity_to_reopen())

    def _identity_to_reopen(self) -> str:
        """Return the identity that the store must have when a pickle of it is opened, or "" for any."""
        return self.identity

    @property
    def key(self) -> Hashable:
        """A value that is equal for two objects that opened the same store."""
        return self._place(), self.identity

    def open(self) -> None:
        """Find out which store is there, if any."""
        self._recognise()
        if self.format is None and not self.options.may_create:
            raise no_store(f"{self.label!r} holds no store yet")

    def mode_for_copies(self) -> int:
        """Return the widest permissions that a file with a copy of this store's content may have."""
        return permissions.PRIVATE

    def restrict_permissions(self, mode: int) -> None:  # noqa: B027
        """Narrow the permissions of the store's files, if it has any, to at most `mode`."""

    def close(self) -> None:
        self.cache.clear()

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        return self.read(None, statement, parameters)

    @abstractmethod
    def read(
        self, revision_ref: RevisionRef | None, statement: Statement | None, parameters: Mapping[str, Any]
    ) -> list[Row]:
        """Run one statement by itself, or none. Raises unless this is still the same store, and it has the anchor.

        An empty answer is never that of a graph that was dropped meanwhile.
        """

    def check(self, revision_ref: RevisionRef) -> None:
        """Raise unless the store still has this revision."""
        self.read(revision_ref, None, {})

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Read many statements from one state of the store. No writer waits for this."""
        with self._session() as session:
            self._begin_reading(session)
            self._guard(session, None)
            yield session

    @contextmanager
    def transaction(self, graph: str, revision_ref: RevisionRef | None = None) -> Iterator[Session]:
        """Wait for the lock that covers the named graph, and commit durably if the block ends well."""
        if self.options.readonly:
            raise StoreError.of("read_only", f"the store {self.label!r} is open for reading only")
        holder = _Holder(os.getpid(), threading.get_ident(), self._place(), self._lock_for(graph))
        if holder in _holders:
            problem = "this thread is inside a mutation that holds the lock, and would wait for itself"
            raise StoreError.of("nested_mutation", problem, advice=Advice("finish that mutation first"))
        session = self._new_session()

        def end() -> None:
            self._end(session)
            _holders.discard(holder)

        with always(end):
            _holders.add(holder)
            if graph == UPGRADE:
                self._begin_writing(session, graph)
            else:
                self._begin_guarded(session, graph, revision_ref)
            yield session
            if os.getpid() != holder.process:
                raise StoreError.of("forked", "a mutation can be committed only by the process that began it")
            self._commit(session)

    def not_a_store(self, why: str, advice: Advice | None = None) -> StoreError:
        problem = f"{self.label!r} is not a gstore database ({why}), and was left untouched"
        return StoreError.of("not_a_store", problem, advice=advice)

    def replaced(self) -> StoreError:
        problem = f"the store {self.label!r} was deleted, moved or replaced while it was open"
        return StoreError.of("replaced", problem, advice=Advice("open it again"))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        session = self._new_session()
        with always(partial(self._end, session)):
            yield session

    def _begin_guarded(self, session: Session, graph: str, revision_ref: RevisionRef | None) -> None:
        self._begin_writing(session, graph)
        self._guard(session, revision_ref)

    def _guard(self, session: Session, revision_ref: RevisionRef | None) -> None:
        """Raise unless the session reads this very store, and that has the anchor."""
        [row] = session.rows(identity_check.probe, **identity_check.parameters(revision_ref))
        self._judge(SeenIdentity(*row), revision_ref, session)

    def _judge(self, seen: SeenIdentity, revision_ref: RevisionRef | None, reads: Reads) -> None:
        if seen.identity != self.identity:
            self.cache.clear()
            raise self.replaced()
        if revision_ref is not None and seen.digest != revision_ref.digest:
            raise identity_check.why_absent(reads, revision_ref)

    def _recognise(self) -> None:
        """Read the format of the store that is there, and its identity if that format is the current one."""
        with self._session() as session:
            self._begin_reading(session)
            found = self._known_format(session)
            if found == migrate.CURRENT:
                identities = session.rows(identity_check.identities)
                if len(identities) != 1:
                    problem = f"the store {self.label!r} has lost its identity"
                    raise StoreError.of("damaged", problem, advice=RESTORE)
                [(self.identity,)] = identities
        self.format = found

    def _known_format(self, session: Session) -> str | None:
        """Return the store's format, or None if the database is empty. Raises for the format of a later release."""
        found = self._stored_format(session)
        if found is not None and found not in migrate.FORMATS:
            problem = f"{self.label!r} has format {found!r}, which is newer than this gstore, and was left untouched"
            raise StoreError.of("newer_format", problem, advice=Advice("upgrade gstore"))
        return found

    @contextmanager
    def migrating(self) -> Iterator[Session]:
        """Create the tables or migrate them to the current format, and commit that with what the block writes."""
        with self.transaction(UPGRADE) as session:
            found = self._known_format(session)  # another process may have been quicker
            if found is None and self.format is not None:
                raise self.replaced()
            if found != migrate.CURRENT:
                self._migrate(session, found)
            yield session
        self._recognise()

    def release_free_space(self) -> None:  # noqa: B027
        """Give space back to the system, after many rows were deleted."""

    @abstractmethod
    def explain(self, error: Exception) -> Error:
        """A driver's error in the user's terms."""

    @abstractmethod
    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> QueryResult:
        """Run a user's SELECT in such a way that it cannot write."""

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
    def _begin_reading(self, session: Session) -> None: ...

    @abstractmethod
    def _begin_writing(self, session: Session, graph: str) -> None: ...

    @abstractmethod
    def _commit(self, session: Session) -> None: ...

    @abstractmethod
    def _end(self, session: Session) -> None:
        """Roll back what was not committed, and let go of the connection and the lock. It may be called twice."""

    @abstractmethod
    def _stored_format(self, session: Session) -> str | None:
        """None if the database is empty. Raises if it is someone else's."""

    @abstractmethod
    def _migrate(self, session: Session, found: str | None) -> None: ...


class CheckedReads(NamedTuple):
    """Statements that each stand alone, and raise unless the store that answers has the anchor."""

    database: Database
    revision_ref: RevisionRef

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        return self.database.read(self.revision_ref, statement, parameters)
