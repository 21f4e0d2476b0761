"""Finding the checkpoint key of a variable's value, and checking a new value against the variable."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core import elements, tensor, tensor_values
from gstore.core.errors import Advice, FormatError, NotFoundError
from gstore.core.values import DType, Shape
from gstore.tf.checkpoint.tensors import Checkpoint
from gstore.tf.variables.discovery import ModelVariable

_GIVE_THE_CHECKPOINT = Advice(
    "load a SavedModel's whole folder, or a .meta file with checkpoint=",
    "load a SavedModel's whole folder, or a .meta file with --checkpoint",
)


def saved_keys(checkpoint: Checkpoint, variable: ModelVariable) -> tuple[str, ...]:
    """Return the keys of all copies of a variable.

    Raises NotFoundError if it is not saved, or there is no checkpoint.
    """
    no_value = f"the variable {variable.name!r} has no stored value"
    if not variable.keys:
        raise NotFoundError.of("no_value", f"{no_value}, because no saver restores it")
    if not checkpoint.is_present:
        raise NotFoundError.of("no_value", f"{no_value}, because there is no checkpoint", advice=_GIVE_THE_CHECKPOINT)
    return variable.keys


def stored_key(checkpoint: Checkpoint, variable: ModelVariable) -> str:
    """Return the key to read a variable's value from. Raises, naming the cause, if the checkpoint does not have it."""
    if variable.key and variable.key in checkpoint:
        return variable.key
    key, *_ = saved_keys(checkpoint, variable)
    if problems := checkpoint.problems():
        raise FormatError(*problems)
    problem = f"the variable {variable.name!r} has no stored value, because the checkpoint lacks the key {key!r}"
    raise NotFoundError.of("no_value", problem)


def fits(shape: Shape, declared: Shape) -> bool:
    """Return whether a tensor's shape is one that a declared shape allows."""
    if declared.dims is None:
        return True
    if shape.dims is None or len(shape.dims) != len(declared.dims):
        return False
    return all(wanted in (None, size) for size, wanted in zip(shape.dims, declared.dims, strict=True))


def new_value(variable: ModelVariable, given: Any) -> NDArray[Any]:
    """Convert a user's value to an array of the variable's type and shape.

    Raises ValueError or TypeError on a mismatch.
    """
    if variable.dtype not in elements.LAYOUTS:
        raise TypeError(f"NumPy has no type for {variable.dtype}")
    claimed = tensor_values.describe(given)
    if claimed is not None:  # a tensor may hold one value and claim any shape, so it is checked before it is expanded
        _check_fit(variable, claimed.dtype, claimed.shape)
    declared = None if tensor_values.is_tensor(given) else variable.dtype
    array, dtype = tensor_values.to_typed(given, declared)
    _check_fit(variable, dtype, Shape(array.shape))
    if dtype == variable.dtype:
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(elements.numpy_type(variable.dtype))
    if tensor.count_differences(array, narrowed):
        raise ValueError(f"{variable.dtype} cannot hold all those {dtype} values exactly; round them first")
    return narrowed


def _check_fit(variable: ModelVariable, dtype: DType, shape: Shape) -> None:
    """Raise ValueError if a value's shape does not fit the variable, and TypeError if its type does not."""
    wrong = f"it is {variable.dtype}{variable.shape}, and the value is {dtype}{shape}"
    if not fits(shape, variable.shape):
        raise ValueError(wrong)
    if dtype not in (variable.dtype, _plain_type(variable.dtype)):
        raise TypeError(f"{wrong}; convert the array first, with astype()")


def _plain_type(dtype: DType) -> DType:
    """Return the built-in NumPy type that stands for `dtype` in a .npy file, such as float32 for bfloat16."""
    return elements.dtype_from_numpy(elements.widened(np.empty(0, elements.numpy_type(dtype))).dtype)
