"""A store in a SQLite file."""

import errno
import os
import sqlite3
import stat
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gstore.core.errors import Advice, Error, StoreError
from gstore.core.system import permissions, store_files
from gstore.core.system.cleanup import always
from gstore.sql import migrate
from gstore.sql.database import UPGRADE, OpenOptions, no_store
from gstore.sql.engines import locks, store_file, wal_tokens
from gstore.sql.engines.pool import Pool
from gstore.sql.engines.sqlite import SqliteDatabase, SqliteSession, roll_back
from gstore.sql.engines.store_file import Access, Inode, Stamp, StoreFile
from gstore.sql.identity_check import RevisionRef
from gstore.sql.session import Row, Session
from gstore.sql.statements import Statement, StreamingStatement

_PAGE_BYTES = 8192  # each page costs six system calls to write, which adds up for weights
_MAPPED_BYTES = 2_147_418_112  # for reads; it spares a copy, and the system reads ahead
_READ_ATTEMPTS = 20
_POLL_SECONDS = 0.01

_open_databases: "weakref.WeakSet[FileDatabase]" = weakref.WeakSet()
_unsafe_after_fork: set[Path] = set()


class _Connection(sqlite3.Connection):
    file: StoreFile | None = None
    access = Access.WRITE
    stamp: Stamp | None = None  # of the file, before it was opened
    log_inode: Inode | None = None  # None unless it is in WAL mode
    changes_without_log = 0  # of the file, when it was opened

    def is_overtaken(self) -> bool:
        """Whether a writer has changed the file under a connection that takes it to be frozen."""
        return self.access is Access.READ_FROZEN and self.file is not None and self.file.stamp() != self.stamp

    def close(self) -> None:
        if self.file is None or self.access is not Access.WRITE:
            super().close()
            return
        if not self.file.is_in_place():
            self.file.part_with_log(self, self.log_inode)
        with locks.holding(self.file.log, shared=False):  # the last to close deletes the log; see _connect
            super().close()


