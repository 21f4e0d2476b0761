"""Running two models on the same inputs, and comparing their outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gstore.core.errors import InvalidGraphError, RunError
from gstore.core.reporting import printable
from gstore.running.child import started
from gstore.running.feeds import Arrays, Feeds, fitted, given_values
from gstore.running.first_difference import Place, Side, first_difference
from gstore.running.keys import KeyPairs, check_keys, key_pairs
from gstore.running.made_up import Need
from gstore.running.model import Model, with_made_up_inputs
from gstore.running.options import RunOptions, Tolerance
from gstore.running.outputs import OutputDiff, are_close, mismatches, output_diff
from gstore.tf.state import State


@dataclass(frozen=True)
class Comparison:
    """What two models give for the same inputs.

    `outputs` has an `OutputDiff` for each output of the first model, by its key there. If they differ, `first` is the
    first node of the second model's flat view whose value differs, and `first_layer` is its layer.

    Only nodes on the way to an output that differs count, so a difference that cancels out again is passed over. A
    difference inside a branch or a loop is found where it comes out.
    """

    outputs: dict[str, OutputDiff]
    first: str | None = None
    first_layer: str | None = None

    @property
    def agrees(self) -> bool:
        """Whether the second model has every output of the first, with values within the tolerance."""
        return all(output.agrees for output in self.outputs.values())

    @property
    def is_deterministic(self) -> bool:
        """Whether each model gave the same outputs when it was run again."""
        return all(output.is_deterministic for output in self.outputs.values())

    def __bool__(self) -> bool:
        raise TypeError("a Comparison is neither true nor false; test its `agrees`")

    def __str__(self) -> str:
        lines = []
        for key, output in self.outputs.items():
            name = key if output.key in (key, None) else f"{key} -> {output.key}"
            lines.append(f"{name}: {output}")
        if self.first is not None:
            lines.append(f"They first differ in the layer {self.first_layer}, at the node {self.first}")
        if not self.is_deterministic:
            lines.append("A model is not deterministic: it gave other outputs when it was run again")
        return "\n".join(map(printable, lines))


class CompareOptions(NamedTuple):
    """How to compare models."""

    run: RunOptions
    tolerance: Tolerance
    keys: Mapping[str, str]

    @classmethod
    def of(
        cls,
        signature: str | None,
        rtol: float,
        atol: float,
        keys: Mapping[str, str] | None,
        seed: int,
        trust: bool,
        timeout: float,
    ) -> Self:
        """Check a user's options. Raise FormatError if a number is wrong."""
        return cls(RunOptions.of(signature, seed, trust, timeout), Tolerance.of(rtol, atol), keys or {})


class Run(NamedTuple):
    """A model's inputs and outputs, and the keys of the outputs that were different the second time."""

    values: Mapping[str, Any]
    outputs: Arrays
    unsteady: set[str]


def run_twice(model: Model, values: Mapping[str, Any], tolerance: Tolerance) -> Run:
    """Run a model, and again to see whether it is deterministic."""
    outputs, again = model.outputs(values), model.outputs(values)
    return Run(values, outputs, {key for key in outputs if not are_close(outputs[key], again[key], tolerance)})


def compare(
    read_a: Callable[[], State], read_b: Callable[[], State], feeds: Feeds | None, options: CompareOptions
) -> Comparison:
    """Compare two models, which are read while TensorFlow starts."""
    with started(options.run.timeout) as child:
        states = read_a(), read_b()
        has_signatures = any(state.signatures.served for state in states)
        a, b = (Model(child, state, _options_for(state, options.run, has_signatures)) for state in states)
        check_keys(options.keys, a.interface, b.interface)
        pairs = key_pairs(a.interface, b.interface, options.keys)

        def run_both(values: Mapping[str, Any]) -> tuple[Run, Run]:
            """Run each model on its share of the inputs."""
            first, second = shares(values, a, b, pairs)
            return run_twice(a, first, options.tolerance), run_twice(b, second, options.tolerance)

        if feeds is None:
            runs = with_made_up_inputs(joint_needs(a, b, pairs), options.run.seed, run_both)
        else:
            runs = run_both(given_values(feeds, a.interface))
        outputs = output_diffs(*runs, pairs, options.tolerance)
        differing = {key: each.key for key, each in outputs.items() if each.key and not each.agrees}
        place = _place(Side(a, runs[0].values), Side(b, runs[1].values), runs, differing, options.tolerance)
        return Comparison(outputs, *place or ())


