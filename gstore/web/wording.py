"""Values as the text that pages show."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

from jinja2.filters import do_filesizeformat
from markupsafe import Markup

import gstore


def visible(value: object) -> object:
    r"""Spell out the characters that would not show, or would turn the text around.

    >>> print(visible("a\u202eb"))
    a\u202eb
    """
    if value is None:
        return ""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in value)


def sentence(problem: gstore.Error | gstore.Fault) -> str:
    """Return the text of an error or a fault, starting with a capital unless it starts with a name."""
    if isinstance(problem, gstore.NotFoundError):  # its advice is about options, which a page lacks
        problem = gstore.NotFoundError(*(replace(fault, advice=None) for fault in problem.faults))
    text = problem.text(for_command=True)
    first_word, _, _ = text.partition(" ")
    return text[:1].upper() + text[1:] if first_word.isalpha() else text


def _number(value: float | None) -> str:
    """Format an integer with thousands separators, a float with five digits, and None as nothing."""
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.5g}"


def _counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 node" or "2 nodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _size(count: float | None) -> str:
    """Format a number of bytes, and None as nothing."""
    return "" if count is None else do_filesizeformat(count).replace("Byte", "byte")


def _time(time: datetime) -> str:
    """Format a time in UTC to the minute."""
    return f"{time:%Y-%m-%d %H:%M} UTC"


def _tensor(info: Any) -> str:
    """Format the type and shape of a signature's tensor."""
    shape = info.tensor_shape
    dims = None if shape.unknown_rank else [dim.size for dim in shape.dim]
    return f"{gstore.DType(info.dtype)}{gstore.Shape(dims)}" if info.name else "composite"


FILTERS: dict[str, Callable[..., str]] = {
    "number": _number,
    "counted": _counted,
    "size": _size,
    "time": _time,
    "tensor": _tensor,
    "sentence": sentence,
    "edit": gstore.describe_edit,
}
