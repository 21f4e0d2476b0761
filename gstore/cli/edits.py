"""Commands that edit a graph. Each makes one revision, or with --dry-run prints the diff that it would make."""

from __future__ import annotations

from typing import Any

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import FileName, file_source, parse_assignments
from gstore.cli.committing import commit, edit_options, first_names
from gstore.cli.options import graph_argument
from gstore.cli.weights import is_file_of_weights, read_arrays, read_weights
from gstore.formats.paths import shown

_UNKNOWN_SIZES = ("?", "None", "null", "-1")


@click.command()
@graph_argument
@click.argument("script", metavar="EDITS", type=FileName())
@click.option("--overwrite", is_flag=True, help="Let a node take the name of an untouched one, and so replace it.")
@edit_options
def edit(app: App, graph: str, script: str, **options: Any) -> None:
    """Run a script of edits as one revision.

    EDITS is a JSON list, JSON Lines, or the output of `gstore show --json`. Write - for standard input.
    One edit looks like {"do": "set_op", "node": "hidden/Relu", "op": "Elu"}.

    Example: gstore edit net edits.json -m 'Swap the activation'
    """
    edits = gstore.read_edits(file_source(script))
    commit(app, graph, f"Run {output.counted(len(edits), 'edit')}", lambda mutation: mutation.run(edits), **options)


@click.command("set")
@graph_argument
@click.argument("nodes", nargs=-1)
@click.option("--op", help="The new op.")
@click.option("--device", help="The new device. '' clears it.")
@click.option("--attr", "attrs", multiple=True, metavar="KEY=VALUE", help="Set an attribute, to JSON or text.")
@click.option("--unset", multiple=True, metavar="KEY", help="Remove an attribute.")
@click.option("--input", "inputs", type=(int, str), multiple=True, metavar="INDEX TENSOR", help="Set a regular input.")
@click.option("--add-control", multiple=True, metavar="NODE", help="Add a control input.")
@click.option("--remove-control", multiple=True, metavar="NODE", help="Remove a control input.")
@click.option("--shape", metavar="SIZES", help="A placeholder's shape, such as ?,224,224,3.")
@click.option(
    "--replace-device", type=(str, str), metavar="PATTERN DEVICE", help="Move every matching node, in functions too."
)
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=FILE.npy",
    help="Give a variable this array's values. A .npz file or a checkpoint alone sets many.",
)
@edit_options
def set_fields(
    app: App,
    graph: str,
    nodes: tuple[str, ...],
    op: str | None,
    device: str | None,
    attrs: tuple[str, ...],
    unset: tuple[str, ...],
    inputs: tuple[tuple[int, str], ...],
    add_control: tuple[str, ...],
    remove_control: tuple[str, ...],
    shape: str | None,
    replace_device: tuple[str, str] | None,
    variables: tuple[str, ...],
    **options: Any,
) -> None:
    """Change a node's op, device, attributes, inputs or shape, or a variable's values.

    Example: gstore set net hidden/Relu --op Elu -m 'Try ELU'
    """
    changes: list[dict[str, Any]] = []
    if op is not None:
        changes.append({"do": "set_op", "op": op})
    if device is not None:
        changes.append({"do": "set_device", "device": device})
    changes += [{"do": "set_attr", "key": key, "value": value} for key, value in parse_assignments(attrs).items()]
    changes += [{"do": "remove_attr", "key": key} for key in unset]
    changes += [{"do": "set_fanin", "index": index, "input": tensor} for index, tensor in inputs]
    changes += [{"do": "add_control", "input": name} for name in add_control]
    changes += [{"do": "remove_control", "input": name} for name in remove_control]
    if shape is not None:
        changes.append({"do": "set_shape", "shape": _parse_shape(shape)})

    changes_nodes = nodes and changes
    needs_no_nodes = (replace_device or variables) and not nodes and not changes
    if not changes_nodes and not needs_no_nodes:
        raise click.UsageError("give some NODES and what to change in them, or else --replace-device or --var")
    edits = [{**change, "node": name} for name in nodes for change in changes]
    if replace_device:
        pattern, new_device = replace_device
        edits.append({"do": "replace_device", "pattern": pattern, "device": new_device})
    files = [text for text in variables if is_file_of_weights(text)]
    arrays = read_arrays([text for text in variables if text not in files])
    weights = list(map(read_weights, files))

    def make_edits(mutation: gstore.Mutation) -> None:
        """Run the edits of nodes and devices, and then set the variables."""
        mutation.run(edits)
        for set_weights in weights:
            set_weights(mutation)
        for name, array in arrays.items():
            mutation.set_variable(name, array)

    title = f"Change {first_names([*nodes, *arrays, *map(shown, files)])}" if nodes or variables else "Change devices"
    commit(app, graph, title, make_edits, **options)


