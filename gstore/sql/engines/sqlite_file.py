"""A store in a SQLite file. "The log" here is SQLite's write-ahead log (WAL)."""

import errno
import os
import sqlite3
import stat
import time
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gstore.core.errors import Advice, Error, StoreError
from gstore.core.system import permissions, store_files
from gstore.core.system.cleanup import always
from gstore.sql import migrate
from gstore.sql.database import OpenOptions, no_store
from gstore.sql.engines import graph_locks, locks, open_log, store_file, wal_tokens
from gstore.sql.engines.pool import Pool
from gstore.sql.engines.sqlite import SqliteDatabase
from gstore.sql.engines.sqlite_file_session import MAPPED_BYTES, FileConnection, FileSession, is_stale, without_waiting
from gstore.sql.engines.store_file import Access, Stamp, StoreFile
from gstore.sql.identity_check import RevisionRef
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement

_PAGE_BYTES = 8192  # each page costs six system calls to write, which adds up for weights
_READ_ATTEMPTS = 20
_POLL_SECONDS = 0.01

_open_databases: "weakref.WeakValueDictionary[int, FileDatabase]" = weakref.WeakValueDictionary()  # by id
_unsafe_after_fork: set[Path] = set()


class FileDatabase(SqliteDatabase):
    """An open store in a SQLite file, which other processes may share."""

    def __init__(self, path: Path, options: OpenOptions) -> None:
        super().__init__(str(path), options)
        self.path = self._find_or_create(path)
        self._unregister = store_files.register(self.path, self)
        for reference in _open_databases.valuerefs():  # a copy, since other threads may be opening stores too
            other = reference()
            if other is not None and other.path == self.path:
                other.release_if_replaced()  # before its log can be taken for ours
        self._file = StoreFile(self.path)
        self._file.refuse_foreign_log()
        self._stamp_at_last_token: Stamp | None = None
        self._log_size = 0  # before the last commit
        self._pool = Pool(self._connect, FileConnection.reset, self._on_inherited)
        _open_databases[id(self)] = self

    def open(self) -> None:
        """Read the store's format and identity, and put a writable store in WAL mode if that needs no waiting."""
        super().open()
        if self.format == migrate.CURRENT and not self.options.readonly:
            with suppress(StoreError), self._session() as session:  # the first write tries again, and waits
                self._lend(session)
                if session.connection.access is Access.WRITE:
                    self._enable_wal(session, timeout=0)

    def close(self) -> None:
        """Move this store's commits from the log into the file if it can, and close the connections."""
        has_committed = self._stamp_at_last_token is not None
        with always(self._pool.close):
            if has_committed and not self._pool.is_closed:
                self._checkpoint_unless_busy()
        self._unregister()
        super().close()

    def is_writable(self) -> bool:
        """Return whether the store was opened for writing, and its permissions allow that."""
        return not self.options.readonly and self._file.is_writable()

    def back_up_to(self, target: sqlite3.Connection) -> None:
        """Copy the database as it is, page for page, into another."""
        with self._session() as session:
            self._lend(session)
            try:
                session.connection.backup(target)
            except sqlite3.Error as error:
                raise self.explain(error) from error

    def mode_for_copies(self) -> int:
        """Return the permissions for a copy, which is open to no more users than the store's file."""
        self._check_usable()
        return permissions.mode_for_copy(self.path)

    def restrict_permissions(self, mode: int) -> None:
        """Narrow the permissions of the file and its log to at most `mode`. A private file gets private weights."""
        if self.objects and mode == permissions.PRIVATE:
            self.objects.make_private()
        try:
            for path in filter(Path.exists, (self.path, self._file.log)):
                permissions.restrict(path, mode)
        except OSError as error:
            problem = f"{self.label!r} is open to more users than the store that is copied: {error.strerror}"
            raise StoreError.of("read_only", problem, advice=Advice("copy to a new file")) from None

    def _checkpoint_unless_busy(self) -> None:
        """Move the log's commits into the file, so that it is whole even while a reader keeps the log alive."""
        with suppress(StoreError), self._session() as session:
            self._lock_for_writing(session, timeout=0)  # a writer that is at work will do this when it closes
            session.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._file.remember_log()

    def release_if_replaced(self) -> bool:
        """Close the idle connections and clear the cache if the file was moved or replaced. Return whether it was."""
        if self._file.is_in_place():
            return False
        self._pool.close_idle()
        self.cache.clear()
        return True

    def release_free_space(self) -> None:
        """Shrink the file by its free pages, empty the log unless a reader is in it, and ignore any failure."""
        with suppress(StoreError, sqlite3.Error), self._session() as session:  # the pages are reused anyway
            self._lock_for_writing(session, self.options.timeout)
            session.connection.executescript("PRAGMA incremental_vacuum")
            with without_waiting(session):
                session.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._file.remember_log()

    def _find_or_create(self, given: Path) -> Path:
        """Return the file's real path, after creating the file if it is missing. Raise if it cannot be a database."""
        try:
            path = Path(os.path.realpath(given))
            try:
                status = path.stat()
            except FileNotFoundError:
                self._create(path)
                return path
        except (OSError, UnicodeEncodeError) as error:
            problem = getattr(error, "strerror", None) or error
            raise StoreError.of("unreachable", f"the store {self.label!r:.300} cannot be opened: {problem}") from None
        if stat.S_ISDIR(status.st_mode):
            raise self.not_a_store("it is a folder")
        if not stat.S_ISREG(status.st_mode) or status.st_size == 1:  # SQLite takes one byte for an empty database
            raise self.not_a_store("it is not a SQLite file")
        return path

    def _create(self, path: Path) -> None:
        """Create an empty file under the write lock, or raise if the options forbid that."""
        if not self.options.may_create:
            raise no_store(f"there is no store at {self.label!r}")
        write_lock = locks.WriteLock()
        with always(write_lock.close):
            write_lock.acquire(path, self.options.timeout)
            store_file.create(path, self.options.file_mode)

    def _location_key(self) -> Hashable:
        """Return the file's real path."""
        return self.path

    def _copy_key(self, session: Session) -> str:
        """Return the file's inode number, which stays when the file is renamed."""
        return str(self.path.stat().st_ino)

    def _check_usable(self) -> None:
        """Raise if a fork has made the file unsafe in this process, or if the file was moved or replaced."""
        if _unsafe_after_fork and self.path in _unsafe_after_fork:  # hashing a path would slow every read
            problem = "this process was forked during a mutation or a long read, and SQLite could lose its commits"
            advice = Advice("start workers outside such blocks, or with the 'spawn' method")
            raise StoreError.of("forked", problem, advice=advice)
        if not self._pool.is_closed and self.release_if_replaced():
            raise self.replaced()

    def _on_inherited(self, connections: list[Any]) -> None:
        """Mark the file as unsafe in a forked child, and keep the parent's connections from ever being closed there."""
        import ctypes  # noqa: PLC0415  (only a forked child needs it)

        _unsafe_after_fork.add(self.path)
        for connection in connections:  # even closing one, as Python would on exit, harms the parent's transaction
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))

    def _connect(self) -> FileConnection:
        """Open a connection with the best access that the file's permissions allow."""
        # While we hold the log, no writer can delete it. If one did, SQLite would make another that belongs to us.
        with locks.locking_file(self._file.log, shared=True):
            stamp = self._file.stamp()
            access = self._file.access(readonly=self.options.readonly)
            connection = self._open(f"{self.path.as_uri()}?{access.value}", FileConnection)
        connection.file = self._file
        connection.access = access
        connection.stamp = stamp
        connection.changes_without_log = self._file.changes_without_log
        if access is not Access.READ_FROZEN:  # a writer may shorten that file, and reading a map of it would crash
            connection.execute(f"PRAGMA mmap_size = {MAPPED_BYTES}")
            connection.log_inode = self._file.log_inode()
            self._file.remember_log()
        return connection

    def _new_session(self) -> Session:
        """Return a session that has no connection and no lock yet."""
        return FileSession(self)

    def _lend(self, session: Session) -> None:
        """Give a session a connection from the pool, and discard idle ones that are outdated."""
        self._check_usable()
        while self._pool.lend(session) and self._is_outdated(session.connection):
            self._pool.take_back(session, discard=True)

    def _is_outdated(self, connection: FileConnection) -> bool:
        """Return whether an idle connection must be made anew, since the file or the way to open it has changed."""
        if connection.changes_without_log != self._file.changes_without_log:
            return True
        if connection.access is Access.WRITE:
            return False
        return connection.is_stale() or connection.access != self._file.access(readonly=self.options.readonly)

    def _end(self, session: Session) -> None:
        """Hand the connection back to the pool, which releases its locks."""
        self._pool.take_back(session)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """Give a session, and raise after the block if it read a file as frozen that was written meanwhile.

        Neither a result nor an error of such a read can be trusted.
        """
        session = self._new_session()
        with always(lambda: self._end(session)):
            try:
                yield session
            except Error:
                if not is_stale(session):
                    raise
            if is_stale(session):
                raise self._written_during_read()

    def _written_during_read(self) -> StoreError:
        """Return the error for a file that was written while it was read as frozen."""
        problem = (
            f"the store {self.label!r} was written during this read,"
            " and without permission to write to it there is no holding on to one state"
        )
        return StoreError.of("busy", problem, advice=Advice("try again"))

    def _read_in_session(
        self,
        session: Session,
        revision_ref: RevisionRef | None,
        statement: Statement | None,
        parameters: Mapping[str, Any],
    ) -> list[Row]:
        """Run one statement, and repeat it, whatever came of it, if a file that was read as frozen has been written."""
        for _ in range(_READ_ATTEMPTS):
            try:
                rows = super()._read_in_session(session, revision_ref, statement, parameters)
                if not is_stale(session):
                    return rows
            except Error:
                if not is_stale(session):
                    raise
            self._pool.take_back(session, discard=True)
        raise self._written_during_read()

    def _begin_reading(self, session: Session) -> None:
        """Connect a session, and begin a transaction that takes no write lock."""
        self._lend(session)
        session.execute("BEGIN")

    def _require_writable(self) -> None:
        """Raise if the file cannot be written. Call it before making a lock file, which could stop the file's owner."""
        if not self._file.is_writable():
            self._check_usable()
            problem = f"the store {self.label!r} cannot be written"
            advice = Advice("check the permissions of the file and its folder")
            raise StoreError.of("read_only", problem, advice=advice)

    def _cannot_lock(self, error: OSError) -> StoreError:
        """Return the error for a file that could not be opened or locked."""
        kind = "full" if error.errno == errno.ENOSPC else "read_only"
        problem = f"the store {self.label!r} cannot be locked for writing: {error.strerror}"
        return StoreError.of(kind, f"{problem}: {error.filename!r}")

    def _lock_for_writing(self, session: Session, timeout: float) -> None:
        """Connect the session unless it is, and wait for the file's write lock. Raise if it cannot be written."""
        if session.connection is None:
            self._require_writable()
            self._lend(session)
        session.locks_store = True
        try:
            session.connection.write_lock.acquire(self.path, timeout)
        except OSError as error:
            raise self._cannot_lock(error) from None
        self._check_usable()

    def _wait_for_graph(self, session: Session, key: int, timeout: float) -> None:
        """Connect a session, and wait for a graph's lock. On a system that has none, lock the whole store instead."""
        if not graph_locks.HAS_RANGE_LOCKS:
            self._lock_store(session)
            return
        self._require_writable()
        self._lend(session)  # first, since a connection keeps the log in place, and the lock is on the log
        lock = session.connection.graph_lock
        if lock.log is None:
            self._open_graph_lock(session)
        if not lock.try_to_acquire(key):
            lock.wait(key, self._outer_locks(session), timeout)
            self._check_usable()

    def _open_graph_lock(self, session: Session) -> None:
        """Open the log for the locks of graphs. Raise if it is not the one that the session's connection has."""
        self._open_log(session)
        connection = session.connection
        try:
            connection.graph_lock.open(self._file.log_name, connection.log_inode)
        except FileNotFoundError:
            self._file.check_log(connection.log_inode)  # so that every handle knows
            raise self.replaced() from None
        except OSError as error:
            raise self._cannot_lock(error) from None

    def _begin_upgrade(self, session: Session) -> None:
        """Take the file's write lock, and begin a transaction that changes the format."""
        assert isinstance(session, FileSession)
        session.is_upgrade = True
        self._lock_store(session)

    def _lock_store(self, session: Session) -> None:
        """Take the file's write lock, and begin a writing transaction."""
        self._lock_for_writing(session, self.options.timeout)
        self._open_log(session)
        session.execute("BEGIN IMMEDIATE")

    def _open_log(self, session: Session) -> None:
        """Make sure that the file is in WAL mode, and that the session's connection has its log open."""
        if session.connection.log_inode is None:
            self._enable_wal(session, timeout=self.options.timeout)
            session.execute("PRAGMA schema_version")  # the first read opens the log
            session.connection.log_inode = self._file.log_inode()

    def _enable_wal(self, session: Session, timeout: float) -> None:
        """Put the file in WAL mode, in which readers run beside a writer. Raise if it stays busy for `timeout` seconds.

        A new file is not in that mode, nor is a copy by VACUUM INTO.
        """
        if session.connection.log_inode is not None:
            return
        deadline = time.monotonic() + timeout
        with without_waiting(session):  # the switch to WAL does not always obey SQLite's timeout, so wait here
            while not self._try_to_enable_wal(session):
                if time.monotonic() >= deadline:
                    raise locks.busy(self.options.timeout)
                time.sleep(_POLL_SECONDS)

    def _try_to_enable_wal(self, session: Session) -> bool:
        """Try once to put the file in WAL mode, and return False if it is busy."""
        try:
            if self.format is None:  # these settings take effect only in an empty file
                session.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                session.execute("PRAGMA auto_vacuum = INCREMENTAL")
            session.execute("PRAGMA journal_mode = WAL")
        except StoreError as error:
            if error.kind != "busy":
                raise
            return False
        return True

    def _commit(self, session: Session) -> None:
        """Commit, with a new token for the log if one is due. Raise if the file or its log was replaced."""
        assert isinstance(session, FileSession)
        if not session.connection.is_in_place():
            raise self.replaced()
        if not session.locks_store:  # it never began to write
            return
        stamp = self._file.last_seen
        may_restart_log = stamp != self._stamp_at_last_token  # only the first commit after a checkpoint can
        # A migration logs the database header anyway, with the token that it has.
        needs_token = self._makes_the_store(session) if session.is_upgrade else session.rows_written > 0
        writes_token = may_restart_log and needs_token
        if writes_token:
            self._write_next_token(session)
        if log := session.connection.graph_lock.log:
            self._log_size = open_log.grow_ahead(log, self._log_size)
        session.execute("COMMIT")
        if writes_token:
            self._stamp_at_last_token = stamp
        if session.is_upgrade:  # puts the identity in the file itself, where StoreFile looks for it
            session.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._file.remember_log()
        if not session.connection.is_in_place():
            problem = f"the store {self.label!r} was deleted, moved or replaced during the commit"
            advice = Advice("open it again, and read the log before trying again")
            raise StoreError.of("unknown_outcome", problem, advice=advice)

    def _makes_the_store(self, session: Session) -> bool:
        """Return whether this transaction is the store's first. Of several that saw an empty file, only one is."""
        [(token,)] = session.execute("PRAGMA user_version")
        return self.format is None and token == 0

    def _write_next_token(self, session: Session) -> None:
        """Tie the log to the file, as `wal_tokens` explains. A new store starts from a random token."""
        [(token,)] = session.execute("PRAGMA user_version")
        seed = os.urandom(16).hex() if self.format is None else self.identity
        session.execute(f"PRAGMA user_version = {wal_tokens.next_token(token, seed)}")
