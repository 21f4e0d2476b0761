"""How the values in two checkpoints differ, variable by variable."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core import elements
from gstore.core.errors import FormatError
from gstore.core.tensor import count_differences
from gstore.history.compare.checkpoint_digests import is_seed, stored_values, tensor_digest
from gstore.history.compare.diff import VariableDiff
from gstore.history.compare.match_variables import MatchedVariable
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_LAYER_CONFIG = "OBJECT_CONFIG_JSON"  # how early Keras described a layer, numbered name and all


def differing_variables(old: State, new: State, paired: Iterable[MatchedVariable]) -> list[MatchedVariable]:
    """Those that did more than change their names, and then such tensors as the contents of a mutable table."""
    pairs = (*paired, *_mere_tensors(old, new))
    return [pair for pair in pairs if content_of(old, pair.old) != content_of(new, pair.new)]


def is_drawn_anew(pair: MatchedVariable) -> bool:
    """Whether it is a seed, which differs in every export."""
    return all(variable and is_seed(variable) for variable in pair)


def content_of(state: State, variable: ModelVariable | None) -> object:
    return variable and (_type_and_shape(variable), stored_values(state, variable))


def _mere_tensors(old: State, new: State) -> Iterator[MatchedVariable]:
    before, after = _unowned(old), _unowned(new)
    for key in before | after:
        changed_hands = (key in old.checkpoint and key not in before) or (key in new.checkpoint and key not in after)
        if not changed_hands or tensor_digest(old, key) != tensor_digest(new, key):
            yield MatchedVariable(before.get(key), after.get(key))


def _unowned(state: State) -> dict[str, ModelVariable | None]:
    keys = [key for key in state.checkpoint if key != OBJECT_GRAPH_KEY and not key.endswith(_LAYER_CONFIG)]
    return {key: state.variables.mere_tensor(key) for key in keys if not state.variables.of_key(key)}


def variable_diff(old: State, new: State, pair: MatchedVariable) -> VariableDiff:
    before, after = pair
    if before is None:
        assert after
        return VariableDiff("added", after.name, None, None, _type_and_shape(after))
    if after is None:
        return VariableDiff("removed", before.name, before.name, _type_and_shape(before), None)
    found = VariableDiff("changed", after.name, before.name, _type_and_shape(before), _type_and_shape(after))
    was, now = _values(old, before, unlike=stored_values(new, after)), _values(new, after, stored_values(old, before))
    if was is None or now is None or was.shape != now.shape or found.old != found.new:
        return found
    return _with_figures(found, elements.widened(was), elements.widened(now))


def _type_and_shape(variable: ModelVariable) -> str:
    return f"{variable.dtype}{variable.shape}"


def _values(state: State, variable: ModelVariable, unlike: frozenset[str]) -> NDArray[Any] | None:
    """Of a variable's copies, one that the other side lacks. None if it is absent or damaged."""
    key = min(variable.keys, key=lambda key: tensor_digest(state, key) in unlike)
    try:
        return state.checkpoint.read(key) if key in state.checkpoint else None
    except FormatError:
        return None


def _with_figures(found: VariableDiff, was: NDArray[Any], now: NDArray[Any]) -> VariableDiff:
    count = count_differences(was, now)
    found = replace(found, values_changed=count, share_changed=count / max(was.size, 1), new_nans=0)
    if was.dtype == object:
        return found
    new_nans = int(np.count_nonzero(np.isnan(now) & ~np.isnan(was)))
    return replace(found, largest_change=_largest_change(was, now), new_nans=new_nans)


def _largest_change(was: NDArray[Any], now: NDArray[Any]) -> float:
    """Integers are subtracted exactly, and floats without overflow."""
    differs = was != now
    was, now = was[differs], now[differs]
    if was.dtype.kind in "biu":
        gaps = np.maximum(was, now).astype(np.uint64) - np.minimum(was, now).astype(np.uint64)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = np.abs(np.subtract(now, was, dtype=np.result_type(was.dtype, np.float64)))
    return float(gaps.max(initial=0, where=~np.isnan(gaps)))
