"""Letting go of things at Ctrl-C and at a fork."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def always(release: Callable[[], object]) -> Iterator[None]:
    """Call `release` when the block ends, even if Ctrl-C interrupts the call itself.

    Acquire inside the block. `release` must do no harm when nothing was acquired, or when it is called again.
    """
    is_released = False
    try:
        try:
            yield
        finally:
            release()
            is_released = True
    finally:
        if not is_released:
            release()


def on_fork(**hooks: Callable[[], object]) -> None:
    """Register the hooks of `os.register_at_fork`, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
