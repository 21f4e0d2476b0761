"""The command that copies one graph into another."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore.cli.app import App, file_or_graph_argument, graph_argument, pairs, source
from gstore.cli.committing import commit, edit_options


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
    **how: Any,
) -> None:
    """Copy in a graph that has no variables, under PREFIX, and connect it.

    Write its names with the prefix. The names of GRAPH may be its signature's keys.

    Example: gstore splice net examples/classifier.pb twin -c twin/features=features
    """
    replaced = pairs(connect, "PLACEHOLDER=TENSOR")
    added = pairs(outputs, "KEY=TENSOR")
    app.graph(graph)  # a missing graph is named before a missing source
    copied = source(other) if app.is_file(other) else app.view(other)

    def work(mutation: gstore.Mutation) -> None:
        mutation.splice(copied, prefix, replaced, signature, added)

    commit(app, graph, f"Splice in {prefix}", work, **how)
