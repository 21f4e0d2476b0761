"""Commands that rename graphs, show what takes the room in a store, and free it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.options import author_option, graph_argument, json_option, pass_app, yes_option
from gstore.cli.terminal import confirm
from gstore.core.reporting import size_text
from gstore.formats.paths import refuse_password
from gstore.sql.engines import location

_VACUUM = "PostgreSQL reuses freed room after a VACUUM. Only VACUUM FULL, which locks the tables, shrinks its files."


@click.command()
@graph_argument
@click.argument("name")
@author_option
@json_option
@pass_app
def mv(app: App, graph: str, name: str, author: str | None, as_json: bool) -> None:
    """Rename a graph. Its forks, merges and pushes go on working.

    Example: gstore mv trial candidate
    """
    refuse_password(name, "graph")
    app.store(write=True).rename(app.graph(graph).name, name, author=author)
    output.record_change(f"renamed {graph} to {name}")
    if as_json:
        output.as_json({"graph": name, "renamed_from": graph})
    else:
        output.lines([f"Renamed {graph} to {name}"])


@click.command()
@json_option
@pass_app
def du(app: App, as_json: bool) -> None:
    """Show the room that each graph takes, beside what its exports would take.

    Its own bytes would be freed by dropping it, and other graphs use the shared ones too.

    Example: gstore du
    """
    usage = app.store().usage()
    if as_json:
        output.as_json([{"graph": name, **output.plain(each)} for name, each in usage.items()])
        return
    rows = []
    for name, each in usage.items():
        rows.append((name, *map(output.size_cell, (each.own_bytes, each.shared_bytes, each.export_bytes))))
    output.table(("graph", "own", "shared", "as exports"), rows)


@click.command()
@graph_argument
@click.option("--keep-last", type=click.IntRange(0), metavar="N", help="Keep the weights of the last N revisions.")
@click.option("--keep-within", metavar="TIME", help="Keep those of the last 12h, 30d or 8w, for example.")
@click.option("--dry-run", is_flag=True, help="Say what would expire, and change nothing.")
@yes_option
@author_option
@json_option
@pass_app
def expire(app: App, graph: str, dry_run: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Free the weights of old revisions for good, and keep their history.

    The head, a tagged revision and one that a later merge or rebase needs never expire.

    Example: gstore expire nightly --keep-last 30 --dry-run
    """
    stored = app.graph(graph, write=not dry_run)
    if dry_run:
        expiry = stored.expire(dry_run=True, **options)
    elif yes:
        expiry = stored.expire(**options)
    else:
        expiry = stored.expire(dry_run=True, **options)
        if expiry.revisions:
            confirm(f"free the weights of {_revisions_text(graph, expiry.revisions)} for good")
            expiry = stored.expire(only=expiry.revisions, **options)
    if expiry.revisions and not dry_run:
        output.record_change(f"expired {_revisions_text(graph, expiry.revisions)}")
    if as_json:
        output.as_json({"graph": graph, "dry_run": dry_run, **output.plain(expiry)})
        return
    if expiry.revisions:
        what = f"{_revisions_text(graph, expiry.revisions)}, which frees {size_text(expiry.bytes)}"
        output.lines([f"{'Would expire' if dry_run else 'Expired'} {what}"])
    else:
        output.lines([f"There is nothing to expire in {graph}"])
    if expiry.bytes and (weights := app.store(write=not dry_run).weights):
        output.note(f"The objects stay in {weights} until gc deletes them, after its grace period.")
    _note_kept(expiry.kept)


def _revisions_text(graph: str, revisions: tuple[int, ...]) -> str:
    """Return some revisions of a graph in words.

    >>> _revisions_text("net", (1, 2, 3, 5))
    '4 revisions of net (1-3, 5)'
    """
    return f"{output.counted(len(revisions), 'revision')} of {graph} ({_ranges_text(revisions)})"


def _ranges_text(revisions: Sequence[int]) -> str:
    """Return ascending numbers as text, with each run of them as a range."""
    given = set(revisions)
    firsts = (number for number in revisions if number - 1 not in given)
    lasts = (number for number in revisions if number + 1 not in given)
    runs = [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)]
    return ", ".join(output.shortened(runs, 10))


def _note_kept(kept: dict[int, str]) -> None:
    """Print why some old revisions have not expired."""
    by_reason: dict[str, list[int]] = {}
    for number, reason in kept.items():
        by_reason.setdefault(reason, []).append(number)
    for reason, numbers in by_reason.items():
        noun = "revision" if len(numbers) == 1 else "revisions"
        output.note(f"Kept {noun} {_ranges_text(numbers)}: {reason}")


@click.command()
@click.option("--grace", default="14d", show_default=True, metavar="TIME", help="How long unused objects stay.")
@click.option("--only-copy", is_flag=True, help="Also delete objects from before the database was restored or moved.")
@json_option
@pass_app
def gc(app: App, grace: str, only_copy: bool, as_json: bool) -> None:
    """Free all that nothing needs, and shrink the store's file.

    It also encodes the tensors that an older release stored. If the weights are in a bucket or a folder, a backup of
    the database stays whole for the grace period.

    Example: gstore gc
    """
    store = app.store(write=True)
    freed = store.gc(grace=grace, only_copy=only_copy)
    if as_json:
        output.as_json({"bytes": freed})
        return
    if freed:
        output.lines([f"Freed {size_text(freed)}"])
    else:
        output.lines(["Nothing can be freed yet" if store.weights else "There was nothing to free"])
    if store.weights:
        output.note(f"An object in {store.weights} is deleted once gc has known for {grace} that it is unused.")
    if freed and isinstance(location.parse(app.target), location.OnServer):
        output.note(_VACUUM)
