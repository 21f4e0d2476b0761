"""Showing progress and warnings on standard error."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import click

import gstore
from gstore.core.reporting import WAITING, printable

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0  # a quick job shows no bar


class _Stage(NamedTuple):
    """The stage of work that was last announced, and how far it has got."""

    name: str = "Working"
    done: int = 0
    total: int | None = None


class Feedback:
    """The display of the progress and warnings that the library announces while a command runs.

    A timer brings up the progress bar, so a job that announces nothing gets one too.
    """

    def __init__(self) -> None:
        self._said_waiting = False
        self._stage = _Stage()
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None  # from the start of some work until the next clear()
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        self._schedule_bar()
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Take the bar off the screen before anything else is printed. It stays off until progress is announced."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._bar:
                self._bar.stop()
            self._timer = None
            self._bar = None

    def _print_line(self, text: str) -> None:
        """Print a line to standard error in the middle of the work, after which the bar may come back."""
        was_working = self._timer is not None
        self.clear()
        click.echo(printable(text), err=True)
        if was_working:
            self._schedule_bar()

    def warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        """Print a warning, in place of `warnings.showwarning`."""
        text = message.fault.text(for_command=True) if isinstance(message, gstore.GraphWarning) else str(message)
        self._print_line(f"warning: {text}")

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """Show a stage's progress in the bar, or say that the command is waiting for another writer."""
        if stage == WAITING:
            self._say_waiting()
            return
        with self._lock:
            self._stage = _Stage(printable(stage), done, total)
            if self._bar:
                _show_stage(self._bar, self._stage)
        self._schedule_bar()

    def _say_waiting(self) -> None:
        """Say that the command is waiting for another writer, but only the first time."""
        if not self._said_waiting:
            self._print_line(f"{WAITING}...")
            self._said_waiting = True

    def _schedule_bar(self) -> None:
        """Start the timer that brings up the bar, if standard error is a terminal and there is no timer yet."""
        if self._timer is None and sys.stderr.isatty():
            self._timer = threading.Timer(_QUIET_SECONDS, self._show_bar)
            self._timer.daemon = True
            self._timer.start()

    def _show_bar(self) -> None:
        """Bring up the bar from the timer's thread, unless `clear` was called meanwhile."""
        with self._lock:
            was_cleared_meanwhile = self._timer is not threading.current_thread()
            if not was_cleared_meanwhile:
                self._bar = _new_bar()
                _show_stage(self._bar, self._stage)
                self._bar.start()


def feedback() -> Feedback:
    """Return the Feedback of the running command."""
    found: Feedback = click.get_current_context().meta["feedback"]
    return found


def _new_bar() -> Progress:
    """Return a progress bar on standard error, which disappears when it stops."""
    from rich.console import Console  # noqa: PLC0415  (slow, and only a terminal needs it)
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn  # noqa: PLC0415  (slow, and only a terminal needs it)

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    )


def _show_stage(bar: Progress, stage: _Stage) -> None:
    """Update the bar's task for this stage, replacing the task of any earlier stage."""
    for task in bar.tasks:
        if task.description == stage.name:
            bar.update(task.id, completed=stage.done, total=stage.total)
            return
        bar.remove_task(task.id)
    bar.add_task(stage.name, completed=stage.done, total=stage.total)


def confirm(action: str) -> None:
    """Ask before an action that cannot be undone. Without a terminal to ask on, refuse it."""
    can_ask = sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()
    if not can_ask:
        raise click.UsageError(f"there is no terminal to ask on; pass --yes to {action}")
    feedback().clear()
    click.confirm(f"Really {action}?", abort=True, err=True)
