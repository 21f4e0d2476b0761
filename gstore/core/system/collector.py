"""Keeping Python's garbage collector from rescanning millions of rows that hold no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from gstore.core.system.cleanup import always, on_fork

_pauses: set[object] = set()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn the garbage collector off for the block.

    Only a caller that finds it on turns it off, and that caller always turns it on again. So no race can leave it off.
    """
    if not gc.isenabled():
        yield
        return
    pause = object()

    def resume() -> None:
        """Turn the collector on, and forget this pause."""
        gc.enable()
        _pauses.discard(pause)

    with always(resume):
        _pauses.add(pause)
        gc.disable()
        yield


def _resume_in_child() -> None:
    """Turn a paused collector on after a fork, since the thread that would have done so is not in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


on_fork(after_in_child=_resume_in_child)
