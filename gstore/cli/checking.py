"""The check command, which gives a verdict on a file or a graph without running it."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import gstore
from gstore import formats
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import FileName, file_source
from gstore.cli.exit_report import CANNOT_TELL, FOUND
from gstore.cli.files import reading_options
from gstore.cli.options import file_or_graph_argument, json_option, pass_app

if TYPE_CHECKING:
    from gstore.formats.model import Model

_LOAD_ONLY_WARNINGS = ("extra_files", "files_not_loaded")  # about storing a file, so `check` ignores them
_ERRORS_IN_THE_QUESTION = {"no_baseline", "no_such_op"}  # which say nothing of the model


@click.command()
@file_or_graph_argument("target")
@click.option("--against", metavar="FILE|GRAPH", type=FileName(), help="Also list what would break its clients.")
@click.option("--rules", "rules_file", type=FileName(), help="Hold it to the rules in this JSON file.")
@click.option(
    "--deny-op", "deny_ops", multiple=True, metavar="GLOB", help="Count these ops as errors. May be repeated."
)
@reading_options
@json_option
@pass_app
def check(
    app: App,
    target: str,
    against: str | None,
    rules_file: str | None,
    deny_ops: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """List all that would stop TensorFlow from running a graph.

    It also finds NaNs in the weights. Exits with 1 if there is an error, and with 2 if it could not tell. Warnings
    alone do not count. A file is not stored.

    Example: gstore check examples/tuesday --against nightly@1
    """
    given = None if rules_file is None else gstore.Rules.read(file_source(rules_file))
    baseline = None if against is None else app.file_or_view(against)

    def findings_of(view: gstore.View) -> list[gstore.Fault]:
        """Check a view against the given rules or its own, and against --deny-op."""
        rules = view.rules if given is None else given
        return view.check(replace(rules, deny_ops=[*rules.deny_ops, *deny_ops]), against=baseline)

    if app.is_file(target):
        findings = _check_file(app, target, options, findings_of)
    elif options["checkpoint"] is None:
        findings = findings_of(app.view(target))
    else:
        raise click.UsageError("--checkpoint goes with a .meta file; a stored graph is checked with its own")
    if as_json:
        output.as_json([_finding_json(finding) for finding in findings])
    else:
        rows = [(finding.severity, finding.kind, finding.text(for_command=True)) for finding in findings]
        output.table(("severity", "kind", "message"), rows)
    counts = Counter(finding.severity for finding in findings)
    output.note(f"{output.counted(counts['error'], 'error')}, {output.counted(counts['warning'], 'warning')}")
    errors = {finding.kind for finding in findings if finding.severity == "error"}
    if errors:
        raise click.exceptions.Exit(FOUND if errors - _ERRORS_IN_THE_QUESTION else CANNOT_TELL)


def _finding_json(finding: gstore.Fault) -> dict[str, Any]:
    """Return one finding of a check as JSON."""
    without_place = replace(finding, function="")  # the function has a key of its own
    return {
        "severity": finding.severity,
        "kind": finding.kind,
        "function": finding.function,
        "nodes": finding.nodes,
        "message": without_place.text(for_command=True),
    }


def _check_file(
    app: App, file: str, options: dict[str, Any], findings_of: Callable[[gstore.View], list[gstore.Fault]]
) -> list[gstore.Fault]:
    """Return a file's findings: what a load would refuse, then what is wrong once that is repaired."""
    ops = formats.read.read_ops(app.ops)
    with warnings.catch_warnings(record=True) as caught:
        model = formats.read.read_model(file_source(file), repair=True, **options)
        remaining = findings_of(gstore.View(model.state(ops, formats.sources.name_of(file))))
    refused = _repaired_faults(model)
    warned = [each.message.fault for each in caught if isinstance(each.message, gstore.GraphWarning)]
    warned += [*model.file_warnings, *model.repair_warnings()]
    warned = [fault for fault in warned if fault.kind not in _LOAD_ONLY_WARNINGS]
    # The load warns of each repair, and the check finds each stand-in that a repair added.
    reported_kinds = {"repairs", "missing_fanin", *(fault.kind for fault in refused)}
    found = [fault for fault in remaining if fault.kind not in reported_kinds]
    reported_kinds |= {fault.kind for fault in found}
    return refused + found + [fault for fault in warned if fault.kind not in reported_kinds]


def _repaired_faults(model: Model) -> list[gstore.Fault]:
    """Return the faults that were repaired when a model was read, without the advice to repair them."""
    return [gstore.Fault(fault.kind, fault.message, fault.nodes, fault.function) for fault in model.faults]
