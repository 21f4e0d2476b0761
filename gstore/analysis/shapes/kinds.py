"""A node's kind, which is its op with its attributes. Many nodes share a kind, so rules are cached by kind."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.constraints import check_input_ranks
from gstore.analysis.shapes.operation import RULES, WITHOUT_DEFINITION, Operation, Unknowable
from gstore.analysis.shapes.rules import elementwise, sources  # importing the package fills the table of rules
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
from gstore.core.values import DType
from gstore.tf.annotations import BRANCH_SHAPES, OUTPUT_SHAPES
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Arguments
from gstore.tf.ops.registry import builtin_ops, input_ranks
from gstore.tf.state import State

ShapeInfos = tuple[ShapeInfo, ...]  # one for each input or output of a node

MOST_OUTPUTS = 10_000  # nothing is inferred for a node that has more
_MOST_SHARED = 4096
_SHAPE_KEEPING_RULES = (
    elementwise.like_first,
    elementwise.unary_with_values,
    elementwise.cast,
    sources.unchanged,
)


class InferredOutputs(NamedTuple):
    """What is known of a node's outputs, by port. If its inputs cannot fit, `mismatch` says why."""

    infos: ShapeInfos
    mismatch: str = ""


class Kind:
    """An op with its attributes, which applies the op's rule and caches the results.

    `count` is the number of outputs. `annotation` has the shape that TensorFlow recorded for each output, or is None.
    """

    def __init__(self, state: State, op: str, attrs: bytes) -> None:
        self.op = op
        self.attr_set = attrs
        self.attrs = state.ops.attrs(op, attrs)
        self.runs_functions = runs_functions(state, op)
        self.has_rule = op in RULES or self.runs_functions or op in families.MERGE
        definition = state.ops.get(op)
        self.inputs = Arguments.of(definition.input_arg, self.attrs) if definition else None
        self.outputs = Arguments.of(definition.output_arg, self.attrs) if definition else None
        self.count = self._count_outputs()
        self.annotation = self._read_annotation()
        self.unknown: ShapeInfos = (UNKNOWN,) * self.count
        self._producer = state.meta_graph.producer
        self._lacks_weights = op == "Const" and _lacks_weights(state)
        self._by_inputs: dict[ShapeInfos, InferredOutputs] = {}
        self._refined: dict[ShapeInfos, ShapeInfos] = {}

    def _count_outputs(self) -> int:
        """Return the number of outputs, or 0 if it is not known or is more than MOST_OUTPUTS."""
        if self.op in WITHOUT_DEFINITION:
            return 1
        count = self.outputs.count if self.outputs else len(self._shapes_in_attr(OUTPUT_SHAPES) or ())
        return count if count <= MOST_OUTPUTS else 0

    def _read_annotation(self) -> tuple[Dims, ...] | None:
        """Return the annotated shapes, or None unless there is one for each output."""
        annotated = self._shapes_in_attr(OUTPUT_SHAPES)
        if not annotated and self.op in families.FUNCTIONAL:
            annotated = self._shapes_in_attr(BRANCH_SHAPES)
        return annotated if annotated and len(annotated) == self.count else None

    def _shapes_in_attr(self, key: str) -> tuple[Dims, ...] | None:
        """Return the shapes that a list attribute holds, or None if it is absent."""
        return tuple(map(shape_info.from_proto, self.attrs[key].list.shape)) if key in self.attrs else None

    def operation(self, inputs: ShapeInfos) -> Operation:
        """Return what a rule is given for a node of this kind with these inputs."""
        stored = attr_sets.values_of(self.attr_set)
        return Operation(self.op, inputs, self.attrs, stored, self.count, self._producer, self._lacks_weights)

    def takes(self, inputs: ShapeInfos) -> bool:
        """Return whether the op takes this number of inputs."""
        if self.op in WITHOUT_DEFINITION:
            return len(inputs) >= WITHOUT_DEFINITION[self.op]
        return self.inputs is not None and self.inputs.count == len(inputs)

    def by_rule(self, inputs: ShapeInfos) -> InferredOutputs:
        """Return the outputs that the op's rule infers from these inputs, without the annotation.

        The result is cached.
        """
        outputs = self._by_inputs.get(inputs)
        if outputs is None:
            outputs = self._by_inputs[inputs] = self._apply_rule(inputs)
        return outputs

    def _apply_rule(self, inputs: ShapeInfos) -> InferredOutputs:
        """Check the ranks of the inputs, and run the op's rule.

        The outputs are unknown if there is no rule, the node is malformed, or the rule gives up.
        """
        has_its_outputs = self.op in WITHOUT_DEFINITION or (self.outputs and self.outputs.count == self.count)
        if not self.takes(inputs) or not has_its_outputs:
            return InferredOutputs(self.unknown)
        try:
            if self.inputs is not None and self.op in input_ranks():
                check_input_ranks(self.operation(inputs), self.inputs)
            if self.op not in RULES:
                return InferredOutputs(self.unknown)
            result = RULES[self.op](self.operation(inputs))
        except Unknowable:
            return InferredOutputs(self.unknown)
        except Mismatch as mismatch:
            return InferredOutputs(self.unknown, str(mismatch))
        return self.checked([result] * self.count if isinstance(result, ShapeInfo) else result)

    def checked(self, result: Sequence[ShapeInfo]) -> InferredOutputs:
        """Return a rule's result if it has a possible shape for each output, or else unknown outputs.

        Odd attributes can lead a rule to a shape that no tensor has, which counts as a mismatch.
        """
        if len(result) != self.count:
            return InferredOutputs(self.unknown)
        for info in result:
            dims = info.dims or ()
            has_impossible_size = any(size is not None and not 0 <= size <= LARGEST_SIZE for size in dims)
            if len(dims) > MOST_DIMENSIONS or has_impossible_size:
                problem = f"no tensor has the shape {shape_info.text(dims):.200} that it would give"
                return InferredOutputs(self.unknown, problem)
        return InferredOutputs(tuple(result))

    def refined(self, inferred: ShapeInfos) -> ShapeInfos:
        """Return the inferred outputs, with what the annotation adds where it does not contradict them."""
        if self.annotation is None:
            return inferred
        result = self._refined.get(inferred)
        if result is None:
            result = self._refined[inferred] = tuple(map(refined, inferred, self.annotation))
        return result

    def annotation_suffices(self) -> bool:
        """Return whether the annotated shapes are all that can matter to the shapes downstream.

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


_shared_kinds: dict[tuple[str, bytes, int, bool], Kind] = {}


def kind_in(state: State, op: str, attrs: bytes) -> Kind:
    """Return a node's kind. That of a built-in op is shared between states, with all that it has inferred."""
    if op == "Const":
        attrs = _without_floats(attrs)
    is_builtin = op in builtin_ops() and not state.ops.is_given(op) and op not in state.library
    if not is_builtin or attr_sets.has_large(attrs):
        return Kind(state, op, attrs)
    key = op, attrs, state.meta_graph.producer, _lacks_weights(state)
    kind = _shared_kinds.get(key)
    if kind is None:
        if len(_shared_kinds) >= _MOST_SHARED:
            _shared_kinds.clear()
        kind = _shared_kinds[key] = Kind(state, op, attrs)
    return kind


