"""The commands that resize and quantize weights, and the reading of the files that `--var` names, for `set` too."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import gstore
from gstore import formats
from gstore.cli import output
from gstore.cli.app import App
from gstore.cli.arguments import file_source, parse_pairs
from gstore.cli.committing import commit, edit_options, first_names
from gstore.cli.options import graph_argument
from gstore.core import limits
from gstore.core.errors import listed
from gstore.formats.paths import is_url, shown

_WITH_AXIS = re.compile(r"(.+)@(-?[0-9]{1,3})", re.DOTALL)
_INDEX_OR_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


@click.command()
@graph_argument
@click.argument("names", nargs=-1)
@click.option("--keep", metavar="INDICES", help="The indices of NAMES to keep, as in 0-9,15. Or a .npy file of them.")
@click.option("--extend", multiple=True, metavar="NAME=FILE.npy", help="Add this array to a variable's end.")
@click.option("--var", "replaced", multiple=True, metavar="NAME=FILE.npy", help="Give a variable an array of any size.")
@edit_options
def resize(
    app: App,
    graph: str,
    names: tuple[str, ...],
    keep: str | None,
    extend: tuple[str, ...],
    replaced: tuple[str, ...],
    **options: Any,
) -> None:
    """Cut, grow or replace several variables in one commit. The model's shapes follow.

    --keep cuts the last axis and --extend grows the first. Write NAME@AXIS for another.

    Example: gstore resize nightly head/kernel head/bias --keep 0,2
    """
    if bool(names) != (keep is not None) or not (names or extend or replaced):
        raise click.UsageError("give some NAMES with --keep, or else --extend or --var")
    indices = _read_indices(keep) if keep is not None else []
    added, values = (read_arrays(texts) for texts in (extend, replaced))

    def make_edits(mutation: gstore.Mutation) -> None:
        """Cut, grow and replace, in that order."""
        for name, axis in (_with_axis(name, -1) for name in names):
            mutation.slice_variable(name, indices, axis)
        for text, array in added.items():
            name, axis = _with_axis(text, 0)
            mutation.extend_variable(name, array, axis)
        for name, array in values.items():
            mutation.set_variable(name, array, resize=True)

    commit(app, graph, f"Resize {first_names([*names, *added, *values])}", make_edits, **options)


def read_arrays(texts: tuple[str, ...] | list[str]) -> dict[str, Any]:
    """Read the array of each NAME=FILE.npy argument, and return the arrays by name."""
    files = parse_pairs(texts, "NAME=FILE.npy", str.partition)  # a folder may be called rate=0.1
    return {name: formats.numpy_files.read_npy(file_source(file)) for name, file in files.items()}


def is_file_of_weights(text: str) -> bool:
    """Return whether an argument of --var names a file with many variables, and is no NAME=FILE pair."""
    if is_url(text):
        return True
    if is_url(text.partition("=")[2]):
        return False
    looks_like_path = "=" not in text and any(mark in text for mark in "./")
    return looks_like_path or os.path.lexists(text) or formats.checkpoints.is_checkpoint(text)


def read_weights(file: str) -> Callable[[gstore.Mutation], None]:
    """Read a .npz file or a checkpoint, before any lock is taken. Return the edit that sets variables from it."""
    if formats.checkpoints.is_checkpoint(file):
        checkpoint = formats.read.read_checkpoint(file).state({}).checkpoint

        def set_from_checkpoint(mutation: gstore.Mutation) -> None:
            """Set the variables whose keys the checkpoint has."""
            keys = [key for key in checkpoint.value_keys() if key in mutation.view.variables]
            _set_variables(shown(file), {key: partial(checkpoint.read, key) for key in keys}, mutation)

        return set_from_checkpoint
    arrays = formats.numpy_files.read_npz(file)
    return partial(_set_variables, shown(file), {name: array.view for name, array in arrays.items()})


def _set_variables(file: str, readers: formats.numpy_files.ArrayReaders, mutation: gstore.Mutation) -> None:
    """Set variables to the arrays of a file, and note those that it lacks."""
    variables = list(mutation.view.variables.values())
    if not readers:
        keys = [variable.key or "" for variable in variables]
        problem = f"{file!r} has no tensor under any key of the model, which are {listed(keys, 1) or 'none'}"
        raise gstore.NotFoundError.of("no_variable", problem)
    for name, read in readers.items():
        mutation.set_variable(name, read())
    given = {mutation.view.variables[name].name for name in readers}
    if lacking := [variable.name for variable in variables if variable.name not in given]:
        output.note(f"{file} lacks {first_names(lacking)}, which keep their values")


def _with_axis(text: str, default: int) -> tuple[str, int]:
    """Split NAME@AXIS.

    >>> _with_axis("dense/kernel@0", -1), _with_axis("dense/bias", -1)
    (('dense/kernel', 0), ('dense/bias', -1))
    """
    found = _WITH_AXIS.fullmatch(text)
    return (found[1], int(found[2])) if found else (text, default)


def _read_indices(text: str) -> Any:
    """Return the indices in a .npy file, or in a list of numbers and ranges that include both ends.

    >>> _read_indices("0-2, 7")
    [0, 1, 2, 7]
    """
    if shown(text).lower().endswith(".npy"):
        return formats.numpy_files.read_npy(text)
    indices: list[int] = []
    for word in text.strip("[] ").replace(",", " ").split():
        found = _INDEX_OR_RANGE.fullmatch(word)
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not numbers:
            raise click.UsageError(f"indices are written like 0-9,15, unlike {word!r}")
        if len(indices) + len(numbers) > limits.LISTED_INDICES:
            raise limits.exceeded(f"--keep lists more than {limits.LISTED_INDICES:,} indices")
        indices += numbers
    return indices


@click.command()
@graph_argument
@click.argument("dtype", type=click.Choice(["float16", "int8"]))
@click.option(
    "--min-size", type=click.IntRange(0), default=1024, show_default=True, help="Leave weights with fewer values."
)
@edit_options
def quantize(app: App, graph: str, dtype: str, min_size: int, **options: Any) -> None:
    """Store a frozen model's weights as float16 or int8. It computes in its old type.

    Fold first, since a fold would turn the weights back.

    Example: gstore quantize net int8 --min-size 100
    """
    commit(app, graph, f"Quantize to {dtype}", lambda mutation: mutation.quantize(dtype, min_size), **options)
