"""Progress and warnings, which the library announces and never prints."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

from gstore.core.errors import Advice, Fault, GraphWarning

Listener = Callable[[str, int, int | None], None]
WAITING = "Waiting for another writer"
_SIZE_UNITS = ("bytes", "kB", "MB", "GB", "TB")

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_PACKAGE = str(Path(__file__).parent.parent) + os.sep


@contextmanager
def on_progress(listener: Listener) -> Iterator[None]:
    """Report the progress of long jobs inside the `with` block, by calling `listener(stage, done, total)`.

    `total` is None when it is not known.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: int = 0, total: int | None = None) -> None:
    """Tell the listener, if there is one, how far a job has come."""
    listener = _listener.get()
    if listener is not None:
        listener(stage, done, total)


def warning(
    kind: str, message: str, *nodes: str, function: str = "", advice: Advice | None = None, subject: str = ""
) -> Fault:
    """Return a fault with the severity "warning"."""
    return Fault(kind, message, nodes, function, severity="warning", advice=advice, subject=subject)


def warn(fault: Fault) -> None:
    """Issue a GraphWarning that points at the line of the user's code that called gstore."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and _is_ours(frame):
        frame = frame.f_back
        level += 1
    warnings.warn(GraphWarning(fault), stacklevel=level)


def _is_ours(frame: FrameType) -> bool:
    """Return whether a stack frame is gstore's, or that of contextlib running one of gstore's `with` blocks."""
    return frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") == "contextlib"


def printable(text: str) -> str:
    r"""Escape the characters that could garble a terminal.

    >>> print(printable("a\x1b[2Jb\n"))
    a\x1b[2Jb\n
    """
    if text.isprintable():
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    """Return a character as it is if it is printable, and otherwise as a backslash escape."""
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 node" or "1,200 nodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def size_text(count: float) -> str:
    """Return a number of bytes with three digits and a decimal unit.

    >>> size_text(999), size_text(1_234_567)
    ('999 bytes', '1.23 MB')
    """
    unit = 0
    while count >= 999.5 and unit < len(_SIZE_UNITS) - 1:
        count /= 1000
        unit += 1
    return f"{count:.3g} {_SIZE_UNITS[unit]}"
