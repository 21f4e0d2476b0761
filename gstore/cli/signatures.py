"""The command that edits signatures."""

from __future__ import annotations

from typing import Any, NamedTuple

import click

from gstore.cli.app import App
from gstore.cli.arguments import parse_pairs
from gstore.cli.committing import commit, model_edit_options
from gstore.cli.options import graph_argument


class _Action(NamedTuple):
    """An action of the `signature` command: the verb that it runs, and the parameters that its words fill."""

    verb: str
    parameters: tuple[str, ...]
    title: str  # the default log message
    takes_signature: bool = True  # whether it changes the signature that -s chooses


_ACTIONS = {
    "rename-input": _Action("rename_input", ("old", "new"), "Rename the input {old} to {new}"),
    "rename-output": _Action("rename_output", ("old", "new"), "Rename the output {old} to {new}"),
    "add-output": _Action("add_output", ("key", "tensor"), "Add the output {key}"),
    "remove-output": _Action("remove_output", ("key",), "Remove the output {key}"),
    "add": _Action("add_signature", ("key",), "Add the signature {key}"),
    "rename": _Action("rename_signature", ("old", "new"), "Rename the signature {old} to {new}", takes_signature=False),
    "remove": _Action("remove_signature", ("key",), "Remove the signature {key}", takes_signature=False),
}


@click.command()
@graph_argument
@click.argument("action", type=click.Choice(list(_ACTIONS)), metavar="ACTION")
@click.argument("words", nargs=-1, metavar="...")
@click.option("-s", "--signature", "chosen", metavar="KEY", help="By default serving_default, or the only one.")
@click.option("-i", "--input", "inputs", multiple=True, metavar="KEY=TENSOR", help="For add. May be repeated.")
@click.option("-o", "--output", "outputs", multiple=True, metavar="KEY=TENSOR", help="For add. May be repeated.")
@model_edit_options
def signature(
    app: App,
    graph: str,
    action: str,
    words: tuple[str, ...],
    chosen: str | None,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    **options: Any,
) -> None:
    """Change a model's signatures, for both of TensorFlow's loaders.

    \b
    rename-input OLD NEW     Give an input another key
    rename-output OLD NEW    Give an output another key
    add-output KEY TENSOR    Also return a tensor, named as `gstore find GRAPH -s KEY` names it
    remove-output KEY        No longer return an output
    add KEY -i ... -o ...    Make a signature of tensors, named in the same way
    rename OLD NEW           Give a signature another key
    remove KEY               Remove a signature, with all that only it used

    Example: gstore signature nightly rename-output output_0 scores
    """
    verb, parameters, title, takes_signature = _ACTIONS[action]
    if len(words) != len(parameters):
        raise click.UsageError(f"{action} takes {' '.join(parameters).upper()}")
    if chosen is not None and not takes_signature:
        raise click.UsageError(f"{action} names its signature itself, and takes no -s")
    if (inputs or outputs) and action != "add":
        raise click.UsageError("only add takes -i and -o")

    named = dict(zip(parameters, words, strict=True))
    edit: dict[str, Any] = {"do": verb, **named}
    if chosen is not None:
        edit["signature"] = chosen
    if action == "add":
        edit |= {"inputs": parse_pairs(inputs, "KEY=TENSOR"), "outputs": parse_pairs(outputs, "KEY=TENSOR")}
    commit(app, graph, title.format(**named), lambda mutation: mutation.run([edit]), **options)
