"""Commands about the structure of a whole graph: its order, loops, repeated patterns and drawing."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import STANDARD_STREAM, FileName
from gstore.cli.committing import check_option, commit
from gstore.cli.info import default_flat_view
from gstore.cli.options import body_options, graph_argument, json_option, log_options, pass_app
from gstore.core.errors import listed

_LOOP_NODES_SHOWN = 3
_SCOPES_SHOWN = 2


@click.command()
@graph_argument
@click.option("--ignore-cycles", is_flag=True, help="Give an order even if the graph has a cycle.")
@click.option("--commit", "stores_order", is_flag=True, help="Store the order as the order of the nodes.")
@click.option("--dry-run", is_flag=True, help="With --commit, print the diff, and commit nothing.")
@check_option
@body_options
@log_options
@json_option
@pass_app
def sort(
    app: App,
    graph: str,
    ignore_cycles: bool,
    stores_order: bool,
    signature: str | None,
    **options: Any,
) -> None:
    """Print the nodes in TensorFlow's topological order.

    Example: gstore sort net
    """
    if options["dry_run"] and not stores_order:
        raise click.UsageError("--dry-run goes with --commit")
    if stores_order and signature is not None:
        raise click.UsageError("a signature's flat view is not stored, so its order cannot be; leave out -s")
    if stores_order:
        commit(app, graph, "Sort topologically", lambda mutation: mutation.sort(ignore_cycles), **options)
    else:
        order = app.view(graph, options["function"], signature).topological_order(ignore_cycles)
        output.names(order, options["as_json"])


@click.command()
@graph_argument
@click.argument("node", required=False)
@body_options
@json_option
@pass_app
def frames(app: App, graph: str, node: str | None, function: str, signature: str | None, as_json: bool) -> None:
    """Print the tree of while loops, or the frame of one node.

    Example: gstore frames net
    """
    view = app.view(graph, function, signature)
    found = view.frames()
    if node is not None:
        _print_frame(node, found[view[node].name], as_json)
    elif as_json:
        loops = [_loop_json(loop) for loop in found.loops()]
        output.as_json({"frames": loops, "unreachable": found.unreachable})
    else:
        output.table(("frame", "nodes", "Enters", "Exits", "LoopCond"), [_loop_row(loop) for loop in found.loops()])
        if found.unreachable:
            output.note(f"Nothing leads to {listed(found.unreachable)}, so they have no frame")


def _print_frame(node: str, frame: gstore.Frame, as_json: bool) -> None:
    """Print the frame that one node is in."""
    if as_json:
        output.as_json({"node": node, **_frame_json(frame)})
    else:
        output.lines([_frame_text(frame)])


def _frame_text(frame: gstore.Frame) -> str:
    """Return a frame's name, or "(root)" for the root frame."""
    return frame.name or "(root)"


def _frame_json(frame: gstore.Frame) -> dict[str, Any]:
    """Return a frame's name and its parent's, as JSON."""
    return {"frame": frame.name, "parent": frame.parent.name if frame.parent else None}


def _loop_json(loop: gstore.Loop) -> dict[str, Any]:
    """Return a while loop as JSON."""
    return {
        **_frame_json(loop.frame),
        "depth": loop.depth,
        "size": loop.size,
        "enters": loop.enters,
        "exits": loop.exits,
        "loop_conds": loop.loop_conds,
    }


def _loop_row(loop: gstore.Loop) -> tuple[object, ...]:
    """Return a while loop's row in the table, indented by its depth."""
    indent = "  " * loop.depth
    return (
        indent + _frame_text(loop.frame),
        loop.size,
        output.shortened(loop.enters, _LOOP_NODES_SHOWN),
        output.shortened(loop.exits, _LOOP_NODES_SHOWN),
        output.shortened(loop.loop_conds, _LOOP_NODES_SHOWN),
    )


