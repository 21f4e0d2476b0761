"""Commands that read the history, or go back in it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, FileName, function_option, graph_argument, json_option, log_options, pass_app
from gstore.formats.paths import refuse_password


def _entry_json(entry: gstore.Revision) -> dict[str, Any]:
    return {"revision": entry.number} | {
        key: getattr(entry, key) for key in ("time", "author", "message", "program", "digest")
    }


def _revision_of(app: App, spec: str, revision: str | None, write: bool = False) -> tuple[gstore.Graph, str | None]:
    """Both GRAPH@REV and GRAPH REV will do."""
    graph, attached = app.locate(spec, write)
    if attached is not None and revision is not None:
        raise click.UsageError("give the revision once: as GRAPH@REV or as GRAPH REV")
    return graph, revision if attached is None else attached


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
        entries = [entry for entry in stored.log(node, **filters) if entry.number <= last][:limit]
    tags: dict[int, list[str]] = {}
    for name, number in stored.tags.items():
        tags.setdefault(number, []).append(name)
    if as_json:
        output.as_json([_entry_json(entry) | {"tags": tags.get(entry.number, [])} for entry in entries])
    else:
        rows = [
            (e.number, e.time, e.author, e.message + "".join(f" [{tag}]" for tag in tags.get(e.number, ())))
            for e in entries
        ]
        output.table(("revision", "time", "author", "message"), rows)


@click.command()
@graph_argument
@click.argument("revision", metavar="[REV]", required=False)
@json_option
@pass_app
def show(app: App, graph: str, revision: str | None, as_json: bool) -> None:
    """Show a revision: its edits as they were asked for, and their effect.

    `gstore edit` replays what --json prints on another graph.

    Example: gstore show net@3
    """
    stored, revision = _revision_of(app, graph, revision)
    entry = stored.revision(revision)
    found = stored.diff(max(entry.number - 1, 1), entry.number)
    if as_json:
        output.as_json(_entry_json(entry) | {"edits": entry.edits, "diff": output.diff_json(found)})
        return
    output.fields([*_entry_json(entry).items(), ("edits", output.first(map(json.dumps, entry.edits), 50))])
    if found:
        output.lines([""])
        output.diff(found)


@click.command()
@click.argument("old", type=FileName())
@click.argument("new", type=FileName(), required=False)
@click.option("--stat", is_flag=True, help="Print only the counts.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if there is a difference.")
@click.option(
    "--draw", "picture", is_flag=False, flag_value="-", metavar="[FILE]", help="Draw it, to a .svg, .png or .dot file."
)
@json_option
@pass_app
def diff(app: App, old: str, new: str | None, stat: bool, exit_code: bool, picture: str | None, as_json: bool) -> None:
    """Compare two revisions, two graphs, or a graph and a file.

    With GRAPH@REV alone, compare that revision with the head. With GRAPH alone, show the last revision.

    Example: gstore diff net@2026-03-01 net
    """
    graphs = [spec for spec in (old, new) if spec is not None and not app.is_file(spec)]
    if not graphs:
        raise click.UsageError("one side must be a graph in the store; `gstore list` names them")
    stored, revision = app.locate(graphs[0])
    if new is None:
        found = stored.diff(max(stored.head - 1, 1) if revision is None else revision)
    else:
        found = stored.diff(*(app.view(spec) if spec in graphs else Path(spec) for spec in (old, new)))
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
    found = stored.blame(node, revision, function=function).items()
    rows = [
        (field, b.value, b.revision.number, b.revision.time, b.revision.author, b.revision.message)
        for field, b in found
    ]
    output.table(("field", "value", "revision", "time", "author", "message"), rows, as_json)


def _going_back(name: str, text: str) -> click.Command:
    @click.command(name, help=text)
    @graph_argument
    @click.argument("revision", metavar="[REV]", required=False)
    @log_options
    @json_option
    @pass_app
    def command(app: App, graph: str, revision: str | None, as_json: bool, **entry: Any) -> None:
        stored, revision = _revision_of(app, graph, revision, write=True)
        if revision is None:
            raise click.UsageError(f"say which revision, as in: gstore {name} {graph}@{stored.head}")
        output.committed(stored.name, getattr(stored, name)(revision, **entry), as_json)

    return command


revert = _going_back("revert", "Undo one revision, as a new one.\n\nExample: gstore revert net@3")
restore = _going_back(
    "restore", "Make the head equal to an old revision, as a new one.\n\nExample: gstore restore net@2"
)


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
    if name is None and (force or delete):
        raise click.UsageError("say which tag")
    if name is not None and delete:
        stored.untag(name)
        output.stands(f"deleted the tag {name}")
    elif name is not None:
        refuse_password(name, "tag")
        stored.tag(name, revision, force=force)
        output.stands(f"set the tag {name}")
    output.table(("tag", "revision"), [entry for entry in stored.tags.items() if name in (None, entry[0])], as_json)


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
    output.committed(name, 1, as_json, forked_from=stored.fork(name, revision, **entry).forked_from)
