"""Commands about the store as a whole."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.exit_report import FOUND
from gstore.cli.options import graph_argument, json_option, log_options, pass_app, store_argument, yes_option
from gstore.cli.terminal import confirm
from gstore.formats.paths import refuse_password, without_passwords

_weights_option = click.option(
    "--weights", metavar="URL", help="Keep the new store's weights in this bucket or folder, not in its database."
)


@click.command()
@_weights_option
@json_option
@pass_app
def init(app: App, weights: str | None, as_json: bool) -> None:
    """Make an empty store, unless it exists.

    The first load also makes one, which keeps its weights in its database. So this is for --weights, such as
    s3://bucket/gstore.

    Example: gstore init
    """
    with gstore.open(app.target, timeout=app.timeout, weights=weights) as store:
        if as_json:
            output.as_json({"store": without_passwords(app.target), "weights": store.weights})
        else:
            output.lines([f"The store is ready, and keeps its weights in {store.weights or 'its database'}"])


@click.command()
@click.argument("graph")
@log_options
@json_option
@pass_app
def create(app: App, graph: str, as_json: bool, **log_fields: Any) -> None:
    """Start an empty graph.

    It is free-form: its commits are not checked unless --check is given, so it can hold any ops.

    Example: gstore create sketch
    """
    refuse_password(graph, "graph")
    app.store(write=True, create=True).create(graph, **log_fields)
    output.record_change(f"created {graph}")
    if as_json:
        output.as_json({"graph": graph, "revision": 1})
    else:
        output.lines([f"Created {graph}"])


@click.command()
@graph_argument
@yes_option
@log_options
@json_option
@pass_app
def drop(app: App, graph: str, yes: bool, as_json: bool, **log_fields: Any) -> None:
    """Delete a graph and its history, for good.

    Example: gstore drop trial --yes
    """
    head = app.graph(graph).head
    if not yes:
        confirm(f"delete {graph!r} and its {output.counted(head, 'revision')} for good")
    app.store(write=True).drop(graph, **log_fields)
    output.record_change(f"dropped {graph}")
    if as_json:
        output.as_json({"graph": graph, "revisions": head})
    else:
        output.lines([f"Dropped {graph}"])


@click.command()
@click.option("--expect", metavar="DIGEST", help="A digest kept elsewhere, which some revision must still have.")
@json_option
@pass_app
def verify(app: App, expect: str | None, as_json: bool) -> None:
    """Recompute every hash, and print each graph's head digest.

    Exits with 1 if the store is damaged or altered, and with 2 if it could not be read.

    Example: gstore verify
    """
    try:
        digests = app.store().verify(expect)
    except gstore.StoreError as error:
        if error.kind in ("altered", "damaged"):
            click.get_current_context().meta["exit_report"].failure_code = FOUND
        raise
    output.table(("graph", "digest"), list(digests.items()), as_json)
    output.note("Every row matches its digest")


@click.command()
@store_argument("target")
@_weights_option
@json_option
@pass_app
def copy(app: App, target: str, weights: str | None, as_json: bool) -> None:
    """Back up the store with all its history, or move it to another engine.

    STORE is a new SQLite file, or the URL of an empty PostgreSQL database. Writers may go on meanwhile. The copy
    has its own weights, also if this store keeps them in a bucket.

    Example: gstore copy backup.db
    """
    app.store().copy(target, weights=weights)
    output.record_change("copied the store")
    if as_json:
        output.as_json({"store": without_passwords(target)})
    else:
        output.note("Copied the store")


@click.command()
@json_option
@pass_app
def upgrade(app: App, as_json: bool) -> None:
    """Bring the store to this release's format.

    Older releases cannot open it afterwards. On PostgreSQL, the owner of the tables must do this.

    Example: gstore upgrade
    """
    was_old = gstore.upgrade(app.target, timeout=app.timeout)
    if was_old:
        output.record_change("upgraded the store")
    if as_json:
        output.as_json({"upgraded": was_old})
    else:
        output.lines(["Upgraded the store" if was_old else "The store is in this release's format already"])
