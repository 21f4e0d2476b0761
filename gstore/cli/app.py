"""The state that the commands share: the store, and finding graphs and views in it by GRAPH@REV."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import click

import gstore
from gstore import formats
from gstore.cli.arguments import STANDARD_STREAM, file_source
from gstore.core.errors import listed
from gstore.formats import paths


class GraphSpec(NamedTuple):
    """GRAPH or GRAPH@REV, taken apart. No graph's name has an @."""

    name: str
    revision: str | None

    @classmethod
    def parse(cls, text: str) -> GraphSpec:
        """Split GRAPH or GRAPH@REV at the first @."""
        name, at_sign, revision = text.partition("@")
        return cls(name, revision if at_sign else None)


def require_head(spec: str) -> None:
    """Raise a usage error if the graph is named with a revision."""
    if GraphSpec.parse(spec).revision is not None:
        paths.refuse_password(spec, "graph")
        raise click.UsageError(f"this command works on a graph's head, so leave the @ out of {spec!r}")


class GraphAtRevision(NamedTuple):
    """A stored graph, and the revision of it that the user named."""

    graph: gstore.Graph
    revision: str | None  # None for the head


class App:
    """The global options, and the store that they name, which is opened on first use."""

    def __init__(self, ctx: click.Context, target: str, ops: tuple[str, ...], timeout: float) -> None:
        self._ctx = ctx
        self.target = target
        self.ops: list[Any] = list(ops)
        self.timeout = timeout
        self._stores: dict[bool, gstore.Store] = {}  # by whether they are open for writing

    def store(self, write: bool = False, create: bool = False) -> gstore.Store:
        """Open the store, or return it if it is already open.

        Only a command that writes may upgrade an older store, and only `load`, `create` and `pull` make one here.
        """
        if write not in self._stores:
            opened = gstore.open(self.target, timeout=self.timeout, readonly=not write, create=create, ops=self.ops)
            self._stores[write] = self._ctx.with_resource(opened)
            if write:
                self._ctx.meta["exit_report"].may_write = True
        return self._stores[write]

    def locate(self, spec: str, write: bool = False) -> GraphAtRevision:
        """Return the graph and the revision that GRAPH@REV names."""
        name, revision = GraphSpec.parse(spec)
        store = self.store(write)
        if name not in store:
            paths.refuse_password(spec, "graph")
            _refuse_file(store, name)
        return GraphAtRevision(store[name], revision)

    def graph(self, spec: str, write: bool = True) -> gstore.Graph:
        """Find a graph for a command that works on its head."""
        require_head(spec)
        return self.locate(spec, write).graph

    def view(self, spec: str, function: str = "", signature: str | None = None) -> gstore.View:
        """Return the view of GRAPH@REV that -f and -s choose.

        With both, the function is looked for among those that the signature runs.
        """
        graph, revision = self.locate(spec)
        return chosen_body(graph.view(revision), function, signature)

    def graph_or_file_view(self, spec: str) -> gstore.View:
        """Return the view of GRAPH@REV, or of a file if the store has no such graph.

        A graph is named after its file by default, so a name that is both means the graph.
        """
        return self.view(spec) if self.has_graph(spec) else self.file_or_view(spec)

    def file_or_view(self, spec: str) -> gstore.View:
        """Return the view of FILE|GRAPH. A file is not stored."""
        if not self.is_file(spec):
            return self.view(spec)
        model = formats.read.read_model(file_source(spec))
        return gstore.View(model.state(formats.read.read_ops(self.ops), paths.shown(spec)))

    def source_or_view(self, spec: str) -> Any:
        """Return FILE|GRAPH as the library takes a model: as a file to read, or as a view."""
        return file_source(spec) if self.is_file(spec) else self.view(spec)

    def is_file(self, spec: str) -> bool:
        """Return whether FILE|GRAPH names a file. Raises if it names both a file and a graph, or neither."""
        if spec == STANDARD_STREAM or paths.is_url(spec):
            return True
        if self.has_graph(spec):
            if not os.path.lexists(spec):
                return False
            self._refuse_ambiguous_name(spec)
        try:
            paths.existing_path(spec)
        except gstore.NotFoundError as no_file:
            if formats.checkpoints.is_checkpoint(spec):  # its prefix names no file
                return True
            raise gstore.NotFoundError(*self._graph_lookup_faults(spec), *no_file.faults) from None
        return True

    def has_graph(self, spec: str) -> bool:
        """Return whether the store exists and has the graph of GRAPH@REV."""
        if paths.is_url(spec):
            return False
        try:
            return GraphSpec.parse(spec).name in self.store()
        except gstore.NotFoundError:
            return False

    def _refuse_ambiguous_name(self, file: str) -> None:
        """Refuse the name of a file if it also names a revision, and say how to write each."""
        graph, revision = self.locate(file)
        try:
            number = graph.revision(revision).number
        except (gstore.NotFoundError, gstore.FormatError):  # what follows the @ is only part of the file's name
            return
        as_graph = f"{graph.name}@{number}"
        while os.path.lexists(as_graph):  # leading zeros name the same revision, and another file
            as_graph = as_graph.replace("@", "@0")
        as_file = f"/.{file}" if file.startswith("/") else f"./{file}"
        noun = "folder" if os.path.isdir(file) else "file"  # noqa: PTH112  (Path.is_dir may raise)
        raise click.UsageError(
            f"{file!r} is both a {noun} and a stored graph;"
            f" write {as_file!r} for the {noun}, or {as_graph!r} for the graph"
        )

    def _graph_lookup_faults(self, spec: str) -> tuple[gstore.Fault, ...]:
        """Return the faults that explain why GRAPH@REV names no stored graph."""
        try:
            self.locate(spec)
        except gstore.NotFoundError as error:
            return error.faults
        return ()

    @contextmanager
    def scratch_store(self) -> Iterator[gstore.Store]:
        """Open an empty store in memory, with the same custom ops."""
        with gstore.open(":memory:", ops=self.ops) as store:
            yield store


def chosen_body(view: gstore.View, function: str, signature: str | None) -> gstore.View:
    """Return the part of a whole model's view that -f and -s choose."""
    if signature is not None:
        view = view.flatten(signature)
    return view.functions[function] if function else view


def _refuse_file(store: gstore.Store, name: str) -> None:
    """Raise advice to load the file, if a name that no graph has is that of a file."""
    if os.path.exists(name):  # noqa: PTH110  (Path.exists may raise)
        graphs = f", which has {listed(store)}" if len(store) else ""
        advice = gstore.Advice("load it as a new graph, or with --as GRAPH --update into one that exists")
        raise gstore.NotFoundError.of(
            "no_graph", f"{name!r} is a file, and no graph of the store{graphs}", advice=advice
        )
