"""Idle connections, and what becomes of all connections when the process forks.

A SQLite connection that crosses a fork can lose commits, even if the child never uses it. So a fork first waits
for other threads to hand theirs back, and closes them all.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from gstore.core.errors import StoreError
from gstore.core.system.cleanup import on_fork
from gstore.sql.session import Session

_FORK_PATIENCE_SECONDS = 5.0

_lock = threading.RLock()
_changed = threading.Condition(_lock)
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_forks_waiting = 0


def closed() -> StoreError:
    return StoreError.of("closed", "the store is closed; graphs, views and nodes need it open")


class Pool:
    def __init__(
        self,
        connect: Callable[[], Any],
        reset: Callable[[Any], bool],
        on_inherited: Callable[[list[Any]], None] = lambda connections: None,
    ) -> None:
        """`reset` ends a connection's transaction, and says whether it can be used again.

        `on_inherited` is called in a forked child with the connections that were in use.
        """
        self._connect = connect
        self._reset = reset
        self._on_inherited = on_inherited
        self._idle: list[Any] = []
        self._borrowers: dict[Session, int] = {}  # the thread of each
        self.is_closed = False
        weakref.finalize(self, _close_all, self._idle)
        with _lock:
            _pools.add(self)

    def lend(self, session: Session) -> bool:
        """Give a session a connection. Returns whether that had been idle, in which case it may have gone stale."""
        thread = threading.get_ident()
        with _lock:
            if _forks_waiting and thread not in _borrowing_threads():
                _changed.wait_for(lambda: not _forks_waiting)
            if self.is_closed:
                raise closed()
            self._borrowers[session] = thread
            if self._idle:
                session.connection = self._idle.pop()
                return True
        session.connection = self._connect()  # outside the lock, since a server may be slow to answer
        return False

    def take_back(self, session: Session, *, discard: bool = False) -> None:
        """This does nothing for a session that holds no connection, or that a child inherited from its parent."""
        if session not in self._borrowers:
            return
        connection = session.connection
        is_reusable = connection is not None and self._reset(connection) and not discard
        with _lock:
            if is_reusable and not self.is_closed:
                session.connection = None
                self._idle.append(connection)
            elif connection is not None:
                connection.close()
                session.connection = None
            del self._borrowers[session]
            if _forks_waiting:
                _changed.notify_all()

    def close_idle(self) -> None:
        with _lock:
            _close_all(self._idle)

    def close(self) -> None:
        self.is_closed = True
        self.close_idle()

    def threads(self) -> set[int]:
        """The threads that hold a connection."""
        return set(self._borrowers.values())

    def forget_borrowers(self) -> None:
        """In a forked child, leave the connections that were in use to the parent."""
        if self._borrowers:
            self._on_inherited([session.connection for session in self._borrowers])
            self._borrowers.clear()


def _close_all(connections: list[Any]) -> None:
    while connections:
        connections.pop().close()


def _borrowing_threads() -> set[int]:
    return {thread for pool in _pools for thread in pool.threads()}


def _before_fork() -> None:
    global _forks_waiting
    _lock.acquire()
    _forks_waiting += 1
    _changed.wait_for(lambda: _borrowing_threads() <= {threading.get_ident()}, _FORK_PATIENCE_SECONDS)
    for pool in _pools:
        pool.close_idle()


def _after_fork_in_parent() -> None:
    global _forks_waiting
    _forks_waiting -= 1
    _changed.notify_all()
    _lock.release()


def _after_fork_in_child() -> None:
    global _forks_waiting, _lock, _changed
    _forks_waiting = 0
    _lock = threading.RLock()
    _changed = threading.Condition(_lock)
    for pool in _pools:
        pool.forget_borrowers()


on_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
