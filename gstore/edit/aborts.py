"""Finding the nodes that would crash TensorFlow's process, where other mistakes only make it raise an error."""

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
    """Yield a fault for each node that the changes make into one on which TensorFlow would abort.

    A node that was like that before, or is like that in `source`, may stay.
    """
    for old, new in changes.nodes.values():
        if new is None or new.stand_in:
            continue
        if old and new.runs_like(old):
            continue
        fault = _abort_fault(state, body, new)
        if fault is None or (old and _abort_fault(state, body, old)):
            continue
        in_source = source.body(body).node(new.name) if source else None
        source_aborts_too = source and in_source and _abort_fault(source, body, in_source)
        if not source_aborts_too:
            yield fault


def _abort_fault(state: State, body: str, row: NodeRow) -> Fault | None:
    """Return a fault if TensorFlow would abort on this node, and otherwise None."""
    if row.op in families.ENTER and _parallel_iterations(row) < 0:
        return _fault(row, "has a negative parallel_iterations")
    if body == MAIN:
        return None
    if row.op in _INTERFACE_OPS:
        return _fault(row, f"is a {row.op} that the function's signature does not list", _CHANGE_A_RESULT)
    callees = functions_called(row.op, row.attrs, state.reader.blob)
    if body in state.library.called_from(callees):
        return _fault(row, "makes the function call itself")
    return None


def _parallel_iterations(row: NodeRow) -> int:
    """Return an Enter node's `parallel_iterations`, or 0 if it has none."""
    return attr_sets.peek(attr_sets.values_of(row.attrs).get("parallel_iterations")).i


def _fault(row: NodeRow, problem: str, advice: Advice | None = None) -> Fault:
    """Return the fault for a node with a problem on which TensorFlow would abort."""
    return Fault("ill_formed", f"{row.name!r} {problem}, on which TensorFlow would abort", (row.name,), advice=advice)
