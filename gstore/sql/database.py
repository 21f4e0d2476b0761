"""An open store on either engine, with its reads and transactions. Each of them passes the identity check."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gstore.core.errors import Advice, Error, NotFoundError, StoreError
from gstore.core.reader import DecodedParts
from gstore.core.system import permissions
from gstore.core.system.cleanup import always
from gstore.sql import identity_check, migrate, objects
from gstore.sql.cache import ColumnsCache
from gstore.sql.identity_check import RevisionRef, SeenHead, SeenIdentity
from gstore.sql.parameters import Parameters, QueryResult
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement

if TYPE_CHECKING:
    from gstore.sql.objects.object_store import ObjectStore

UPGRADE = "@creation"  # what a migration locks in place of a graph; no graph can have this name
RESTORE = Advice("restore it from a copy")
VERIFY = Advice("call the store's verify()", "run `gstore verify`")

Reopen = tuple[Callable[..., "Database"], tuple[Any, ...]]  # a function that opens a store again, and its arguments


@dataclass(frozen=True)
class OpenOptions:
    """The settings with which a store is opened."""

    timeout: float
    readonly: bool
    create: bool
    cache_bytes: int
    file_mode: int = 0o644  # of a new file, before the umask

    @property
    def may_create(self) -> bool:
        """Whether a store that is not there may be created."""
        return self.create and not self.readonly


class KnownHead(NamedTuple):
    """What a commit knew of the revision that it made, so that the next commit need not read it."""

    parts: Mapping[str, str]  # the digest of each, by key
    decoded_parts: DecodedParts
    next_id: int  # of the main graph
    labels: Mapping[str, int]  # the ids of some of the main graph's labels


class _LockOwner(NamedTuple):
    """A thread that holds a graph's write lock."""

    process: int
    thread: int
    store: Hashable
    lock: int


_lock_owners: dict[Session, _LockOwner] = {}


def no_store(problem: str) -> NotFoundError:
    """Return the error for a location that holds no store."""
    advice = Advice("open it with create=True and readonly=False to make one", "`gstore load` creates one")
    return NotFoundError.of("no_store", problem, advice=advice)


def _would_wait_for_itself() -> StoreError:
    """Return the error for a thread that asks for a lock which it holds."""
    problem = "this thread is inside a mutation that holds the lock, and would wait for itself"
    return StoreError.of("nested_mutation", problem, advice=Advice("finish that mutation first"))


def _refuse_other_process(session: Session) -> None:
    """Raise if this process is a child that has inherited the session's transaction."""
    if os.getpid() != _lock_owners[session].process:
        raise StoreError.of("forked", "a mutation can be committed only by the process that began it")


