"""What a rule is given, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gstore import proto
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.shape_info import Dims, ShapeInfo
from gstore.core.attr_sets import Stored
from gstore.core.values import DType
from gstore.tf.ops.arguments import Attrs


class Unknowable(Exception):
    """The node's shapes cannot be told, as when an attribute is absent, or is left to a function's caller."""


@dataclass(frozen=True)
class Operation:
    """One node with the facts of its inputs, of which it has as many as its op takes.

    Attributes have their defaults filled in. Each accessor raises Unknowable if there is no such value.
    """

    op: str
    inputs: tuple[ShapeInfo, ...]
    attrs: Attrs  # a large tensor comes without its values, and `stored` tells which those are
    stored: Mapping[str, Stored]
    output_count: int
    producer: int  # the GraphDef's version
    lacks_weights: bool = False  # as a TensorFlow.js model does that came without its shards

    def _value(self, key: str, kind: str) -> proto.AttrValue:
        if key not in self.attrs or self.attrs[key].WhichOneof("value") != kind:
            raise Unknowable(key)
        return self.attrs[key]

    def number(self, key: str) -> int:
        return self._value(key, "i").i

    def numbers(self, key: str) -> list[int]:
        return list(self._value(key, "list").list.i)

    def flag(self, key: str) -> bool:
        return self._value(key, "b").b

    def text(self, key: str) -> str:
        return self._value(key, "s").s.decode(errors="replace")

    def dtype(self, key: str) -> DType:
        return DType(self._value(key, "type").type).base

    def shape(self, key: str) -> Dims:
        return shape_info.from_proto(self._value(key, "shape").shape)

    def shapes(self, key: str) -> list[Dims]:
        return list(map(shape_info.from_proto, self._value(key, "list").list.shape))

    def tensor(self, key: str) -> proto.TensorProto:
        return self._value(key, "tensor").tensor


# A rule gives a fact for each output, or one fact that holds for all. It raises Mismatch if TensorFlow could not run
# the node on any tensors that fit the inputs. It never guesses: what it cannot know, it gives as None.
Rule = Callable[[Operation], ShapeInfo | Sequence[ShapeInfo]]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}

# TensorFlow.js and OpenCV write these ops, which TensorFlow lacks or defines otherwise. Each has one output, and its
# rule reads this many inputs.
WITHOUT_DEFINITION = {"Prelu": 2, "FusedDepthwiseConv2dNative": 2, "_FusedConv2D": 2, "_FusedMatMul": 2, "Flatten": 1}


def rule(*ops: str) -> Callable[[R], R]:
    """Enter a function in the table as the rule of these ops."""

    def enter(function: R) -> R:
        for op in ops:
            assert op not in RULES, f"{op} has two rules"
            RULES[op] = function
        return function

    return enter
