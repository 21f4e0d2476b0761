"""Commands that run models in TensorFlow: run, compare and bisect."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore import core, formats
from gstore.cli import output
from gstore.cli.app import App, GraphSpec
from gstore.cli.arguments import FileName, file_source, parse_pairs
from gstore.cli.exit_report import CANNOT_TELL, FOUND
from gstore.cli.history import entry_json
from gstore.cli.options import combine_options, file_or_graph_argument, graph_argument, json_option, pass_app
from gstore.core.limits import RUN_SECONDS
from gstore.formats.paths import shown

_VALUES_SHOWN = 8

_run_options = combine_options(
    click.option(
        "--inputs",
        "feeds",
        type=FileName(),
        callback=lambda ctx, param, file: file and file_source(file),
        help="A .npz, .npy or JSON file. By default inputs are made up.",
    ),
    click.option("-s", "--signature", metavar="KEY", help="By default serving_default, or the only one."),
    click.option("--seed", type=click.IntRange(0), default=0, help="The seed of made-up inputs."),
    click.option("--trust", is_flag=True, help="Run it even if it can write files, call Python or reach the network."),
    click.option(
        "--time-limit",
        "timeout",
        type=click.FloatRange(0),
        default=RUN_SECONDS,
        show_default=True,
        metavar="SECONDS",
        help="For TensorFlow to load a model, or to run it once.",
    ),
)
_comparing_options = combine_options(
    click.option("--rtol", type=click.FloatRange(0), default=1e-4, show_default=True, help="The relative tolerance."),
    click.option("--atol", type=click.FloatRange(0), default=1e-6, show_default=True, help="The absolute tolerance."),
    click.option(
        "--key",
        "keys",
        multiple=True,
        metavar="FIRST=SECOND",
        callback=lambda ctx, param, pairs: parse_pairs(pairs, "FIRST=SECOND"),
        help="Pair an input or output that has another key. May be repeated.",
    ),
    _run_options,
)


@click.command()
@file_or_graph_argument("model")
@click.option("-t", "--tensor", "tensors", multiple=True, metavar="NAME", help="Give this tensor. May be repeated.")
@click.option("-o", "--output", "out", type=FileName(), help="Write the values to a .npz file, or one to a .npy file.")
@_run_options
@json_option
@pass_app
def run(app: App, model: str, tensors: tuple[str, ...], out: str | None, as_json: bool, **options: Any) -> None:
    """Run a model in TensorFlow, and print its outputs.

    With --tensor, print those tensors of the signature's flat view instead. It needs the `run` extra.

    Example: gstore run nightly --tensor flowers/embed/Tanh
    """
    results = app.file_or_view(model).run(tensors=tensors or None, **options)
    if out is not None:
        formats.numpy_files.write(out, {key: array.view for key, array in results.items()})
        output.record_change(f"wrote {shown(out)}")
    if as_json:
        output.as_json({key: core.constants.as_lists(array) for key, array in results.items()})
    else:
        output.table(("key", "type", "values"), [_result_row(key, array) for key, array in results.items()])
    if out is not None:
        output.note(f"Wrote {shown(out)}")


def _result_row(key: str, array: Any) -> tuple[str, str, str]:
    """Return an array's row in the table, with its first few values."""
    dtype = core.elements.dtype_from_numpy(array.dtype)
    values = core.constants.values_text(core.elements.widened(array.ravel()[:_VALUES_SHOWN]), dtype)[1:-1]
    return key, f"{dtype}{gstore.Shape(array.shape)}", f"{values}, ..." if array.size > _VALUES_SHOWN else values


@click.command()
@file_or_graph_argument("first", "FIRST")
@file_or_graph_argument("second", "SECOND")
@_comparing_options
@json_option
@pass_app
def compare(app: App, first: str, second: str, as_json: bool, **options: Any) -> None:
    """Run two models on the same inputs, and compare their outputs.

    Each is a file or a graph. If they differ, it names the first layer and node that do. Exits with 0 if they agree,
    with 1 if they differ, and with 2 if it could not tell. It needs the `run` extra.

    Example: gstore compare nightly@1 serving
    """
    found = gstore.compare(app.source_or_view(first), app.source_or_view(second), **options)
    if as_json:
        output.as_json({"agrees": found.agrees, "is_deterministic": found.is_deterministic, **output.plain(found)})
    else:
        output.lines(str(found).splitlines())
    if not found.agrees:
        is_certain = any(each.is_deterministic and not each.agrees for each in found.outputs.values())
        raise click.exceptions.Exit(FOUND if is_certain else CANNOT_TELL)


@click.command()
@graph_argument
@click.argument("good", required=False)
@click.argument("bad", required=False)
@_comparing_options
@json_option
@pass_app
def bisect(app: App, graph: str, good: str | None, bad: str | None, as_json: bool, **options: Any) -> None:
    """Find the first revision whose outputs differ from those of GOOD.

    GOOD is a revision's number, tag or date, and may be written as GRAPH@GOOD. BAD is the head by default. It needs
    the `run` extra.

    Example: gstore bisect nightly 1
    """
    if GraphSpec.parse(graph).revision is not None and bad is None:
        good, bad = GraphSpec.parse(graph).revision, good
    elif good is None or "@" in graph:
        raise click.UsageError("name the good revision once, as GRAPH GOOD or as GRAPH@GOOD")
    stored = app.locate(graph).graph
    found = stored.bisect(good or "", bad, **options)
    if as_json:
        output.as_json(found and entry_json(found))
    elif found:
        revision = f"{stored.name}@{found.number}"
        output.fields(
            [("revision", revision), ("time", found.time), ("author", found.author), ("message", found.message)]
        )
    else:
        output.lines([f"{stored.name}@{stored.revision(bad).number} gives the same outputs as {stored.name}@{good}"])
