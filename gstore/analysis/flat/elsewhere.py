"""Telling a user who looks for a node in the wrong body where it is."""

from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from gstore.analysis.flat.state import FlatState, flattened
from gstore.core.errors import Advice, Error, NotFoundError
from gstore.core.rows import MAIN
from gstore.tf import function_names, signatures
from gstore.tf.state import State


def raise_with_place(error: NotFoundError, state: State, body: str, *, use: str | None = None) -> NoReturn:
    """Raise `error`. If another body has the first node that it misses, the message names that body.

    `use` is how Python would name that body, for a caller that takes no flat view. It has {!r} for the function.
    """
    first, *others = error.faults
    if first.kind != "no_node" or not first.nodes:
        raise error
    name = first.nodes[0]
    holders = _holders(state, body, name)
    if not holders:
        raise error
    function = holders[0]
    label = short_label(state.stored, function)
    more = f" and {len(holders) - 1:,} more" if len(holders) > 1 else ""
    outermost = "the flat view" if isinstance(state, FlatState) else "the main graph"
    here = outermost if body == MAIN else "this body"
    there = f"the function {function!r}" if function else "the main graph"
    message = f"there is no node {name!r} in {here}, but there is in {there}{more}"
    advice = _advice(state, body, name, label, use)
    raise NotFoundError(replace(first, message=message, advice=advice), *others) from None


def _holders(state: State, body: str, name: str) -> list[str]:
    """The bodies that have a node of this name. Those that `body` calls come first, and then those under signatures."""
    stored = state.stored
    called = [] if body == MAIN else sorted(stored.library.called_from([body]))
    bodies = dict.fromkeys([*called, MAIN, *_under_signatures(stored), *stored.library])
    if stored is state:
        bodies.pop(body, None)
    return [each for each in bodies if any(not row.stand_in for row in stored.body(each).named([name]))]


def _under_signatures(state: State) -> dict[str, str]:
    """For each function that "@KEY" can stand for, one such key. The default signature comes first."""
    found: dict[str, str] = {}
    for key in sorted(state.signatures.served, key=lambda key: key != signatures.DEFAULT):
        with suppress(NotFoundError):
            found.setdefault(function_names.under_signature(state, key), key)
    return found


def short_label(state: State, function: str) -> str:
    """A name for a function that will hold for the next export too, if there is one."""
    key = _under_signatures(state).get(function)
    return function if key is None else function_names.SIGNATURE_MARK + key


def _advice(state: State, body: str, name: str, label: str, use: str | None) -> Advice:
    if label == MAIN:
        return Advice("use the main graph", "leave out -s" if isinstance(state, FlatState) else "leave out -f")
    if use:
        return Advice(f"use {use.format(label)}", f"give -f {label}")
    key = None if isinstance(state, FlatState) or body != MAIN else _signature_showing(state, name)
    if key is None:
        return Advice(f"use view.functions[{label!r}]", f"give -f {label}")
    return Advice(f"use view.flatten({key!r}) or view.functions[{label!r}]", f"give -s {key} or -f {label}")


def _signature_showing(state: State, name: str) -> str | None:
    """The default signature, if its flat view has this name."""
    with suppress(Error):
        flat = flattened(state, MAIN, None)
        if flat.body(MAIN).node(name):
            return flat.signature
    return None
