"""Progress and warnings, which the library announces and never prints."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from gstore.errors import Advice, Fault, GraphWarning

Listener = Callable[[str, int, int | None], None]
WAITING = "Waiting for another writer"

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_PACKAGE = str(Path(__file__).parent) + os.sep


@contextmanager
def on_progress(listener: Listener) -> Iterator[None]:
    """Inside the block, long jobs call `listener(stage, done, total)`. `total` is None when unknown."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: int = 0, total: int | None = None) -> None:
    if listener := _listener.get():
        listener(stage, done, total)


def warning(
    kind: str, message: str, *nodes: str, function: str = "", advice: Advice | None = None, subject: str = ""
) -> Fault:
    return Fault(kind, message, nodes, function, "warning", advice, subject)


def warn(fault: Fault) -> None:
    """Issue a GraphWarning that points at the caller's line, not at ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals["__name__"] == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(GraphWarning(fault), stacklevel=level)


def printable(text: str) -> str:
    r"""Text that cannot garble a terminal.

    >>> print(printable("a\x1b[2Jb\n"))
    a\x1b[2Jb\n
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
