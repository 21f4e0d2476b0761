"""The command that copies one graph into another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

import gstore
from gstore.cli.app import App, FileName, graph_argument, source
from gstore.cli.committing import commit, edit_options


@click.command()
@graph_argument
@click.argument("other", metavar="FILE|GRAPH", type=FileName())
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

    Example: gstore splice net decode.pb pre -c image=pre/pixels
    """
    replaced = _pairs(connect, "PLACEHOLDER=TENSOR")
    added = _pairs(outputs, "KEY=TENSOR")
    app.graph(graph)  # a missing graph is named before a missing source
    copied = source(other) if app.is_file(other) else app.view(other)

    def work(mutation: gstore.Mutation) -> None:
        mutation.splice(copied, prefix, replaced, signature, added)

    commit(app, graph, f"Splice in {prefix}", work, **how)


def _pairs(texts: Iterable[str], form: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, _, tensor = text.rpartition("=")
        if not name or not tensor:
            raise click.UsageError(f"expected {form}, not {text!r}")
        if name in pairs:
            raise click.UsageError(f"{name!r} is given twice")
        pairs[name] = tensor
    return pairs
