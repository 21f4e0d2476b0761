"""The constants and variables that an outline shows as a line in their readers, and not as boxes."""

import numpy as np

from gstore.analysis.flat.layering import handed_resources
from gstore.analysis.render.draw import shape_text
from gstore.core import attr_sets, constants
from gstore.core.arrays import Mask, ints
from gstore.core.reader import BodyReader
from gstore.tf.ops import families
from gstore.tf.state import State

_HANDS_ON = {"Identity", "ReadVariableOp"}
_MOST_HAND_OVERS = 2  # a read, and an Identity before or after it
_WEIGHTS_SHOWN = 3
_LONGEST_VALUE = 16  # characters


class Weights:
    """`mask` marks the constants and variables that something reads, and the nodes that only hand one on."""

    def __init__(self, state: State, body: BodyReader) -> None:
        self._state = state
        self._body = body
        self._columns = body.columns()
        self.mask = self._found()

    def _found(self) -> Mask:
        columns = self._columns
        edges = columns.edges
        is_regular = ~edges.is_control
        is_weight = columns.is_op(families.VARIABLE | {"Const"}) | handed_resources(self._state, columns)
        hands_on = columns.is_op(_HANDS_ON) & ~columns.with_input(edges.is_control)  # one that waits orders things too
        hand_overs = edges.take((edges.pos == 0) & hands_on[edges.dst])
        for _ in range(_MOST_HAND_OVERS):
            is_weight[hand_overs.dst] = is_weight[hand_overs.src]
        is_idle_read = columns.is_op({"ReadVariableOp"})  # a SavedModel's main graph has one for each variable
        return is_weight & (columns.with_consumer(is_regular) | is_idle_read)

    def notes(self, reader: int) -> tuple[str, ...]:
        """A line for each of the first weights that a node reads, and one that counts the rest."""
        edges = self._columns.edges
        first, stop = edges.dst.searchsorted(ints([reader, reader + 1]))
        inputs = edges.take(np.arange(first, stop))
        weights = inputs.src[self.mask[inputs.src] & ~inputs.is_control].tolist()
        notes = [self._note(weight) for weight in weights[:_WEIGHTS_SHOWN]]
        if len(weights) > _WEIGHTS_SHOWN:
            notes.append(f"+ {len(weights) - _WEIGHTS_SHOWN:,} more")
        return tuple(notes)

    def _note(self, weight: int) -> str:
        """The name of the node that holds it, with its value if that is short, and else with its shape."""
        columns = self._columns
        holder = weight
        while columns.ops[holder] in _HANDS_ON:
            holder = columns.edges.src.item(columns.fanin_starts[holder])
        _, _, name = columns.row(holder).name.rpartition("/")
        value = constants.small_value(attr_sets.values_of(columns.attrs[holder]).get("value", b""))
        if value and len(value) <= _LONGEST_VALUE:
            return f"+ {name} {value}"
        shape = "" if self._state.is_large else shape_text(self._state, self._body, columns.row(weight), port=0)
        return f"+ {name} {shape}"
