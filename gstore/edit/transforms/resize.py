"""Cutting a variable down to some of its indices, and growing it by more values. A frozen constant counts as one."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gstore.core import attr_sets, tensor
from gstore.core.rows import NodeRow
from gstore.core.values import DType, Shape
from gstore.edit.context import EditContext
from gstore.edit.edit_log import LoggedAttr
from gstore.edit.resizing.variables import Array, resize_variable
from gstore.edit.transforms.set_variable import VARIABLE_NAME, GivenValue, checked_value
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import Parameter, Script, optional, read_attr
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.values import stored_key


def _take_indices(call: Call, given: Any) -> list[int]:
    """Convert a user's indices to a list of ints. Raise TypeError for anything else, such as a mask."""
    indices = np.asarray(given if isinstance(given, np.ndarray) else list(given))
    if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu":
        raise TypeError(f"the indices to keep must be a list of one or more whole numbers, not {given!r:.60}")
    return list(map(int, indices))


def _read_values(script: Script, value: Any) -> Any:
    """Read the values to add from an edit script: plain JSON, or a tensor as the log has it."""
    return read_attr(script, value).tensor if isinstance(value, dict) else value


_INDICES = Parameter(list, "a list", take=_take_indices)
_AXIS = Parameter(int, "a number", take=lambda call, given: operator.index(given))
_VALUES = Parameter(
    object, "a value", take=lambda call, given: GivenValue(given), log=lambda value: value.logged, read=_read_values
)


class _Weight:
    """A variable, or a Const that stands for one, with its values."""

    def __init__(self, context: EditContext, name: str) -> None:
        self._context = context
        state = context.state
        row = None if state.variables.find(name) else context.body.node(name)
        self._constant: NodeRow | None = row if row and row.op == "Const" else None
        if self._constant:
            held = attr_sets.const_tensor(self._constant, state.reader.blob)
            self.values = tensor.to_array(held)
            self.variable = ModelVariable(name, (), DType(held.dtype), Shape(self.values.shape), None, ())
        else:
            self.variable = state.variables.require(name)
            self.values = state.checkpoint.read(stored_key(state.checkpoint, self.variable))

    def __str__(self) -> str:
        return f"{self.variable.name!r}, which is {self.variable.dtype}{self.variable.shape}"

    def axis(self, given: int) -> int:
        """Return an axis counted from the front. Refuse one that the weight lacks."""
        if not -self.values.ndim <= given < self.values.ndim:
            raise self._context.refusal(f"there is no axis {given} in {self}")
        return given % self.values.ndim

    def resize(self, new: Array, of_slot: Callable[[Array], Array]) -> None:
        """Give the weight values of another shape."""
        if self._constant is None:
            resize_variable(self._context, self.variable, new, of_slot)
            return
        builder = self._context.new_delta()
        builder.set_attrs([self._constant], {"value": tensor.as_attr(new, self.variable.dtype)})
        self._context.apply_resizing(builder, [self._constant], is_trusted=False)


@verb(name=VARIABLE_NAME, indices=_INDICES, axis=optional(_AXIS, -1))
def slice_variable(context: EditContext, name: str, indices: list[int], axis: int) -> None:
    """Keep some indices of one axis of a variable and of its slots, in the given order."""
    weight = _Weight(context, name)
    size = weight.values.shape[weight.axis(axis)]
    outside = [index for index in indices if not -size <= index < size]
    if outside:
        raise context.refusal(f"there is no index {outside[0]} along axis {axis} of {weight}")
    weight.resize(weight.values.take(indices, axis), lambda slot: slot.take(indices, axis))


@verb(name=VARIABLE_NAME, values=_VALUES, axis=optional(_AXIS, 0))
def extend_variable(context: EditContext, name: str, values: GivenValue, axis: int) -> None:
    """Add values to the end of one axis of a variable. Its slots grow by zeros."""
    weight = _Weight(context, name)
    grown_axis = weight.axis(axis)
    dims = [None if at == grown_axis else size for at, size in enumerate(weight.values.shape)]
    added = checked_value(context, weight.variable._replace(shape=Shape(dims)), values.given)
    grown = np.concatenate([weight.values, added], axis)
    weight.resize(grown, lambda slot: np.concatenate([slot, np.zeros(added.shape, slot.dtype)], axis))
    stored = attr_sets.store("values", tensor.as_attr(added, weight.variable.dtype), context.new_delta().blobs)
    values.logged = LoggedAttr(stored)
