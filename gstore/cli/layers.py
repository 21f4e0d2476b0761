"""The command that lists a model's layers."""

from __future__ import annotations

import sys
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, chosen_body
from gstore.cli.options import body_options, file_or_graph_argument, json_option, pass_app

_COLUMNS = ("layer", "ops", "output", "parameters", "share", "multiply-adds", "share")
_OPS_SHOWN = 2
_SHAPES_SHOWN = 2


@click.command()
@file_or_graph_argument("graph", "GRAPH|FILE")
@body_options
@click.option("--depth", type=click.IntRange(1), metavar="N", help="Take the first N levels of a name as its layer.")
@json_option
@pass_app
def layers(app: App, graph: str, function: str, signature: str | None, depth: int | None, as_json: bool) -> None:
    """List a model's layers, with their shapes, parameters and multiply-adds.

    An unknown batch counts as 1. Work that depends on any other unknown size shows as "?".

    Example: gstore layers nightly
    """
    found = chosen_body(app.graph_or_file_view(graph), function, signature).layers(depth=depth)
    parameters = sum(layer.parameters for layer in found)
    known_multiply_adds = sum(layer.multiply_adds or 0 for layer in found)
    unknown_count = sum(layer.multiply_adds is None for layer in found)
    if as_json:
        total = {
            "layers": len(found),
            "parameters": parameters,
            "multiply_adds": None if unknown_count else known_multiply_adds,
        }
        output.as_json(
            {"layers": [_layer_json(layer, parameters, known_multiply_adds) for layer in found], "total": total}
        )
        return
    output.table(_COLUMNS, [_layer_row(layer, parameters, known_multiply_adds) for layer in found])
    totals = f"{output.counted(parameters, 'parameter')}, {output.counted(known_multiply_adds, 'multiply-add')}"
    rest = f", and an unknown number in {output.counted(unknown_count, 'layer')}" if unknown_count else ""
    output.note(f"{output.counted(len(found), 'layer')}: {totals}{rest}")


def _share(part: int | None, whole: int) -> float | None:
    """Return a count as a fraction of the total, or None if the count is unknown."""
    return None if part is None else part / (whole or 1)


def _layer_json(layer: gstore.Layer, parameters: int, multiply_adds: int) -> dict[str, Any]:
    """Return a layer as JSON, with its shares of the model's total parameters and multiply-adds."""
    return {
        "name": layer.name,
        "ops": layer.ops,
        "output_shapes": output.shapes_json(layer.output_shapes),
        "parameters": layer.parameters,
        "parameters_share": _share(layer.parameters, parameters),
        "multiply_adds": layer.multiply_adds,
        "multiply_adds_share": _share(layer.multiply_adds, multiply_adds),
    }


def _layer_row(layer: gstore.Layer, parameters: int, multiply_adds: int) -> list[Any]:
    """Return a layer's row in the table. On a terminal, its lists of ops and shapes are truncated."""
    ops = list(layer.ops)
    shapes = list(map(str, layer.output_shapes))
    if sys.stdout.isatty():
        ops = _truncated(ops, _OPS_SHOWN)
        shapes = _truncated(shapes, _SHAPES_SHOWN)
    numbers = [*_count_and_share(layer.parameters, parameters), *_count_and_share(layer.multiply_adds, multiply_adds)]
    return [layer.name, " ".join(ops), " ".join(shapes), *numbers]


def _truncated(texts: list[str], most: int) -> list[str]:
    """Return at most `most` texts, followed by "+N" for the rest."""
    return texts if len(texts) <= most else [*texts[:most], f"+{len(texts) - most}"]


def _count_and_share(part: int | None, whole: int) -> list[output.NumericText]:
    """Return the two cells that show a count and its percentage of the total."""
    if part is None:
        return [output.NumericText("?"), output.NumericText("")]
    count = f"{part:,}" if sys.stdout.isatty() else str(part)
    return [output.NumericText(count), output.NumericText(f"{part / whole:.1%}" if part else "")]
