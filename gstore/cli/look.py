"""Commands that look graphs and nodes up."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, function_option, graph_argument, json_option, pass_app

_SHOWN = 12
_all_option = click.option("--all", "everything", is_flag=True, help="Do not shorten long lists.")


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE arguments. A value is JSON if it parses as that, and otherwise text."""
    found = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise click.UsageError(f"expected KEY=VALUE, not {text!r}")
        try:
            found[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except (ValueError, RecursionError):
            found[key] = value
    return found


@click.command("list")
@click.option("--dropped", is_flag=True, help="List the graphs that were dropped, and by whom.")
@json_option
@pass_app
def list_graphs(app: App, dropped: bool, as_json: bool) -> None:
    """List the graphs in the store.

    Example: gstore list
    """
    if dropped:
        records = [(name, entry.time, entry.author, entry.message) for name, entry in app.store().dropped()]
        output.table(("graph", "time", "author", "message"), records, as_json)
        return
    heads = [(graph, graph.revision()) for graph in app.store().values()]
    rows = [(g.name, head.number, len(g.view(head.number)), head.time, head.author, head.message) for g, head in heads]
    output.table(("graph", "revision", "nodes", "time", "author", "message"), rows, as_json)


@click.command()
@graph_argument
@function_option
@_all_option
@json_option
@pass_app
def info(app: App, graph: str, function: str, everything: bool, as_json: bool) -> None:
    """Show a graph's likely inputs and outputs, signatures, ops and devices.

    Example: gstore info net
    """
    view, stored = app.view(graph, function), app.locate(graph)[0]
    summary, most = view.summary(), None if everything else _SHOWN
    signatures = {
        key: {
            side: {name: _tensor(each) for name, each in sorted(getattr(signature, side).items())}
            for side in ("inputs", "outputs")
        }
        for key, signature in ({} if function else view.signature_defs).items()
    }
    if as_json:
        heading = {"graph": stored.name, "revision": view.revision, "forked_from": stored.forked_from}
        output.as_json(heading | output.plain(summary) | {"signatures": signatures})
        return
    described = [
        f"{key}: {side[:-1]} {name} = {tensor}"
        for key, sides in signatures.items()
        for side, tensors in sides.items()
        for name, tensor in tensors.items()
    ]
    output.fields(
        [
            ("graph", f"{stored.name}@{view.revision}"),
            ("forked from", [stored.forked_from] if stored.forked_from else []),
            ("format", summary.format),
            ("nodes", f"{summary.nodes:,}"),
            ("edges", f"{summary.regular_edges:,} regular, {summary.control_edges:,} control"),
            ("constants", f"{summary.constant_bytes:,} bytes"),
            ("likely inputs", output.first((f"{name}  {kind}" for name, kind in summary.inputs.items()), most)),
            ("likely outputs", output.first(summary.outputs, most)),
            ("signatures", output.first(described, most)),
            ("ops", output.first((f"{count:,} {op}" for op, count in summary.ops.items()), most)),
            ("devices", output.first((f"{n:,} {device or '(none)'}" for device, n in summary.devices.items()), most)),
            ("functions", output.first((f"{name} ({n:,} nodes)" for name, n in summary.functions.items()), most)),
        ]
    )


def _tensor(described: Any) -> str:
    shape = described.tensor_shape
    dims = None if shape.unknown_rank else [dim.size for dim in shape.dim]
    return f"{described.name or '(composite)'} {gstore.DType(described.dtype)}{gstore.Shape(dims)}"


@click.command()
@graph_argument
@click.argument("name", metavar="NODE")
@function_option
@_all_option
@json_option
@pass_app
def node(app: App, graph: str, name: str, function: str, everything: bool, as_json: bool) -> None:
    """Show one node with its attributes, inputs and consumers.

    Example: gstore node net dense/MatMul
    """
    found, most = app.view(graph, function)[name], None if everything else _SHOWN
    summaries, values = found.attrs.summary(), found.attrs.small_values()
    if as_json:
        keys = "name op device stand_in regular_fanins controlling_fanins regular_fanouts controlled_fanouts"
        output.as_json({key: getattr(found, key) for key in keys.split()} | {"attrs": summaries, "values": values})
        return
    attributes = [
        f"{key} = {text} {values[key]}" if key in values else f"{key} = {text}" for key, text in summaries.items()
    ]
    consumers = (
        f"{each.node} (output {'?' if each.port is None else each.port} as its input {each.index})"
        for each in found.regular_fanouts
    )
    output.fields(
        [
            ("name", found.name),
            ("op", found.op + " (a stand-in)" * found.stand_in),
            ("device", [found.device] if found.device else []),
            ("attributes", attributes),
            ("inputs", output.first(found.inputs, most)),
            ("consumers", output.first(consumers, most)),
            ("controls", output.first(found.controlled_fanouts, most)),
        ]
    )


@click.command()
@graph_argument
@click.argument("pattern", required=False)
@click.option("--op", help="An op, or a pattern.")
@click.option("--device", help="A device, or a pattern.")
@click.option("--attr", "attrs", multiple=True, metavar="KEY=VALUE", help="An attribute's value. May be repeated.")
@function_option
@json_option
@pass_app
def find(
    app: App,
    graph: str,
    pattern: str | None,
    op: str | None,
    device: str | None,
    attrs: tuple[str, ...],
    function: str,
    as_json: bool,
) -> None:
    """Find nodes by name, op, device or attribute.

    In a pattern, * stands for any text and ? for one character. --attr value=0.3 finds a constant.

    Example: gstore find net 'dense/*' --op MatMul --attr T=float
    """
    view = app.view(graph, function)
    found = view.find(pattern, op=op, device=device, attrs=assignments(attrs))
    output.table(("name", "op", "device"), [(each.name, each.op, each.device) for each in found], as_json)
    if not found:
        hint = ". Function bodies are searched only with -f; `gstore info` lists them" * bool(view.functions)
        output.note(f"No node matches{'' if function else hint}")


@click.command()
@graph_argument
@click.argument("name", metavar="NODE")
@click.argument("target", required=False)
@click.option("--down", is_flag=True, help="List what depends on NODE instead.")
@click.option("--depth", type=click.IntRange(0), help="Go at most this many edges away.")
@click.option("--no-control", is_flag=True, help="Do not follow control edges.")
@function_option
@json_option
@pass_app
def trace(
    app: App,
    graph: str,
    name: str,
    target: str | None,
    down: bool,
    depth: int | None,
    no_control: bool,
    function: str,
    as_json: bool,
) -> None:
    """List what a node depends on, or a shortest path from it to TARGET.

    Example: gstore trace net logits --depth 2
    """
    view = app.view(graph, function)
    if target is None:
        names = (view.descendants if down else view.ancestors)(name, depth=depth, control=not no_control)
    else:
        names = view.path(name, target, control=not no_control)
    (output.as_json if as_json else output.lines)(names)
    if target is not None and not names:
        output.note(f"There is no path from {name} to {target}")
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("query")
@click.option(
    "-p", "--param", "parameters", multiple=True, metavar="NAME=VALUE", help="The value of :NAME. May be repeated."
)
@click.option(
    "--time-limit", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Stop the query after this long."
)
@json_option
@pass_app
def sql(app: App, query: str, parameters: tuple[str, ...], time_limit: float | None, as_json: bool) -> None:
    """Run a SELECT on v_nodes, v_edges, v_attrs, v_revisions and v_tags.

    Example: gstore sql 'SELECT op, count(*) FROM v_nodes WHERE graph = :g GROUP BY op' -p g=net
    """
    rows = app.store().sql(query, assignments(parameters), timeout=time_limit)
    output.table(rows.columns, rows, as_json)
