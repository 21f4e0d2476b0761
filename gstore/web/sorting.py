"""Sorting a whole table by the column that the address names."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from typing import Any, TypeVar

from flask import request

import gstore

T = TypeVar("T")
_DIGITS = re.compile(r"([0-9]+)")
_MOST_DIGITS = 12


def in_asked_order(rows: Iterable[T], keys: Mapping[str, Callable[[T], Any]]) -> list[T]:
    """Sort rows by the column in `sort=`, downwards if a minus comes first. Without one, keep their order."""
    order = request.args.get("sort", "")
    key = keys.get(order.removeprefix("-"))
    return sorted(rows, key=key, reverse=order.startswith("-")) if key else list(rows)


def name_key(name: str) -> str:
    """Return a key that sorts names in either case alike, and the numbers in them by their value."""
    parts = _DIGITS.split(name.lower())
    parts[1::2] = map(str.zfill, parts[1::2], repeat(_MOST_DIGITS))
    return "".join(parts)


def sorted_names(names: Iterable[str]) -> list[str]:
    """Sort nodes' names by `name_key`. The keys are made all at once, since a hub has very many consumers.

    >>> sorted_names(["layer_10", "layer_9", "Input"])
    ['Input', 'layer_9', 'layer_10']
    """
    listed = list(names)
    keys = dict(zip(listed, name_key("\0".join(listed)).split("\0"), strict=False))  # no name holds a NUL
    return sorted(listed, key=keys.__getitem__)


def shape_key(shape: gstore.Shape) -> list[int]:
    """Return a key that sorts shapes by their first size, then by their second, and so on."""
    return [size or 0 for size in shape.dims or ()]
