"""Finding the node at which two models that give different outputs first part.

A difference may heal: a folded batch norm changes what its convolution gives, and not what comes after it. So the
search goes upstream from the outputs that differ, and stops at every tensor that the other model has too.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.checks.interface import always_run
from gstore.analysis.flat.layering import layering_of
from gstore.analysis.order import topological_order
from gstore.analysis.reach import reached_mask
from gstore.core import elements
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, StandIn
from gstore.history.compare.computations import EntryPoint
from gstore.history.compare.match_computations import match_computations
from gstore.running.interface import interface_of
from gstore.running.model import Model
from gstore.running.options import Tolerance

_SAMPLED_VALUES = 64


class Place(NamedTuple):
    """A node of a flat view, and its layer."""

    node: str
    layer: str


class Side(NamedTuple):
    """A model, with the inputs that it was given."""

    model: Model
    values: Mapping[str, Any]


def first_difference(a: Side, b: Side, differing: list[str], tolerance: Tolerance) -> Place | None:
    """Return the first node of b whose value a does not have, on the way to b's outputs with the keys `differing`."""
    flat = b.model.flat
    columns = flat.body(MAIN).columns()
    expected = _Expected(_values(a), tolerance)
    counterparts = _counterparts(a.model, b.model)
    found = _values(b)
    same = {
        read
        for read, value in found.items()
        if expected.has(value, Input(counterparts.get(read.src, ""), read.output_index))
    }

    outputs = [_flat_outputs(b.model)[key] for key in differing]
    edges = columns.edges
    reads = map(Input, columns.name_column.at(edges.src), edges.output_index.tolist())
    followed = np.fromiter((read not in same for read in reads), bool, len(edges)) & ~edges.is_control
    ends = columns.positions({read.src for read in outputs})
    leads_to_outputs = reached_mask(columns, ends.values(), upstream=True, followed=followed)
    suspects = {read.src for read in found.keys() - same} | ends.keys()
    layering = layering_of(flat)
    for node in topological_order(columns, ignore_cycles=True).tolist():
        if leads_to_outputs[node] and columns.names[node] in suspects:
            return Place(columns.names[node], layering.layers[node])
    return None


def _flat_outputs(model: Model) -> dict[str, Input]:
    """Return the tensor of the flat view that each output is, by key."""
    outputs = (model.interface if model.key is None else interface_of(model.flat, model.key)).outputs
    return {key: Input(port.tensor.src, port.tensor.output_index) for key, port in outputs.items()}


def _counterparts(a: Model, b: Model) -> dict[str, str]:
    """Return the name in a's flat view of each node of b's that the pairing finds there."""
    entries = EntryPoint(signature=a.key), EntryPoint(signature=b.key)
    matched, *_ = match_computations(a.state, b.state, [entries])
    return {matched.new.columns.names[new]: matched.old.columns.names[old] for old, new in matched.nodes.pairs()}


def _values(side: Side) -> dict[Input, NDArray[Any]]:
    """Run a model, and return each tensor that it computes from its inputs, outside any branch or loop."""
    flat = side.model.flat
    columns = flat.body(MAIN).columns()
    outputs = _flat_outputs(side.model).values()
    ends = columns.positions({read.src for read in outputs})
    is_wanted = reached_mask(columns, ends.values(), upstream=True, followed=~columns.edges.is_control)
    edges = columns.edges.take(is_wanted[columns.edges.dst] & ~columns.edges.is_control)
    has_value = layering_of(flat).computes & always_run(columns) & (columns.stand_ins == StandIn.NO)
    reads = {(ends[read.src], read.output_index) for read in outputs if read.src in ends}
    reads.update(zip(edges.src.tolist(), edges.output_index.tolist(), strict=True))

    fetched = []
    for node, port in sorted(reads):
        read = Input(columns.names[node], port)
        if has_value[node] and flat.ports(MAIN).dtype(columns.row(node), read) in elements.LAYOUTS:
            fetched.append(read)
    return dict(zip(fetched, map(elements.widened, side.model.tensors(side.values, fetched)), strict=True))


class _Expected:
    """The tensors that the first model computes."""

    def __init__(self, values: dict[Input, NDArray[Any]], tolerance: Tolerance) -> None:
        self._values = values
        self._tolerance = tolerance
        self._by_shape: dict[tuple[int, ...], list[Input]] = defaultdict(list)
        self._margins: dict[Input, float] = {}
        for read, value in values.items():
            self._by_shape[value.shape].append(read)

    def has(self, value: NDArray[Any], counterpart: Input) -> bool:
        """Return whether a tensor equals its counterpart, or else any other, as it may after an edit of the graph.

        A tensor whose values are all the same could equal another by chance, so only its counterpart counts.
        """
        if counterpart in self._values and self._is_close(counterpart, value):
            return True
        is_uniform = value.size == 0 or (value == value.flat[0]).all()
        if is_uniform and counterpart in self._values:
            return False
        return any(self._is_close(read, value) for read in self._by_shape[value.shape])

    def _is_close(self, read: Input, value: NDArray[Any]) -> bool:
        """Return whether a tensor is close to an expected one, of which a sample is compared first."""
        expected = self._values[read]
        if expected.shape != value.shape:
            return False
        if expected.dtype.kind not in "fc" or value.dtype.kind not in "fc":
            return np.array_equal(expected, value)
        if read not in self._margins:
            # Rounding errors go by the size of the terms that were summed, and not by that of each result.
            scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
            self._margins[read] = self._tolerance.atol + self._tolerance.rtol * float(scale)
        samples = slice(None, None, max(value.size // _SAMPLED_VALUES, 1) | 1), slice(None)
        return all(
            np.allclose(expected.ravel()[sample], value.ravel()[sample], 0, self._margins[read], equal_nan=True)
            for sample in samples
        )
