"""Setting Python's garbage collector for a process that runs one command."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL_THRESHOLDS = gc.get_threshold()
_RARE_THRESHOLDS = (1_000_000, 2, 2)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Collect garbage only after very many allocations, and not at all in the exit that follows the block.

    Most objects of a command live until it ends, and scanning them again and again takes a fifth of its time.
    """
    gc.set_threshold(*_RARE_THRESHOLDS)
    try:
        yield
    finally:
        gc.freeze()


def collect_as_usual() -> None:
    """Go back to Python's own thresholds, for a command that runs until it is stopped."""
    gc.set_threshold(*_USUAL_THRESHOLDS)
