"""Commands that read and write graph files."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import click

import gstore
from gstore.cli import output, streams
from gstore.cli.app import App, GraphSpec
from gstore.cli.arguments import STANDARD_STREAM, FileName, file_source
from gstore.cli.committing import run_history_operation
from gstore.cli.options import (
    combine_options,
    complete_graph_names,
    graph_argument,
    json_option,
    log_options,
    metadata_option,
    pass_app,
)
from gstore.core.errors import listed
from gstore.formats import folders, kinds
from gstore.formats.paths import refuse_password, shown

# In the order that they are taken off a name.
_SUFFIXES = (
    *folders.ARCHIVE_ENDINGS,
    ".gz",
    ".txt",
    ".pbtxt",
    ".pb",
    ".meta",
    ".json",
)

reading_options = combine_options(
    click.option(
        "--format",
        type=click.Choice(list(kinds.READ)),
        metavar="FORMAT",
        help=f"What the file is, if its content does not tell: {', '.join(kinds.READ)}.",
    ),
    click.option(
        "--meta-graph", metavar="TAGS", help="Of a SavedModel, take the meta graph with these tags, such as serve,gpu."
    ),
    click.option(
        "--checkpoint", type=FileName(), help="The checkpoint of a .meta file: its prefix, a file or its folder."
    ),
    click.option("--follow-links", is_flag=True, help="Let symbolic links lead out of the model's folder."),
)


def default_name(file: str) -> str:
    """Name a graph after its file, or after the folder if the file is a model's saved_model.pb or model.json."""
    if file == STANDARD_STREAM:
        raise click.UsageError("name a graph from standard input with --as")
    path = Path(shown(file))
    if folders.is_main_file(path) and not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir may raise)
        path = path.parent
    name = _last_name(path)
    for suffix in _SUFFIXES:
        name = name.removesuffix(suffix) or name
    return name.replace("@", "_")


def _last_name(path: Path) -> str:
    """Return the last name in a path, where . and .. stand for their folders' names."""
    if path.name not in ("", ".."):
        return path.name
    try:
        return Path(os.path.realpath(path)).name
    except OSError as error:
        raise gstore.FormatError.of("unreadable", f"cannot find the current folder: {error.strerror}") from error


@click.command()
@click.argument("file", type=FileName())
@click.option(
    "--as", "name", metavar="NAME", shell_complete=complete_graph_names, help="The graph's name. By default the file's."
)
@click.option("--update", is_flag=True, help="Commit the file as the next revision of a graph that exists.")
@click.option("--dry-run", is_flag=True, help="With --update, print the diff, and commit nothing.")
@click.option(
    "--discard-edits", is_flag=True, help="With --update, let the file undo edits that were made in the store."
)
@click.option("--repair", is_flag=True, help="Load a faulty graph or a damaged checkpoint, and log each repair.")
@reading_options
@log_options
@metadata_option
@json_option
@pass_app
def load(app: App, file: str, name: str | None, update: bool, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Store a GraphDef, MetaGraphDef, SavedModel or TensorFlow.js model.

    FILE may be binary or text, gzipped or not, a model's folder, a zip or tar archive, a URL, or - for standard input.
    Of a folder of numbered versions, the highest is taken.

    Example: gstore load examples/monday --as flowers
    """
    name = name or default_name(file)
    if dry_run and not update:
        raise click.UsageError("--dry-run goes with --update; to try a file alone, use `gstore check`")
    if not update and options.pop("discard_edits"):
        raise click.UsageError("--discard-edits goes with --update")
    try:
        if dry_run:
            stored = app.graph(name, write=False)
            run_history_operation(
                stored, lambda graph_or_preview: graph_or_preview.update(file_source(file), **options), dry_run, as_json
            )
        elif update:
            _update(app.graph(name), file, as_json, options)
        else:
            _load_new(app, name, file, as_json, options)
    except gstore.InvalidGraphError:
        output.note("The graph has faults, so nothing was loaded. With --repair it loads, and each repair is logged.")
        raise


def _load_new(app: App, name: str, file: str, as_json: bool, options: dict[str, Any]) -> None:
    """Load a file as a new graph, creating the store if need be, and print the result."""
    refuse_password(name, "graph")
    loaded = app.store(write=True, create=True).load(name, file_source(file), **options)
    output.record_change(f"loaded {name}")
    nodes = len(loaded.view())
    files = _logged_files(loaded, 1)
    if as_json:
        output.as_json({"graph": name, "revision": 1, "nodes": nodes, **files})
    else:
        output.lines([f"Loaded {name} with {output.counted(nodes, 'node')}"])
    _note_choices(files)


def _update(graph: gstore.Graph, file: str, as_json: bool, options: dict[str, Any]) -> None:
    """Commit a file as a graph's next revision, and print the result."""
    revision = graph.update(file_source(file), **options)
    files = {}
    if revision:
        output.record_change(f"committed {graph.name}@{revision}")
        files = _logged_files(graph, revision)
    output.committed(graph.name, revision, as_json, **files)
    _note_choices(files)


def _logged_files(graph: gstore.Graph, revision: int) -> dict[str, Any]:
    """Return the version that a load or an update took, its files that are not TensorFlow's, and those left out."""
    edit = graph.revision(revision).edits[0]
    return {key: edit[key] for key in ("version", "extra_files", "left_out") if key in edit}


def _note_choices(files: dict[str, Any]) -> None:
    """Print a note of the version that a load or an update took, and of the files that it left out, if any."""
    if "version" in files:
        output.note(f"Took version {files['version']}, the highest")
    if "left_out" in files:
        output.note(f"Left out {listed(files['left_out'])}")


@click.command()
@graph_argument
@click.argument("out", type=FileName())
@click.option("--format", type=click.Choice(list(kinds.WRITTEN)), help="What to write, whatever OUT is called.")
@click.option("--next-version", is_flag=True, help="Write the next numbered folder in OUT, for TensorFlow Serving.")
@json_option
@pass_app
def export(app: App, graph: str, out: str, format: str | None, next_version: bool, as_json: bool) -> None:
    """Write a graph to a file, a SavedModel folder or an archive.

    A name that ends in .pb or .pbtxt gives a GraphDef, .meta gives a MetaGraphDef, and any other gives what was
    loaded. A further .gz compresses, and .zip or .tar.gz gives an archive. OUT may be a URL, or - for standard output;
    --json then goes to standard error.

    An export that would drop the weights is refused: freeze the model first, or ask for the bare graph with --format.

    Example: gstore export net@1 out.pb
    """
    view = app.view(graph)
    is_dash = out == STANDARD_STREAM
    takes_standard_output = is_dash or streams.leads_to(out, sys.stdout)
    takes_standard_error = not is_dash and streams.leads_to(out, sys.stderr)
    if takes_standard_output or takes_standard_error:
        output.clear_progress()
    version = view.export(sys.stdout.buffer if is_dash else out, format=format, next_version=next_version)
    path = shown(out) if version is None else f"{shown(out).removesuffix('/')}/{version}"
    if not takes_standard_output:
        output.record_change(f"wrote {path}")
    if as_json:
        written = {"graph": GraphSpec.parse(graph).name, "revision": view.revision, "path": path}
        output.as_json(written if version is None else {**written, "version": version}, err=takes_standard_output)
    elif not is_dash and not takes_standard_error:
        output.note(f"Wrote revision {view.revision} to {path}")
