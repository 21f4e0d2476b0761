"""Reading the values of arguments: file names, standard input, and KEY=VALUE pairs."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

import gstore
from gstore.cli.terminal import feedback
from gstore.core.values import MetadataValue
from gstore.formats import paths

STANDARD_STREAM = "-"
# Neither matches what is more likely a name than a number, such as the run 007 or the commit 12e4567.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_REAL = re.compile(
    r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|[0-9]+e[-+][0-9]+|[1-9]e[0-9]{1,2}|nan|inf)", re.IGNORECASE
)


class FileName(click.Path):
    """An argument that names a file or a URL. It completes as a path, and the library finds out if it is usable."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Check that the value can be a file's name, and on Windows expand a leading ~."""
        if paths.is_url(value):
            return value
        paths.checked_path(value)
        if sys.platform == "win32":  # where no shell does this
            return os.path.expanduser(value)  # noqa: PTH111  (Path.expanduser raises for an unknown user)
        return value


def file_source(file: str) -> Any:
    """Return what the library should read for a FILE argument: the file's name, or standard input for "-"."""
    if file != STANDARD_STREAM:
        return file
    if sys.stdin is None or sys.stdin.closed:
        raise gstore.FormatError.of("unreadable", "cannot read standard input: it is closed")
    if sys.stdin.isatty():
        feedback().clear()  # a bar would overwrite what is typed
    return sys.stdin.buffer


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE arguments, reading each value as JSON if possible and as text otherwise."""
    found = {}
    for text in texts:
        key, equals_sign, value = text.partition("=")
        if not equals_sign:
            raise click.UsageError(f"expected KEY=VALUE, not {text!r}")
        found[key] = _json_or_text(value)
    return found


def parse_pairs(
    texts: Iterable[str], form: str, split: Callable[[str, str], tuple[str, str, str]] = str.rpartition
) -> dict[str, str]:
    """Parse arguments of a `form` such as KEY=TENSOR, refusing an empty side or a repeated name.

    `split` decides which = separates the sides. By default it is the last.
    """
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
    """Return the value that a text has as JSON or as a Python boolean, or else the text itself."""
    if text in ("True", "False"):  # as Python prints them
        return text == "True"
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def parse_metadata(pairs: Iterable[str]) -> dict[str, MetadataValue]:
    """Read KEY=VALUE pairs. A value is a number or a boolean if it is written as one, and otherwise text.

    >>> parse_metadata(["accuracy=0.93", "best=True", "run=007", 'version="1.10"', "loss=nan"])
    {'accuracy': 0.93, 'best': True, 'run': '007', 'version': '1.10', 'loss': nan}
    """
    texts = parse_pairs(pairs, "KEY=VALUE", str.partition)
    return {key.strip(): _metadata_value(text.strip()) for key, text in texts.items()}


def _metadata_value(text: str) -> MetadataValue:
    """Return the value that a text stands for."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    is_quoted = len(text) > 1 and text.startswith('"') and text.endswith('"')
    return text[1:-1] if is_quoted else text


def metadata_text(value: MetadataValue) -> str:
    """Return a value as `parse_metadata` would read it back."""
    if isinstance(value, str):
        return value if _metadata_value(value) == value else f'"{value}"'
    return str(value).lower()
