"""The constants of a TensorFlow.js model that was loaded without some of its shards. TensorFlow would read zeros."""

from collections.abc import Iterator

import numpy as np

from gstore.core import attr_sets
from gstore.core.arrays import pick
from gstore.core.errors import Advice, Fault, FormatError, listed
from gstore.core.rows import MAIN
from gstore.tf.state import State


def absent_weight_faults(state: State) -> Iterator[Fault]:
    """Yield a fault for each body that still has constants whose shards were absent."""
    shards = state.stored.meta_graph.absent_shards
    if not shards:
        return
    for body in (MAIN, *state.library):
        columns = state.body(body).columns()
        is_empty = columns.is_op({"Const"}) & columns.attrs.where(lacks_values)
        names = pick(columns.names, np.flatnonzero(is_empty))
        if names:
            problem = f"the shards {listed(shards)} were absent, so the constants {listed(names, 3)} have no values"
            advice = Advice("put the shards beside model.json, and load it again")
            yield Fault("absent_shards", problem, tuple(names), function=body, advice=advice, subject="shards")


def refuse_absent_weights(state: State) -> None:
    """Raise if the graph still has constants whose shards were absent, before a job takes them for zeros."""
    faults = list(absent_weight_faults(state))
    if faults:
        raise FormatError(*faults)


def lacks_values(attrs: bytes) -> bool:
    """Return whether a Const's attributes hold a non-empty tensor that has only a type and a shape."""
    stored = attr_sets.values_of(attrs).get("value")
    tensor = attr_sets.peek(stored).tensor
    has_elements = all(dim.size for dim in tensor.tensor_shape.dim)
    fields = {field.name for field, _ in tensor.ListFields()}
    return isinstance(stored, bytes) and has_elements and fields <= {"dtype", "tensor_shape"}