@click.command()
@graph_argument
@click.option("--size", type=click.IntRange(1), default=3, show_default=True, help="Nodes in each subgraph.")
@click.option("--scopes", is_flag=True, help="Compare like-named scopes instead, and say how the odd ones differ.")
@click.option("--match", metavar="PATTERN", help="Compare just the scopes that match, such as 'encoder/layer_*'.")
@click.option("--attrs", is_flag=True, help="Make attributes count.")
@click.option("--max-fanout", type=click.IntRange(0), help="Leave out nodes with more consumers than this.")
@click.option("--budget", type=click.IntRange(1), help="Give up after this many steps.")
@click.option("-n", "--limit", "--top", "top", type=click.IntRange(1), help="Show only this many patterns.")
@body_options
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
    signature: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Count the small patterns that a graph repeats, commonest first.

    Example: gstore repeats net --size 3 -n 10
    """
    view = app.view(graph, function, signature)
    if scopes or match:
        groups = view.scope_groups(match, attrs=attrs)
        _print_scopes(groups[:top], as_json)
        return
    given_limits = {key: value for key, value in limits.items() if value is not None}
    found = view.repeats(size, attrs=attrs, **given_limits)
    _print_repeats(found[:top], as_json)
    if not as_json:
        output.note(f"Total: {sum(repeat.count for repeat in found)}")


def _print_repeats(found: list[gstore.Repeat], as_json: bool) -> None:
    """Print repeated patterns as JSON, or as a table with one example of each."""
    if as_json:
        output.as_json([_repeat_json(repeat) for repeat in found])
    else:
        rows = [(repeat.count, str(repeat.signature), repeat.instances[0]) for repeat in found]
        output.table(("count", "pattern", "example"), rows)


def _repeat_json(repeat: gstore.Repeat) -> dict[str, Any]:
    """Return a repeated pattern as JSON, with all its instances."""
    return {
        "count": repeat.count,
        "pattern": str(repeat.signature),
        "digest": repeat.signature.digest,
        "instances": repeat.instances,
    }


def _print_scopes(groups: list[gstore.ScopeGroup], as_json: bool) -> None:
    """Print groups of like-named scopes as JSON or as a table."""
    if as_json:
        output.as_json([_scope_group_json(group) for group in groups])
    else:
        rows = [_scope_group_row(group) for group in groups]
        output.table(("family", "count", "nodes", "scopes", "differences"), rows)


def _scope_group_json(group: gstore.ScopeGroup) -> dict[str, Any]:
    """Return a group of scopes as JSON."""
    return {
        "family": group.family,
        "digest": group.signature.digest,
        "nodes": len(group.signature.nodes),
        "scopes": group.scopes,
        "differences": group.differences,
    }


def _scope_group_row(group: gstore.ScopeGroup) -> tuple[object, ...]:
    """Return the table's row for a group of scopes."""
    scopes = output.shortened(group.scopes, _SCOPES_SHOWN)
    return group.family, len(group.scopes), len(group.signature.nodes), scopes, "; ".join(group.differences)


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
    default=STANDARD_STREAM,
    type=FileName(),
    help="A .svg, .png or .dot file. By default DOT is printed.",
)
@click.option("--main", is_flag=True, help="Draw a SavedModel's main graph as it is stored, and not its layers.")
@body_options
@pass_app
def draw(
    app: App,
    graph: str,
    nodes: tuple[str, ...],
    hops: int,
    scope: str | None,
    depth: int | None,
    out: str,
    main: bool,
    function: str,
    signature: str | None,
) -> None:
    """Draw the neighbourhood of some nodes, a scope, or the whole graph folded.

    A whole SavedModel is drawn as the layers of its default signature.

    Example: gstore draw net hidden/Relu --hops 3 -o relu.svg
    """
    if nodes and (scope or depth):
        raise click.UsageError("give either NODES, or --scope and --depth")
    if main and (function or signature is not None):
        raise click.UsageError("give either --main, or -f and -s")
    view = app.view(graph, function, signature)
    chose_what_to_draw = nodes or scope or main or function or signature is not None
    if not chose_what_to_draw and view.format == "savedmodel":
        view = default_flat_view(view) or view
    output.drawing(view.draw(*nodes, hops=hops, scope=scope, depth=depth), out)
