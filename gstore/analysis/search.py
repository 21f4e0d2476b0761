"""Finding nodes by name, op, device and attributes."""

import numbers
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from gstore.core import attr_sets, attr_values, constants
from gstore.core.blobs import Blobs
from gstore.core.columns import arrangement, ints, pick
from gstore.core.rows import NodeRow
from gstore.core.summaries import summarise
from gstore.errors import FormatError
from gstore.tf.state import State

_WILDCARD = re.compile(r"[*?]")


def matcher(pattern: str | None) -> Callable[[str], object]:
    """`*` stands for any text, slashes included, and `?` for one character. Case matters.

    >>> [name for name in ("a/b/c", "a[0]", "A/b") if matcher("a/*")(name) or matcher("a[?]")(name)]
    ['a/b/c', 'a[0]']
    """
    if pattern is None:
        return lambda _: True
    first, *rest = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])  # atomic, so that many stars cannot blow up
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL).fullmatch


def find(
    state: State, body: str, name: str | None, op: str | None, device: str | None, attrs: Mapping[str, Any]
) -> list[NodeRow]:
    """In graph order. A name's fixed start uses an index, an exact op a scan in the engine, and the rest the table."""
    reader = state.body(body)
    prefix = _WILDCARD.split(name or "")[0]
    exact_op = None if op is None or _WILDCARD.search(op) else [op]
    name_fits, op_fits, device_fits = matcher(name), cache(matcher(op)), cache(matcher(device))
    if prefix or exact_op:
        rows = reader.named([prefix]) if prefix == name else reader.search(prefix, exact_op)
        rows = [row for row in rows if name_fits(row.name) and op_fits(row.op) and device_fits(row.device)]
        rows = pick(rows, arrangement(ints(row.id for row in rows), state.reader.order(body)))
    else:
        table = reader.columns()
        wanted = table.ops.where(op_fits) & table.devices.where(device_fits)
        if name is not None:
            wanted &= np.fromiter(map(bool, map(name_fits, table.names)), bool, len(table))
        for key, value in attrs.items():
            wanted &= table.attrs.where(_may_hold(state, table.ops.values, key, value))
        rows = table.rows(np.flatnonzero(wanted))
    for key, value in attrs.items():
        holds = _attr_test(state, key, value)
        rows = [row for row in rows if holds(row.op, row.attrs)]
    return rows


def _may_hold(state: State, labels: list[str], key: str, wanted: Any) -> Callable[[bytes], bool]:
    """A quick first sieve: a set without the key can match only through some op's default."""
    holds, encoded = _attr_test(state, key, wanted), key.encode(errors="replace")
    by_default = any(holds(op, b"") for op in labels)
    return lambda attrs: by_default or encoded in attrs


def _attr_test(state: State, key: str, wanted: Any) -> Callable[[str, bytes], bool]:
    """An absent attribute counts as its default. Text also matches a value as `gstore node` shows it."""
    sought = constants.Sought(wanted, state.reader.blob)

    @cache
    def spellings(op: str) -> list[attr_sets.Stored]:
        found, problem = [], None
        for kind in {None, state.ops.declared_kind(op, key)}:
            try:
                found.append(attr_sets.store(key, attr_values.from_python(wanted, kind), Blobs()))
            except (ValueError, TypeError, OverflowError) as error:
                problem = error
        if not found and not isinstance(wanted, list | tuple | numbers.Number):
            raise FormatError.of("bad_attr", f"cannot search for attribute {key!r}: {problem}")
        return found

    @cache
    def holds(op: str, attrs: bytes) -> bool:
        value = attr_sets.values_of(attrs).get(key)
        if value is None:
            default = state.ops.defaults(op).get(key)
            if default is None:
                return False
            value = attr_sets.store(key, default, Blobs())
        if value in spellings(op) or sought.is_in(value):
            return True
        return isinstance(wanted, str) and wanted in (summarise(value)[1], constants.small_value(value))

    return holds