class Database(ABC):
    """An open store. This class holds what all engines share, and a subclass supplies connections and locks."""

    def __init__(self, label: str, options: OpenOptions) -> None:
        """Set up a store that `open` has yet to read. `label` says where the store is, and is safe to show."""
        self.label = label
        self.options = options
        self.cache = ColumnsCache(options.cache_bytes)
        self.known_head: dict[RevisionRef, KnownHead] = {}  # of the last commit alone
        self.free_form_graphs: dict[str, bool] = {}  # by root digest, whether commits are unchecked by default
        self.format: str | None = None
        self.identity = ""  # random, and known once the store is in the current format
        self.objects: ObjectStore | None = None  # where the chunks of tensors are, if not in the database
        self.reopen: Reopen | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the way to open the store again, since another process needs connections of its own."""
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
        return self._location_key(), self.identity

    def open(self) -> None:
        """Read the store's format and identity. Raise if there is no store and none may be created."""
        self._read_format_and_identity()
        if self.format is None and not self.options.may_create:
            raise no_store(f"{self.label!r} holds no store yet")

    def mode_for_copies(self) -> int:
        """Return the widest permissions that a file with a copy of this store's content may have."""
        return permissions.PRIVATE

    def restrict_permissions(self, mode: int) -> None:  # noqa: B027
        """Narrow the permissions of the store's files, if it has any, to at most `mode`."""

    def close(self) -> None:
        """Release the store's connections and its cache."""
        self.cache.clear()

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Run one statement in a transaction of its own, and return its rows."""
        return self.read(None, statement, parameters)

    @abstractmethod
    def read(
        self, revision_ref: RevisionRef | None, statement: Statement | None, parameters: Mapping[str, Any]
    ) -> list[Row]:
        """Run one statement in a transaction of its own, and return its rows. With no statement, only check.

        Raise unless this is still the same store, and it has the revision `revision_ref`. So an empty answer never
        comes from a graph that was dropped meanwhile.
        """

    def check(self, revision_ref: RevisionRef) -> None:
        """Raise unless the store still has this revision."""
        self.read(revision_ref, None, {})

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Give a session whose statements all read one state of the store. No writer waits for it."""
        with self._session() as session:
            self._begin_reading(session)
            self._check_identity(session, None)
            session.objects = self.objects
            yield session

    @contextmanager
    def transaction(
        self, graph: str, revision_ref: RevisionRef | None = None, *, writes_later: bool = False
    ) -> Iterator[Session]:
        """Give a session that holds the named graph's write lock, and commit durably if the block raises nothing.

        Raise if the store does not have the revision `revision_ref`. With `writes_later`, the session only reads, and
        holds up no writer of another graph, until the block calls `begin_writing`.
        """
        if self.options.readonly:
            raise StoreError.of("read_only", f"the store {self.label!r} is open for reading only")
        owner = _LockOwner(os.getpid(), threading.get_ident(), self._location_key(), self._lock_key(graph))
        if any(outer.locks_store or lock == owner.lock for outer, lock in self._own_locks().items()):
            raise _would_wait_for_itself()
        session = self._new_session()
        session.revision_ref = revision_ref
        session.objects = self.objects

        def end() -> None:
            """End the session, and record that this thread no longer holds the lock."""
            self._end(session)
            _lock_owners.pop(session, None)

        with always(end):
            _lock_owners[session] = owner
            if graph == UPGRADE:
                self._begin_upgrade(session)
            else:
                session.seen = self._lock_graph(session, owner.lock, writes_later)
                self._require_expected(session.seen, revision_ref, session)
            yield session
            _refuse_other_process(session)
            self._commit(session)

    def begin_writing(self, session: Session) -> None:
        """Let a transaction that was opened with `writes_later` write."""
        _refuse_other_process(session)

    def refuse_own_mutations(self) -> None:
        """Raise if this thread has a mutation open on any graph. Call it before waiting for all writers."""
        if self._own_locks():
            raise _would_wait_for_itself()

    def outlast_mutations(self, graphs: Iterable[str], patience: float) -> None:  # noqa: B027
        """Wait until the mutations that are now open on these graphs have ended. Raise after `patience` seconds.

        An engine need not, if `Session.exclude_other_writers` also keeps out mutations that have yet to write.
        """

    def _own_locks(self) -> dict[Session, int]:
        """Return the key of the graph's lock of each transaction that this thread has open in this store."""
        if not _lock_owners:
            return {}
        here = os.getpid(), threading.get_ident(), self._location_key()
        owners = _lock_owners.copy().items()
        return {session: each.lock for session, each in owners if (each.process, each.thread, each.store) == here}

    def not_a_store(self, why: str, advice: Advice | None = None) -> StoreError:
        """Return the error for a database that gstore did not make."""
        problem = f"{self.label!r} is not a gstore database ({why}), and was left untouched"
        return StoreError.of("not_a_store", problem, advice=advice)

    def replaced(self) -> StoreError:
        """Return the error for a store that was deleted, moved or replaced while it was open."""
        problem = f"the store {self.label!r} was deleted, moved or replaced while it was open"
        return StoreError.of("replaced", problem, advice=Advice("open it again"))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """Give a session that has no connection yet, and end it after the block."""
        session = self._new_session()
        with always(partial(self._end, session)):
            yield session

    def _outer_locks(self, session: Session) -> list[int]:
        """Return the keys of the graphs' locks that this thread holds in other transactions than the session's."""
        return [lock for outer, lock in self._own_locks().items() if outer is not session]

    def _check_identity(self, session: Session, revision_ref: RevisionRef | None) -> None:
        """Raise unless the session reads this very store, and the store has the revision `revision_ref`."""
        [row] = session.unchecked_rows(identity_check.identity_and_digest, identity_check.parameters(revision_ref))
        self._require_expected(SeenIdentity(*row), revision_ref, session)

    def _require_expected(
        self, seen: SeenIdentity | SeenHead, revision_ref: RevisionRef | None, session: Session | None
    ) -> None:
        """Raise unless the identity check saw this store's identity and the digest of `revision_ref`.

        `session` is the one that ran the check, if it is still connected.
        """
        if seen.identity != self.identity:
            self.cache.clear()
            raise self.replaced()
        if revision_ref is not None and seen.digest != revision_ref.digest:
            read = session.unchecked_rows if session else partial(self.read, None)
            states = read(identity_check.graph_state, {"graph": revision_ref.graph_id})
            raise identity_check.missing_revision_error(revision_ref, [state for (state,) in states])

    def _read_format_and_identity(self) -> None:
        """Read the format of the store that is there, and its identity if that format is the current one."""
        with self._session() as session:
            self._begin_reading(session)
            found = self._known_format(session)
            if found == migrate.CURRENT:
                self.identity, self.objects = self._identity_and_objects(session)
        self.format = found

    def _identity_and_objects(self, session: Session) -> tuple[str, ObjectStore | None]:
        """Read the store's identity, and its object store if it has one."""
        identities = session.rows(identity_check.identities)
        if len(identities) != 1:
            raise StoreError.of("damaged", f"the store {self.label!r} has lost its identity", advice=RESTORE)
        [(identity, weights)] = identities
        if not weights:
            return identity, None
        return identity, objects.object_store.ObjectStore(weights, identity, self._copy_key(session))

    def require_weights_at(self, location: str, found: ObjectStore | None) -> None:
        """Raise if `location` is given, and is not that of the object store which this store was found to have."""
        if location and (found is None or found.location != location):
            place = repr(found.location) if found else "its database"
            problem = f"the store {self.label!r} keeps its weights in {place}, which was chosen when it was made"
            advice = Advice("to move them, call its copy(new_store, weights=...)", "`gstore copy --weights` moves them")
            raise StoreError.of("exists", problem, advice=advice)

    def _known_format(self, session: Session) -> str | None:
        """Return the store's format, or None if the database is empty. Raise for the format of a later release."""
        found = self._stored_format(session)
        if found is not None and found not in migrate.FORMATS:
            problem = f"{self.label!r} has format {found!r}, which is newer than this gstore, and was left untouched"
            raise StoreError.of("newer_format", problem, advice=Advice("upgrade gstore"))
        return found

    @contextmanager
    def migrating(self, weights: str = "") -> Iterator[Session]:
        """Create the tables or migrate them to the current format, and commit that with what the block writes.

        A new store keeps its weights at the location `weights`, if that is given.
        """
        with self.transaction(UPGRADE) as session:
            found = self._known_format(session)  # another process may have been quicker
            if found is None and self.format is not None:
                raise self.replaced()
            if found != migrate.CURRENT:
                self._migrate(session, found)
            if found is None and weights:
                session.write(identity_check.set_weights, location=weights)
            _, session.objects = self._identity_and_objects(session)
            self.require_weights_at(weights, session.objects)
            if found is None and session.objects:
                session.objects.create()
                if self.options.file_mode == permissions.PRIVATE:
                    session.objects.make_private()
            yield session
        self._read_format_and_identity()

    def release_free_space(self) -> None:  # noqa: B027
        """Give space back to the system, after many rows were deleted."""

    @abstractmethod
    def explain(self, error: Exception) -> Error:
        """Return a driver's error in the user's terms."""

    @abstractmethod
    def query(self, sql: str, parameters: Parameters, timeout: float | None) -> QueryResult:
        """Run a user's SELECT in such a way that it cannot write."""

    @abstractmethod
    def _location_key(self) -> Hashable:
        """Return a key for where the store is, however its location was written."""

    def _copy_key(self, session: Session) -> str:
        """Return what tells this database from a copy that was made without gstore, and so has the same identity."""
        return ""

    @abstractmethod
    def _lock_key(self, graph: str) -> int:
        """Return the number of a graph's write lock."""

    @abstractmethod
    def _new_session(self) -> Session:
        """Return a session that has no connection yet."""

    @abstractmethod
    def _begin_reading(self, session: Session) -> None:
        """Connect a session, and begin a transaction that reads one state of the store."""

    @abstractmethod
    def _lock_graph(self, session: Session, key: int, writes_later: bool) -> SeenHead:
        """Connect a session, wait for a graph's write lock, and return what the identity check finds under it."""

    @abstractmethod
    def _begin_upgrade(self, session: Session) -> None:
        """Connect a session, wait for any other migration, and begin a transaction. There may be no tables yet."""

    @abstractmethod
    def _commit(self, session: Session) -> None:
        """Commit a session's transaction durably."""

    @abstractmethod
    def _end(self, session: Session) -> None:
        """Roll back what was not committed, and release the connection and the lock. It may be called twice."""

    @abstractmethod
    def _stored_format(self, session: Session) -> str | None:
        """Return the format that the database records, or None if it is empty. Raise if it is another program's."""

    @abstractmethod
    def _migrate(self, session: Session, found: str | None) -> None:
        """Run the migrations after the format `found`, or all of them for an empty database."""


class CheckedReads(NamedTuple):
    """A way to run single statements that raise unless the store still has a given revision."""

    database: Database
    revision_ref: RevisionRef

    @property
    def objects(self) -> ObjectStore | None:
        """The store's object store, if it has one."""
        return self.database.objects

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Run one statement together with the identity check, and return its rows."""
        return self.database.read(self.revision_ref, statement, parameters)
