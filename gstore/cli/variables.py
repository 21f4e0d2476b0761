"""The command that lists a model's variables, and writes their values to NumPy's files."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore import formats
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import FileName
from gstore.cli.options import file_or_graph_argument, json_option, pass_app
from gstore.formats.paths import shown

_COLUMNS = ("name", "dtype", "shape", "size", "bytes", "trainable")
_STATISTICS = ("min", "max", "mean", "nans", "infinities")
_TRAINABLE = {True: "yes", False: "no", None: ""}
_DIGITS = 6


@click.command("vars")
@file_or_graph_argument("graph", "GRAPH|FILE")
@click.argument("names", nargs=-1)
@click.option("--stats", is_flag=True, help="Read the values, for their range, mean, NaNs and infinities.")
@click.option("-o", "--output", "out", type=FileName(), help="Write the values to a .npz file, or one to a .npy file.")
@json_option
@pass_app
def list_variables(app: App, graph: str, names: tuple[str, ...], stats: bool, out: str | None, as_json: bool) -> None:
    """List a model's variables, or write their values to a file.

    NAMES picks some, by name, checkpoint key or handle node. FILE may also be a bare checkpoint.

    Example: gstore vars nightly --stats
    """
    if not app.has_graph(graph) and formats.checkpoints.is_checkpoint(graph):
        state = formats.read.read_checkpoint(graph).state({})
        variables = gstore.View(state).variables
        names = names or tuple(state.checkpoint.value_keys())
    else:
        variables = app.graph_or_file_view(graph).variables
    chosen = list(dict.fromkeys(variables[name] for name in names or variables))
    records = [_variable_json(variable, stats) for variable in chosen]
    if out is not None:
        variables.export(out, names or None)
        output.record_change(f"wrote {shown(out)}")
    total = {
        "variables": len(chosen),
        "size": sum(record["size"] or 0 for record in records),
        "bytes": sum(record["bytes"] or 0 for record in records),
    }
    if as_json:
        output.as_json({"variables": records, "total": total})
    elif not chosen:
        output.note("The graph has no variables")
    elif stats or out is None:
        columns = _COLUMNS + _STATISTICS if stats else _COLUMNS
        output.table(columns, [[_cell(column, record[column]) for column in columns] for record in records])
        values = output.counted(total["size"], "value")
        output.note(f"{output.counted(len(chosen), 'variable')}: {values} in {output.counted(total['bytes'], 'byte')}")
    if out is not None and not as_json:
        output.note(f"Wrote {shown(out)}")


def _variable_json(variable: gstore.Variable, stats: bool) -> dict[str, Any]:
    """Return a variable's description as JSON, with the statistics of its values if `stats` is set."""
    record: dict[str, Any] = {
        "name": variable.name,
        "key": variable.key,
        "dtype": str(variable.dtype),
        "shape": variable.shape.dims,
        "size": variable.size,
        "bytes": variable.nbytes,
        "trainable": variable.trainable,
        "nodes": variable.nodes,
    }
    if stats:
        record |= output.plain(variable.statistics())
    return record


def _cell(column: str, value: Any) -> Any:
    """Format one value of a variable's description for the table."""
    if column == "shape":
        return str(gstore.Shape(value))
    if column == "trainable":
        return _TRAINABLE[value]
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value
