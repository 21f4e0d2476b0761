"""What the commands share: the store, the GRAPH@REV notation, and the options that mean the same everywhere."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import click
from click.shell_completion import CompletionItem

import gstore
from gstore.cli.terminal import feedback
from gstore.core.errors import listed
from gstore.formats import paths

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

DEFAULT_STORE = "gstore.db"
STANDARD_STREAM = "-"
_NODES_WORTH_SHAPES = 50_000


class GraphSpec(NamedTuple):
    """GRAPH or GRAPH@REV, taken apart. No graph's name has an @."""

    name: str
    revision: str | None

    @classmethod
    def parse(cls, text: str) -> GraphSpec:
        name, at_sign, revision = text.partition("@")
        return cls(name, revision if at_sign else None)


def require_head(spec: str) -> None:
    if GraphSpec.parse(spec).revision is not None:
        paths.refuse_password(spec, "graph")
        raise click.UsageError(f"this command works on a graph's head, so leave the @ out of {spec!r}")


class GraphAtRevision(NamedTuple):
    graph: gstore.Graph
    revision: str | None  # None for the head


class App:
    """The global options, and the store that they name, which is opened on first use."""

    def __init__(self, ctx: click.Context, target: str, ops: tuple[str, ...], timeout: float) -> None:
        self._ctx = ctx
        self.target = target
        self.ops: list[Any] = list(ops)
        self.timeout = timeout
        self._stores: dict[bool, gstore.Store] = {}

    def store(self, write: bool = False, create: bool = False) -> gstore.Store:
        """Open the store. Only a command that writes may upgrade an older one, and only `load` creates one."""
        if write not in self._stores:
            opened = gstore.open(self.target, timeout=self.timeout, readonly=not write, create=create, ops=self.ops)
            self._stores[write] = self._ctx.with_resource(opened)
            if write:
                self._ctx.meta["outcome"].may_write = True
        return self._stores[write]

    def locate(self, spec: str, write: bool = False) -> GraphAtRevision:
        """Find the graph of GRAPH@REV."""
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
        """The view that -f and -s choose. With both, the function is looked for among those the signature runs."""
        graph, revision = self.locate(spec)
        view = graph.view(revision)
        if signature is not None:
            view = view.flatten(signature)
        return view.functions[function] if function else view

    def is_file(self, spec: str) -> bool:
        """Whether FILE|GRAPH names a file. To name both a file and a graph is an error, and so is to name neither."""
        if spec == STANDARD_STREAM:
            return True
        if self.has_graph(spec):
            if not os.path.lexists(spec):
                return False
            self._refuse_if_stored(spec)
        try:
            paths.existing_path(spec)
        except gstore.NotFoundError as no_file:
            raise gstore.NotFoundError(*self._why_no_graph(spec), *no_file.faults) from None
        return True

    def has_graph(self, spec: str) -> bool:
        """Whether there is a store, and it has the graph of GRAPH@REV."""
        try:
            return GraphSpec.parse(spec).name in self.store()
        except gstore.NotFoundError:
            return False

    def _refuse_if_stored(self, file: str) -> None:
        """Refuse the name of a file if it also names a revision, and say how to write each."""
        graph, revision = self.locate(file)
        try:
            number = graph.revision(revision).number
        except (gstore.NotFoundError, gstore.FormatError):  # what follows the @ is only part of the file's name
            return
        as_graph = f"{graph.name}@{number}"
        while os.path.lexists(as_graph):
            as_graph = as_graph.replace("@", "@0")
        as_file = f"/.{file}" if file.startswith("/") else f"./{file}"
        noun = "folder" if os.path.isdir(file) else "file"  # noqa: PTH112  (Path.is_dir may raise)
        raise click.UsageError(
            f"{file!r} is both a {noun} and a stored graph;"
            f" write {as_file!r} for the {noun}, or {as_graph!r} for the graph"
        )

    def _why_no_graph(self, spec: str) -> tuple[gstore.Fault, ...]:
        try:
            self.locate(spec)
        except gstore.NotFoundError as error:
            return error.faults
        return ()

    @contextmanager
    def scratch(self) -> Iterator[gstore.Store]:
        """Open an empty store in memory, with the same custom ops."""
        with gstore.open(":memory:", ops=self.ops) as store:
            yield store


