"""Progress and warnings, which go to standard error."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any, Self

import click

from gstore.reporting import WAITING, printable

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.4  # a quick job shows no bar


class Feedback:
    def __init__(self) -> None:
        self._started: float | None = None
        self._said_waiting = False
        self._bar: Progress | None = None
        self._stage = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Take the bar off the screen, before anything else is printed."""
        if self._bar:
            self._bar.stop()
        self._bar, self._stage = None, ""

    def warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        self.clear()
        click.echo(f"warning: {printable(str(message))}", err=True)

    def progress(self, stage: str, done: int, total: int | None) -> None:
        self._started = self._started or time.monotonic()
        if stage == WAITING:
            if not self._said_waiting:
                self.clear()
                click.echo(f"{WAITING}...", err=True)
            self._said_waiting = True
        elif sys.stderr.isatty() and time.monotonic() - self._started > _QUIET_SECONDS:
            bar = self._bar = self._bar or _start_bar()
            if stage != self._stage:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(printable(stage), total=total)
                self._stage = stage
            bar.update(bar.task_ids[0], completed=done, total=total)


def _start_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.start()
    return bar
