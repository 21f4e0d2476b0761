"""What the commands share: the store, the GRAPH@REV notation, and the options that mean the same everywhere."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

import gstore
from gstore.formats import paths

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class App:
    def __init__(self, ctx: click.Context, target: str, ops: tuple[str, ...], timeout: float) -> None:
        self._ctx, self._target, self._timeout = ctx, target, timeout
        self._ops: list[Any] = list(ops)
        self._stores: dict[bool, gstore.Store] = {}

    def store(self, write: bool = False, create: bool = False) -> gstore.Store:
        """Only a command that writes may upgrade an older store, and only `load` creates one."""
        if write not in self._stores:
            opened = gstore.open(self._target, timeout=self._timeout, readonly=not write, create=create, ops=self._ops)
            self._stores[write] = self._ctx.with_resource(opened)
            self._ctx.meta["outcome"].may_write |= write
        return self._stores[write]

    def locate(self, spec: str, write: bool = False) -> tuple[gstore.Graph, str | None]:
        name, at, revision = spec.partition("@")
        store = self.store(write)
        if name not in store:
            paths.refuse_password(spec, "graph")
        return store[name], revision if at else None

    def graph(self, name: str) -> gstore.Graph:
        """A graph that is to be changed at its head."""
        if "@" in name:
            paths.refuse_password(name, "graph")
            raise click.UsageError(f"this command works on a graph's head, so leave the @ out of {name!r}")
        return self.locate(name, write=True)[0]

    def view(self, spec: str, function: str = "") -> gstore.View:
        graph, revision = self.locate(spec)
        return graph.view(revision).functions[function] if function else graph.view(revision)

    def is_file(self, spec: str) -> bool:
        """Where either will do, a graph wins over a file of the same name. Write ./name for the file."""
        if spec == "-":
            return True
        with suppress(gstore.NotFoundError):
            if spec.partition("@")[0] in self.store():
                return False
        return os.path.lexists(spec) or "/" in spec or "." in spec.partition("@")[0]

    @contextmanager
    def scratch(self) -> Iterator[gstore.Store]:
        with gstore.open(":memory:", ops=self._ops) as store:
            yield store


pass_app: Decorator = click.pass_obj


class FileName(click.Path):
    """Completes as a path does, and leaves it to the library to find out whether the file can be used."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        paths.checked_path(value)
        if sys.platform == "win32":  # where no shell does this
            return os.path.expanduser(value)  # noqa: PTH111  (Path.expanduser raises for an unknown user)
        return value


def source(file: str) -> Any:
    if file != "-":
        return file
    if sys.stdin is None or sys.stdin.closed:
        raise gstore.FormatError.of("unreadable", "cannot read standard input: it is closed")
    return sys.stdin.buffer


def options(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _graph_names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    with suppress(gstore.Error), gstore.open(ctx.find_root().params["store"] or "gstore.db", readonly=True) as store:
        return [name for name in store if name.startswith(start)]
    return []


graph_argument = click.argument("graph", shell_complete=_graph_names)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
function_option = click.option("-f", "--function", default="", metavar="NAME", help="Work inside this function's body.")
message_option = click.option("-m", "--message", help="Why, for the log.")
author_option = click.option("--author", help="Who, for the log. By default $GSTORE_AUTHOR, or else user@host.")
log_options = options(message_option, author_option)
