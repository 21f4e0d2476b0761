"""Commands that take patterns or rules."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import FileName, file_source
from gstore.cli.committing import commit, edit_options, model_edit_options
from gstore.cli.exit_report import FOUND
from gstore.cli.options import body_options, exit_code_option, graph_argument, json_option, pass_app


@click.command()
@graph_argument
@click.argument("pattern")
@exit_code_option
@body_options
@json_option
@pass_app
def match(
    app: App, graph: str, pattern: str, exit_code: bool, function: str, signature: str | None, as_json: bool
) -> None:
    """Find where a pattern of ops fits, in function bodies too.

    Example: gstore match net 'Relu(BiasAdd(MatMul(x, w), _))'
    """
    found = app.view(graph, function, signature).match(pattern)
    if as_json:
        output.as_json(list(map(_match_json, found)))
    else:
        output.table(("root", "function", "tensors"), [_match_row(each) for each in found])
    if not found:
        output.note(f"Nothing matches: {found.nearest_miss}")
    elif exit_code:
        raise click.exceptions.Exit(FOUND)


def _match_row(found: gstore.Match) -> tuple[object, ...]:
    """Return a match's row in the table: its root, its function and its bound tensors."""
    tensors = [f"{name}={tensor}" for name, tensor in found.items()]
    return found.root.name, found.function, tensors


def _match_json(found: gstore.Match) -> dict[str, Any]:
    """Return a match as JSON."""
    nodes = [node.name for node in found.nodes]
    return {"root": found.root.name, "function": found.function, "nodes": nodes, "tensors": dict(found)}


@click.command()
@graph_argument
@click.argument("pattern")
@click.argument("replacement")
@edit_options
def rewrite(app: App, graph: str, pattern: str, replacement: str, **options: Any) -> None:
    """Replace each match of a pattern, in function bodies too.

    Example: gstore rewrite net 'Relu(x)' 'LeakyRelu(x, alpha=0.1)'
    """

    def make_edits(mutation: gstore.Mutation) -> dict[str, int]:
        """Rewrite the matches, and print how many there were or why there were none."""
        count = mutation.rewrite(pattern, replacement)
        if count:
            output.note("Replaced 1 match" if count == 1 else f"Replaced {count:,} matches")
        else:
            output.note(f"Nothing matches: {mutation.view.match(pattern).nearest_miss}")
        return {"replaced": count}

    commit(app, graph, f"Rewrite {pattern} to {replacement}", make_edits, **options)


@click.command()
@graph_argument
@click.option("--from", "file", type=FileName(), help="Start from the rules in this JSON file, as --json prints them.")
@click.option("--clear", is_flag=True, help="Start from no rules.")
@click.option("--deny-op", "deny_ops", multiple=True, metavar="GLOB", help="Deny these ops. May be repeated.")
@click.option("--allow-op", "allow_ops", multiple=True, metavar="GLOB", help="Allow only these ops. May be repeated.")
@click.option("--deny", multiple=True, metavar="PATTERN", help="Deny what matches this. May be repeated.")
@click.option(
    "--keep-signature", "keep_signatures", multiple=True, metavar="KEY", help="Keep its keys, types and shapes."
)
@click.option("--deny-nans", is_flag=True, help="Deny NaNs in the weights that a signature reads.")
@model_edit_options
def rules(app: App, graph: str, file: str | None, clear: bool, deny_nans: bool, **options: Any) -> None:
    """Show the rules that every commit is held to, or add to them.

    Example: gstore rules nightly --deny-op '*PyFunc*' --keep-signature serving_default
    """
    added = {key: options.pop(key) for key in ("deny_ops", "allow_ops", "deny", "keep_signatures")}
    if file is None and not clear and not deny_nans and not any(added.values()):
        _print_rules(app.view(graph).rules, options["as_json"])
        return
    given = gstore.Rules() if file is None else gstore.Rules.read(file_source(file))

    def make_edits(mutation: gstore.Mutation) -> dict[str, gstore.Rules]:
        """Add the new entries to the starting rules, and set the result as the graph's rules."""
        start = given if clear or file is not None else mutation.view.rules
        extended = {key: [*(getattr(start, key) or ()), *entries] for key, entries in added.items() if entries}
        mutation.set_rules(replace(start, deny_nans=start.deny_nans or deny_nans, **extended))
        if options["dry_run"] and not options["as_json"]:
            _print_rules(mutation.view.rules, as_json=False)
        return {"rules": mutation.view.rules}

    commit(app, graph, "Set the rules", make_edits, **options)


def _print_rules(found: gstore.Rules, as_json: bool) -> None:
    """Print a graph's rules as JSON or as labelled lists, or a note if it has none."""
    if as_json:
        output.as_json(found)
    elif found:
        output.fields((key, entries) for key, entries in asdict(found).items() if entries)
    else:
        output.note("The graph has no rules")
