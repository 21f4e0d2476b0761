"""Releasing resources reliably, even at Ctrl-C or across a fork."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

R = TypeVar("R")
T = TypeVar("T")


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


def call_and_release(resource: R, release: Callable[[R], object], work: Callable[..., T], *arguments: Any) -> T:
    """Return `work(resource, *arguments)`, and release the resource as surely as `always` would.

    This is for lookups, where entering a context would be much of the cost.
    """
    is_released = False
    try:
        try:
            return work(resource, *arguments)
        finally:
            release(resource)
            is_released = True
    finally:
        if not is_released:
            release(resource)


def on_fork(**hooks: Callable[[], object]) -> None:
    """Register the hooks of `os.register_at_fork`, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
