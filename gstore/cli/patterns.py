"""Commands that take patterns or rules."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, FileName, body_options, exit_code_option, graph_argument, json_option, pass_app, source
from gstore.cli.committing import commit, edit_options, model_edit_options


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
        rows = [
            (each.root.name, each.function, [f"{name}={tensor}" for name, tensor in each.items()]) for each in found
        ]
        output.table(("root", "function", "tensors"), rows)
    if not found:
        output.note(f"Nothing matches: {found.nearest_miss}")
    elif exit_code:
        raise click.exceptions.Exit(1)


def _match_json(found: gstore.Match) -> dict[str, Any]:
    nodes = [node.name for node in found.nodes]
    return {"root": found.root.name, "function": found.function, "nodes": nodes, "tensors": dict(found)}


@click.command()
@graph_argument
@click.argument("pattern")
@click.argument("replacement")
@edit_options
def rewrite(app: App, graph: str, pattern: str, replacement: str, **how: Any) -> None:
    """Replace each match of a pattern, in function bodies too.

    Example: gstore rewrite net 'Relu(x)' 'LeakyRelu(x, alpha=0.1)'
    """

    def work(mutation: gstore.Mutation) -> dict[str, int]:
        count = mutation.rewrite(pattern, replacement)
        if count:
            output.note("Replaced 1 match" if count == 1 else f"Replaced {count:,} matches")
        else:
            output.note(f"Nothing matches: {mutation.view.match(pattern).nearest_miss}")
        return {"replaced": count}

    commit(app, graph, f"Rewrite {pattern} to {replacement}", work, **how)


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
@model_edit_options
def rules(app: App, graph: str, file: str | None, clear: bool, **how: Any) -> None:
    """Show the rules that every commit is held to, or add to them.

    Example: gstore rules nightly --deny-op '*PyFunc*' --keep-signature serving_default
    """
    added = {key: how.pop(key) for key in ("deny_ops", "allow_ops", "deny", "keep_signatures")}
    if file is None and not clear and not any(added.values()):
        _print_rules(app.view(graph).rules, how["as_json"])
        return
    given = gstore.Rules() if file is None else gstore.Rules.read(source(file))

    def work(mutation: gstore.Mutation) -> dict[str, gstore.Rules]:
        start = given if clear or file is not None else mutation.view.rules
        longer = {key: [*(getattr(start, key) or ()), *entries] for key, entries in added.items() if entries}
        mutation.set_rules(replace(start, **longer))
        if how["dry_run"] and not how["as_json"]:
            _print_rules(mutation.view.rules, as_json=False)
        return {"rules": mutation.view.rules}

    commit(app, graph, "Set the rules", work, **how)


def _print_rules(found: gstore.Rules, as_json: bool) -> None:
    if as_json:
        output.as_json(found)
    elif found:
        output.fields((key, entries) for key, entries in asdict(found).items() if entries)
    else:
        output.note("The graph has no rules")
