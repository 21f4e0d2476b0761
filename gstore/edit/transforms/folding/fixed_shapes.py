"""The shapes that hold in every run, whoever feeds the graph or calls its functions.

Shape inference takes a Const's value for granted, and an argument's shape from the calls in the graph. But a signature
may feed that Const, and Python may call that function with other shapes.
"""

from functools import cached_property

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.lookup import shapes_of
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.rows import MAIN
from gstore.tf.calls import Callee
from gstore.tf.ops import families
from gstore.tf.parts import PartKind
from gstore.tf.references import Role
from gstore.tf.state import State

_FEEDING_PARTS = (PartKind.SIGNATURE, PartKind.SAVER, PartKind.ASSETS)


class FixedShapes:
    """The shapes that a folding may rely on in one body. Nodes are positions in `columns`."""

    def __init__(self, state: State, body: str, columns: Columns) -> None:
        self._state = state
        self._body = body
        self._columns = columns

    def of(self, node: int) -> ShapeInfos:
        """Return what is known of a node's outputs, by port. The tuple is empty if nothing is."""
        if self._depends_on_feed[node]:
            return ()
        shapes = shapes_of(self._state)
        if not self._is_callable_from_python:
            return shapes.of_node(self._body, self._columns.row(node), expect_many=True)
        as_declared = shapes.inference.of_function(Callee(self._body, {}))
        return (as_declared.outputs[node] or ()) if as_declared else ()

    @cached_property
    def _is_callable_from_python(self) -> bool:
        """Whether the body is a function that `tf.saved_model.load` offers, or that such a function runs."""
        if self._body == MAIN:
            return False
        library = self._state.library
        return self._body in self._state.cached("offered", lambda: library.called_from(library.named_by_parts()))

    @cached_property
    def _depends_on_feed(self) -> Mask:
        """A mask of the nodes whose inferred shapes may come from a tensor that a client replaces."""
        if self._body == MAIN:
            return _downstream_of_fed_tensors(self._state, self._columns)
        affected = self._state.cached("given fed tensors", lambda: _functions_given_fed_tensors(self._state))
        return np.full(len(self._columns), self._body in affected)


def fed_nodes(state: State, body: str) -> set[str]:
    """Return the nodes of a body that a client or a loader may feed."""
    return {
        each.name
        for each in state.references.occurrences(body)
        if each.part.kind in _FEEDING_PARTS and each.role is not Role.NOTED and not each.is_fetched
    }


def _downstream_of_fed_tensors(state: State, columns: Columns) -> Mask:
    """Mark the main graph's fed nodes that are no placeholders, and all that is computed from them."""
    is_placeholder = columns.is_op(families.PLACEHOLDER)
    starts = [node for node in columns.positions(fed_nodes(state, MAIN)).values() if not is_placeholder[node]]
    return reached_mask(columns, starts, upstream=False, followed=~columns.edges.is_control)


def _functions_given_fed_tensors(state: State) -> set[str]:
    """Return the functions that are run by nodes downstream of a fed node that is no placeholder."""
    columns = state.body(MAIN).columns()
    callers = _downstream_of_fed_tensors(state, columns)
    return state.library.called_from(state.library.named_by_nodes(columns, callers))