def _parse_shape(shape: str) -> list[int | None]:
    """Parse a shape, with or without brackets. An unknown size becomes None.

    >>> _parse_shape("?,224"), _parse_shape("(None, 3,)"), _parse_shape("[]")
    ([None, 224], [None, 3], [])
    """
    words = [word.strip() for word in shape.strip("[]() ").split(",")]
    try:
        return [None if word in _UNKNOWN_SIZES else int(word) for word in words if word]
    except ValueError:
        raise click.UsageError(f"a shape is written like ?,224,224,3, unlike {shape!r}") from None


@click.command()
@graph_argument
@click.argument("old")
@click.argument("new")
@click.option("--scope", is_flag=True, help="Rename a whole name scope.")
@edit_options
def rename(app: App, graph: str, old: str, new: str, scope: bool, **options: Any) -> None:
    """Rename a node or a scope. Consumers and every other reference follow.

    Example: gstore rename net output/BiasAdd logits
    """
    title = f"Rename {old} to {new}"
    if scope:
        commit(app, graph, title, lambda mutation: mutation.rename_scope(old, new), **options)
    else:
        commit(app, graph, title, lambda mutation: mutation.rename(old, new), **options)


@click.command()
@graph_argument
@click.argument("nodes", nargs=-1, required=True)
@click.option("--bypass", is_flag=True, help="Connect their consumers to their inputs.")
@edit_options
def remove(app: App, graph: str, nodes: tuple[str, ...], bypass: bool, **options: Any) -> None:
    """Remove nodes with their control edges, colocations and collection entries.

    Example: gstore remove net check/Assert/Assert
    """
    if bypass:
        commit(app, graph, f"Bypass {first_names(nodes)}", lambda mutation: mutation.bypass(*nodes), **options)
    else:
        commit(app, graph, f"Remove {first_names(nodes)}", lambda mutation: mutation.remove(*nodes), **options)


@click.command()
@graph_argument
@click.argument("keep", nargs=-1)
@click.option("--idle-controls", is_flag=True, help="Also drop control edges that wait for nothing stateful.")
@edit_options
def prune(app: App, graph: str, keep: tuple[str, ...], idle_controls: bool, **options: Any) -> None:
    """Drop what KEEP and the signatures do not need, and bypass trivial nodes.

    Example: gstore prune net probabilities --dry-run
    """
    title = f"Prune to {first_names(keep)}" if keep else "Prune to the signatures"
    commit(app, graph, title, lambda mutation: mutation.prune(keep, idle_controls=idle_controls), **options)


@click.command()
@graph_argument
@click.argument("outputs", nargs=-1, required=True)
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="TENSOR[=TYPE]", help="Cut here, and feed a placeholder."
)
@edit_options
def extract(app: App, graph: str, outputs: tuple[str, ...], inputs: tuple[str, ...], **options: Any) -> None:
    """Keep only what OUTPUTS need.

    Example: gstore extract net probabilities -i hidden/Relu
    """
    input_types = {}
    for text in inputs:
        tensor, _, dtype = text.partition("=")
        input_types[tensor] = dtype or None
    commit(
        app,
        graph,
        f"Extract {first_names(outputs)}",
        lambda mutation: mutation.extract(outputs, input_types),
        **options,
    )
