"""The constants and variables that an outline shows as a line in their readers, and not as boxes."""

import numpy as np

from gstore.analysis.flat.layering import resource_inputs
from gstore.analysis.render.draw import shape_text
from gstore.core import attr_sets, constants
from gstore.core.arrays import Mask, ints
from gstore.core.reader import BodyReader
from gstore.tf.ops import families
from gstore.tf.state import State

_PASS_THROUGH_OPS = {"Identity", "ReadVariableOp"}
_LONGEST_PASS_THROUGH = 2  # a read, and an Identity before or after it
_WEIGHTS_SHOWN = 3
_LONGEST_VALUE = 16  # characters


class Weights:
    """The weights of one body.

    `mask` marks the constants and variables that something reads, and the pass-through nodes that only forward one.
    """

    def __init__(self, state: State, body: BodyReader) -> None:
        self._state = state
        self._body = body
        self._columns = body.columns()
        self.mask = self._find_weights()

    def _find_weights(self) -> Mask:
        """Compute `mask`, by following each constant and variable through its reads and Identity nodes."""
        columns = self._columns
        edges = columns.edges
        is_regular = ~edges.is_control
        is_weight = columns.is_op(families.VARIABLE | {"Const"}) | resource_inputs(self._state, columns)
        # A node with a control input also orders other nodes, so it keeps its box.
        passes_through = columns.is_op(_PASS_THROUGH_OPS) & ~columns.with_input(edges.is_control)
        pass_through_edges = edges.take((edges.pos == 0) & passes_through[edges.dst])
        for _ in range(_LONGEST_PASS_THROUGH):
            is_weight[pass_through_edges.dst] = is_weight[pass_through_edges.src]
        is_idle_read = columns.is_op({"ReadVariableOp"})  # a SavedModel's main graph has one for each variable
        return is_weight & (columns.with_consumer(is_regular) | is_idle_read)

    def notes(self, consumer: int) -> tuple[str, ...]:
        """Return a line for each of the first weights that a node reads, and a line that counts the rest."""
        edges = self._columns.edges
        first, stop = edges.dst.searchsorted(ints([consumer, consumer + 1]))
        inputs = edges.take(np.arange(first, stop))
        weights = inputs.src[self.mask[inputs.src] & ~inputs.is_control].tolist()
        notes = [self._note(weight) for weight in weights[:_WEIGHTS_SHOWN]]
        if len(weights) > _WEIGHTS_SHOWN:
            notes.append(f"+ {len(weights) - _WEIGHTS_SHOWN:,} more")
        return tuple(notes)

    def _note(self, weight: int) -> str:
        """Return the line for one weight: its name, with its value if that is short, and otherwise its shape."""
        columns = self._columns
        source = weight
        while columns.ops[source] in _PASS_THROUGH_OPS:
            source = columns.edges.src.item(columns.fanin_starts[source])
        _, _, name = columns.row(source).name.rpartition("/")
        value = constants.small_value(attr_sets.values_of(columns.attrs[source]).get("value", b""))
        if value and len(value) <= _LONGEST_VALUE:
            return f"+ {name} {value}"
        shape = "" if self._state.is_large else shape_text(self._state, self._body, columns.row(weight), port=0)
        return f"+ {name} {shape}"
