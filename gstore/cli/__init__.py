"""The `gstore` command. Each subcommand parses its arguments, calls the public library, and prints.

Start in this file, where `_SECTIONS` lists every command with its module, and errors become messages and exit codes.
The commands share `app.py` (the store), `options.py`, `arguments.py`, `committing.py` and `output.py`.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import gstore
from gstore.cli import (
    admin,
    checking,
    collaboration,
    diffs,
    edits,
    explore,
    files,
    history,
    housekeeping,
    info,
    layers,
    lookups,
    patterns,
    process,
    running,
    serving,
    signatures,
    splicing,
    streams,
    structure,
    variables,
    weights,
)
from gstore.cli.app import App
from gstore.cli.arguments import FileName
from gstore.cli.exit_report import CANNOT_TELL, ExitReport
from gstore.cli.options import DEFAULT_STORE
from gstore.cli.terminal import Feedback
from gstore.core.errors import did_you_mean
from gstore.formats.paths import without_passwords

_SECTIONS = {
    "Files": [files.load, files.export],
    "Look": [
        lookups.list_graphs,
        info.info,
        layers.layers,
        variables.list_variables,
        lookups.node,
        lookups.find,
        patterns.match,
        lookups.trace,
        structure.sort,
        structure.frames,
        structure.repeats,
        structure.draw,
        explore.explore,
        lookups.sql,
    ],
    "Edit": [
        edits.edit,
        edits.set_fields,
        edits.rename,
        edits.remove,
        edits.prune,
        edits.extract,
        patterns.rewrite,
        patterns.rules,
    ],
    "Serve": [
        signatures.signature,
        serving.inline,
        serving.freeze,
        serving.fold,
        weights.resize,
        weights.quantize,
        splicing.splice,
    ],
    "Test": [checking.check, running.run, running.compare, running.bisect],
    "History": [
        history.log,
        history.show,
        diffs.diff,
        history.blame,
        history.revert,
        history.restore,
        history.tag,
        history.annotate,
        history.fork,
    ],
    "Work together": [
        collaboration.merge,
        collaboration.cherry_pick,
        collaboration.rebase,
        collaboration.push,
        collaboration.pull,
    ],
    "Store": [
        admin.init,
        admin.create,
        housekeeping.mv,
        admin.drop,
        housekeeping.du,
        housekeeping.expire,
        housekeeping.gc,
        admin.verify,
        admin.copy,
        admin.upgrade,
    ],
}
_HELP_WIDTH = 100
_VERDICTS = ("check", "compare", "verify")


class _Gstore(click.Group):
    """The group of all commands, which lists them in sections and handles their errors, warnings and progress."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in the help, under the titles of their sections."""
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:11}", each.get_short_help_str(_HELP_WIDTH)) for each in commands])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Find the command that the first argument names, suggesting a similar name if there is none."""
        name = args[0]
        is_unknown = name not in self.commands and not name.startswith("-")
        if is_unknown and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {name!r}{did_you_mean(name, self.commands)}")
        if not ctx.resilient_parsing and (name in _VERDICTS or "--exit-code" in args):
            ctx.meta["exit_report"].failure_code = CANNOT_TELL
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **options: Any) -> Any:
        """Run the program with guarded standard streams, which --help and --version need too."""
        options["windows_expand_args"] = False  # or click would match a pattern for nodes against file names
        with streams.guarded() as stderr:
            exit_report = ExitReport(stderr)
            try:
                return super().main(*args, obj=exit_report, **options)
            except streams.OutputLost as error:
                sys.exit(exit_report.failed(error))
            except KeyboardInterrupt:
                sys.exit(exit_report.interrupted())
            except Exception:
                if exit_report.failure_code != CANNOT_TELL:
                    raise
                sys.excepthook(*sys.exc_info())  # Python would exit with 1, which means that something was found
                sys.exit(CANNOT_TELL)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the global options, reporting errors as a command does."""
        with _reporting_errors(ctx, traceback=False):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        """Run the chosen command, with its progress, warnings and errors shown on standard error."""
        with (
            _reporting_errors(ctx, ctx.params["traceback"]),
            Feedback() as feedback,
            gstore.on_progress(feedback.progress),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("always", gstore.GraphWarning)
            warnings.showwarning = feedback.warning
            ctx.meta["feedback"] = feedback
            ctx.meta["exit_report"] = ctx.obj
            try:
                super().invoke(ctx)
            finally:
                sys.stdout.flush()


@contextmanager
def _reporting_errors(ctx: click.Context, traceback: bool) -> Iterator[None]:
    """Turn an Error or a Ctrl-C into a message and an exit code, and hide passwords in usage errors.

    No other place turns an Error into an exit code.
    """
    exit_report: ExitReport = ctx.obj
    try:
        yield
    except click.UsageError as error:
        _refuse_misplaced_option(error, ctx)
        message = error.format_message()  # it may repeat an argument that click did not expect
        hidden = without_passwords(message)
        if hidden == message or isinstance(error, click.exceptions.NoArgsIsHelpError):
            raise
        raise click.UsageError(hidden, error.ctx) from None
    except gstore.Error as error:
        if traceback:
            raise
        ctx.exit(exit_report.failed(error))
    except KeyboardInterrupt:
        ctx.exit(exit_report.interrupted())


def _refuse_misplaced_option(error: click.UsageError, root: click.Context) -> None:
    """Raise a clearer usage error if a global option was given after the command's name."""
    global_options = {flag for parameter in root.command.params for flag in parameter.opts}
    if isinstance(error, click.NoSuchOption) and error.option_name in global_options:
        raise click.UsageError(f"{error.option_name} goes before the command's name", error.ctx) from None


@click.group(
    cls=_Gstore,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": _HELP_WIDTH},
)
@click.option(
    "--store",
    envvar="GSTORE",
    default=DEFAULT_STORE,
    metavar="PATH|URL",
    help="The store. By default $GSTORE, or else gstore.db.",
)
@click.option("--ops", multiple=True, type=FileName(), help="An OpList file of custom ops. May be repeated.")
@click.option(
    "--timeout", type=click.FloatRange(0), default=600, metavar="SECONDS", help="How long to wait for another writer."
)
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
@click.version_option(package_name="gstore-graphs")
@click.pass_context
def main(ctx: click.Context, store: str, ops: tuple[str, ...], timeout: float, traceback: bool) -> None:
    """Keep TensorFlow graphs in a SQL database: query them, edit them in transactions, and audit the history.

    Wherever a graph is read, GRAPH@REV names an earlier revision by number, tag or date.

    Start with: gstore load model.pb --as net && gstore info net

    `gstore COMMAND --help` gives a command's options and an example.
    """
    ctx.obj = App(ctx, store, ops, timeout)


def run() -> None:
    """Run the command as the whole process, which then exits."""
    with process.collecting_rarely():
        main(prog_name="gstore")
