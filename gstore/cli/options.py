"""The arguments and options that mean the same in every command, and their shell completion."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

import gstore
from gstore.cli.arguments import FileName, parse_metadata

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

DEFAULT_STORE = "gstore.db"
_NODES_WORTH_SHAPES = 50_000

pass_app: Decorator = click.pass_obj  # gives a command the App as its first argument


def should_infer_shapes(view: gstore.View, asked: bool | None) -> bool:
    """Return whether to infer shapes: as --shapes or --no-shapes says, or else only in a small graph.

    One shape may depend on the whole graph, so in a large graph shapes must be asked for.
    """
    return len(view) <= _NODES_WORTH_SHAPES if asked is None else asked


def combine_options(*decorators: Decorator) -> Decorator:
    """Combine several options into one decorator, for the commands that share them."""

    def apply(command: Command) -> Command:
        """Add the options to a command, so that its help lists them in the given order."""
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def complete_graph_names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """Return the shell's completions for a graph's name in the current store."""
    return stored_graph_names(ctx.find_root().params["store"] or DEFAULT_STORE, start)


def stored_graph_names(target: str, start: str) -> list[str]:
    """Return the names in a store that begin with `start`, or none if the store cannot be opened."""
    with suppress(gstore.Error), gstore.open(target, readonly=True) as store:
        return [name for name in store if name.startswith(start)]
    return []


def _complete_files_and_graphs(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    """Return the shell's completions for an argument that is a file or a graph."""
    files = CompletionItem(start, type="file")  # first, since at this item bash forgets those before it
    return [files, *map(CompletionItem, complete_graph_names(ctx, param, start))]


def store_argument(name: str) -> Decorator:
    """Declare an argument that names another store. It is no FileName, since a URL may hold a password."""
    return click.argument(name, metavar="STORE", type=click.Path())


def file_or_graph_argument(name: str, metavar: str = "FILE|GRAPH", required: bool = True) -> Decorator:
    """Declare an argument that names a file or a stored graph."""
    return click.argument(
        name, metavar=metavar, required=required, type=FileName(), shell_complete=_complete_files_and_graphs
    )


graph_argument = click.argument("graph", shell_complete=complete_graph_names)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
exit_code_option = click.option(
    "--exit-code", is_flag=True, help="Exit with 1 if there is something to show, and with 2 on an error."
)
all_option = click.option("--all", "everything", is_flag=True, help="Do not shorten long lists.")
function_option = click.option(
    "-f", "--function", default="", metavar="NAME", help="Work inside this function, or with @KEY a signature's."
)
shapes_option = click.option(
    "--shapes/--no-shapes", default=None, help=f"Infer shapes. By default, in up to {_NODES_WORTH_SHAPES:,} nodes."
)
body_options = combine_options(
    function_option,
    click.option("-s", "--signature", metavar="KEY", help="Look at what this signature runs, with calls inlined."),
)
author_option = click.option("--author", help="Who, for the log. By default $GSTORE_AUTHOR, or else user@host.")
log_options = combine_options(click.option("-m", "--message", help="Why, for the log."), author_option)
metadata_option = click.option(
    "--meta",
    "metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda ctx, param, pairs: parse_metadata(pairs),
    help="Metadata for the revision, such as accuracy=0.93. May be repeated.",
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first. Without a terminal, this is required.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the diff, and commit nothing.")
