"""The constants and variables that an outline shows as a line in their readers, and not as boxes."""

import numpy as np

from gstore.analysis.flat.layering import resource_inputs
from gstore.analysis.render.draw import shape_text
from gstore.analysis.weight_sources import PASSES_A_WEIGHT_ON
from gstore.core import attr_sets, constants
from gstore.core.arrays import Ints, Mask, ints
from gstore.core.reader import BodyReader
from gstore.core.summaries import summarise
from gstore.tf.ops import families
from gstore.tf.state import State

_PASS_THROUGH_OPS = PASSES_A_WEIGHT_ON - families.CONTROL_FLOW - {"IdentityN"}
_LONGEST_PASS_THROUGH = 4  # such as a read, an Identity, a cast and a reshape
_WEIGHTS_SHOWN = 4
_LONGEST_VALUE = 24  # characters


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
        """Compute `mask`, by following each constant and variable through its reads, casts and reshapes."""
        columns = self._columns
        edges = columns.edges
        is_regular = ~edges.is_control
        is_weight = columns.is_op(families.VARIABLE | {"Const"}) | resource_inputs(self._state, columns)
        # A node with a control input also orders other nodes, so it keeps its box.
        passes_through = columns.is_op(_PASS_THROUGH_OPS) & ~columns.with_input(edges.is_control)
        inputs = edges.take(passes_through[edges.dst])
        for _ in range(_LONGEST_PASS_THROUGH):
            reads_no_weight = ~is_weight[inputs.src]
            is_weight[inputs.dst] = True
            is_weight[inputs.dst[reads_no_weight]] = False
        is_idle_read = columns.is_op({"ReadVariableOp"})  # a SavedModel's main graph has one for each variable
        return is_weight & (columns.with_consumer(is_regular) | is_idle_read)

    def read_by(self, consumer: int) -> list[int]:
        """Return the constants and variables that a node reads, each without the nodes that pass it on."""
        columns = self._columns
        first, stop = columns.edges.dst.searchsorted(ints([consumer, consumer + 1]))
        inputs = columns.edges.take(np.arange(first, stop))
        return list(map(self._source_of, inputs.src[self.mask[inputs.src] & ~inputs.is_control].tolist()))

    def _source_of(self, weight: int) -> int:
        """Return the constant or variable whose value a node in `mask` gives."""
        columns = self._columns
        while columns.ops[weight] in _PASS_THROUGH_OPS:
            weight = columns.edges.src.item(columns.fanin_starts[weight])
        return weight

    def readers_of(self, node: int) -> Ints:
        """Return the nodes that show a node in `mask` as a line. Any other node stands for itself."""
        columns = self._columns
        nodes = ints([node])
        for _ in range(_LONGEST_PASS_THROUGH + 1):
            consumers = columns.edges.dst[columns.edges_out_of(nodes[self.mask[nodes]])]
            nodes = np.union1d(nodes[~self.mask[nodes]], consumers)
        return nodes

    def notes(self, weights: list[int]) -> tuple[str, ...]:
        """Return a line for each of the first weights, and a line that counts the rest."""
        notes = [self._note(weight) for weight in weights[:_WEIGHTS_SHOWN]]
        if len(weights) > _WEIGHTS_SHOWN:
            notes.append(f"and {len(weights) - _WEIGHTS_SHOWN:,} more")
        return tuple(notes)

    def _note(self, weight: int) -> str:
        """Return the line for one weight: `axis = 1` for a short value, and otherwise `kernel: float[3,8]`."""
        row = self._columns.row(weight)
        _, _, name = row.name.rpartition("/")
        if name.isdigit():  # as TensorFlow names the members of a list
            name = f"item {name}"
        attrs = attr_sets.values_of(row.attrs)
        if "value" in attrs:
            value = constants.small_value(attrs["value"])
            is_short = value and len(value) <= _LONGEST_VALUE
            return f"{name} = {value}" if is_short else f"{name}: {summarise(attrs['value']).text}"
        if row.op in families.VARIABLE:
            declared = "".join(summarise(attrs[key]).text for key in ("dtype", "shape") if key in attrs)
        else:
            declared = "" if self._state.is_large else shape_text(self._state, self._body, row, port=0)
        return f"{name}: {declared}" if declared else name