def _options_for(state: State, options: RunOptions, has_signatures: bool) -> RunOptions:
    """Return the options for one side. A signature's key is for the other side, if only that has signatures."""
    return options._replace(signature=None) if has_signatures and not state.signatures.served else options


def joint_needs(a: Model, b: Model, pairs: KeyPairs) -> dict[str, Need]:
    """Return what made-up inputs have to be like for both models, by a's keys where it has one."""
    needs = a.needs()
    first_keys = {second: first for first, second in pairs.inputs.items()}
    for key, need in b.needs().items():
        first = first_keys.get(key, key)
        needs[first] = needs[first].joined(need) if first in needs else need
    return needs


def shares(values: Mapping[str, Any], a: Model, b: Model, pairs: KeyPairs) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs of each model by its own keys, given values by the keys of either."""
    first_keys = {second: first for first, second in pairs.inputs.items() if second not in a.interface.inputs}
    values = {first_keys.get(key, key): value for key, value in values.items()}
    only_second = b.interface.inputs.keys() - a.interface.inputs.keys()
    first = {key: value for key, value in values.items() if key not in only_second}
    second = {
        pairs.inputs.get(key, key): value for key, value in values.items() if key in pairs.inputs or key in only_second
    }
    return first, second


def output_diffs(a: Run, b: Run, pairs: KeyPairs, tolerance: Tolerance) -> dict[str, OutputDiff]:
    """Compare each output of the first run with its counterpart in the second."""
    found = {}
    for key, value in a.outputs.items():
        other = pairs.outputs.get(key)
        if other is None:
            found[key] = OutputDiff(None, False, note="the second model lacks it")
        else:
            is_deterministic = key not in a.unsteady and other not in b.unsteady
            found[key] = replace(
                output_diff(other, value, b.outputs[other], tolerance), is_deterministic=is_deterministic
            )
    return found


def _place(a: Side, b: Side, runs: tuple[Run, Run], differing: dict[str, str], tolerance: Tolerance) -> Place | None:
    """Return where the models first part, or None if they do not, or their insides cannot be looked at."""
    if not differing:
        return None
    key, other = next(iter(differing.items()))
    try:
        a, b = _one_example(a, b, (key, other), runs, tolerance) or (a, b)
        return first_difference(a, b, list(differing.values()), tolerance)
    except (InvalidGraphError, RunError) as error:
        if error.kind in ("crashed", "timeout"):
            raise
        return None


def _one_example(
    a: Side, b: Side, keys: tuple[str, str], runs: tuple[Run, Run], tolerance: Tolerance
) -> tuple[Side, Side] | None:
    """Cut the inputs down to one example for which an output differs, if they are a batch that can be cut.

    Every tensor of a large batch would not fit into memory.
    """
    was, now = (run.outputs[key] for run, key in zip(runs, keys, strict=True))
    if was.shape != now.shape or was.ndim == 0 or len(was) < 2:
        return None
    row = int(np.argwhere(mismatches(was, now, tolerance))[0, 0])
    cut = [Side(side.model, _row_of(side, row, len(was))) for side in (a, b)]
    try:
        was, now = (side.model.outputs(side.values)[key] for side, key in zip(cut, keys, strict=True))
    except RunError as error:
        if error.kind != "run_failed":
            raise
        return None
    return None if are_close(was, now, tolerance) else (cut[0], cut[1])


def _row_of(side: Side, row: int, batch: int) -> Arrays:
    """Return one row of each input that has an open batch of this size, and the other inputs whole."""
    arrays = fitted(side.values, side.model.interface, side.model.label)
    for key, array in arrays.items():
        dims = side.model.interface.inputs[key].shape.dims
        if array.shape[:1] == (batch,) and (dims is None or dims[0] is None):
            arrays[key] = array[row : row + 1]
    return arrays
