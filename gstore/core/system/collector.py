"""Keeping Python's garbage collector from rescanning millions of rows that hold no cycles."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from gstore.core.system.cleanup import always, on_fork

_RARE_THRESHOLD = 1_000_000  # new containers between two collections

_pauses: set[object] = set()


def collector_paused() -> AbstractContextManager[None]:
    """Turn the garbage collector off for the block.

    Only a caller that finds it on turns it off, and that caller always turns it on again. So no race can leave it off.
    """
    return _pause() if gc.isenabled() else nullcontext()


@contextmanager
def _pause() -> Iterator[None]:
    """Turn the garbage collector off for the block, and on afterwards."""
    pause = object()

    def resume() -> None:
        """Turn the collector on, and forget this pause."""
        gc.enable()
        _pauses.discard(pause)

    with always(resume):
        _pauses.add(pause)
        gc.disable()
        yield


class RareCollections:
    """Makes the garbage collector run rarely, while a user's own code may be running. It still frees their cycles."""

    def __init__(self) -> None:
        self._usual: int | None = None

    def begin(self) -> None:
        """Raise the collector's threshold, unless it is high already or the collector is off."""
        threshold, *_ = gc.get_threshold()
        if 0 < threshold < _RARE_THRESHOLD:
            self._usual = threshold
            gc.set_threshold(_RARE_THRESHOLD)

    def end(self) -> None:
        """Put back the threshold, if `begin` has raised it."""
        if self._usual is not None:
            gc.set_threshold(self._usual)
            self._usual = None


def _resume_in_child() -> None:
    """Turn a paused collector on after a fork, since the thread that would have done so is not in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


on_fork(after_in_child=_resume_in_child)
