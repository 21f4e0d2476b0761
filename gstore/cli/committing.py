"""What the commands that commit share: their options, the transaction, and what is printed of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import click

import gstore
from gstore.cli import diffs, output
from gstore.cli.app import App
from gstore.cli.options import (
    combine_options,
    dry_run_option,
    function_option,
    json_option,
    log_options,
    metadata_option,
    pass_app,
)
from gstore.core.errors import listed
from gstore.core.reporting import size_text

_NAMES_SHOWN = 3
_DRY_RUN = "This was a dry run, so nothing was committed"

check_option = click.option(
    "--check/--no-check",
    default=None,
    help="Refuse a commit that leaves the model wrong. This is on, unless the graph began empty.",
)
_mutation_options = combine_options(
    log_options,
    metadata_option,
    dry_run_option,
    check_option,
    click.option("--base", metavar="REV", help="Refuse to write a node that changed after this revision."),
    json_option,
    pass_app,
)
edit_options = combine_options(function_option, _mutation_options)
# An edit of the whole model takes -f as the others do, but has no use for it.
model_edit_options = combine_options(click.option("-f", "--function", default="", hidden=True), _mutation_options)
history_options = combine_options(log_options, dry_run_option, json_option, pass_app)


def commit(
    app: App,
    name: str,
    title: str,
    make_edits: Callable[[gstore.Mutation], object],
    *,
    function: str,
    message: str | None,
    dry_run: bool,
    as_json: bool,
    base: str | None = None,
    **options: Any,
) -> None:
    """Call `make_edits` in one mutation of the named graph, and print the new revision or the dry run's diff.

    `title` is the log message if the user gave none. `make_edits` may return a Report, or a dict of further keys for
    the JSON.
    """
    graph = app.graph(name)
    if base is not None:
        base = base.removeprefix(f"{name}@")
    preview = preview_json = None
    with graph.mutate(message or title, base=base, dry_run=dry_run, **options) as mutation:
        result = make_edits(mutation.function(function))
        if dry_run:
            mutation.update_shapes()
            preview = graph.diff(None, mutation.view)
            preview_json = diffs.diff_json(preview) if as_json else None  # now, while the mutation can be read
    if as_json:
        _print_json(name, mutation.revision, preview_json, result)
    else:
        _print_text(name, mutation.revision, preview, result)


def run_history_operation(graph: gstore.Graph, operation: Callable[[Any], Any], dry_run: bool, as_json: bool) -> None:
    """Run an operation such as a merge or a revert, and print its revision, its diff or its conflicts.

    `operation` is given the graph, or for a dry run the graph's preview.
    """
    try:
        result = operation(graph.preview if dry_run else graph)
    except gstore.ConflictError as error:
        if not error.conflicts:
            raise
        if as_json:
            output.committed(graph.name, None, json_wanted=True, conflicts=error.conflicts)
        else:
            # Every conflict is printed here, since an error's message shows only a few.
            output.lines(replace(fault, advice=None).text() for fault in error.faults)
        problem = f"nothing was committed, because of {output.counted(len(error.faults), 'conflict')}"
        raise gstore.ConflictError.of("conflict", problem, advice=error.faults[0].advice) from None
    if not dry_run:
        output.committed(graph.name, result, as_json)
    elif as_json:
        output.committed(graph.name, None, json_wanted=True, diff=diffs.diff_json(result))
    else:
        diffs.print_significant(result, "--json")
        output.note(_DRY_RUN)


def _print_json(name: str, revision: int | None, preview: dict[str, Any] | None, result: object) -> None:
    """Print a mutation's revision as JSON, with a dry run's diff and whatever the edits returned."""
    details: dict[str, Any] = {}
    if preview is not None:
        details["diff"] = preview
    if isinstance(result, gstore.Report):
        details["report"] = result
    elif isinstance(result, dict):
        details |= result
    output.committed(name, revision, json_wanted=True, **details)


def _print_text(name: str, revision: int | None, preview: gstore.Diff | None, result: object) -> None:
    """Print a mutation's report, if it has one, and then its revision or a dry run's diff."""
    if isinstance(result, gstore.Report):
        _print_report(result)
    if preview is None:
        output.committed(name, revision, json_wanted=False)
    else:
        diffs.print_all_changes(preview)
        output.note(_DRY_RUN)


def _print_report(report: gstore.Report) -> None:
    """Print notes on what a transformation removed, folded, froze and kept."""
    counts = {"node": len(report.removed), "function": len(report.removed_functions)}
    removed = [output.counted(count, noun) for noun, count in counts.items() if count]
    if removed:
        output.note(f"Removed {' and '.join(removed)}")
    if report.folded:
        output.note(f"Folded {output.counted(len(report.folded), 'node')}")
    if report.quantized:
        worst = max(report.quantized, key=report.quantized.__getitem__)
        output.note(
            f"Quantized {output.counted(len(report.quantized), 'weight')}, which saves {size_text(report.saved_bytes)}"
        )
        output.note(f"The worst error is {report.worst_error:.2%} of the largest value, in {worst}")
    if report.frozen:
        output.note(f"Turned {output.counted(len(report.frozen), 'variable')} into constants")
    if report.removed_signatures:
        noun = "signature" if len(report.removed_signatures) == 1 else "signatures"
        output.note(f"Dropped the {noun} {first_names(report.removed_signatures)}")
    if report.outputs:
        output.note(f"Feed {listed(report.inputs.values()) or 'nothing'}, and fetch {listed(report.outputs.values())}")
    if report.init_op:
        feeds = "".join(f", feeding {node!r} the path of {file}" for node, file in report.assets.items())
        output.note(f"Whoever loads it as a GraphDef must first run {report.init_op!r}{feeds}")
    for tensor, name in report.placeholders.items():
        in_place_of = "" if name == tensor else f" in place of {tensor}"
        output.note(f"{name} is a placeholder{in_place_of}")
    if report.bypassed:
        output.note(f"Bypassed {first_names(report.bypassed)}")
    kept_by_reason: dict[str, list[str]] = {}
    for name, reason in report.kept.items():
        kept_by_reason.setdefault(reason, []).append(name)
    for reason in sorted(kept_by_reason, key=lambda reason: len(kept_by_reason[reason]), reverse=True):
        names = kept_by_reason[reason]
        joint = ":" if len(names) == 1 else ", each because"  # a reason speaks of one node
        output.note(f"Kept {first_names(names)}{joint} {reason}")


def first_names(names: Iterable[str]) -> str:
    """Return the first few names and a count of the rest, for a log message or a note."""
    return listed(names, _NAMES_SHOWN)
