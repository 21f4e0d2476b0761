"""Progress and warnings, which go to standard error."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any, Self

import click

import gstore
from gstore.reporting import WAITING, printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 0.4  # a quick job shows no bar


class Feedback:
    """Shows what the library announces while a command runs."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._said_waiting = False
        self._bar: Progress | None = None
        self._task: TaskID | None = None
        self._stage = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Take the bar off the screen, before anything else is printed."""
        if self._bar:
            self._bar.stop()
        self._bar = None
        self._task = None

    def warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        """Print a warning, in place of `warnings.showwarning`."""
        text = message.fault.text(for_command=True) if isinstance(message, gstore.GraphWarning) else str(message)
        self.clear()
        click.echo(f"warning: {printable(text)}", err=True)

    def progress(self, stage: str, done: int, total: int | None) -> None:
        if self._started is None:
            self._started = time.monotonic()
        is_slow = time.monotonic() - self._started > _QUIET_SECONDS
        if stage == WAITING:
            self._say_waiting()
        elif is_slow and sys.stderr.isatty():
            self._show_bar(stage, done, total)

    def _say_waiting(self) -> None:
        if not self._said_waiting:
            self.clear()
            click.echo(f"{WAITING}...", err=True)
            self._said_waiting = True

    def _show_bar(self, stage: str, done: int, total: int | None) -> None:
        if self._bar is None:
            self._bar = _start_bar()
        if self._task is not None and stage != self._stage:
            self._bar.remove_task(self._task)
            self._task = None
        if self._task is None:
            self._task = self._bar.add_task(printable(stage), total=total)
            self._stage = stage
        self._bar.update(self._task, completed=done, total=total)


def _start_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.start()
    return bar
