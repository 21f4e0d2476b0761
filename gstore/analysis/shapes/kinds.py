"""What inference needs to know of an op with its attributes. Most nodes share that with many others."""

from collections.abc import Sequence
from typing import NamedTuple

from gstore.analysis.shapes import rules, shape_info  # noqa: F401  (importing the rules fills their table)
from gstore.analysis.shapes.operation import RULES, WITHOUT_DEFINITION, Operation, Unknowable
from gstore.analysis.shapes.shape_info import (
    LARGEST_SIZE,
    MOST_DIMENSIONS,
    MOST_VALUES,
    UNKNOWN,
    Dims,
    Mismatch,
    ShapeInfo,
)
from gstore.core import attr_sets
from gstore.tf.annotations import BRANCH_SHAPES, OUTPUT_SHAPES
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Arguments
from gstore.tf.state import State

Facts = tuple[ShapeInfo, ...]

MOST_OUTPUTS = 10_000  # nothing is inferred for a node that has more


class InferredOutputs(NamedTuple):
    """A node's facts by port, and why they are unknown if its inputs cannot fit."""

    facts: Facts
    mismatch: str = ""


class Kind:
    """An op with its attributes. `annotation` is what TensorFlow noted of each output's shape, if it did."""

    def __init__(self, state: State, op: str, attrs: bytes) -> None:
        self.op = op
        self.attr_set = attrs
        self.attrs = state.ops.attrs(op, attrs)
        self.runs_functions = op in families.CALL or op in families.FUNCTIONAL or op in state.library
        self.has_rule = op in RULES or self.runs_functions or op in families.MERGE
        definition = state.ops.get(op)
        self.inputs = Arguments.of(definition.input_arg, self.attrs) if definition else None
        self.outputs = Arguments.of(definition.output_arg, self.attrs) if definition else None
        self.count = self._count_outputs()
        self.annotation = self._read_annotation()
        self.unknown: Facts = (UNKNOWN,) * self.count
        self._producer = state.meta_graph.producer
        self._lacks_weights = op == "Const" and state.cached(
            "lacks_weights", lambda: bool(state.meta_graph.absent_shards)
        )
        self._outcomes: dict[Facts, InferredOutputs] = {}
        self._refined: dict[Facts, Facts] = {}

    def _count_outputs(self) -> int:
        if self.op in WITHOUT_DEFINITION:
            return 1
        count = self.outputs.count if self.outputs else len(self._noted(OUTPUT_SHAPES) or ())
        return count if count <= MOST_OUTPUTS else 0

    def _read_annotation(self) -> tuple[Dims, ...] | None:
        noted = self._noted(OUTPUT_SHAPES)
        if not noted and self.op in families.FUNCTIONAL:
            noted = self._noted(BRANCH_SHAPES)
        return noted if noted and len(noted) == self.count else None

    def _noted(self, key: str) -> tuple[Dims, ...] | None:
        return tuple(map(shape_info.from_proto, self.attrs[key].list.shape)) if key in self.attrs else None

    def operation(self, inputs: Facts) -> Operation:
        stored = attr_sets.values_of(self.attr_set)
        return Operation(self.op, inputs, self.attrs, stored, self.count, self._producer, self._lacks_weights)

    def takes(self, inputs: Facts) -> bool:
        if self.op in WITHOUT_DEFINITION:
            return len(inputs) >= WITHOUT_DEFINITION[self.op]
        return self.inputs is not None and self.inputs.count == len(inputs)

    def by_rule(self, inputs: Facts) -> InferredOutputs:
        """What follows from the inputs alone."""
        outcome = self._outcomes.get(inputs)
        if outcome is None:
            outcome = self._outcomes[inputs] = self._apply_rule(inputs)
        return outcome

    def _apply_rule(self, inputs: Facts) -> InferredOutputs:
        has_its_outputs = self.op in WITHOUT_DEFINITION or (self.outputs and self.outputs.count == self.count)
        if self.op not in RULES or not self.takes(inputs) or not has_its_outputs:
            return InferredOutputs(self.unknown)
        try:
            result = RULES[self.op](self.operation(inputs))
        except Unknowable:
            return InferredOutputs(self.unknown)
        except Mismatch as mismatch:
            return InferredOutputs(self.unknown, str(mismatch))
        return self.checked([result] * self.count if isinstance(result, ShapeInfo) else result)

    def checked(self, result: Sequence[ShapeInfo]) -> InferredOutputs:
        """Odd attributes can lead a rule to shapes that no tensor has."""
        if len(result) != self.count:
            return InferredOutputs(self.unknown)
        for fact in result:
            dims = fact.dims or ()
            if len(dims) > MOST_DIMENSIONS or any(size is not None and not 0 <= size <= LARGEST_SIZE for size in dims):
                return InferredOutputs(
                    self.unknown, f"no tensor has the shape {shape_info.text(dims):.200} that it would give"
                )
        return InferredOutputs(tuple(result))

    def refined(self, inferred: Facts) -> Facts:
        """The inferred facts, with what the annotation adds where it does not contradict them."""
        if self.annotation is None:
            return inferred
        if inferred not in self._refined:
            self._refined[inferred] = tuple(map(refined, inferred, self.annotation))
        return self._refined[inferred]

    def is_all_in_annotation(self) -> bool:
        """Whether nothing but its annotated shapes can matter to the shapes downstream.

        That is not so for a handle, or for a tensor whose values may end up as sizes.
        """
        if self.annotation is None or self.outputs is None:
            return False
        for port, dims in enumerate(self.annotation):
            dtype = self.outputs.dtype(port)
            count = ShapeInfo(dims).elements
            is_small = count is not None and count <= MOST_VALUES
            if dtype is None or not dtype.is_floating or is_small:
                return False
        return True


def refined(fact: ShapeInfo, noted: Dims) -> ShapeInfo:
    return fact._replace(dims=shape_info.merged(fact.dims, noted)) if shape_info.fit(fact.dims, noted) else fact
