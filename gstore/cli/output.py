"""Results, which go to standard output: tables on a terminal, plain lines in a pipe, or JSON."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

import gstore
from gstore.reporting import printable

_ROWS_WORTH_A_TABLE = 2000  # rich lays out about a thousand rows a second
_DIFF_COLOURS = {"+": "green", "-": "red", "~": "yellow", ">": "cyan", "*": "magenta"}


def clear_progress() -> None:
    click.get_current_context().meta["feedback"].clear()


def note(text: str) -> None:
    """A remark for the reader that is not a result."""
    clear_progress()
    click.echo(printable(text), err=True)


def stands(change: str) -> None:
    """Record a change as soon as it is made, so that a later failure does not hide it."""
    click.get_current_context().meta["outcome"].change = change


def lines(texts: Iterable[str]) -> None:
    clear_progress()
    sys.stdout.writelines(f"{printable(text)}\n" for text in texts)


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value) if not f.name.startswith("_")}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return plain(value._asdict()) if hasattr(value, "_asdict") else list(map(plain, value))
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.isoformat() if isinstance(value, datetime) else value.hex() if isinstance(value, bytes) else str(value)


def as_json(value: Any, err: bool = False) -> None:
    clear_progress()
    click.echo(json.dumps(plain(value), indent=2), err=err)


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}" if sys.stdout.isatty() else f"{value:%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return "" if value is None else printable(str(plain(value)))


def table(
    columns: Sequence[str], rows: Sequence[Sequence[Any]], json_wanted: bool = False, header: bool = True
) -> None:
    """In a pipe, rows have tabs between their cells and no header."""
    if json_wanted:
        keys = _distinct(columns)
        as_json([dict(zip(keys, row, strict=True)) for row in rows])
        return
    clear_progress()
    if not sys.stdout.isatty() or len(rows) > _ROWS_WORTH_A_TABLE:
        sys.stdout.writelines("\t".join(map(cell, row)) + "\n" for row in rows)
    elif rows:
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        shown = Table(box=None, pad_edge=False, show_header=header)
        for at, name in enumerate(columns):
            numeric = all(isinstance(row[at], int | float) for row in rows)
            title, whole = Text(printable(name)), numeric or (at == 0 and not header)
            shown.add_column(title, justify="right" if numeric else "left", overflow="fold", no_wrap=whole)
        for row in rows:
            shown.add_row(*(Text(cell(value)) for value in row))
        Console().print(shown)


def _distinct(columns: Sequence[str]) -> list[str]:
    """A JSON key for each column. A name that comes again gets a number.

    >>> _distinct(["name", "name", "name:1"])
    ['name', 'name:2', 'name:1']
    """
    keys: list[str] = []
    for column in columns:
        key, number = column, 0
        while key in keys or (number and key in columns):
            number += 1
            key = f"{column}:{number}"
        keys.append(key)
    return keys


def fields(pairs: Iterable[tuple[str, Any]]) -> None:
    """Labelled values. A list takes a line for each item, and an empty one none."""
    rows = []
    for label, value in pairs:
        for at, item in enumerate(value if isinstance(value, list) else [value]):
            rows.append((label if at == 0 or not sys.stdout.isatty() else "", cell(item)))
    table(("field", "value"), rows, header=False)


def first(items: Iterable[str], most: int | None) -> list[str]:
    items = list(items)
    return items if most is None or len(items) <= most else [*items[:most], f"... and {len(items) - most:,} more"]


def diff(found: gstore.Diff) -> None:
    clear_progress()
    for line in str(found).splitlines():
        colour = None if os.environ.get("NO_COLOR") else _DIFF_COLOURS.get(line[0])
        click.echo(click.style(line, fg=colour) if colour else line)


def diff_json(found: gstore.Diff) -> dict[str, Any]:
    return {"stat": found.stat(), "nodes": found.nodes, "other": found.other}


def committed(graph: str, revision: int | None, json_wanted: bool, **more: Any) -> None:
    if revision:
        stands(f"committed {graph}@{revision}")
    if json_wanted:
        as_json({"graph": graph, "revision": revision, **more})
    else:
        lines([f"Committed {graph}@{revision}" if revision else "Nothing changed, so no revision was made"])


def drawing(picture: gstore.Drawing, path: str) -> None:
    if path == "-":
        clear_progress()
        click.echo(picture.dot, nl=False)
    else:
        picture.save(path)
        note(f"Wrote {path}")
