"""What the commands share: the store, the GRAPH@REV notation, and the options that mean the same everywhere."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

import gstore

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class App:
    def __init__(self, ctx: click.Context, target: str, ops: tuple[str, ...], timeout: float) -> None:
        self._ctx, self._target, self._timeout = ctx, target, timeout
        self._ops: list[Any] = list(ops)
        self._store: gstore.Store | None = None

    def store(self, create: bool = False) -> gstore.Store:
        """Only `load` creates a store."""
        if self._store is None:
            opened = gstore.open(self._target, timeout=self._timeout, create=create, ops=self._ops)
            self._store = self._ctx.with_resource(opened)
        return self._store

    def locate(self, spec: str) -> tuple[gstore.Graph, str | None]:
        name, at, revision = spec.partition("@")
        return self.store()[name], revision if at else None

    def graph(self, name: str) -> gstore.Graph:
        if "@" in name:
            raise click.UsageError(f"this command works on a graph's head, so leave the @ out of {name!r}")
        return self.store()[name]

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
        with suppress(OSError):
            return Path(spec).exists() or "/" in spec or "." in spec.partition("@")[0]
        return False

    @contextmanager
    def scratch(self) -> Iterator[gstore.Store]:
        with gstore.open(":memory:", ops=self._ops) as store:
            yield store


pass_app: Decorator = click.pass_obj


def source(file: str) -> Any:
    return sys.stdin.buffer if file == "-" else file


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
