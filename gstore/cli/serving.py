"""Commands that get a model ready for another runtime."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

import gstore
from gstore.cli.app import App
from gstore.cli.committing import commit, edit_options, model_edit_options
from gstore.cli.options import graph_argument


@click.command()
@graph_argument
@model_edit_options
def inline(app: App, graph: str, **options: Any) -> None:
    """Replace every call of the main graph by its function's body.

    Example: gstore inline nightly
    """
    commit(app, graph, "Inline the calls", lambda mutation: mutation.inline(), **options)


@click.command()
@graph_argument
@click.option("-s", "--signature", metavar="KEY", help="The one to keep. Needed if the signatures differ.")
@model_edit_options
def freeze(app: App, graph: str, signature: str | None, **options: Any) -> None:
    """Keep one signature, with constants for the variables that it only reads.

    The result exports as a GraphDef, and as a SavedModel.

    Example: gstore freeze nightly
    """
    title = "Freeze" if signature is None else f"Freeze {signature}"
    commit(app, graph, title, lambda mutation: mutation.freeze(signature), **options)


@click.command()
@graph_argument
@edit_options
def fold(app: App, graph: str, **options: Any) -> None:
    """Work out constants ahead of time, and fold batch norms into their weights.

    Freeze first, since a variable is no constant.

    Example: gstore fold net
    """

    def make_edits(mutation: gstore.Mutation) -> gstore.Report:
        """Fold constants and then batch norms, and return one report of both."""
        constants = mutation.fold_constants()
        norms = mutation.fold_batch_norms()
        return replace(
            constants,
            removed=constants.removed + norms.removed,
            kept=constants.kept | norms.kept,
            folded=constants.folded + norms.folded,
        )

    commit(app, graph, "Fold constants and batch norms", make_edits, **options)
