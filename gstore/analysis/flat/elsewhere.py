"""Telling a user who looks for a node in the wrong body where it is."""

from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from gstore.analysis.flat.state import FlatState, flattened
from gstore.core.errors import Advice, Error, NotFoundError
from gstore.core.rows import MAIN
from gstore.tf import function_names, signatures
from gstore.tf.state import State


def raise_with_location(error: NotFoundError, state: State, body: str, *, use: str | None = None) -> NoReturn:
    """Raise `error`, and if another body has the missing node of its first fault, name that body in the message.

    A caller that takes no flat view passes `use`, the Python code that selects a function, with {!r} for its name.
    """
    first, *others = error.faults
    if first.kind != "no_node" or not first.nodes:
        raise error
    name = first.nodes[0]
    bodies = _bodies_with_node(state, body, name)
    if not bodies:
        raise error
    function = bodies[0]
    label = _stable_label(state.stored, function)
    more = f" and {len(bodies) - 1:,} more" if len(bodies) > 1 else ""
    outermost = "the flat view" if isinstance(state, FlatState) else "the main graph"
    here = outermost if body == MAIN else "this body"
    there = f"the function {function!r}" if function else "the main graph"
    message = f"there is no node {name!r} in {here}, but there is in {there}{more}"
    advice = _advice(state, body, name, label, use)
    raise NotFoundError(replace(first, message=message, advice=advice), *others) from None


def _bodies_with_node(state: State, body: str, name: str) -> list[str]:
    """Return the bodies that have a node of this name, the likeliest first.

    The functions that `body` calls come first, then the main graph, then the functions under signatures.
    """
    stored = state.stored
    called = [] if body == MAIN else sorted(stored.library.called_from([body]))
    bodies = dict.fromkeys([*called, MAIN, *_signature_keys(stored), *stored.library])
    if stored is state:
        bodies.pop(body, None)
    return [each for each in bodies if any(not row.stand_in for row in stored.body(each).named([name]))]


def _signature_keys(state: State) -> dict[str, str]:
    """Map each function that "@KEY" can stand for to one such key, preferring the default signature."""
    found: dict[str, str] = {}
    for key in sorted(state.signatures.served, key=lambda key: key != signatures.DEFAULT):
        with suppress(NotFoundError):
            found.setdefault(function_names.under_signature(state, key), key)
    return found


def _stable_label(state: State, function: str) -> str:
    """Return "@KEY" if that stands for the function, since it holds for the next export too, or else its name."""
    key = _signature_keys(state).get(function)
    return function if key is None else function_names.SIGNATURE_PREFIX + key


def _advice(state: State, body: str, name: str, label: str, use: str | None) -> Advice:
    """Return how to reach the node `name` in the body called `label`, from Python and from the command line."""
    if label == MAIN:
        return Advice("use the main graph", "leave out -s" if isinstance(state, FlatState) else "leave out -f")
    if use:
        return Advice(f"use {use.format(label)}", f"give -f {label}")
    key = None if isinstance(state, FlatState) or body != MAIN else _signature_showing(state, name)
    if key is None:
        return Advice(f"use view.functions[{label!r}]", f"give -f {label}")
    return Advice(f"use view.flatten({key!r}) or view.functions[{label!r}]", f"give -s {key} or -f {label}")


def _signature_showing(state: State, name: str) -> str | None:
    """Return the default signature's key if its flat view has a node of this name, or else None."""
    with suppress(Error):
        flat = flattened(state, MAIN, None)
        if flat.body(MAIN).node(name):
            return flat.signature
    return None
