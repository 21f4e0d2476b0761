"""Commands that read the history, or go back in it."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

import gstore
from gstore.cli import diffs, output
from gstore.cli.app import App, GraphAtRevision
from gstore.cli.arguments import metadata_text, parse_metadata
from gstore.cli.committing import check_option, history_options, run_history_operation
from gstore.cli.options import author_option, function_option, graph_argument, json_option, log_options, pass_app
from gstore.core.errors import not_found
from gstore.formats.paths import refuse_password

_EDITS_SHOWN = 50

_revision_argument = click.argument("revision", metavar="[REV]", required=False)


def entry_json(entry: gstore.Revision) -> dict[str, Any]:
    """Return a revision's log entry as JSON, without its edits."""
    return {
        "revision": entry.number,
        "time": entry.time,
        "author": entry.author,
        "message": entry.message,
        "program": entry.program,
        "digest": entry.digest,
        "merged": entry.merged,
        "metadata": entry.metadata,
        "expired": entry.expired,
        "expired_by": entry.expired_by,
    }


def _metadata_texts(entry: gstore.Revision) -> list[str]:
    """Return each key of a revision's metadata with its value, as `--meta` takes them."""
    return [f"{key}={metadata_text(value)}" for key, value in entry.metadata.items()]


def _locate(app: App, spec: str, revision: str | None, write: bool = False) -> GraphAtRevision:
    """Find a graph and a revision, given as GRAPH@REV or as GRAPH REV."""
    located = app.locate(spec, write)
    if revision is None:
        return located
    if located.revision is not None:
        raise click.UsageError("give the revision once: as GRAPH@REV or as GRAPH REV")
    return GraphAtRevision(located.graph, revision)


@click.command()
@graph_argument
@click.argument("node", required=False)
@click.option("--var", "variable", metavar="NAME", help="Only those that changed this variable.")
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

    Example: gstore log net probabilities --since 2026-03-01
    """
    stored, revision = app.locate(graph)
    if revision is None:
        entries: list[gstore.Revision] = stored.log(node, limit=limit, **filters)
    else:
        last = stored.revision(revision).number
        entries = [entry for entry in stored.log(node, **filters) if entry.number <= last]
        entries = entries[:limit]
    tags: dict[int, list[str]] = {entry.number: [] for entry in entries}
    for name, number in stored.tags.items():
        if number in tags:
            tags[number].append(name)
    if as_json:
        output.as_json([entry_json(entry) | {"source": entry.source, "tags": tags[entry.number]} for entry in entries])
        return
    rows = []
    for entry in entries:
        labels = "".join(f" [{name}]" for name in tags[entry.number])
        if entry.source:
            labels += f" (from {entry.source})"
        elif entry.merged and entry.merged not in entry.message:
            labels += f" (with {entry.merged})"
        if entry.metadata:
            labels += f" {{{', '.join(_metadata_texts(entry))}}}"
        if entry.expired:
            labels += " (expired)"
        rows.append((entry.number, entry.time, entry.author, entry.message + labels))
    output.table(("revision", "time", "author", "message"), rows)


@click.command()
@graph_argument
@_revision_argument
@diffs.every_change_option
@json_option
@pass_app
def show(app: App, graph: str, revision: str | None, everything: bool, as_json: bool) -> None:
    """Show a revision: its edits as they were asked for, and their effect.

    `gstore edit` replays what --json prints on another graph.

    Example: gstore show nightly@2
    """
    stored, revision = _locate(app, graph, revision)
    entry = stored.revision(revision)
    found = stored.diff(diffs.revision_before(entry.number), entry.number)
    if as_json:
        output.as_json(entry_json(entry) | {"edits": entry.edits, "diff": diffs.diff_json(found)})
        return
    edits = output.shortened(map(json.dumps, entry.edits), _EDITS_SHOWN)
    values = entry_json(entry) | {"metadata": _metadata_texts(entry)}
    header = [(label.replace("_", " "), value) for label, value in values.items() if value is not None]
    output.fields([*header, ("edits", edits)])
    if found:
        output.lines([""])
        diffs.print_diff(found, everything)


@click.command()
@graph_argument
@click.argument("node")
@function_option
@json_option
@pass_app
def blame(app: App, graph: str, node: str, function: str, as_json: bool) -> None:
    """Show who last set a node's name, op, device, inputs and attributes.

    Example: gstore blame net probabilities
    """
    stored, revision = app.locate(graph)
    rows: list[tuple[object, ...]] = []
    for field, blamed in stored.blame(node, revision, function=function).items():
        entry = blamed.revision
        row = (field, blamed.value, entry.number, entry.time, entry.author)
        if as_json:
            rows.append((*row, entry.message, blamed.source))
        else:
            rows.append((*row, f"{entry.message} (from {blamed.source})" if blamed.source else entry.message))
    headings = ("field", "value", "revision", "time", "author", "message")
    output.table((*headings, "source") if as_json else headings, rows, as_json)


@click.command()
@graph_argument
@_revision_argument
@check_option
@history_options
def revert(app: App, graph: str, revision: str | None, dry_run: bool, as_json: bool, **log_fields: Any) -> None:
    """Undo one revision, as a new one.

    Example: gstore revert nightly@2
    """
    stored, revision = _required_revision(app, "revert", graph, revision, write=not dry_run)
    run_history_operation(
        stored, lambda graph_or_preview: graph_or_preview.revert(revision, **log_fields), dry_run, as_json
    )


@click.command()
@graph_argument
@_revision_argument
@history_options
def restore(app: App, graph: str, revision: str | None, dry_run: bool, as_json: bool, **log_fields: Any) -> None:
    """Make the head equal to an old revision, as a new one.

    Example: gstore restore nightly@1
    """
    stored, revision = _required_revision(app, "restore", graph, revision, write=not dry_run)
    run_history_operation(
        stored, lambda graph_or_preview: graph_or_preview.restore(revision, **log_fields), dry_run, as_json
    )


def _required_revision(
    app: App, command: str, spec: str, revision: str | None, write: bool
) -> tuple[gstore.Graph, str]:
    """Find a graph and a revision, raising a usage error if no revision is given."""
    stored, revision = _locate(app, spec, revision, write)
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

    Example: gstore tag nightly@1 monday
    """
    stored, revision = app.locate(graph, write=name is not None)
    if name is None:
        if force or delete:
            raise click.UsageError("say which tag")
    elif delete:
        stored.untag(name)
        output.record_change(f"deleted the tag {name}")
    else:
        refuse_password(name, "tag")
        stored.tag(name, revision, force=force)
        output.record_change(f"set the tag {name}")
    rows = [(each, number) for each, number in stored.tags.items() if name is None or each == name]
    if name is None or as_json or not sys.stdout.isatty():
        output.table(("tag", "revision"), rows, as_json)
    elif delete:
        output.lines([f"Deleted the tag {name} of {stored.name}"])
    else:
        output.lines(f"Tagged {stored.name}@{number} as {name}" for _, number in rows)


