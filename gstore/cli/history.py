"""Commands that read the history, or go back in it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import (
    STANDARD_STREAM,
    App,
    FileName,
    Located,
    function_option,
    graph_argument,
    json_option,
    log_options,
    pass_app,
)
from gstore.formats.paths import refuse_password

_EDITS_SHOWN = 50

_revision_argument = click.argument("revision", metavar="[REV]", required=False)


def _entry_json(entry: gstore.Revision) -> dict[str, Any]:
    return {
        "revision": entry.number,
        "time": entry.time,
        "author": entry.author,
        "message": entry.message,
        "program": entry.program,
        "digest": entry.digest,
    }


def _locate(app: App, spec: str, revision: str | None, write: bool = False) -> Located:
    """Find a graph and a revision, given as GRAPH@REV or as GRAPH REV."""
    located = app.locate(spec, write)
    if revision is None:
        return located
    if located.revision is not None:
        raise click.UsageError("give the revision once: as GRAPH@REV or as GRAPH REV")
    return Located(located.graph, revision)


def _before(revision: int) -> int:
    """The revision to compare one with. A load has nothing before it, so it differs in nothing."""
    return max(revision - 1, 1)


@click.command()
@graph_argument
@click.argument("node", required=False)
@click.option("--author", help="Only authors that contain this text.")
@click.option("--grep", "message", metavar="TEXT", help="Only messages that contain this text.")
@click.option("--since", metavar="DATE", help="From the start of this date or time, in UTC.")
@click.option("--until", metavar="DATE", help="To the end of this date or time, in UTC.")
@click.option("-n", "--limit", type=click.IntRange(0), help="Only this many.")
@function_option
@json_option
@pass_app
def log(app: App, graph: str, node: str | None, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List revisions, newest first: all of them, or those that changed NODE.

    Example: gstore log net logits --since 2026-03-01
    """
    stored, revision = app.locate(graph)
    if revision is None:
        entries = stored.log(node, limit=limit, **filters)
    else:
        last = stored.revision(revision).number
        entries = [entry for entry in stored.log(node, **filters) if entry.number <= last]
        entries = entries[:limit]
    tags: dict[int, list[str]] = {entry.number: [] for entry in entries}
    for name, number in stored.tags.items():
        if number in tags:
            tags[number].append(name)
    if as_json:
        output.as_json([_entry_json(entry) | {"tags": tags[entry.number]} for entry in entries])
        return
    rows = []
    for entry in entries:
        labels = "".join(f" [{name}]" for name in tags[entry.number])
        rows.append((entry.number, entry.time, entry.author, entry.message + labels))
    output.table(("revision", "time", "author", "message"), rows)


@click.command()
@graph_argument
@_revision_argument
@json_option
@pass_app
def show(app: App, graph: str, revision: str | None, as_json: bool) -> None:
    """Show a revision: its edits as they were asked for, and their effect.

    `gstore edit` replays what --json prints on another graph.

    Example: gstore show net@3
    """
    stored, revision = _locate(app, graph, revision)
    entry = stored.revision(revision)
    found = stored.diff(_before(entry.number), entry.number)
    if as_json:
        output.as_json(_entry_json(entry) | {"edits": entry.edits, "diff": output.diff_json(found)})
        return
    edits = output.shortened(map(json.dumps, entry.edits), _EDITS_SHOWN)
    output.fields([*_entry_json(entry).items(), ("edits", edits)])
    if found:
        output.lines([""])
        output.diff(found)


@click.command()
@click.argument("old", type=FileName())
@click.argument("new", type=FileName(), required=False)
@click.option("--stat", is_flag=True, help="Print only the counts.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if there is a difference.")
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
def diff(app: App, old: str, new: str | None, stat: bool, exit_code: bool, picture: str | None, as_json: bool) -> None:
    """Compare two revisions, two graphs, or a graph and a file.

    With GRAPH@REV alone, compare that revision with the head. With GRAPH alone, show the last revision.

    Example: gstore diff net@2026-03-01 net
    """
    found = _compare(app, old, new)
    if picture:
        output.drawing(found.draw(), picture)
    elif as_json:
        output.as_json({"stat": found.stat()} if stat else output.diff_json(found))
    elif stat:
        output.lines([", ".join(f"{count:,} {kind}" for kind, count in found.stat().items())])
    else:
        output.diff(found)
    if exit_code and found:
        raise click.exceptions.Exit(1)


