"""Commands that look graphs and nodes up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, assignments, function_option, graph_argument, json_option, pass_app

_SHOWN = 12

_all_option = click.option("--all", "everything", is_flag=True, help="Do not shorten long lists.")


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
    rows = []
    for graph in app.store().values():
        head = graph.revision()
        nodes = len(graph.view(head.number))
        rows.append((graph.name, head.number, nodes, head.time, head.author, head.message))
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
    stored = app.locate(graph).graph
    view = app.view(graph, function)
    summary = view.summary()
    signature_defs = {} if function else view.signature_defs
    signatures = {key: _signature_json(signature) for key, signature in signature_defs.items()}
    if as_json:
        heading = {"graph": stored.name, "revision": view.revision, "forked_from": stored.forked_from}
        output.as_json(heading | output.plain(summary) | {"signatures": signatures})
        return
    facts = {
        "graph": f"{stored.name}@{view.revision}",
        "forked from": [stored.forked_from] if stored.forked_from else [],
        "format": summary.format,
        "nodes": f"{summary.nodes:,}",
        "edges": f"{summary.regular_edges:,} regular, {summary.control_edges:,} control",
        "constants": f"{summary.constant_bytes:,} bytes",
    }
    lists: dict[str, Iterable[str]] = {
        "likely inputs": [f"{name}  {kind}" for name, kind in summary.inputs.items()],
        "likely outputs": summary.outputs,
        "signatures": _signature_lines(signatures),
        "ops": [f"{count:,} {op}" for op, count in summary.ops.items()],
        "devices": [f"{count:,} {device or '(none)'}" for device, count in summary.devices.items()],
        "functions": [f"{name} ({count:,} nodes)" for name, count in summary.functions.items()],
    }
    _print_fields(facts, lists, everything)


def _print_fields(facts: Mapping[str, object], lists: Mapping[str, Iterable[str]], everything: bool) -> None:
    most = None if everything else _SHOWN
    shortened = {label: output.shortened(items, most) for label, items in lists.items()}
    output.fields([*facts.items(), *shortened.items()])


def _signature_json(signature: Any) -> dict[str, dict[str, str]]:
    return {
        "inputs": {name: _tensor_text(signature.inputs[name]) for name in sorted(signature.inputs)},
        "outputs": {name: _tensor_text(signature.outputs[name]) for name in sorted(signature.outputs)},
    }


def _signature_lines(signatures: dict[str, dict[str, dict[str, str]]]) -> list[str]:
    lines = []
    for key, signature in signatures.items():
        lines += [f"{key}: input {name} = {tensor}" for name, tensor in signature["inputs"].items()]
        lines += [f"{key}: output {name} = {tensor}" for name, tensor in signature["outputs"].items()]
    return lines


def _tensor_text(tensor_info: Any) -> str:
    shape = tensor_info.tensor_shape
    dims = None if shape.unknown_rank else [dim.size for dim in shape.dim]
    return f"{tensor_info.name or '(composite)'} {gstore.DType(tensor_info.dtype)}{gstore.Shape(dims)}"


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
    found = app.view(graph, function)[name]
    if as_json:
        output.as_json(_node_json(found))
        return
    facts = {
        "name": found.name,
        "op": f"{found.op} (a stand-in)" if found.stand_in else found.op,
        "device": [found.device] if found.device else [],
        "attributes": _attribute_lines(found.attrs),
    }
    lists: dict[str, Iterable[str]] = {
        "inputs": found.inputs,
        "consumers": map(_consumer_text, found.regular_fanouts),
        "controls": found.controlled_fanouts,
    }
    _print_fields(facts, lists, everything)


def _node_json(found: gstore.Node) -> dict[str, Any]:
    return {
        "name": found.name,
        "op": found.op,
        "device": found.device,
        "stand_in": found.stand_in,
        "regular_fanins": found.regular_fanins,
        "controlling_fanins": found.controlling_fanins,
        "regular_fanouts": found.regular_fanouts,
        "controlled_fanouts": found.controlled_fanouts,
        "attrs": found.attrs.summary(),
        "values": found.attrs.small_values(),
    }


def _attribute_lines(attrs: gstore.Attrs) -> list[str]:
    values = attrs.small_values()
    lines = []
    for key, summary in attrs.summary().items():
        line = f"{key} = {summary}"
        lines.append(f"{line} {values[key]}" if key in values else line)
    return lines


def _consumer_text(fanout: gstore.Fanout) -> str:
    port = "?" if fanout.port is None else fanout.port
    return f"{fanout.node} (output {port} as its input {fanout.index})"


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
    if found:
        return
    if view.functions and not function:
        output.note("No node matches. Function bodies are searched only with -f; `gstore info` lists them")
    else:
        output.note("No node matches")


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
    control = not no_control
    if target is not None:
        names = view.path(name, target, control=control)
    elif down:
        names = view.descendants(name, depth=depth, control=control)
    else:
        names = view.ancestors(name, depth=depth, control=control)
    output.names(names, as_json)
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
    """Run a SELECT on v_nodes, v_edges, v_attrs, v_variables, v_revisions and v_tags.

    Example: gstore sql 'SELECT op, count(*) FROM v_nodes WHERE graph = :g GROUP BY op' -p g=net
    """
    rows = app.store().sql(query, assignments(parameters), timeout=time_limit)
    output.table(rows.columns, rows, as_json)