def _without_floats(attrs: bytes) -> bytes:
    """Return a Const's attributes without the values of a float tensor, so that weights of one shape share a kind."""
    values = dict(attr_sets.decode(attrs).values)
    value = attr_sets.peek(values.get("value"))
    if value.tensor.dtype != DType.FLOAT:
        return attrs
    value.tensor.ClearField("tensor_content")
    value.tensor.ClearField("float_val")
    values["value"] = value.SerializeToString()
    return _encoded(tuple(values.items()))


@lru_cache(maxsize=1024)
def _encoded(values: tuple[tuple[str, attr_sets.Stored], ...]) -> bytes:
    """Return the attribute set that holds these keys and values."""
    return attr_sets.encode(dict(values))


def runs_functions(state: State, op: str) -> bool:
    """Return whether an op is a call, a branch or a loop whose shapes come from functions."""
    return op in families.CALL or op in families.FUNCTIONAL or op in state.library


@cache
def keeps_any_shape(op: str) -> bool:
    """Return whether an op takes one input of any shape, and gives one output of that shape."""
    definition = builtin_ops().get(op)
    is_unary = definition is not None and len(definition.input_arg) == len(definition.output_arg) == 1
    takes_any_rank = op not in input_ranks()
    return is_unary and takes_any_rank and RULES.get(op) in _SHAPE_KEEPING_RULES and op not in families.CONTROL_FLOW


def _lacks_weights(state: State) -> bool:
    """Return whether the model was loaded without some of the shards that hold its constants' values."""
    return state.cached("lacks_weights", lambda: bool(state.meta_graph.absent_shards))


def refined(info: ShapeInfo, annotated: Dims) -> ShapeInfo:
    """Return `info` with the sizes that an annotated shape adds, or unchanged if the two contradict each other."""
    return (
        info._replace(dims=shape_info.merged(info.dims, annotated))
        if shape_info.compatible(info.dims, annotated)
        else info
    )
