"""Commands that read and write graph files."""

from __future__ import annotations

import os
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import click

import gstore
from gstore.cli import output, streams
from gstore.cli.app import App, FileName, graph_argument, json_option, log_options, options, pass_app, source
from gstore.formats.paths import refuse_password

_WRITTEN = [kind + text for kind in ("graphdef", "metagraph", "savedmodel") for text in ("", "_text")]
_SUFFIXES = (".gz", ".txt", ".pbtxt", ".pb", ".meta", ".json")

_reading_options = options(
    click.option(
        "--format", type=click.Choice([*_WRITTEN, "tfjs"]), help="What the file is, if its content does not tell."
    ),
    click.option(
        "--meta-graph", metavar="TAGS", help="Of a SavedModel, take the meta graph with these tags, such as serve,gpu."
    ),
    click.option("--follow-links", is_flag=True, help="Let symbolic links lead out of the model's folder."),
)


def _default_name(file: str) -> str:
    if file == "-":
        raise click.UsageError("name a graph from standard input with --as")
    try:
        path = Path(os.path.realpath(file)) if Path(file).name in ("", "..") else Path(file).absolute()
    except OSError as error:
        raise gstore.FormatError.of("unreadable", f"cannot find the current folder: {error.strerror}") from error
    name = path.parent.name if path.name.startswith(("saved_model.pb", "model.json")) else path.name
    for suffix in _SUFFIXES:
        name = name.removesuffix(suffix) or name
    return name.replace("@", "_")


@click.command()
@click.argument("file", type=FileName())
@click.option("--as", "name", metavar="NAME", help="The graph's name. By default the file's.")
@click.option("--update", is_flag=True, help="Commit the file as the next revision of a graph that exists.")
@click.option("--repair", is_flag=True, help="Load a faulty graph, and log each repair.")
@_reading_options
@log_options
@json_option
@pass_app
def load(app: App, file: str, name: str | None, update: bool, as_json: bool, **how: Any) -> None:
    """Store a GraphDef, MetaGraphDef, SavedModel or TensorFlow.js model.

    FILE may be binary or text, gzipped or not, a model's folder, or - for standard input.

    Example: gstore load frozen.pb --as net
    """
    name = name or _default_name(file)
    try:
        if update:
            output.committed(name, app.graph(name).update(source(file), **how), as_json)
            return
        refuse_password(name, "graph")
        loaded = app.store(write=True, create=True).load(name, source(file), **how)
    except gstore.InvalidGraphError:
        output.note("The graph has faults, so nothing was loaded. With --repair it loads, and each repair is logged.")
        raise
    output.stands(f"loaded {name}")
    nodes = len(loaded.view())
    if as_json:
        output.as_json({"graph": name, "revision": 1, "nodes": nodes})
    else:
        output.lines([f"Loaded {name} with {nodes:,} nodes"])


@click.command()
@graph_argument
@click.argument("out", type=FileName())
@click.option("--format", type=click.Choice(_WRITTEN), help="What to write, whatever OUT is called.")
@json_option
@pass_app
def export(app: App, graph: str, out: str, format: str | None, as_json: bool) -> None:
    """Write a graph to a file or a SavedModel folder.

    A name that ends in .pb or .pbtxt gives a GraphDef, .meta gives a MetaGraphDef, and any other gives what was
    loaded. A further .gz compresses. Write - for standard output; --json then goes to standard error.

    Example: gstore export net@3 out.pb
    """
    view = app.view(graph)
    takes_standard_output = out == "-" or streams.leads_to(out, sys.stdout)
    takes_standard_error = out != "-" and streams.leads_to(out, sys.stderr)
    output.clear_progress()
    view.export(sys.stdout.buffer if out == "-" else out, format=format)
    if not takes_standard_output:
        output.stands(f"wrote {out}")
    if as_json:
        written = {"graph": graph.partition("@")[0], "revision": view.revision, "path": out}
        output.as_json(written, err=takes_standard_output)
    elif out != "-" and not takes_standard_error:
        output.note(f"Wrote revision {view.revision} to {out}")


@click.command()
@click.argument("target", metavar="FILE|GRAPH", type=FileName())
@_reading_options
@json_option
@pass_app
def check(app: App, target: str, as_json: bool, **how: Any) -> None:
    """List all that would stop TensorFlow from running a graph.

    Exits with 1 if there is an error. Warnings alone do not count. A file is not stored.

    Example: gstore check frozen.pb
    """
    findings = _check_file(app, target, how) if app.is_file(target) else app.view(target).check()
    columns = ("severity", "kind", "function", "nodes", "message") if as_json else ("severity", "kind", "message")
    rows = [(f.severity, f.kind, *((f.function, f.nodes, f.message) if as_json else (str(f),))) for f in findings]
    output.table(columns, rows, as_json)
    counts = Counter(finding.severity for finding in findings)
    output.note(", ".join(f"{counts[each]:,} {each}{'s' * (counts[each] != 1)}" for each in ("error", "warning")))
    if counts["error"]:
        raise click.exceptions.Exit(1)


def _check_file(app: App, file: str, how: dict[str, Any]) -> list[gstore.Fault]:
    """What a load would refuse, then what is wrong with the graph once that is repaired."""
    with app.scratch() as store, warnings.catch_warnings(record=True) as caught:
        graph = store.load("checked", source(file), repair=True, **how)
        repairs = graph.revision().edits[0].get("repairs", [])
        repaired = {"repairs", *(each["kind"] for each in repairs)}
        found = [
            gstore.Fault(each["kind"], each["message"].rpartition("; ")[0], tuple(each["nodes"]), each["function"])
            for each in repairs
        ]
        found += [fault for fault in graph.view().check() if fault.kind not in {*repaired, "missing_fanin"}]
    noted = [each.message.fault for each in caught if isinstance(each.message, gstore.GraphWarning)]
    return found + [fault for fault in noted if fault.kind not in repaired]