def _refuse_file(store: gstore.Store, name: str) -> None:
    """For a name that is no graph's."""
    if os.path.exists(name):  # noqa: PTH110  (Path.exists may raise)
        graphs = f", which has {listed(store)}" if len(store) else ""
        advice = gstore.Advice("load it as a new graph, or with --as GRAPH --update into one that exists")
        raise gstore.NotFoundError.of(
            "no_graph", f"{name!r} is a file, and no graph of the store{graphs}", advice=advice
        )


pass_app: Decorator = click.pass_obj


class FileName(click.Path):
    """Completes as a path does, and leaves it to the library to find out whether the file can be used."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        paths.checked_path(value)
        if sys.platform == "win32":  # where no shell does this
            return os.path.expanduser(value)  # noqa: PTH111  (Path.expanduser raises for an unknown user)
        return value


def source(file: str) -> Any:
    """What the library is to read for a FILE argument."""
    if file != STANDARD_STREAM:
        return file
    if sys.stdin is None or sys.stdin.closed:
        raise gstore.FormatError.of("unreadable", "cannot read standard input: it is closed")
    if sys.stdin.isatty():
        feedback().clear()  # a bar would overwrite what is typed
    return sys.stdin.buffer


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE arguments."""
    found = {}
    for text in texts:
        key, equals_sign, value = text.partition("=")
        if not equals_sign:
            raise click.UsageError(f"expected KEY=VALUE, not {text!r}")
        found[key] = _json_or_text(value)
    return found


def pairs(
    texts: Iterable[str], form: str, split: Callable[[str, str], tuple[str, str, str]] = str.rpartition
) -> dict[str, str]:
    """Read arguments of a `form` such as KEY=TENSOR, each name once. `split` says which = counts."""
    found = {}
    for text in texts:
        name, _, value = split(text, "=")
        if not name or not value:
            raise click.UsageError(f"expected {form}, not {text!r}")
        if name in found:
            raise click.UsageError(f"{name!r} is given twice")
        found[name] = value
    return found


def _json_or_text(text: str) -> Any:
    if text in ("True", "False"):  # as Python prints them
        return text == "True"
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def shows_shapes(view: gstore.View, asked: bool | None) -> bool:
    """One shape may depend on the whole graph, so in a large one they must be asked for."""
    return len(view) <= _NODES_WORTH_SHAPES if asked is None else asked


def options(*decorators: Decorator) -> Decorator:
    """Combine options that several commands take."""

    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def graph_names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return graph_names_in(ctx.find_root().params["store"] or DEFAULT_STORE, start)


def graph_names_in(target: str, start: str) -> list[str]:
    with suppress(gstore.Error), gstore.open(target, readonly=True) as store:
        return [name for name in store if name.startswith(start)]
    return []


def _files_and_graphs(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    files = CompletionItem(start, type="file")  # first, since at this item bash forgets those before it
    return [files, *map(CompletionItem, graph_names(ctx, param, start))]


def store_argument(name: str) -> Decorator:
    """Another store. It is no FileName, since its URL may hold a password."""
    return click.argument(name, metavar="STORE", type=click.Path())


def file_or_graph_argument(name: str, metavar: str = "FILE|GRAPH", required: bool = True) -> Decorator:
    return click.argument(name, metavar=metavar, required=required, type=FileName(), shell_complete=_files_and_graphs)


graph_argument = click.argument("graph", shell_complete=graph_names)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
exit_code_option = click.option("--exit-code", is_flag=True, help="Exit with 1 if there is something to show.")
all_option = click.option("--all", "everything", is_flag=True, help="Do not shorten long lists.")
function_option = click.option(
    "-f", "--function", default="", metavar="NAME", help="Work inside this function, or with @KEY a signature's."
)
shapes_option = click.option(
    "--shapes/--no-shapes", default=None, help=f"Infer shapes. By default, in up to {_NODES_WORTH_SHAPES:,} nodes."
)
body_options = options(
    function_option,
    click.option("-s", "--signature", metavar="KEY", help="Look at what this signature runs, with calls inlined."),
)
log_options = options(
    click.option("-m", "--message", help="Why, for the log."),
    click.option("--author", help="Who, for the log. By default $GSTORE_AUTHOR, or else user@host."),
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the diff, and commit nothing.")
