"""The inputs that a user gives: reading them from a file, and making them fit a model."""

import os
from collections.abc import Mapping
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gstore.core import elements, tensor_values
from gstore.core.errors import FormatError, did_you_mean, listed
from gstore.core.values import DType, Shape
from gstore.formats import numpy_files, sources, text
from gstore.running.interface import Interface, Port
from gstore.tf.variables.values import fits

Arrays = dict[str, NDArray[Any]]
# Values by key, the value of the only input, or a file with either.
Feeds: TypeAlias = Mapping[str, Any] | NDArray[Any] | list[Any] | str | os.PathLike[str] | IO[bytes]


def given_values(feeds: Feeds, interface: Interface) -> dict[str, Any]:
    """Return a user's inputs by key. A file is read, and a value without a key goes to the only input."""
    is_file = isinstance(feeds, str | os.PathLike) or hasattr(feeds, "read")
    values = _read(feeds) if is_file else feeds  # type: ignore[arg-type]
    if isinstance(values, Mapping):
        return dict(values)
    keys = interface.required or list(interface.inputs)
    if len(keys) != 1:
        raise _bad_input(
            f"one array was given, and the model has the inputs {listed(keys) or 'none'}; give each by key"
        )
    return {keys[0]: values}


def _read(file: sources.Source) -> Any:
    """Return the content of a .npz, .npy or JSON file."""
    with sources.reading(file) as opened:
        data = opened.read()
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return numpy_files.read_npy(data)
    return numpy_files.read_npz(data) if data.startswith(numpy_files.NPZ_MAGIC) else text.parse_json(data)


def fitted(values: Mapping[str, Any], interface: Interface, label: str) -> Arrays:
    """Return an array of the right type for each input of the model `label`. Raise FormatError if one does not fit."""
    for key in values:
        if key not in interface.inputs:
            hint = did_you_mean(str(key), interface.inputs) or f"; it has {listed(interface.inputs) or 'none'}"
            raise _bad_input(f"{label} has no input {key!r}{hint}")
    if lacking := [key for key in interface.required if key not in values]:
        raise _bad_input(f"{label} also needs a value for {listed(lacking)}")
    arrays = {}
    for key, port in interface.inputs.items():
        try:
            arrays[key] = _as_array(values.get(key, port.default), port)
        except (ValueError, TypeError, OverflowError) as error:
            raise _bad_input(f"the input {key!r} of {label} is {port.dtype}{port.shape}, and {error}") from None
    return arrays


def _as_array(value: Any, port: Port) -> NDArray[Any]:
    """Convert a value to an input's type. Floats are rounded, and any other loss raises ValueError."""
    if port.dtype not in elements.LAYOUTS:
        raise ValueError("NumPy has no such type")
    array = _as_strings(value) if port.dtype == DType.STRING else _as_numbers(value, port.dtype)
    if not fits(Shape(array.shape), port.shape):
        raise ValueError(f"the value has the shape {Shape(array.shape)}")
    return array


def _as_strings(value: Any) -> NDArray[Any]:
    """Convert text or bytes, or lists or an array of them, to an array of bytes objects."""
    given = np.array(value, object)
    if not all(isinstance(each, str | bytes) for each in given.flat):
        raise ValueError("the value is not all text, in lists of one length")
    return np.array([tensor_values.to_bytes(each) for each in given.flat], object).reshape(given.shape)


def _as_numbers(value: Any, dtype: DType) -> NDArray[Any]:
    """Convert numbers, or lists or an array of them, to an array of a numeric type."""
    try:
        given = elements.widened(np.asarray(value))
    except ValueError:
        raise ValueError("the value's lists are not of one length") from None
    wanted = elements.numpy_type(dtype)
    if given.dtype.kind not in ("biufc" if wanted.kind == "c" else "biuf"):
        raise ValueError("the value is not all numbers of that kind")
    with np.errstate(all="ignore"):
        array = given.astype(wanted, copy=False)
    if dtype.is_floating or wanted.kind == "c":
        is_kept = np.array_equal(np.isfinite(array), np.isfinite(given))
    else:
        is_kept = np.array_equal(array, given)
    if not is_kept:
        raise ValueError("that type cannot hold all the given values")
    return array


def _bad_input(problem: str) -> FormatError:
    """Return the error for inputs that do not fit a model."""
    return FormatError.of("bad_input", problem)
