"""Printing results to standard output: tables on a terminal, plain lines in a pipe, or JSON."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

import gstore
from gstore.cli.arguments import STANDARD_STREAM
from gstore.cli.terminal import feedback
from gstore.core.reporting import counted as counted
from gstore.core.reporting import printable, size_text
from gstore.formats.paths import shown

_ROWS_WORTH_A_TABLE = 2000  # rich lays out about a thousand rows a second
_ITEMS_SHOWN = 12
_SHAPES_SHOWN = 3


class NumericText(str):
    """A number that is already formatted as text, and is still aligned to the right in a table."""


def clear_progress() -> None:
    """Take the progress bar off the screen, so that something else can be printed."""
    feedback().clear()


def note(text: str) -> None:
    """Print a line that is not a result to standard error."""
    clear_progress()
    click.echo(printable(text), err=True)


def record_change(change: str) -> None:
    """Record a change as soon as it is made, so that a later failure does not hide it."""
    click.get_current_context().meta["exit_report"].change = change


def lines(texts: Iterable[str]) -> None:
    """Print each text on a line of its own, with control characters escaped."""
    clear_progress()
    sys.stdout.writelines(f"{printable(text)}\n" for text in texts)


def size_cell(count: int) -> NumericText | int:
    """Return a number of bytes for a table: with a unit on a terminal, and as the number itself in a pipe."""
    return NumericText(size_text(count)) if sys.stdout.isatty() else count


def plain(value: Any) -> Any:
    """Convert a value to what JSON can hold."""
    if dataclasses.is_dataclass(value):
        keys = [field.name for field in dataclasses.fields(value)]
        return {key: plain(getattr(value, key)) for key in keys if not key.startswith("_")}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    if value is None or isinstance(value, str | int) or is_finite_float:
        return value
    return str(value)


def as_json(value: Any, err: bool = False) -> None:
    """Print a value as indented JSON, to standard error if `err` is set."""
    clear_progress()
    click.echo(json.dumps(plain(value), indent=2), err=err)


def cell(value: Any) -> str:
    """Return a value as the printable text of a table's cell."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}" if sys.stdout.isatty() else f"{value:%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return "" if value is None else printable(str(plain(value)))


def table(
    columns: Sequence[str], rows: Sequence[Sequence[Any]], json_wanted: bool = False, header: bool = True
) -> None:
    """Print rows as a table or as JSON. In a pipe, they have tabs between their cells and no header."""
    if json_wanted:
        keys = _distinct_keys(columns)
        as_json([dict(zip(keys, row, strict=True)) for row in rows])
        return
    clear_progress()
    if not sys.stdout.isatty() or len(rows) > _ROWS_WORTH_A_TABLE:
        sys.stdout.writelines("\t".join(map(cell, row)) + "\n" for row in rows)
    elif rows:
        _terminal_table(columns, rows, header)


def _terminal_table(columns: Sequence[str], rows: Sequence[Sequence[Any]], header: bool) -> None:
    """Print rows in aligned columns, with numbers to the right."""
    from rich.console import Console  # noqa: PLC0415  (slow, and only a terminal needs it)
    from rich.table import Table  # noqa: PLC0415  (slow, and only a terminal needs it)
    from rich.text import Text  # noqa: PLC0415  (slow, and only a terminal needs it)

    shown = Table(box=None, pad_edge=False, show_header=header)
    for at, name in enumerate(columns):
        holds_numbers = all(isinstance(row[at], int | float | NumericText) for row in rows)
        holds_labels = at == 0 and not header
        shown.add_column(
            Text(printable(name)),
            justify="right" if holds_numbers else "left",
            overflow="fold",
            no_wrap=holds_numbers or holds_labels,
        )
    for row in rows:
        shown.add_row(*(Text(cell(value)) for value in row))
    Console().print(shown)


def _distinct_keys(columns: Sequence[str]) -> list[str]:
    """Return a JSON key for each column. A name that comes again gets a number.

    >>> _distinct_keys(["name", "name", "name:1"])
    ['name', 'name:2', 'name:1']
    """
    keys: list[str] = []
    for column in columns:
        if column in keys:
            numbered = (f"{column}:{number}" for number in itertools.count(1))
            keys.append(next(key for key in numbered if key not in keys and key not in columns))
        else:
            keys.append(column)
    return keys


def fields(pairs: Iterable[tuple[str, Any]]) -> None:
    """Print labelled values. A list takes a line for each item, and an empty one none."""
    labels_every_line = not sys.stdout.isatty()  # for grep
    rows = []
    for label, value in pairs:
        items = value if isinstance(value, list) else [value]
        for at, item in enumerate(items):
            shows_label = at == 0 or labels_every_line
            rows.append((label if shows_label else "", cell(item)))
    table(("field", "value"), rows, header=False)


def details(values: Mapping[str, object], lists: Mapping[str, Iterable[str]], everything: bool) -> None:
    """Print labelled values, and then labelled lists, which are shortened unless `everything` is set."""
    most = None if everything else _ITEMS_SHOWN
    short_lists = [(label, shortened(items, most)) for label, items in lists.items()]
    fields([*values.items(), *short_lists])


def shortened(items: Iterable[str], most: int | None) -> list[str]:
    """Return the first few items and a count of the rest, or all the items if `most` is None."""
    items = list(items)
    if most is None or len(items) <= most:
        return items
    return [*items[:most], f"... and {len(items) - most:,} more"]


def shapes_json(shapes: Iterable[gstore.Shape] | None) -> list[tuple[int | None, ...] | None] | None:
    """Return each shape as its sizes, with None for what is unknown."""
    return None if shapes is None else [shape.dims for shape in shapes]


def shapes_text(shapes: Iterable[gstore.Shape]) -> str:
    """Return the first few shapes on one line."""
    return " ".join(shortened(map(str, shapes), _SHAPES_SHOWN))


def typed_shapes(node: gstore.Node) -> list[str]:
    """Return the type and shape of each output of a node, as in "float[?,4]"."""
    shapes = node.output_shapes
    types = node.output_types or (None,) * len(shapes)
    return [f"{dtype or ''}{shape}" for dtype, shape in zip(types, shapes, strict=False)]


def names(texts: Sequence[str], json_wanted: bool) -> None:
    """Print a list of names, one to a line."""
    if json_wanted:
        as_json(texts)
    else:
        lines(texts)


def committed(graph: str, revision: int | None, json_wanted: bool, **more: Any) -> None:
    """Record and print the revision that a command made, which is None if it changed nothing."""
    if revision:
        record_change(f"committed {graph}@{revision}")
    if json_wanted:
        as_json({"graph": graph, "revision": revision, **more})
    elif revision:
        lines([f"Committed {graph}@{revision}"])
    else:
        lines(["Nothing changed, so no revision was made"])


def drawing(picture: gstore.Drawing, path: str) -> None:
    """Save a drawing to a file, or print its DOT if the path is "-"."""
    if path == STANDARD_STREAM:
        clear_progress()
        click.echo(picture.dot, nl=False)
    else:
        picture.save(path)
        note(f"Wrote {shown(path)}")
