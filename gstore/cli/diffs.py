"""The diff command, and how any command prints a Diff."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import STANDARD_STREAM, App, file_or_graph_argument, json_option, pass_app, source

_COLOURS = {"+": "green", "-": "red", "~": "yellow", ">": "cyan", "*": "magenta", "@": "blue"}

every_change_option = click.option(
    "--all", "everything", is_flag=True, help="Show every change as it is stored, not only the significant ones."
)


def print_whole(found: gstore.Diff) -> None:
    output.clear_progress()
    colours = {} if os.environ.get("NO_COLOR") else _COLOURS
    for line in str(found).splitlines():
        mark = line[:1]
        click.echo(click.style(line, fg=colours[mark]) if mark in colours else line)


def print_significant(found: gstore.Diff, option_for_all: str) -> None:
    """Print the significant changes, and a line that counts the rest."""
    rest = _insignificant_count(found)
    print_whole(found.significant)
    if rest:
        count = output.counted(rest, "more change" if found.significant else "change")
        click.echo(f"({count} in names, numbers and plumbing; {option_for_all} lists everything)")


def print_diff(found: gstore.Diff, everything: bool) -> None:
    if everything:
        print_whole(found)
    else:
        print_significant(found, "--all")


def _insignificant_count(found: gstore.Diff) -> int:
    shown = found.significant
    origins = {node.origin for node in shown.nodes}
    nodes = [node for node in found.nodes if gstore.Origin(node.function, node.name) not in origins]
    variables = {each.name for each in found.variables} - {each.name for each in shown.variables}
    return len(nodes) + len(variables) + max(len(found.other) - len(shown.other), 0)


def diff_json(found: gstore.Diff) -> dict[str, Any]:
    return _lists(found) | {"significant": _lists(found.significant) | {"layers": found.significant.layers}}


def _lists(found: gstore.Diff) -> dict[str, Any]:
    return {"stat": found.stat(), "nodes": found.nodes, "other": found.other, "variables": found.variables}


def revision_before(revision: int) -> int:
    """The revision to compare one with. A load has nothing before it, so it differs in nothing."""
    return max(revision - 1, 1)


@click.command()
@file_or_graph_argument("old", "OLD")
@file_or_graph_argument("new", "[NEW]", required=False)
@every_change_option
@click.option("--stat", is_flag=True, help="Print only the counts.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if there is a change to show.")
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
    counted = found if everything else found.significant
    if picture:
        output.drawing(counted.draw(), picture)
    elif as_json:
        output.as_json({"stat": counted.stat()} if stat else diff_json(found))
    elif stat:
        output.lines([", ".join(f"{count:,} {kind}" for kind, count in counted.stat().items())])
    else:
        print_diff(found, everything)
    if exit_code and counted:
        raise click.exceptions.Exit(1)


def _compare(app: App, sides: list[str], graphs: list[str]) -> gstore.Diff:
    """The `graphs` are those of the one or two `sides` that are no files."""
    if not graphs:
        if len(sides) == 1:
            raise click.UsageError("give a second file, or a graph, to compare this file with")
        return gstore.diff(*map(source, sides), ops=app.ops)
    stored, revision = app.locate(graphs[0])
    if len(sides) == 1:
        return stored.diff(revision_before(stored.head) if revision is None else revision)
    before, after = (app.view(spec) if spec in graphs else _as_path(spec) for spec in sides)
    return stored.diff(before, after)


def _as_path(file: str) -> Path:
    """A graph is compared only with a file that has a path, so standard input is copied to one."""
    if file != STANDARD_STREAM:
        return Path(file)
    import tempfile  # noqa: PLC0415  (slow, and seldom needed)

    try:
        folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        path = Path(folder, "stdin")
        with path.open("wb") as copy:
            shutil.copyfileobj(source(file), copy)
    except OSError as error:
        raise gstore.FormatError.of("unreadable", f"cannot take a copy of standard input: {error.strerror}") from error
    return path
