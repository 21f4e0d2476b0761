"""Commands that bring the work of two graphs, or of two stores, together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

import gstore
from gstore.cli import diffs, output
from gstore.cli.app import (
    App,
    FileName,
    GraphSpec,
    graph_argument,
    graph_names,
    json_option,
    log_options,
    options,
    pass_app,
)

_other_argument = click.argument("other", shell_complete=graph_names)
_prefer_option = click.option(
    "--prefer", type=click.Choice(["ours", "theirs"]), help="Settle each conflict for GRAPH, or for OTHER."
)
_step_options = options(
    log_options,
    click.option("--dry-run", is_flag=True, help="Print the diff or the conflicts, and commit nothing."),
    json_option,
    pass_app,
)
_exchange_options = options(
    click.option("--as", "name", metavar="NAME", help="Its name in the receiving store. By default the same."),
    click.option("--force-tags", is_flag=True, help="Move the tags that the receiving store has on other revisions."),
    click.option(
        "--lift-rules", is_flag=True, help="Accept what breaks the receiver's rules, if the sender changed them."
    ),
    json_option,
    pass_app,
)


def _take_step(app: App, name: str, step: Callable[[Any], Any], dry_run: bool, as_json: bool) -> None:
    """`step` is given the graph, or for a dry run its preview."""
    graph = app.graph(name, write=not dry_run)
    try:
        result = step(graph.preview if dry_run else graph)
    except gstore.ConflictError as error:
        if not error.conflicts:
            raise
        if as_json:
            output.committed(name, None, json_wanted=True, conflicts=error.conflicts)
        else:
            output.lines(replace(fault, advice=None).text() for fault in error.faults)  # an error shows only a few
        problem = f"nothing was committed, because of {output.counted(len(error.faults), 'conflict')}"
        raise gstore.ConflictError.of("conflict", problem, advice=error.faults[0].advice) from None
    if dry_run:
        diffs.print_dry_run(name, result, as_json)
    else:
        output.committed(name, result, as_json)


@click.command()
@graph_argument
@_other_argument
@_prefer_option
@_step_options
def merge(app: App, graph: str, other: str, dry_run: bool, as_json: bool, **how: Any) -> None:
    """Bring into GRAPH all that OTHER has changed since they parted.

    Example: gstore merge net net-fork --dry-run
    """
    _take_step(app, graph, lambda steps: steps.merge(other, **how), dry_run, as_json)


@click.command("cherry-pick")
@graph_argument
@click.argument("other", metavar="OTHER@REV", shell_complete=graph_names)
@_prefer_option
@_step_options
def cherry_pick(app: App, graph: str, other: str, dry_run: bool, as_json: bool, **how: Any) -> None:
    """Merge one revision of another graph, with its message and its author.

    Example: gstore cherry-pick net net-fork@3
    """
    if GraphSpec.parse(other).revision is None:
        raise click.UsageError(f"say which revision, as in {other}@2")
    _take_step(app, graph, lambda steps: steps.cherry_pick(other, **how), dry_run, as_json)


@click.command()
@graph_argument
@_other_argument
@click.option("--skip", multiple=True, metavar="REV", help="Leave out this revision of GRAPH, from now on.")
@_step_options
def rebase(app: App, graph: str, other: str, dry_run: bool, as_json: bool, **how: Any) -> None:
    """Make GRAPH's own edits again, on the head of OTHER.

    Example: gstore rebase serving nightly
    """
    _take_step(app, graph, lambda steps: steps.rebase(other, **how), dry_run, as_json)


@click.command()
@graph_argument
@click.argument("target", metavar="STORE", type=FileName())
@_exchange_options
def push(app: App, graph: str, target: str, name: str | None, as_json: bool, **how: bool) -> None:
    """Send another store the revisions and tags of GRAPH that it lacks.

    Example: gstore push net postgresql://db.example.org/models
    """
    revision = app.graph(graph, write=False).push(target, name, **how)
    _print_arrival("Pushed", name or graph, revision, as_json)


@click.command()
@click.argument("source", metavar="STORE", type=FileName())
@click.argument("graph")
@_exchange_options
def pull(app: App, source: str, graph: str, name: str | None, as_json: bool, **how: bool) -> None:
    """Fetch from another store the revisions and tags of GRAPH that this one lacks.

    Example: gstore pull postgresql://db.example.org/models net
    """
    store = app.store(write=True, create=True)
    name = name or graph
    before = store[name].head if name in store else 0
    after = store.pull(source, graph, name, **how).head
    _print_arrival("Pulled", name, after if after > before else None, as_json)


def _print_arrival(done: str, graph: str, revision: int | None, as_json: bool) -> None:
    if revision:
        output.stands(f"{done.lower()} {graph}@{revision}")
    if as_json:
        output.as_json({"graph": graph, "revision": revision})
    else:
        output.lines([f"{done} {graph}@{revision}" if revision else "No revision was lacking"])
