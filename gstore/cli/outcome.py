"""How a command ends badly. Whoever hears of a failure also hears of a change that was made before it."""

import sys
from dataclasses import dataclass

import click

import gstore
from gstore.cli.streams import Guarded, OutputLost
from gstore.core.reporting import printable
from gstore.formats.paths import without_passwords


@dataclass
class ExitReport:
    remarks: Guarded  # standard error
    may_write: bool = False
    change: str | None = None  # what the command has done for good

    def failed(self, error: Exception) -> int:
        """Say why, and return the exit code."""
        nobody_cares = isinstance(error, OutputLost) and error.reader_left and self.change is None
        if not nobody_cares:
            text = error.text(for_command=True) if isinstance(error, gstore.Error) else str(error)
            for line in f"error: {text}".split("\n"):
                click.echo(printable(without_passwords(line)), err=True)
        return self._say_what_stands()

    def interrupted(self) -> int:
        """Acknowledge a Ctrl-C, and return the exit code."""
        click.echo("\nAborted!", err=True)
        if self.may_write and self.change is None:
            click.echo("A change is made whole or not at all; `gstore log` shows which", err=True)
        return self._say_what_stands()

    def _say_what_stands(self) -> int:
        """Tell of any change that was made, and return the exit code."""
        if self.change is None:
            return 1
        click.echo(f"The change stands: {printable(self.change)}", err=True)
        sys.stderr.flush()
        unheard = self.remarks.outlet is not None and self.remarks.outlet.given_up
        return 0 if unheard else 1  # the exit code alone would say that nothing was changed
