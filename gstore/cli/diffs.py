"""The diff command, and how any command prints a Diff."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import click

import gstore
from gstore import history
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import STANDARD_STREAM, file_source
from gstore.cli.exit_report import FOUND
from gstore.cli.options import file_or_graph_argument, json_option, pass_app
from gstore.formats.paths import is_url

_COLOURS = {"+": "green", "-": "red", "~": "yellow", ">": "cyan", "*": "magenta", "@": "blue"}

every_change_option = click.option(
    "--all/--significant",
    "everything",
    help="Show every change as it is stored, or only the significant ones, which is the default.",
)


def print_all_changes(found: gstore.Diff, top: int | None = None) -> None:
    """Print every change in a diff, coloured by the first character of its line. `top` bounds the changed variables."""
    shown = _with_top(found, top)
    output.clear_progress()
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for block in history.compare.diff.text_blocks(shown):
        click.echo("\n".join(map(_coloured, block.splitlines())) if is_coloured else block, color=True)
    if hidden_count := len(found.variables) - len(shown.variables):
        click.echo(f"({output.counted(hidden_count, 'more variable')} changed less)")


def _with_top(found: gstore.Diff, top: int | None) -> gstore.Diff:
    """Return a diff with only the `top` variables that changed most, or with all if that is None."""
    return found if top is None else history.compare.diff.with_top_variables(found, top)


def _coloured(line: str) -> str:
    """Return a line of a diff in the colour of its first character, if that has one."""
    colour = _COLOURS.get(line[:1])
    return click.style(line, fg=colour) if colour else line


def print_significant(found: gstore.Diff, option_for_all: str, top: int | None = None) -> None:
    """Print the significant changes, and a line that counts the rest."""
    hidden_count = history.compare.diff.insignificant_count(found)
    print_all_changes(found.significant, top)
    if hidden_count:
        count = output.counted(hidden_count, "more change" if found.significant else "change")
        click.echo(f"({count} in names, numbers and plumbing; {option_for_all} lists everything)")


def print_diff(found: gstore.Diff, everything: bool, top: int | None = None) -> None:
    """Print every change if `everything` is set, or else only the significant changes."""
    if everything:
        print_all_changes(found, top)
    else:
        print_significant(found, "--all", top)


def diff_json(found: gstore.Diff, top: int | None = None) -> dict[str, Any]:
    """Return a diff as JSON, with its significant changes under a key of their own."""
    everything = _changes_json(found, top)
    significant = _changes_json(found.significant, top) | {"layers": found.significant.layers}
    return everything | {"significant": significant}


def _changes_json(found: gstore.Diff, top: int | None) -> dict[str, Any]:
    """Return a diff's counts and its lists of changes, for JSON."""
    variables = _with_top(found, top).variables
    return {"stat": found.stat(), "nodes": list(found.nodes), "other": found.other, "variables": variables}


def revision_before(revision: int) -> int:
    """Return the revision to compare a revision with. The first is compared with itself, so it shows no change."""
    return max(revision - 1, 1)


@click.command()
@file_or_graph_argument("old", "OLD")
@file_or_graph_argument("new", "[NEW]", required=False)
@every_change_option
@click.option("--top", type=click.IntRange(0), metavar="N", help="Of the variables, show the N that changed most.")
@click.option("--stat", is_flag=True, help="Print only the counts.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if there is a change to show, and with 2 on an error.")
@click.option(
    "--draw",
    "picture",
    is_flag=False,
    flag_value=STANDARD_STREAM,
    metavar="[FILE]",
    help="Draw it, to a .svg, .png or .dot file.",
)
@json_option
@pass_app
def diff(
    app: App,
    old: str,
    new: str | None,
    everything: bool,
    top: int | None,
    stat: bool,
    exit_code: bool,
    picture: str | None,
    as_json: bool,
) -> None:
    """Compare two revisions, graphs or files, by what they compute.

    With GRAPH@REV alone, compare that revision with the head. With GRAPH alone, show the last revision. Two files
    need no store. Only the significant changes are shown and counted, unless --all is given.

    Example: gstore diff nightly@1 nightly@2
    """
    sides = [old] if new is None else [old, new]
    is_lone_graph = new is None and app.has_graph(old)  # a file alone cannot be meant, whatever its name
    graphs = sides if is_lone_graph else [spec for spec in sides if not app.is_file(spec)]
    found = _compare(app, sides, graphs)
    shown = found if everything else found.significant
    if picture:
        output.drawing(shown.draw(), picture)
    elif as_json:
        output.as_json({"stat": shown.stat()} if stat else diff_json(found, top))
    elif stat:
        output.lines([", ".join(f"{count:,} {kind}" for kind, count in shown.stat().items())])
    else:
        print_diff(found, everything, top)
    if exit_code and shown:
        raise click.exceptions.Exit(FOUND)


def _compare(app: App, sides: list[str], graphs: list[str]) -> gstore.Diff:
    """Return the diff of two sides, or of one graph with its own history.

    `graphs` holds the sides that are stored graphs. The others are files.
    """
    if not graphs:
        if len(sides) == 1:
            raise click.UsageError("give a second file, or a graph, to compare this file with")
        return gstore.diff(*map(file_source, sides), ops=app.ops)
    stored, revision = app.locate(graphs[0])
    if len(sides) == 1:
        return stored.diff(revision_before(stored.head) if revision is None else revision)
    before, after = (app.view(spec) if spec in graphs else _as_path(spec) for spec in sides)
    return stored.diff(before, after)


def _as_path(file: str) -> Path | str:
    """Return a FILE argument as a path or a URL, copying standard input to a temporary file.

    A graph can be compared only with a file that has a path.
    """
    if file != STANDARD_STREAM:
        return file if is_url(file) else Path(file)
    import tempfile  # noqa: PLC0415  (slow, and seldom needed)

    try:
        folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        path = Path(folder, "stdin")
        with path.open("wb") as temporary:
            shutil.copyfileobj(file_source(file), temporary)
    except OSError as error:
        raise gstore.FormatError.of("unreadable", f"cannot take a copy of standard input: {error.strerror}") from error
    return path
