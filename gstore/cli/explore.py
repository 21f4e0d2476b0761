"""The command that serves a store, or files, to a browser."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from importlib.util import find_spec

import click

import gstore
from gstore.cli import files, output, process
from gstore.cli.app import App
from gstore.cli.arguments import STANDARD_STREAM, file_source
from gstore.cli.options import file_or_graph_argument, pass_app

_REQUIRED_PACKAGES = ("flask", "pygraphviz", "waitress")


@click.command()
@file_or_graph_argument("first", "[FILE|GRAPH]", required=False)
@file_or_graph_argument("second", "[FILE|GRAPH]", required=False)
@click.option("--port", type=click.IntRange(0, 65535), help="0 picks a free one. By default 8642, if that is free.")
@click.option("--host", default="127.0.0.1", help="The address to listen on. By default only this machine's own.")
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
@pass_app
def explore(app: App, first: str | None, second: str | None, port: int | None, host: str, no_open: bool) -> None:
    """Look at the store, one graph or file, or what differs between two, in a browser.

    It prints its URL, with a token that keeps other users out. It only reads, and files need no store.

    Example: gstore explore nightly
    """
    if not all(map(find_spec, _REQUIRED_PACKAGES)):
        advice = gstore.Advice("run `pip install 'gstore-graphs[explore]'`")
        raise gstore.FormatError.of("missing_extra", "the explorer needs the explore extra", advice=advice)
    from gstore.web import browser, server  # noqa: PLC0415  (needs the extra `explore`)

    store, specs = _store_and_graphs(app, [spec for spec in (first, second) if spec is not None])
    process.collect_as_usual()
    with server.listening(store, host, port) as listener:
        url = listener.url_of(specs)
        output.lines([url])
        sys.stdout.flush()
        if not listener.is_private:
            output.note(f"warning: traffic to {host} is not encrypted, so the network can see the token and the graphs")
        output.note("Press Ctrl-C to stop")
        with nullcontext() if no_open else browser.opened_at(url):
            listener.serve()


def _store_and_graphs(app: App, specs: list[str]) -> tuple[gstore.Store, list[str]]:
    """Return the store to serve and the graphs to open in it. Files are loaded into a store in memory."""
    are_files = [app.is_file(spec) for spec in specs]
    if any(are_files) and not all(are_files):
        raise click.UsageError("give two graphs or two files; to compare a file with a graph, load it first")
    if not any(are_files):
        for spec in specs:
            app.view(spec)  # raises if the revision does not exist
        return app.store(), specs
    store = click.get_current_context().with_resource(app.scratch_store())
    names = ["stdin" if spec == STANDARD_STREAM else files.default_name(spec) for spec in specs]
    if len(set(names)) < len(names):
        names = [f"{names[0]} (old)", f"{names[1]} (new)"]
    for name, spec in zip(names, specs, strict=True):
        store.load(name, file_source(spec), repair=True)
    return store, names
