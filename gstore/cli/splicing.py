"""The command that copies one graph into another."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore.cli.app import App
from gstore.cli.arguments import parse_pairs
from gstore.cli.committing import commit, edit_options
from gstore.cli.options import file_or_graph_argument, graph_argument


@click.command()
@graph_argument
@file_or_graph_argument("other")
@click.argument("prefix")
@click.option("-c", "--connect", multiple=True, metavar="PLACEHOLDER=TENSOR", help="Replace one, on either side.")
@click.option("-o", "--output", "outputs", multiple=True, metavar="KEY=TENSOR", help="Give the signature an output.")
@click.option("-s", "--signature", metavar="KEY", help="By default serving_default, or the only one.")
@edit_options
def splice(
    app: App,
    graph: str,
    other: str,
    prefix: str,
    connect: tuple[str, ...],
    outputs: tuple[str, ...],
    signature: str | None,
    **options: Any,
) -> None:
    """Copy in a graph and its variables, under PREFIX, and connect it.

    Write its names with the prefix. The names of GRAPH may be its signature's keys.

    Example: gstore splice net examples/classifier.pb twin -c twin/features=features
    """
    replaced = parse_pairs(connect, "PLACEHOLDER=TENSOR")
    added = parse_pairs(outputs, "KEY=TENSOR")
    app.graph(graph)  # a missing graph is named before a missing source
    copied = app.file_or_view(other)  # fetched and read before the graph is locked

    def make_edits(mutation: gstore.Mutation) -> None:
        """Splice the other graph in."""
        mutation.splice(copied, prefix, replaced, signature, added)

    commit(app, graph, f"Splice in {prefix}", make_edits, **options)
