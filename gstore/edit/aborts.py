"""Nodes that would crash TensorFlow's process, where other mistakes only make it raise an error."""

from collections.abc import Iterator

from gstore.core import attr_sets
from gstore.core.delta import BodyDelta
from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.library import functions_called
from gstore.tf.ops import families
from gstore.tf.state import State

_INTERFACE_OPS = frozenset({"_Arg", "_DeviceArg", "_Retval", "_DeviceRetval"})
_CHANGE_A_RESULT = Advice(
    "to return another tensor, give a result that input with set_fanin()",
    "to return another tensor, give a result that input with `gstore set --input`",
)


def aborts(state: State, body: str, changes: BodyDelta, source: State | None) -> Iterator[Fault]:
    """A fault for each such node that a change makes. One that was so before, or is so in `source`, may stay."""
    for old, new in changes.nodes.values():
        if new is None or new.stand_in or (old and new.runs_like(old)):
            continue
        fault = _abort(state, body, new)
        if fault is None or (old and _abort(state, body, old)):
            continue
        namesake = source.body(body).node(new.name) if source else None
        if not (source and namesake and _abort(source, body, namesake)):
            yield fault


def _abort(state: State, body: str, row: NodeRow) -> Fault | None:
    if row.op in families.ENTER and _parallel_iterations(row) < 0:
        return _fault(row, "has a negative parallel_iterations")
    if body == MAIN:
        return None
    if row.op in _INTERFACE_OPS:
        return _fault(row, f"is a {row.op} that the function's signature does not list", _CHANGE_A_RESULT)
    if body in state.library.called_from(functions_called(row.op, row.attrs, state.reader.blob)):
        return _fault(row, "makes the function call itself")
    return None


def _parallel_iterations(row: NodeRow) -> int:
    return attr_sets.peek(attr_sets.values_of(row.attrs).get("parallel_iterations")).i


def _fault(row: NodeRow, problem: str, advice: Advice | None = None) -> Fault:
    return Fault("ill_formed", f"{row.name!r} {problem}, on which TensorFlow would abort", (row.name,), advice=advice)
