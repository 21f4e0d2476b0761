"""Commands that edit a graph. Each makes one revision, or with --dry-run prints the diff that it would make."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import (
    App,
    FileName,
    function_option,
    graph_argument,
    json_option,
    log_options,
    options,
    pass_app,
    source,
)
from gstore.cli.look import assignments
from gstore.errors import listed

_edit_options = options(
    function_option,
    log_options,
    click.option("--dry-run", is_flag=True, help="Print the diff, and commit nothing."),
    click.option("--check", is_flag=True, help="Refuse an edit that adds to what `gstore check` finds."),
    click.option("--base", metavar="REV", help="Refuse to write a node that changed after this revision."),
    json_option,
    pass_app,
)


def _commit(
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
    graph = app.graph(name)
    base = base and base.removeprefix(f"{name}@")
    with graph.mutate(message or title, base=base, dry_run=dry_run, **how) as m:
        result = work(m.function(function))
        found = _pending(graph, m) if dry_run else None
    report = {"report": result} if isinstance(result, gstore.Report) else {}
    if isinstance(result, gstore.Report) and not as_json:
        _print_report(result)
    if found is None:
        output.committed(name, m.revision, as_json, **report)
    elif as_json:
        output.committed(name, None, as_json, diff=output.diff_json(found), **report)
    else:
        output.diff(found)
        output.note("This was a dry run, so nothing was committed")


def _pending(graph: gstore.Graph, m: gstore.Mutation) -> gstore.Diff:
    m.apply()
    return graph.diff(None, m.view)


def _print_report(report: gstore.Report) -> None:
    output.note(f"Removed {len(report.removed):,} nodes and {len(report.removed_functions):,} functions")
    for tensor, name in report.placeholders.items():
        output.note(f"{name} is a placeholder{'' if name == tensor else f' in place of {tensor}'}")
    if report.bypassed:
        output.note(f"Bypassed {listed(report.bypassed, 3)}")
    for reason, _ in Counter(report.kept.values()).most_common():
        output.note(f"Kept {listed((name for name, why in report.kept.items() if why == reason), 3)}: {reason}")


@click.command()
@graph_argument
@click.argument("script", metavar="EDITS", type=FileName())
@click.option("--overwrite", is_flag=True, help="Let a node take the name of an untouched one, and so replace it.")
@_edit_options
def edit(app: App, graph: str, script: str, **how: Any) -> None:
    """Run a script of edits as one revision.

    EDITS is a JSON list, JSON Lines, or the output of `gstore show --json`. Write - for standard input.

    Example: gstore edit net edits.json -m 'Swap the activation'
    """
    edits = gstore.read_edits(source(script))
    _commit(app, graph, f"Run {len(edits):,} edit{'s' * (len(edits) != 1)}", lambda m: m.run(edits), **how)


@click.command("set")
@graph_argument
@click.argument("nodes", nargs=-1)
@click.option("--op", help="The new op.")
@click.option("--device", help="The new device. '' clears it.")
@click.option("--attr", "attrs", multiple=True, metavar="KEY=VALUE", help="Set an attribute, to JSON or text.")
@click.option("--unset", multiple=True, metavar="KEY", help="Remove an attribute.")
@click.option("--input", "inputs", type=(int, str), multiple=True, metavar="INDEX TENSOR", help="Set a regular input.")
@click.option("--add-control", multiple=True, metavar="NODE", help="Add a control input.")
@click.option("--remove-control", multiple=True, metavar="NODE", help="Remove a control input.")
@click.option("--shape", metavar="SIZES", help="A placeholder's shape, such as ?,224,224,3.")
@click.option(
    "--replace-device", type=(str, str), metavar="PATTERN DEVICE", help="Move every matching node, in functions too."
)
@_edit_options
def set_fields(
    app: App, graph: str, nodes: tuple[str, ...], replace_device: tuple[str, str] | None, **how: Any
) -> None:
    """Change the op, device, attributes, inputs or shape of some nodes.

    Example: gstore set net dense/Relu --op Elu -m 'Try ELU'
    """
    changes = [
        *({"do": f"set_{key}", key: value} for key in ("op", "device") if (value := how.pop(key)) is not None),
        *({"do": "set_attr", "key": key, "value": value} for key, value in assignments(how.pop("attrs")).items()),
        *({"do": "remove_attr", "key": key} for key in how.pop("unset")),
        *({"do": "set_fanin", "index": index, "input": tensor} for index, tensor in how.pop("inputs")),
        *({"do": verb, "input": name} for verb in ("add_control", "remove_control") for name in how.pop(verb)),
        *([{"do": "set_shape", "shape": _sizes(shape)}] if (shape := how.pop("shape")) is not None else []),
    ]
    if bool(changes) != bool(nodes) or not (changes or replace_device):
        raise click.UsageError("give some NODES and what to change in them, or else --replace-device")
    edits = [{**change, "node": name} for name in nodes for change in changes]
    if replace_device:
        edits.append({"do": "replace_device", "pattern": replace_device[0], "device": replace_device[1]})
    _commit(app, graph, f"Change {listed(nodes, 3) or 'devices'}", lambda m: m.run(edits), **how)


def _sizes(text: str) -> list[int | None]:
    sizes = [size.strip() for size in text.strip("[]() ").split(",") if size.strip()]
    try:
        return [None if size in ("?", "None", "null", "-1") else int(size) for size in sizes]
    except ValueError:
        raise click.UsageError(f"a shape is written like ?,224,224,3, unlike {text!r}") from None


@click.command()
@graph_argument
@click.argument("old")
@click.argument("new")
@click.option("--scope", is_flag=True, help="Rename a whole name scope.")
@_edit_options
def rename(app: App, graph: str, old: str, new: str, scope: bool, **how: Any) -> None:
    """Rename a node or a scope. Consumers and every other reference follow.

    Example: gstore rename net dense_1/BiasAdd logits
    """
    _commit(app, graph, f"Rename {old} to {new}", lambda m: (m.rename_scope if scope else m.rename)(old, new), **how)


@click.command()
@graph_argument
@click.argument("nodes", nargs=-1, required=True)
@click.option("--bypass", is_flag=True, help="Connect their consumers to their inputs.")
@_edit_options
def remove(app: App, graph: str, nodes: tuple[str, ...], bypass: bool, **how: Any) -> None:
    """Remove nodes with their control edges, colocations and collection entries.

    Example: gstore remove net check/Assert
    """
    title = f"{'Bypass' if bypass else 'Remove'} {listed(nodes, 3)}"
    _commit(app, graph, title, lambda m: (m.bypass if bypass else m.remove)(*nodes), **how)


@click.command()
@graph_argument
@click.argument("keep", nargs=-1)
@_edit_options
def prune(app: App, graph: str, keep: tuple[str, ...], **how: Any) -> None:
    """Drop what KEEP and the signatures do not need, and bypass trivial nodes.

    Example: gstore prune net logits --dry-run
    """
    _commit(app, graph, f"Prune to {listed(keep, 3) or 'the signatures'}", lambda m: m.prune(keep), **how)


@click.command()
@graph_argument
@click.argument("outputs", nargs=-1, required=True)
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="TENSOR[=TYPE]", help="Cut here, and feed a placeholder."
)
@_edit_options
def extract(app: App, graph: str, outputs: tuple[str, ...], inputs: tuple[str, ...], **how: Any) -> None:
    """Keep only what OUTPUTS need.

    Example: gstore extract net logits -i IteratorGetNext:0
    """
    cuts = {tensor: dtype or None for tensor, _, dtype in (text.partition("=") for text in inputs)}
    _commit(app, graph, f"Extract {listed(outputs, 3)}", lambda m: m.extract(outputs, cuts), **how)
