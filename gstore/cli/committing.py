"""What the commands that commit share: their options, the transaction, and what is printed of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import click

import gstore
from gstore.cli import diffs, output
from gstore.cli.app import (
    App,
    dry_run_option,
    function_option,
    json_option,
    log_options,
    options,
    pass_app,
)
from gstore.core.errors import listed

_NAMES_SHOWN = 3
_DRY_RUN = "This was a dry run, so nothing was committed"

_mutation_options = options(
    log_options,
    dry_run_option,
    click.option("--check", is_flag=True, help="Refuse an edit that adds to what `gstore check` finds."),
    click.option("--base", metavar="REV", help="Refuse to write a node that changed after this revision."),
    json_option,
    pass_app,
)
edit_options = options(function_option, _mutation_options)
# An edit of the whole model takes -f as the others do, but has no use for it.
model_edit_options = options(click.option("-f", "--function", default="", hidden=True), _mutation_options)
step_options = options(log_options, dry_run_option, json_option, pass_app)


def commit(
    app: App,
    name: str,
    title: str,
    work: Callable[[gstore.Mutation], object],
    *,
    function: str,
    message: str | None,
    dry_run: bool,
    as_json: bool,
    base: str | None = None,
    **how: Any,
) -> None:
    """Do `work` in one mutation, and print how it went. `title` is the message if the user gave none.

    `work` may return a Report, or a dict of further keys for the JSON.
    """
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
    if as_json:
        _print_json(name, mutation.revision, pending_json, result)
    else:
        _print_text(name, mutation.revision, pending, result)


def take_step(graph: gstore.Graph, step: Callable[[Any], Any], dry_run: bool, as_json: bool) -> None:
    """Take a step in the history, and print how it went. `step` is given the graph, or for a dry run its preview."""
    try:
        result = step(graph.preview if dry_run else graph)
    except gstore.ConflictError as error:
        if not error.conflicts:
            raise
        if as_json:
            output.committed(graph.name, None, json_wanted=True, conflicts=error.conflicts)
        else:
            output.lines(replace(fault, advice=None).text() for fault in error.faults)  # an error shows only a few
        problem = f"nothing was committed, because of {output.counted(len(error.faults), 'conflict')}"
        raise gstore.ConflictError.of("conflict", problem, advice=error.faults[0].advice) from None
    if not dry_run:
        output.committed(graph.name, result, as_json)
    elif as_json:
        output.committed(graph.name, None, json_wanted=True, diff=diffs.diff_json(result))
    else:
        diffs.print_significant(result, "--json")
        output.note(_DRY_RUN)


def _print_json(name: str, revision: int | None, pending: dict[str, Any] | None, result: object) -> None:
    details: dict[str, Any] = {}
    if pending is not None:
        details["diff"] = pending
    if isinstance(result, gstore.Report):
        details["report"] = result
    elif isinstance(result, dict):
        details |= result
    output.committed(name, revision, json_wanted=True, **details)


def _print_text(name: str, revision: int | None, pending: gstore.Diff | None, result: object) -> None:
    if isinstance(result, gstore.Report):
        _print_report(result)
    if pending is None:
        output.committed(name, revision, json_wanted=False)
    else:
        diffs.print_whole(pending)
        output.note(_DRY_RUN)


def _print_report(report: gstore.Report) -> None:
    counts = {"node": len(report.removed), "function": len(report.removed_functions)}
    removed = [output.counted(count, noun) for noun, count in counts.items() if count]
    if removed:
        output.note(f"Removed {' and '.join(removed)}")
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
