"""Giving a variable a new value, in every copy that the checkpoint holds."""

import base64
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core import attr_sets, tensor
from gstore.core.blobs import Blobs
from gstore.core.errors import FormatError, NotFoundError
from gstore.core.in_memory import GraphInMemory
from gstore.core.values import Shape
from gstore.edit.context import EditContext
from gstore.edit.edit_log import LoggedAttr, LoggedTensor
from gstore.edit.resizing.variables import resize_variable
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import FLAG, Parameter, Script, read_attr, text
from gstore.tf.checkpoint.errors import Damage
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY, Checkpoint
from gstore.tf.parts import Part, PartKind
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.values import new_value, saved_keys


class _AsLoaded(NamedTuple):
    """A logged value that stands for what the checkpoint's files hold, if that has this digest. It has no blob."""

    digest: str


@dataclass
class GivenValue:
    """The value that was given, and its form in the log. The verb fills that in, once it has stored the value."""

    given: Any
    logged: object = None


def read_value(script: Script, value: Any) -> Any:
    """Read a variable's value from an edit script: plain JSON, or one of the forms that the log uses."""
    if not isinstance(value, dict):
        return value
    if "loaded" in value:
        return _AsLoaded(str(value["loaded"]))
    if "blob" in value:
        return _unpacked(script.read_blob(str(value["blob"])))
    if "packed" in value:
        return _unpacked(base64.b64decode(value["packed"], validate=True))
    return read_attr(script, value).tensor


def _unpacked(part: bytes) -> NDArray[Any]:
    """Return the array that the bytes of a tensor part hold."""
    blobs = Blobs()
    reader = GraphInMemory({}, {_part_key("value"): blobs.add(part)}, blobs)
    try:
        return Checkpoint(reader).read("value")
    except (Damage, FormatError, MemoryError):
        raise ValueError("those bytes are not the value of a variable") from None


def _part_key(key: str) -> str:
    """Return the key of the part that overrides the checkpoint's tensor `key`."""
    return Part(PartKind.TENSOR, key).key


_VALUE = Parameter(
    object, "a value", take=lambda call, given: GivenValue(given), log=lambda value: value.logged, read=read_value
)


VARIABLE_NAME = replace(text("variable name"), translate=lambda names, name: names.variable(name))


@verb(name=VARIABLE_NAME, value=_VALUE, resize=FLAG)
def set_variable(context: EditContext, name: str, value: GivenValue, resize: bool) -> None:
    """Give a variable a new value under each of its checkpoint keys, and warn if the value has NaNs.

    With `resize` the value may have other sizes, and the variable's slots then start again from zero.
    """
    variable = context.state.variables.require(name)
    keys = saved_keys(context.state.checkpoint, variable)
    if OBJECT_GRAPH_KEY in keys:
        raise context.refusal(f"{name!r} lists the model's objects, and is not a variable")
    context.check_values(variable.name, keys)
    if isinstance(value.given, _AsLoaded):
        array = _loaded_value(context, variable, value.given.digest)
    else:
        any_sizes = Shape(variable.shape.dims and [None] * len(variable.shape.dims))
        array = checked_value(context, variable._replace(shape=any_sizes) if resize else variable, value.given)

    if resize and array.shape != variable.shape.dims:
        resize_variable(context, variable, array, lambda slot: np.zeros(array.shape, slot.dtype))
    else:
        builder = context.new_delta()
        for key in keys:
            builder.write(context.state.checkpoint.with_value(key, array))
        builder.apply()
    value.logged = _logged(context, variable, array)
    nans = np.count_nonzero(np.isnan(array)) if variable.dtype.is_floating else 0
    problem = f"{nans:,} of the {array.size:,} new values of {variable.name!r} are NaN" if nans else None
    context.replace_warning("nan_value", variable.name, problem)


def checked_value(context: EditContext, variable: ModelVariable, given: Any) -> NDArray[Any]:
    """Return the given value as an array of the variable's type and shape, or refuse it."""
    try:
        return new_value(variable, given)
    except (ValueError, TypeError) as error:
        raise context.refusal(f"the variable {variable.name!r} cannot be set: {error}") from None


def _loaded_value(context: EditContext, variable: ModelVariable, digest: str) -> NDArray[Any]:
    """Drop any edited value of the variable, and return the one that it was loaded with.

    Raise NotFoundError unless that value has this digest.
    """
    key = variable.keys[0]
    builder = context.new_delta()
    builder.write({_part_key(key): None})
    builder.apply()
    checkpoint = context.state.checkpoint
    if key not in checkpoint or checkpoint.digest(key) != digest:
        problem = f"the edit gives {variable.name!r} the value that it was loaded with, and this graph had another"
        raise NotFoundError.of("no_blob", problem)
    return checkpoint.read(key)


def _logged(context: EditContext, variable: ModelVariable, array: NDArray[Any]) -> object:
    """Return the value's form in the log: itself if it is small, and otherwise its blob or its digest as loaded."""
    key = variable.keys[0]
    if context.state.checkpoint[key].size <= attr_sets.LARGE_BYTES:
        return LoggedAttr(tensor.as_attr(array, variable.dtype).SerializeToString())
    blob = context.state.reader.digest(_part_key(key))
    return LoggedTensor(blob) if blob else {"loaded": context.state.checkpoint.digest(key)}
