"""Reporting a failed or interrupted command, along with any change that it had already made."""

import sys
from dataclasses import dataclass

import click

import gstore
from gstore.cli.streams import GuardedStream, OutputLost
from gstore.core.reporting import printable
from gstore.formats.paths import without_passwords

# The exit codes of a command that gives a verdict, as grep and diff do. Any other fails with 1.
FOUND = 1
CANNOT_TELL = 2


@dataclass
class ExitReport:
    """What a command has changed so far, from which its error message and exit code are made."""

    stderr: GuardedStream
    failure_code: int = 1
    may_write: bool = False  # whether the command opened the store for writing
    change: str | None = None  # the lasting change that the command has made, such as "committed net@2"

    def failed(self, error: Exception) -> int:
        """Print an error, and return the exit code. A broken pipe is not mentioned unless something was changed."""
        is_harmless = isinstance(error, OutputLost) and error.is_broken_pipe and self.change is None
        if not is_harmless:
            text = error.text(for_command=True) if isinstance(error, gstore.Error) else str(error)
            for line in f"error: {text}".split("\n"):
                click.echo(printable(without_passwords(line)), err=True)
        return self._report_change()

    def interrupted(self) -> int:
        """Acknowledge a Ctrl-C, and return the exit code."""
        click.echo("\nAborted!", err=True)
        if self.may_write and self.change is None:
            click.echo("A change is made whole or not at all; `gstore log` shows which", err=True)
        return self._report_change()

    def _report_change(self) -> int:
        """Print any change that was made, and return the exit code."""
        if self.change is None:
            return self.failure_code
        click.echo(f"The change stands: {printable(self.change)}", err=True)
        sys.stderr.flush()
        report_was_lost = self.stderr.writer is not None and self.stderr.writer.has_failed
        # With no message, a failure would suggest that nothing was changed.
        return 0 if report_was_lost else self.failure_code
