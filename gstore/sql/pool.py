"""Idle connections, and what becomes of all connections when the process forks.

A SQLite connection that crosses a fork can lose commits, even if the child never uses it. So a fork first waits
for other threads to hand theirs back, and closes them all.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from gstore.errors import StoreError

_FORK_PATIENCE_SECONDS = 5.0

_lock = threading.RLock()
_changed = threading.Condition(_lock)
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_forks_waiting = 0


class Pool:
    def __init__(self, connect: Callable[[], Any], on_inherited: Callable[[list[Any]], None]) -> None:
        """`on_inherited` is called in a forked child with the connections that were in use."""
        self._connect, self._on_inherited = connect, on_inherited
        self._idle: list[Any] = []
        self._lent: dict[object, int] = {}  # the thread that has each connection
        self._closed = False
        with _lock:
            _pools.add(self)

    def take(self) -> Any:
        with _lock:
            if _forks_waiting and threading.get_ident() not in _borrowers():
                _changed.wait_for(lambda: not _forks_waiting)
            if self._closed:
                raise StoreError.of("closed", "the store is closed; graphs, views and nodes need it open")
            ticket = self._idle.pop() if self._idle else object()
            self._lent[ticket] = threading.get_ident()
        if type(ticket) is not object:
            return ticket
        try:
            connection = self._connect()  # outside the lock, since a server may be slow to answer
            self._lent[connection] = threading.get_ident()
        finally:
            self.give(ticket, reusable=None)
        return connection

    def owns(self, connection: Any) -> bool:
        """False in a child for what its parent had borrowed."""
        return connection in self._lent

    def give(self, connection: Any, reusable: bool | None = True) -> None:
        """Hand a connection back. One that is not `reusable` is closed; None means there is nothing to close."""
        with _lock:
            if self._lent.pop(connection, None) is None:  # the parent's, from before a fork
                return
            if reusable and not self._closed:
                self._idle.append(connection)
            elif reusable is not None:
                connection.close()
            if _forks_waiting:
                _changed.notify_all()

    def close_idle(self) -> None:
        with _lock:
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        self.close_idle()

    def __del__(self) -> None:
        for connection in self._idle:
            connection.close()


def _borrowers() -> set[int]:
    return {thread for pool in _pools for thread in list(pool._lent.values())}


def _before_fork() -> None:
    global _forks_waiting
    _lock.acquire()
    _forks_waiting += 1
    _changed.wait_for(lambda: _borrowers() <= {threading.get_ident()}, _FORK_PATIENCE_SECONDS)
    for pool in _pools:
        pool.close_idle()


def _after_fork_in_parent() -> None:
    global _forks_waiting
    _forks_waiting -= 1
    _changed.notify_all()
    _lock.release()


def _after_fork_in_child() -> None:
    global _forks_waiting, _lock, _changed
    _forks_waiting, _lock = 0, threading.RLock()
    _changed = threading.Condition(_lock)
    for pool in _pools:
        if pool._lent:
            pool._on_inherited(list(pool._lent))
            pool._lent.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
