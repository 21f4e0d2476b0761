"""The pool of idle connections, and what becomes of all connections when the process forks.

A SQLite connection that crosses a fork can lose commits, even if the child never uses it. So a fork first waits for
other threads to hand theirs back, and closes them all.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from gstore.core.errors import StoreError
from gstore.core.system.cleanup import on_fork
from gstore.sql.session import Session

_FORK_WAIT_SECONDS = 5.0

_lock = threading.RLock()
_changed = threading.Condition(_lock)
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_forks_waiting = 0


def closed() -> StoreError:
    """Return the error for using a store that is closed."""
    return StoreError.of("closed", "the store is closed; graphs, views and nodes need it open")


class Pool:
    """The connections of one store, which sessions borrow and hand back."""

    def __init__(
        self,
        connect: Callable[[], Any],
        reset: Callable[[Any], bool],
        on_inherited: Callable[[list[Any]], None] = lambda connections: None,
    ) -> None:
        """Make an empty pool. `reset` ends a connection's transaction, and returns whether it can be used again.

        `on_inherited` is called in a forked child with the connections that were in use.
        """
        self._connect = connect
        self._reset = reset
        self._on_inherited = on_inherited
        self._idle: list[Any] = []
        self._borrowers: dict[Session, int] = {}  # the thread of each session that holds a connection
        self.is_closed = False
        weakref.finalize(self, _close_all, self._idle)
        with _lock:
            _pools.add(self)

    def lend(self, session: Session) -> bool:
        """Give a session a connection. Return whether that had been idle, in which case it may have gone stale."""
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
        """Take a session's connection back, and keep it for reuse unless it is broken or to be discarded.

        This does nothing for a session that holds no connection, or that a child inherited from its parent.
        """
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
        """Close the connections that no session is using."""
        with _lock:
            _close_all(self._idle)

    def close(self) -> None:
        """Close the idle connections and lend no more. Borrowed connections are closed when they come back."""
        self.is_closed = True
        self.close_idle()

    def threads(self) -> set[int]:
        """Return the ids of the threads that hold a connection."""
        return set(self._borrowers.values())

    def forget_borrowers(self) -> None:
        """Leave the connections that were in use to the parent process. Call it in a forked child."""
        if self._borrowers:
            self._on_inherited([session.connection for session in self._borrowers])
            self._borrowers.clear()


def _close_all(connections: list[Any]) -> None:
    """Close the connections, and empty their list."""
    while connections:
        connections.pop().close()


def _borrowing_threads() -> set[int]:
    """Return the ids of the threads that hold a connection of any pool."""
    return {thread for pool in _pools for thread in pool.threads()}


def _before_fork() -> None:
    """Stop lending, wait a while for other threads to hand their connections back, and close the idle ones."""
    global _forks_waiting
    _lock.acquire()
    _forks_waiting += 1
    _changed.wait_for(lambda: _borrowing_threads() <= {threading.get_ident()}, _FORK_WAIT_SECONDS)
    for pool in _pools:
        pool.close_idle()


def _after_fork_in_parent() -> None:
    """Let the threads that waited for the fork borrow connections again."""
    global _forks_waiting
    _forks_waiting -= 1
    _changed.notify_all()
    _lock.release()


def _after_fork_in_child() -> None:
    """Start afresh in a forked child, with new locks and no borrowed connections."""
    global _forks_waiting, _lock, _changed
    _forks_waiting = 0
    _lock = threading.RLock()
    _changed = threading.Condition(_lock)
    for pool in _pools:
        pool.forget_borrowers()


on_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
