"""How the values in two checkpoints differ, variable by variable."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core import elements
from gstore.core.tensor import differences
from gstore.history.compare.checkpoint_digests import is_seed, stored_slices, stored_values, tensor_digest
from gstore.history.compare.diff import VariableDiff
from gstore.history.compare.match_variables import MatchedVariable
from gstore.tf.checkpoint.errors import suppress_unreadable
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

LAYER_CONFIG = "OBJECT_CONFIG_JSON"  # early Keras saved a layer's config, which holds its numbered name


def differing_variables(old: State, new: State, paired: Iterable[MatchedVariable]) -> list[MatchedVariable]:
    """Return the variables that differ in more than their names, and then the checkpoint's other tensors that differ.

    The contents of a mutable table are such tensors.
    """
    pairs = (*paired, *_tensors_without_variable(old, new))
    return [pair for pair in pairs if is_changed(old, new, pair)]


def tensor_diffs(old: State, new: State) -> Iterator[VariableDiff]:
    """Yield the diff of each tensor that differs between two checkpoints, paired and named by its key."""
    for key in sorted({*old.checkpoint.value_keys(), *new.checkpoint.value_keys()}):
        pair = MatchedVariable(old.variables.tensor_as_variable(key), new.variables.tensor_as_variable(key))
        if is_changed(old, new, pair):
            yield variable_diff(old, new, pair)


def is_seed_pair(pair: MatchedVariable) -> bool:
    """Return whether a variable is a random seed on both sides, and so differs in every export."""
    return all(variable and is_seed(variable) for variable in pair)


def is_changed(old: State, new: State, pair: MatchedVariable) -> bool:
    """Return whether a variable was added or removed, or has another type, shape or values."""
    if content_of(old, pair.old) == content_of(new, pair.new):
        return False
    if pair.old is None or pair.new is None or _type_and_shape(pair.old) != _type_and_shape(pair.new):
        return True
    # The slices of an expired tensor cannot be joined any more, so its digest is not that of an equal live one.
    slices = stored_slices(old, pair.old)
    is_sliced = bool(slices) and None not in slices
    return not is_sliced or slices != stored_slices(new, pair.new)


def content_of(state: State, variable: ModelVariable | None) -> object:
    """Return a key for a variable's type, shape and values, or None for an absent variable."""
    return variable and (_type_and_shape(variable), stored_values(state, variable))


def _tensors_without_variable(old: State, new: State) -> Iterator[MatchedVariable]:
    """Yield the checkpoint tensors that belong to no variable on some side, paired by key.

    A tensor that has only gained or lost its variable is left out.
    """
    before, after = _unowned(old), _unowned(new)
    for key in before | after:
        had_a_variable = key in old.checkpoint and key not in before
        has_a_variable = key in new.checkpoint and key not in after
        if not (had_a_variable or has_a_variable) or tensor_digest(old, key) != tensor_digest(new, key):
            yield MatchedVariable(before.get(key), after.get(key))


def _unowned(state: State) -> dict[str, ModelVariable | None]:
    """Return a checkpoint's tensors that belong to no variable, by key, without the object graph and layer configs."""
    keys = [key for key in state.checkpoint if key != OBJECT_GRAPH_KEY and not key.endswith(LAYER_CONFIG)]
    return {key: state.variables.tensor_as_variable(key) for key in keys if not state.variables.of_key(key)}


def variable_diff(old: State, new: State, pair: MatchedVariable) -> VariableDiff:
    """Return the diff of a variable, with figures on its values if both sides can be compared."""
    before, after = pair
    if before is None:
        assert after
        return VariableDiff("added", after.name, None, None, _type_and_shape(after))
    if after is None:
        return VariableDiff("removed", before.name, before.name, _type_and_shape(before), None)
    found = VariableDiff("changed", after.name, before.name, _type_and_shape(before), _type_and_shape(after))
    was = _values(old, before, unlike=stored_values(new, after))
    now = _values(new, after, unlike=stored_values(old, before))
    if was is None or now is None or (was.shape, was.dtype) != (now.shape, now.dtype) or found.old != found.new:
        return found
    return _with_figures(found, elements.widened(was), elements.widened(now))


def _type_and_shape(variable: ModelVariable) -> str:
    """Return a variable's type and shape as text."""
    return f"{variable.dtype}{variable.shape}"


def _values(state: State, variable: ModelVariable, unlike: frozenset[str]) -> NDArray[Any] | None:
    """Read a variable's values, or return None if they are absent, damaged or expired.

    Of several copies in the checkpoint, one whose digest is not in `unlike` is preferred.
    """
    key = min(variable.keys, key=lambda key: tensor_digest(state, key) in unlike)
    with suppress_unreadable():
        if key in state.checkpoint:
            return state.checkpoint.read(key)
    return None


def _with_figures(found: VariableDiff, was: NDArray[Any], now: NDArray[Any]) -> VariableDiff:
    """Return a diff with the figures on how its values have changed filled in."""
    differs = differences(was, now)
    count = int(np.count_nonzero(differs))
    found = replace(found, values_changed=count, share_changed=count / max(was.size, 1), new_nans=0)
    if was.ndim == 2:
        found = replace(found, rows_changed=int(differs.any(axis=1).sum()), _rows=len(was))
    if was.dtype == object:
        return found
    new_nans = int(np.count_nonzero(np.isnan(now) & ~np.isnan(was)))
    gaps = _gaps(was.reshape(-1), now.reshape(-1))
    largest = gaps.max(initial=0)
    largest = np.fmax.reduce(gaps, initial=0) if np.isnan(largest) else largest  # fmax is slow, but skips NaNs
    change = _length(gaps)
    relative = change and change / (_length(was.reshape(-1)) or change)
    return replace(found, largest_change=float(largest), relative_change=relative, new_nans=new_nans)


def _gaps(was: NDArray[Any], now: NDArray[Any]) -> NDArray[Any]:
    """Return the absolute differences. Integers are subtracted exactly, and floats widened first."""
    if was.dtype.kind in "biu":
        gaps = np.maximum(was, now).astype(np.uint64) - np.minimum(was, now).astype(np.uint64)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = np.abs(np.subtract(now, was, dtype=np.result_type(was.dtype, np.float64)))
    return np.asarray(gaps)


def _length(vector: NDArray[Any]) -> float:
    """Return the Euclidean length of a vector's finite values."""
    with np.errstate(over="ignore", invalid="ignore"):
        length = float(np.linalg.norm(vector))
        if math.isfinite(length):
            return length
        finite = np.abs(vector[np.isfinite(vector)]).astype(np.float64)
        scale = finite.max(initial=0) or 1  # so that no square overflows
        return float(scale * np.linalg.norm(finite / scale))