@click.command()
@graph_argument
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--delete", "deleted", multiple=True, metavar="KEY", help="Remove this key. May be repeated.")
@author_option
@json_option
@pass_app
def annotate(
    app: App, graph: str, pairs: tuple[str, ...], deleted: tuple[str, ...], author: str | None, as_json: bool
) -> None:
    """Give a revision metadata, and list all that it has. No digest changes.

    A value is a number, true, false, or else text. To make a number text, put it in double quotes, as in JSON.

    Example: gstore annotate nightly@1 accuracy=0.93 data=march
    """
    changes = {**parse_metadata(pairs), **dict.fromkeys(deleted)}
    stored, revision = app.locate(graph, write=bool(changes))
    entry = stored.revision(revision)
    for key in deleted:
        if key not in entry.metadata:
            raise not_found("metadata", key, entry.metadata)
    if changes:
        stored.annotate(changes, entry, author=author)
        output.record_change(f"annotated {stored.name}@{entry.number}")
    metadata = stored.revision(entry).metadata
    if as_json:
        output.as_json({"graph": stored.name, "revision": entry.number, "metadata": metadata})
    else:
        output.table(("key", "value"), [(key, metadata_text(value)) for key, value in metadata.items()])


@click.command()
@graph_argument
@click.argument("name")
@log_options
@json_option
@pass_app
def fork(app: App, graph: str, name: str, as_json: bool, **log_fields: Any) -> None:
    """Make a new graph from a revision of another. They share their weights.

    Example: gstore fork nightly@1 stable
    """
    refuse_password(name, "graph")
    stored, revision = app.locate(graph, write=True)
    forked = stored.fork(name, revision, **log_fields)
    output.committed(name, 1, as_json, forked_from=forked.forked_from)
