"""Commands that bring the work of two graphs, or of two stores, together."""

from __future__ import annotations

from typing import Any

import click

from gstore.cli import output
from gstore.cli.app import App, GraphSpec, require_head
from gstore.cli.committing import check_option, history_options, run_history_operation
from gstore.cli.options import (
    combine_options,
    complete_graph_names,
    graph_argument,
    json_option,
    pass_app,
    store_argument,
    stored_graph_names,
)

_other_argument = click.argument("other", shell_complete=complete_graph_names)
_prefer_option = click.option(
    "--prefer", type=click.Choice(["ours", "theirs"]), help="Settle each conflict for GRAPH, or for OTHER."
)
_exchange_options = combine_options(
    click.option("--as", "name", metavar="NAME", help="Its name in the receiving store. By default the same."),
    click.option("--force-tags", is_flag=True, help="Move the tags that the receiving store has on other revisions."),
    click.option("--lift-rules", is_flag=True, help="Accept that the sender has lifted rules of the receiver."),
    json_option,
    pass_app,
)


@click.command()
@graph_argument
@_other_argument
@_prefer_option
@check_option
@history_options
def merge(app: App, graph: str, other: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Bring into GRAPH all that OTHER has changed since they parted.

    Example: gstore merge net trial --dry-run
    """
    run_history_operation(
        app.graph(graph, write=not dry_run),
        lambda graph_or_preview: graph_or_preview.merge(other, **options),
        dry_run,
        as_json,
    )


@click.command("cherry-pick")
@graph_argument
@click.argument("other", metavar="OTHER@REV", shell_complete=complete_graph_names)
@_prefer_option
@check_option
@history_options
def cherry_pick(app: App, graph: str, other: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Merge one revision of another graph, with its message and its author.

    Example: gstore cherry-pick net trial@2
    """
    if GraphSpec.parse(other).revision is None:
        raise click.UsageError(f"say which revision, as in {other}@2")
    run_history_operation(
        app.graph(graph, write=not dry_run),
        lambda graph_or_preview: graph_or_preview.cherry_pick(other, **options),
        dry_run,
        as_json,
    )


@click.command()
@graph_argument
@_other_argument
@_prefer_option
@click.option("--skip", multiple=True, metavar="REV", help="Leave out this revision of GRAPH, from now on.")
@check_option
@history_options
def rebase(app: App, graph: str, other: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Make GRAPH's own edits again, on the head of OTHER.

    Example: gstore rebase serving nightly
    """
    run_history_operation(
        app.graph(graph, write=not dry_run),
        lambda graph_or_preview: graph_or_preview.rebase(other, **options),
        dry_run,
        as_json,
    )


@click.command()
@graph_argument
@store_argument("target")
@click.option("--create", is_flag=True, help="Make STORE if it is not there.")
@_exchange_options
def push(app: App, graph: str, target: str, name: str | None, as_json: bool, **options: bool) -> None:
    """Send another store the revisions, tags and metadata of GRAPH that it lacks.

    STORE is a SQLite file or a PostgreSQL URL.

    Example: gstore push net team.db
    """
    revision = app.graph(graph, write=False).push(target, name, **options)
    _print_transfer("Pushed", name or graph, revision, as_json)


def _complete_source_graph_names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """Return the shell's completions for a graph's name in the store that is pulled from."""
    source = ctx.params["source"]
    return stored_graph_names(source, start) if source else []


@click.command()
@store_argument("source")
@click.argument("graph", shell_complete=_complete_source_graph_names)
@_exchange_options
def pull(app: App, source: str, graph: str, name: str | None, as_json: bool, **options: bool) -> None:
    """Fetch from another store the revisions, tags and metadata of GRAPH that this one lacks.

    STORE is a SQLite file or a PostgreSQL URL.

    Example: gstore pull team.db net --as theirs
    """
    require_head(graph)
    store = app.store(write=True, create=True)
    heads_before = {each: store[each].head for each in store}
    pulled = store.pull(source, graph, name, **options)
    has_new_revisions = pulled.head > heads_before.get(pulled.name, 0)
    _print_transfer("Pulled", pulled.name, pulled.head if has_new_revisions else None, as_json)


def _print_transfer(verb: str, graph: str, revision: int | None, as_json: bool) -> None:
    """Record and print the revision that a push or pull reached, which is None if none was sent."""
    if revision:
        output.record_change(f"{verb.lower()} {graph}@{revision}")
    if as_json:
        output.as_json({"graph": graph, "revision": revision})
    else:
        output.lines([f"{verb} {graph}@{revision}" if revision else f"{graph} already has every revision"])
