"""The command that lists a model's layers."""

from __future__ import annotations

import sys
from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, body_options, graph_argument, json_option, pass_app

_COLUMNS = ("layer", "ops", "output", "parameters", "share", "multiply-adds", "share")
_OPS_SHOWN = 2
_SHAPES_SHOWN = 2


@click.command()
@graph_argument
@body_options
@click.option("--depth", type=click.IntRange(1), metavar="N", help="Take the first N levels of a name as its layer.")
@json_option
@pass_app
def layers(app: App, graph: str, function: str, signature: str | None, depth: int | None, as_json: bool) -> None:
    """List a model's layers, with their shapes, parameters and multiply-adds.

    An unknown batch counts as 1. Work that depends on any other unknown size shows as "?".

    Example: gstore layers nightly
    """
    found = app.view(graph, function, signature).layers(depth=depth)
    parameters = sum(layer.parameters for layer in found)
    known_work = sum(layer.multiply_adds or 0 for layer in found)
    unknown = sum(layer.multiply_adds is None for layer in found)
    if as_json:
        total = {"layers": len(found), "parameters": parameters, "multiply_adds": None if unknown else known_work}
        output.as_json({"layers": [_record(layer, parameters, known_work) for layer in found], "total": total})
        return
    output.table(_COLUMNS, [_row(layer, parameters, known_work) for layer in found])
    totals = f"{output.counted(parameters, 'parameter')}, {output.counted(known_work, 'multiply-add')}"
    rest = f", and an unknown number in {output.counted(unknown, 'layer')}" if unknown else ""
    output.note(f"{output.counted(len(found), 'layer')}: {totals}{rest}")


def _share(part: int | None, whole: int) -> float | None:
    return None if part is None else part / (whole or 1)


def _record(layer: gstore.Layer, parameters: int, work: int) -> dict[str, Any]:
    return {
        "name": layer.name,
        "ops": layer.ops,
        "output_shapes": output.shapes_json(layer.output_shapes),
        "parameters": layer.parameters,
        "parameters_share": _share(layer.parameters, parameters),
        "multiply_adds": layer.multiply_adds,
        "multiply_adds_share": _share(layer.multiply_adds, work),
    }


def _row(layer: gstore.Layer, parameters: int, work: int) -> list[Any]:
    ops = list(layer.ops)
    shapes = list(map(str, layer.output_shapes))
    if sys.stdout.isatty():
        ops = _first(ops, _OPS_SHOWN)
        shapes = _first(shapes, _SHAPES_SHOWN)
    numbers = [*_with_share(layer.parameters, parameters), *_with_share(layer.multiply_adds, work)]
    return [layer.name, " ".join(ops), " ".join(shapes), *numbers]


def _first(texts: list[str], most: int) -> list[str]:
    return texts if len(texts) <= most else [*texts[:most], f"+{len(texts) - most}"]


def _with_share(part: int | None, whole: int) -> list[output.Figure]:
    if part is None:
        return [output.Figure("?"), output.Figure("")]
    count = f"{part:,}" if sys.stdout.isatty() else str(part)
    return [output.Figure(count), output.Figure(f"{part / whole:.1%}" if part else "")]