def _compare(app: App, old: str, new: str | None) -> gstore.Diff:
    sides = [old] if new is None else [old, new]
    graphs = [spec for spec in sides if not app.is_file(spec)]
    if not graphs:
        raise click.UsageError("one side must be a graph in the store; `gstore list` names them")
    stored, revision = app.locate(graphs[0])
    if new is None:
        return stored.diff(_before(stored.head) if revision is None else revision)
    before, after = (app.view(spec) if spec in graphs else Path(spec) for spec in sides)
    return stored.diff(before, after)


@click.command()
@graph_argument
@click.argument("node")
@function_option
@json_option
@pass_app
def blame(app: App, graph: str, node: str, function: str, as_json: bool) -> None:
    """Show who last set a node's name, op, device, inputs and attributes.

    Example: gstore blame net logits
    """
    stored, revision = app.locate(graph)
    rows = []
    for field, blamed in stored.blame(node, revision, function=function).items():
        entry = blamed.revision
        rows.append((field, blamed.value, entry.number, entry.time, entry.author, entry.message))
    output.table(("field", "value", "revision", "time", "author", "message"), rows, as_json)


@click.command()
@graph_argument
@_revision_argument
@log_options
@json_option
@pass_app
def revert(app: App, graph: str, revision: str | None, as_json: bool, **entry: Any) -> None:
    """Undo one revision, as a new one.

    Example: gstore revert net@3
    """
    stored, revision = _required_revision(app, "revert", graph, revision)
    output.committed(stored.name, stored.revert(revision, **entry), as_json)


@click.command()
@graph_argument
@_revision_argument
@log_options
@json_option
@pass_app
def restore(app: App, graph: str, revision: str | None, as_json: bool, **entry: Any) -> None:
    """Make the head equal to an old revision, as a new one.

    Example: gstore restore net@2
    """
    stored, revision = _required_revision(app, "restore", graph, revision)
    output.committed(stored.name, stored.restore(revision, **entry), as_json)


def _required_revision(app: App, command: str, spec: str, revision: str | None) -> tuple[gstore.Graph, str]:
    stored, revision = _locate(app, spec, revision, write=True)
    if revision is None:
        raise click.UsageError(f"say which revision, as in: gstore {command} {spec}@{stored.head}")
    return stored, revision


@click.command()
@graph_argument
@click.argument("name", required=False)
@click.option("--force", is_flag=True, help="Move a tag that exists.")
@click.option("--delete", is_flag=True, help="Delete the tag.")
@json_option
@pass_app
def tag(app: App, graph: str, name: str | None, force: bool, delete: bool, as_json: bool) -> None:
    """Name a revision. Without NAME, list the tags.

    Example: gstore tag net@3 v1
    """
    stored, revision = app.locate(graph, write=name is not None)
    if name is None:
        if force or delete:
            raise click.UsageError("say which tag")
    elif delete:
        stored.untag(name)
        output.stands(f"deleted the tag {name}")
    else:
        refuse_password(name, "tag")
        stored.tag(name, revision, force=force)
        output.stands(f"set the tag {name}")
    rows = [(each, number) for each, number in stored.tags.items() if name is None or each == name]
    output.table(("tag", "revision"), rows, as_json)


@click.command()
@graph_argument
@click.argument("name")
@log_options
@json_option
@pass_app
def fork(app: App, graph: str, name: str, as_json: bool, **entry: Any) -> None:
    """Make a new graph from a revision of another. They share their weights.

    Example: gstore fork net@v1 net-serving
    """
    refuse_password(name, "graph")
    stored, revision = app.locate(graph, write=True)
    forked = stored.fork(name, revision, **entry)
    output.committed(name, 1, as_json, forked_from=forked.forked_from)