class _FileSession(SqliteSession):
    def __init__(self, explain: Callable[[Exception], Error]) -> None:
        super().__init__(explain)
        self.turn = locks.Turn()
        self.is_upgrade = False

    def rows(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        rows = super().rows(statement, **parameters)
        _unmap_after(statement, self)
        return rows


def _unmap_after(statement: Statement | None, session: Session) -> None:
    """Each page that was read through the map counts as the process's memory, until the map is made anew."""
    if isinstance(statement, StreamingStatement) and session.connection.access is not Access.READ_FROZEN:
        session.execute("PRAGMA mmap_size = 0")
        session.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")


def _is_overtaken(session: Session) -> bool:
    return session.connection is not None and session.connection.is_overtaken()


class FileDatabase(SqliteDatabase):
    def __init__(self, path: Path, options: OpenOptions) -> None:
        super().__init__(str(path), options)
        self.path = self._find_or_create(path)
        self._unregister = store_files.register(self.path, self)
        for other in list(_open_databases):
            if other.path == self.path:
                other.let_go_if_replaced()  # before its log can be taken for ours
        self._file = StoreFile(self.path)
        self._file.refuse_foreign_log()
        self._stamp_at_last_token: Stamp | None = None
        self._pool = Pool(self._connect, roll_back, self._on_inherited)
        _open_databases.add(self)

    def open(self) -> None:
        super().open()
        if self.format == migrate.CURRENT and not self.options.readonly:
            with suppress(StoreError), self._session() as session:  # the first write tries again, and waits
                self._lend(session)
                if session.connection.access is Access.WRITE:
                    self._use_log(session, patience=0)

    def close(self) -> None:
        has_committed = self._stamp_at_last_token is not None
        with always(self._pool.close):
            if has_committed and not self._pool.is_closed:
                self._checkpoint_unless_busy()
        self._unregister()
        super().close()

    def is_writable(self) -> bool:
        """Return whether the store was opened for writing, and its permissions allow that."""
        return not self.options.readonly and self._file.access(readonly=False) is Access.WRITE

    def back_up_to(self, target: sqlite3.Connection) -> None:
        """Copy the database as it is, page for page, into another."""
        with self._session() as session:
            self._lend(session)
            try:
                session.connection.backup(target)
            except sqlite3.Error as error:
                raise self.explain(error) from error

    def mode_for_copies(self) -> int:
        self._check_usable()
        return permissions.mode_for_copy(self.path)

    def restrict_permissions(self, mode: int) -> None:
        try:
            for path in filter(Path.exists, (self.path, self._file.log)):
                permissions.restrict(path, mode)
        except OSError as error:
            problem = f"{self.label!r} is open to more users than the store that is copied: {error.strerror}"
            raise StoreError.of("read_only", problem, advice=Advice("copy to a new file")) from None

    def _checkpoint_unless_busy(self) -> None:
        """Move the log's commits into the file, so that it is whole even while a reader keeps the log alive."""
        with suppress(StoreError), self._session() as session:
            self._take_turn(session, timeout=0)  # a writer that is at work will do this when it closes
            session.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._file.note_log()

    def let_go_if_replaced(self) -> bool:
        if self._file.is_in_place():
            return False
        self._pool.close_idle()
        self.cache.clear()
        return True

    def release_free_space(self) -> None:
        with suppress(StoreError, sqlite3.Error), self._session() as session:  # the pages are reused anyway
            self._take_turn(session, self.options.timeout)
            session.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
            self._file.note_log()

    def _find_or_create(self, given: Path) -> Path:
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
        if not self.options.may_create:
            raise no_store(f"there is no store at {self.label!r}")
        turn = locks.Turn()
        with always(turn.release):
            turn.take(path, self.options.timeout)
            store_file.create(path, self.options.file_mode)

    def _place(self) -> Hashable:
        return self.path

    def _check_usable(self) -> None:
        if _unsafe_after_fork and self.path in _unsafe_after_fork:  # hashing a path would slow every read
            problem = "this process was forked during a mutation or a long read, and SQLite could lose its commits"
            advice = Advice("start workers outside such blocks, or with the 'spawn' method")
            raise StoreError.of("forked", problem, advice=advice)
        if not self._pool.is_closed and self.let_go_if_replaced():
            raise self.replaced()

    def _on_inherited(self, connections: list[Any]) -> None:
        import ctypes  # noqa: PLC0415  (only a forked child needs it)

        _unsafe_after_fork.add(self.path)
        for connection in connections:  # even closing one, as Python would on exit, harms the parent's transaction
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))

    def _connect(self) -> _Connection:
        # While we hold the log, no writer can delete it. If one did, SQLite would make another that belongs to us.
        with locks.holding(self._file.log, shared=True):
            stamp = self._file.stamp()
            access = self._file.access(readonly=self.options.readonly)
            connection = self._open(f"{self.path.as_uri()}?{access.value}", _Connection)
        connection.file = self._file
        connection.access = access
        connection.stamp = stamp
        connection.changes_without_log = self._file.changes_without_log
        if access is not Access.READ_FROZEN:  # a writer may shorten that file, and reading a map of it would crash
            connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")
            connection.log_inode = self._file.log_inode()
            self._file.note_log()
        return connection

    def _new_session(self) -> Session:
        return _FileSession(self.explain)

    def _lend(self, session: Session) -> None:
        self._check_usable()
        while self._pool.lend(session) and self._is_outdated(session.connection):
            self._pool.take_back(session, discard=True)

    def _is_outdated(self, connection: _Connection) -> bool:
        """Return whether an idle connection must be made anew, since the file or the way to open it has changed."""
        if connection.changes_without_log != self._file.changes_without_log:
            return True
        if connection.access is Access.WRITE:
            return False
        return connection.is_overtaken() or connection.access != self._file.access(readonly=self.options.readonly)

    def _end(self, session: Session) -> None:
        assert isinstance(session, _FileSession)
        self._pool.take_back(session)
        session.turn.release()

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """Whatever came of reading a frozen file counts only if the file did stay as it was."""
        session = self._new_session()
        with always(lambda: self._end(session)):
            try:
                yield session
            except Error:
                if not _is_overtaken(session):
                    raise
            if _is_overtaken(session):
                raise self._overtaken()

    def _overtaken(self) -> StoreError:
        problem = (
            f"the store {self.label!r} was written during this read,"
            " and without permission to write to it there is no holding on to one state"
        )
        return StoreError.of("busy", problem, advice=Advice("try again"))

    def _read_on(
        self,
        session: Session,
        revision_ref: RevisionRef | None,
        statement: Statement | None,
        parameters: Mapping[str, Any],
    ) -> list[Row]:
        """A read of a frozen file, whatever came of it, is repeated if a writer overtook it."""
        for _ in range(_READ_ATTEMPTS):
            try:
                rows = super()._read_on(session, revision_ref, statement, parameters)
                _unmap_after(statement, session)
                if not _is_overtaken(session):
                    return rows
            except Error:
                if not _is_overtaken(session):
                    raise
            self._pool.take_back(session, discard=True)
        raise self._overtaken()

    def _begin_reading(self, session: Session) -> None:
        self._lend(session)
        session.execute("BEGIN")

    def _take_turn(self, session: Session, timeout: float) -> None:
        assert isinstance(session, _FileSession)
        self._check_usable()
        if self._file.access(readonly=False) is not Access.WRITE:  # before we leave lock files of our own there
            problem = f"the store {self.label!r} cannot be written"
            advice = Advice("check the permissions of the file and its folder")
            raise StoreError.of("read_only", problem, advice=advice)
        try:
            session.turn.take(self.path, timeout)
        except OSError as error:
            kind = "full" if error.errno == errno.ENOSPC else "read_only"
            problem = f"the store {self.label!r} cannot be locked for writing: {error.strerror}"
            raise StoreError.of(kind, f"{problem}: {error.filename!r}") from None
        self._lend(session)

    def _begin_writing(self, session: Session, graph: str) -> None:
        assert isinstance(session, _FileSession)
        session.is_upgrade = graph == UPGRADE
        self._take_turn(session, self.options.timeout)
        self._use_log(session, patience=self.options.timeout)
        session.execute("BEGIN IMMEDIATE")
        if session.connection.log_inode is None:
            session.connection.log_inode = self._file.log_inode()

    def _use_log(self, session: Session, patience: float) -> None:
        """WAL lets readers run beside a writer. A new file is not in that mode, nor is a copy by VACUUM INTO."""
        if session.connection.log_inode is not None:
            return
        deadline = time.monotonic() + patience
        [(busy_timeout,)] = session.execute("PRAGMA busy_timeout")
        with always(lambda: session.execute(f"PRAGMA busy_timeout = {busy_timeout}")):
            session.execute("PRAGMA busy_timeout = 0")  # the switch heeds it only at times, so we do the waiting
            while not self._try_to_use_log(session):
                if time.monotonic() >= deadline:
                    raise locks.busy(self.options.timeout)
                time.sleep(_POLL_SECONDS)

    def _try_to_use_log(self, session: Session) -> bool:
        try:
            if self.format is None:  # only an empty file can take these up
                session.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                session.execute("PRAGMA auto_vacuum = INCREMENTAL")
            session.execute("PRAGMA journal_mode = WAL")
        except StoreError as error:
            if error.kind != "busy":
                raise
            return False
        return True

    def _commit(self, session: Session) -> None:
        assert isinstance(session, _FileSession)
        log_inode = session.connection.log_inode
        if not self._file.check_log(log_inode):
            raise self.replaced()
        stamp = self._file.last_seen
        may_restart_log = stamp != self._stamp_at_last_token  # only the first commit after a checkpoint can
        # A migration logs the database header anyway, with the token that it has.
        needs_token = self.format is None if session.is_upgrade else session.rows_written > 0
        writes_token = may_restart_log and needs_token
        if writes_token:
            self._write_next_token(session)
        session.execute("COMMIT")
        if writes_token:
            self._stamp_at_last_token = stamp
        if session.is_upgrade:  # puts the identity in the file itself, where StoreFile looks for it
            session.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._file.note_log()
        if not self._file.check_log(log_inode):
            problem = f"the store {self.label!r} was deleted, moved or replaced during the commit"
            advice = Advice("open it again, and read the log before trying again")
            raise StoreError.of("unknown_outcome", problem, advice=advice)

    def _write_next_token(self, session: Session) -> None:
        """Tie the log to the file, as `wal_tokens` explains. A new store starts from a random token."""
        [(token,)] = session.execute("PRAGMA user_version")
        seed = os.urandom(16).hex() if self.format is None else self.identity
        session.execute(f"PRAGMA user_version = {wal_tokens.next_token(token, seed)}")
