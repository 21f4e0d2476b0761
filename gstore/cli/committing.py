"""What the commands that edit share: their options, the mutation, and what is printed of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import click

import gstore
from gstore.cli import diffs, output
from gstore.cli.app import (
    App,
    function_option,
    json_option,
    log_options,
    options,
    pass_app,
)
from gstore.errors import listed

_NAMES_SHOWN = 3

edit_options = options(
    function_option,
    log_options,
    click.option("--dry-run", is_flag=True, help="Print the diff, and commit nothing."),
    click.option("--check", is_flag=True, help="Refuse an edit that adds to what `gstore check` finds."),
    click.option("--base", metavar="REV", help="Refuse to write a node that changed after this revision."),
    json_option,
    pass_app,
)


def commit(
    app: App,
    name: str,
    title: str,
    work: Callable[[gstore.Mutation], object],
    *,
    function: str,
    message: str | None,
    base: str | None,
    dry_run: bool,
    as_json: bool,
    **how: Any,
) -> None:
    """Do `work` in one mutation, and print how it went. `title` is the message if the user gave none."""
    graph = app.graph(name)
    if base is not None:
        base = base.removeprefix(f"{name}@")
    pending = pending_json = None
    with graph.mutate(message or title, base=base, dry_run=dry_run, **how) as mutation:
        result = work(mutation.function(function))
        if dry_run:
            mutation.apply()
            pending = graph.diff(None, mutation.view)
            pending_json = diffs.diff_json(pending) if as_json else None  # which reads the mutation, so not later
    report = result if isinstance(result, gstore.Report) else None
    if as_json:
        _print_json(name, mutation.revision, pending_json, report)
    else:
        _print_text(name, mutation.revision, pending, report)


def _print_json(name: str, revision: int | None, pending: dict[str, Any] | None, report: gstore.Report | None) -> None:
    details: dict[str, Any] = {}
    if pending is not None:
        details["diff"] = pending
    if report is not None:
        details["report"] = report
    output.committed(name, revision, json_wanted=True, **details)


def _print_text(name: str, revision: int | None, pending: gstore.Diff | None, report: gstore.Report | None) -> None:
    if report is not None:
        _print_report(report)
    if pending is None:
        output.committed(name, revision, json_wanted=False)
    else:
        diffs.print_whole(pending)
        output.note("This was a dry run, so nothing was committed")


def _print_report(report: gstore.Report) -> None:
    output.note(f"Removed {len(report.removed):,} nodes and {len(report.removed_functions):,} functions")
    if report.folded:
        output.note(f"Folded {output.counted(len(report.folded), 'node')}")
    if report.frozen:
        output.note(f"Turned {output.counted(len(report.frozen), 'variable')} into constants")
    if report.removed_signatures:
        output.note(f"Dropped the signatures {few(report.removed_signatures)}")
    if report.outputs:
        output.note(f"Feed {listed(report.inputs.values()) or 'nothing'}, and fetch {listed(report.outputs.values())}")
    if report.init_op:
        feeds = "".join(f", feeding {node!r} the path of {file}" for node, file in report.assets.items())
        output.note(f"Whoever loads it as a GraphDef must first run {report.init_op!r}{feeds}")
    for tensor, name in report.placeholders.items():
        in_place_of = "" if name == tensor else f" in place of {tensor}"
        output.note(f"{name} is a placeholder{in_place_of}")
    if report.bypassed:
        output.note(f"Bypassed {few(report.bypassed)}")
    kept_for: dict[str, list[str]] = {}
    for name, reason in report.kept.items():
        kept_for.setdefault(reason, []).append(name)
    for reason in sorted(kept_for, key=lambda reason: len(kept_for[reason]), reverse=True):
        output.note(f"Kept {few(kept_for[reason])}: {reason}")


def few(names: Iterable[str]) -> str:
    return listed(names, _NAMES_SHOWN)
