"""Commands that look graphs and nodes up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

import gstore
from gstore import analysis, api
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import parse_assignments
from gstore.cli.exit_report import FOUND
from gstore.cli.options import (
    all_option,
    body_options,
    exit_code_option,
    graph_argument,
    json_option,
    pass_app,
    shapes_option,
    should_infer_shapes,
)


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
@click.argument("name", metavar="NODE")
@body_options
@shapes_option
@all_option
@json_option
@pass_app
def node(
    app: App,
    graph: str,
    name: str,
    function: str,
    signature: str | None,
    shapes: bool | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Show one node with its shapes, attributes, inputs and consumers.

    Example: gstore node net hidden/MatMul
    """
    view = app.view(graph, function, signature)
    found = view[name]
    inferred = found.output_shapes if should_infer_shapes(view, shapes) else None
    if as_json:
        output.as_json(_node_json(found) | {"output_shapes": output.shapes_json(inferred)})
        return
    header = {
        "name": found.name,
        "op": f"{found.op} (a stand-in)" if found.stand_in else found.op,
        "device": [found.device] if found.device else [],
        "stored as": [] if signature is None else [_origin_text(found.origin)],
        "attributes": _attribute_lines(found.attrs),
    }
    lists: dict[str, Iterable[str]] = {
        "outputs": output.typed_shapes(found) if inferred else [],
        "inputs": found.inputs,
        "consumers": map(_consumer_text, found.regular_fanouts),
        "controls": found.controlled_fanouts,
    }
    output.details(header, lists, everything)


def _node_json(found: gstore.Node) -> dict[str, Any]:
    """Return a node's fields, edges and attributes as JSON."""
    return {
        "name": found.name,
        "op": found.op,
        "device": found.device,
        "stand_in": found.stand_in,
        "origin": found.origin,
        "regular_fanins": found.regular_fanins,
        "controlling_fanins": found.controlling_fanins,
        "regular_fanouts": found.regular_fanouts,
        "controlled_fanouts": found.controlled_fanouts,
        "attrs": found.attrs.summary(),
        "values": found.attrs.small_values(),
    }


def _origin_text(origin: gstore.Origin) -> str:
    """Describe where a node of a flat view is stored."""
    return f"{origin.name} in {origin.function or 'the main graph'}"


def _attribute_lines(attrs: gstore.Attrs) -> list[str]:
    """Return a line for each attribute, followed by its values if it is a small tensor."""
    values = attrs.small_values()
    lines = []
    for key, summary in attrs.summary().items():
        line = f"{key} = {summary}"
        lines.append(f"{line} {values[key]}" if key in values else line)
    return lines


def _consumer_text(fanout: gstore.Fanout) -> str:
    """Describe a consumer, with the output that it reads and the input that reads it."""
    port = "?" if fanout.port is None else fanout.port
    return f"{fanout.node} (output {port} as its input {fanout.index})"


@click.command()
@graph_argument
@click.argument("pattern", required=False)
@click.option("--op", help="An op, or a pattern.")
@click.option("--device", help="A device, or a pattern.")
@click.option("--attr", "attrs", multiple=True, metavar="KEY=VALUE", help="An attribute's value. May be repeated.")
@click.option("--all-functions", is_flag=True, help="Search the body of every function too.")
@exit_code_option
@shapes_option
@body_options
@json_option
@pass_app
def find(
    app: App,
    graph: str,
    pattern: str | None,
    op: str | None,
    device: str | None,
    attrs: tuple[str, ...],
    all_functions: bool,
    exit_code: bool,
    shapes: bool | None,
    function: str,
    signature: str | None,
    as_json: bool,
) -> None:
    """Find nodes by name, op, device or attribute.

    In a pattern, * stands for any text and ? for one character. --attr value=0.3 finds a constant.

    Example: gstore find net 'hidden/*' --op MatMul --attr T=float
    """
    view = app.view(graph, function, signature)
    query = analysis.search.Query(pattern, op, device, parse_assignments(attrs))
    found = api.view.matching_nodes(view, query, all_functions)
    columns: dict[str, list[Any]] = {
        "name": [each.name for each in found],
        "op": [each.op for each in found],
        "device": [each.device for each in found],
    }
    if all_functions:
        columns["function"] = [each.origin.function for each in found]
    if should_infer_shapes(view, shapes):
        inferred = [each.output_shapes for each in found]
        columns["output_shapes"] = list(map(output.shapes_json if as_json else output.shapes_text, inferred))
    output.table(list(columns), list(zip(*columns.values(), strict=True)), as_json)

    hint = None if all_functions or function else api.view.search_hint(view, query, any_found=bool(found))
    if hint:
        text = hint.text(for_command=True)
        output.note(text[0].upper() + text[1:])
    elif not found:
        output.note("No node matches")
    if exit_code and (found or hint):
        raise click.exceptions.Exit(FOUND)


@click.command()
@graph_argument
@click.argument("name", metavar="NODE")
@click.argument("target", required=False)
@click.option("--down", is_flag=True, help="Without TARGET, list what depends on NODE instead.")
@click.option("--depth", type=click.IntRange(0), help="Without TARGET, go at most this many edges away.")
@click.option("--no-control", is_flag=True, help="Do not follow control edges.")
@body_options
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
    signature: str | None,
    as_json: bool,
) -> None:
    """List what a node depends on, or a shortest path from it to TARGET.

    Example: gstore trace net probabilities --depth 2
    """
    view = app.view(graph, function, signature)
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
@exit_code_option
@json_option
@pass_app
def sql(
    app: App, query: str, parameters: tuple[str, ...], time_limit: float | None, exit_code: bool, as_json: bool
) -> None:
    """Run a SELECT on v_nodes, v_edges, v_attrs, v_variables, v_revisions and v_tags.

    Example: gstore sql 'SELECT op, count(*) FROM v_nodes WHERE graph = :g GROUP BY op' -p g=net
    """
    rows = app.store().sql(query, parse_assignments(parameters), timeout=time_limit)
    output.table(rows.columns, rows, as_json)
    if exit_code and rows:
        raise click.exceptions.Exit(FOUND)
