"""The names by which a user may mean a function, since TensorFlow numbers them anew at every export."""

import re

from gstore.core.errors import Advice, NotFoundError, listed, not_found
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.system.lazy import np
from gstore.tf import calls, signatures
from gstore.tf.ops.families import CALL
from gstore.tf.state import State

SIGNATURE_PREFIX = "@"
_NUMBER = re.compile(r"_\d+$")
_CLONE_PREFIX = re.compile(r"^exposing\d+_")
_IDENTITIES = frozenset({"Identity", "IdentityN"})
_WRAPPER_OPS = _IDENTITIES | {"NoOp", "Const"}  # what a function may hold, besides one call, and be a mere wrapper


def unnumbered(name: str) -> str:
    """Return a function's name without the number that TensorFlow appends.

    >>> unnumbered("__inference___call___200"), unnumbered("relu6")
    ('__inference___call__', 'relu6')
    """
    return _NUMBER.sub("", name)


def clone_name(function: str, number: int) -> str:
    """Return the name of one of the clones that `add_output` makes of a function, or of an earlier clone."""
    return f"exposing{number}_{original_of(function)}"


def original_of(function: str) -> str:
    """Return the function that a clone was made from. Any other function is its own original.

    >>> original_of(clone_name(clone_name("f", 1), 2)), original_of("f")
    ('f', 'f')
    """
    return _CLONE_PREFIX.sub("", function)


def resolve(state: State, given: str) -> str:
    """Return the function that a user means by a full name, a name without its number, or a signature's "@KEY".

    Raises NotFoundError if no function fits, or if several do.
    """
    if given in state.library:
        return given
    if isinstance(given, str) and given.startswith(SIGNATURE_PREFIX):
        return under_signature(state, given.removeprefix(SIGNATURE_PREFIX))
    fitting = [name for name in state.library if unnumbered(name) == given]
    if not fitting and given in state.signatures.served:
        advice = Advice(f"for the function under it, write {SIGNATURE_PREFIX + given!r}")
        raise NotFoundError.of("no_function", f"{given!r} is a signature, and no function", advice=advice)
    if not fitting:
        raise not_found("function", given, state.library)
    if len(fitting) > 1:
        advice = Advice("give the whole name, or @KEY for the function under a signature")
        raise NotFoundError.of("no_function", f"{given!r} could mean any of {listed(fitting)}", advice=advice)
    return fitting[0]


def resolve_body(state: State, given: str) -> str:
    """Return the body that a user means: the main graph for the empty name, and otherwise what `resolve` gives."""
    return MAIN if given == MAIN else resolve(state, given)


def under_signature(state: State, key: str) -> str:
    """Return the first function under a signature that does more than call another function."""
    called = {_called(state, row) for row in signature_calls(state, key)} - {None}
    function = called.pop() if len(called) == 1 else None
    if function is None:
        problem = f"the outputs of signature {key!r} do not come from one function"
        advice = Advice("its nodes are in the main graph")
        raise NotFoundError.of("no_function", problem, advice=advice)
    seen = {function}
    while (inner := _only_callee(state, function)) and inner not in seen:
        function = inner
        seen.add(function)
    return function


def signature_calls(state: State, key: str) -> list[NodeRow]:
    """Return the calls in the main graph that give a signature's outputs, directly or through identities."""
    body = state.body(MAIN)
    signature = state.signatures.require(key)
    names = {read.src for info in signature.outputs.values() for read in signatures.tensors_of(info)}
    seen: set[str] = set()
    found = []
    while names:
        seen |= names
        rows = body.named(names)
        found += [row for row in rows if row.op in CALL or row.op in state.library]
        identities = [row.id for row in rows if row.op in _IDENTITIES]
        names = {edge.src for edge in body.fanins(identities, control=False)} - seen
    return sorted(found)


def _only_callee(state: State, function: str) -> str | None:
    """Return the function that `function` merely wraps, or None if it does any other work."""
    columns = state.body(function).columns()
    does_work = (columns.stand_ins == StandIn.NO) & ~columns.is_op(_WRAPPER_OPS)
    if np.count_nonzero(does_work) != 1:
        return None
    [row] = columns.rows(np.flatnonzero(does_work))
    return _called(state, row)


def _called(state: State, row: NodeRow) -> str | None:
    """Return the name of the library's function that a node calls, or None."""
    callee = calls.callee(state, row.op, row.attrs)
    return callee.name if callee and callee.name in state.library else None
