"""Commands about the shape of a whole graph."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, FileName, function_option, graph_argument, json_option, log_options, pass_app
from gstore.errors import listed


@click.command()
@graph_argument
@click.option("--ignore-cycles", is_flag=True, help="Give an order even if the graph has a cycle.")
@click.option("--commit", is_flag=True, help="Store the order as the order of the nodes.")
@function_option
@log_options
@json_option
@pass_app
def sort(
    app: App,
    graph: str,
    ignore_cycles: bool,
    commit: bool,
    function: str,
    message: str | None,
    author: str | None,
    as_json: bool,
) -> None:
    """Print the nodes in TensorFlow's topological order.

    Example: gstore sort net
    """
    if commit:
        with app.graph(graph).mutate(message or "Sort topologically", author=author) as m:
            m.function(function).sort(ignore_cycles)
        output.committed(graph, m.revision, as_json)
    else:
        (output.as_json if as_json else output.lines)(app.view(graph, function).topological_order(ignore_cycles))


@click.command()
@graph_argument
@click.argument("node", required=False)
@function_option
@json_option
@pass_app
def frames(app: App, graph: str, node: str | None, function: str, as_json: bool) -> None:
    """Print the tree of while loops, or the frame of one node.

    Example: gstore frames net
    """
    view = app.view(graph, function)
    found = view.frames()
    if node is not None:
        frame = found[view[node].name]
        if as_json:
            output.as_json({"node": node, **_frame_json(frame)})
        else:
            output.lines([frame.name or "(root)"])
    elif as_json:
        loops = [
            _frame_json(each.frame)
            | {key: getattr(each, key) for key in ("depth", "size", "enters", "exits", "loop_conds")}
            for each in found.loops()
        ]
        output.as_json({"frames": loops, "unreachable": found.unreachable})
    else:
        rows = [
            (
                "  " * each.depth + (each.frame.name or "(root)"),
                each.size,
                *(output.first(n, 3) for n in (each.enters, each.exits, each.loop_conds)),
            )
            for each in found.loops()
        ]
        output.table(("frame", "nodes", "Enters", "Exits", "LoopCond"), rows)
        if found.unreachable:
            output.note(f"Nothing leads to {listed(found.unreachable)}, so they have no frame")


def _frame_json(frame: gstore.Frame) -> dict[str, Any]:
    return {"frame": frame.name, "parent": frame.parent.name if frame.parent else None}


@click.command()
@graph_argument
@click.option("--size", type=click.IntRange(1), default=3, show_default=True, help="Nodes in each subgraph.")
@click.option("--scopes", is_flag=True, help="Compare like-named scopes instead, and say how the odd ones differ.")
@click.option("--match", metavar="PATTERN", help="Compare just the scopes that match, such as 'encoder/layer_*'.")
@click.option("--attrs", is_flag=True, help="Make attributes count.")
@click.option("--max-fanout", type=click.IntRange(0), help="Leave out nodes with more consumers than this.")
@click.option("--budget", type=click.IntRange(1), help="Give up after this many steps.")
@click.option("--top", type=click.IntRange(1), help="Show only this many patterns.")
@function_option
@json_option
@pass_app
def repeats(
    app: App,
    graph: str,
    size: int,
    scopes: bool,
    match: str | None,
    attrs: bool,
    top: int | None,
    function: str,
    as_json: bool,
    **limits: Any,
) -> None:
    """Count the small patterns that a graph repeats, commonest first.

    Example: gstore repeats net --size 3 --top 10
    """
    view = app.view(graph, function)
    if scopes or match:
        _print_scopes(view.scope_groups(match, attrs=attrs)[:top], as_json)
        return
    found = view.repeats(size, attrs=attrs, **{key: value for key, value in limits.items() if value is not None})
    if as_json:
        rows = [(r.count, str(r.signature), r.signature.digest, r.instances) for r in found[:top]]
        output.table(("count", "pattern", "digest", "instances"), rows, as_json)
    else:
        output.table(
            ("count", "pattern", "example"), [(r.count, str(r.signature), r.instances[0]) for r in found[:top]]
        )
        output.note(f"Total: {sum(each.count for each in found)}")


def _print_scopes(groups: list[gstore.ScopeGroup], as_json: bool) -> None:
    if as_json:
        rows = [(g.family, g.signature.digest, len(g.signature.nodes), g.scopes, g.differences) for g in groups]
        output.table(("family", "digest", "nodes", "scopes", "differences"), rows, as_json)
    else:
        shown = [
            (g.family, len(g.scopes), len(g.signature.nodes), output.first(g.scopes, 2), "; ".join(g.differences))
            for g in groups
        ]
        output.table(("family", "count", "nodes", "scopes", "differences"), shown)


@click.command()
@graph_argument
@click.argument("nodes", nargs=-1)
@click.option("--hops", type=click.IntRange(0), default=2, show_default=True, help="How far to go from NODES.")
@click.option("--scope", help="Draw this name scope.")
@click.option("--depth", type=click.IntRange(1), help="Fold names below this many levels. By default, as many as fit.")
@click.option(
    "-o",
    "--output",
    "out",
    default="-",
    type=FileName(),
    help="A .svg, .png or .dot file. By default DOT is printed.",
)
@function_option
@pass_app
def draw(app: App, graph: str, nodes: tuple[str, ...], out: str, function: str, **what: Any) -> None:
    """Draw the neighbourhood of some nodes, a scope, or the whole graph folded.

    Example: gstore draw net logits --hops 3 -o logits.svg
    """
    if nodes and (what["scope"] or what["depth"]):
        raise click.UsageError("give either NODES, or --scope and --depth")
    output.drawing(app.view(graph, function).draw(*nodes, **what), out)
