"""Finding the top-level nodes whose names TensorFlow needs when it inlines a call.

A session names each inlined node `CALL/NODE`. If the graph has a node of that name too, the whole process aborts.
"""

from collections.abc import Iterator

from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.tf import calls
from gstore.tf.ops import families
from gstore.tf.state import State

_RENAME_ONE = Advice("rename the node or the call")


def inlined_name_findings(state: State) -> Iterator[Fault]:
    """Yield a finding for each node of the main graph that is named as a node of an inlined call will be."""
    if not state.library:
        return
    main = state.body(MAIN)
    for call in sorted(main.search("", families.CALL)):
        for row in sorted(main.search(f"{call.name}/")):
            if _is_inlined_name(state, call, row.name):
                problem = f"TensorFlow aborts when it inlines {call.name!r}, which gives a second node {row.name!r}"
                yield Fault("inlined_name", problem, (row.name,), advice=_RENAME_ONE)


def _is_inlined_name(state: State, call: NodeRow, name: str) -> bool:
    """Return whether inlining a call, and the calls within it, gives a node this name."""
    callee = calls.callee(state, call.op, call.attrs)
    if callee is None or callee.name not in state.library:
        return False
    body = state.body(callee.name)
    inner_name = name.removeprefix(f"{call.name}/")
    inner = body.node(inner_name)
    if inner is not None and not inner.stand_in:
        return True
    inner_calls = [row for row in body.search("", families.CALL) if inner_name.startswith(f"{row.name}/")]
    return any(_is_inlined_name(state, row, inner_name) for row in inner_calls)
