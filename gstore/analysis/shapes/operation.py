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
    """Raised by a rule that cannot infer anything, as when an attribute is absent or is left to a function's caller."""


@dataclass(frozen=True)
class Operation:
    """One node as a rule sees it: its op, its attributes, and what is known of each input.

    It has as many inputs as its op takes, and the attributes have their defaults filled in. Each accessor raises
    Unknowable if the attribute is absent or of another type.
    """

    op: str
    inputs: tuple[ShapeInfo, ...]
    attrs: Attrs  # a large tensor comes without its values, and `stored` tells which those are
    stored: Mapping[str, Stored]
    output_count: int
    producer: int  # the GraphDef's version
    lacks_weights: bool = False  # true for a TensorFlow.js model that came without its shards

    def _value(self, key: str, kind: str) -> proto.AttrValue:
        """Return an attribute whose field `kind` is set, or raise Unknowable."""
        if key not in self.attrs or self.attrs[key].WhichOneof("value") != kind:
            raise Unknowable(key)
        return self.attrs[key]

    def number(self, key: str) -> int:
        """Return an integer attribute."""
        return self._value(key, "i").i

    def numbers(self, key: str) -> list[int]:
        """Return an attribute that is a list of integers."""
        return list(self._value(key, "list").list.i)

    def flag(self, key: str) -> bool:
        """Return a boolean attribute."""
        return self._value(key, "b").b

    def text(self, key: str) -> str:
        """Return a string attribute, decoded."""
        return self._value(key, "s").s.decode(errors="replace")

    def dtype(self, key: str) -> DType:
        """Return a type attribute, as its base type if it is a reference type."""
        return DType(self._value(key, "type").type).base

    def shape(self, key: str) -> Dims:
        """Return a shape attribute."""
        return shape_info.from_proto(self._value(key, "shape").shape)

    def shapes(self, key: str) -> list[Dims]:
        """Return an attribute that is a list of shapes."""
        return list(map(shape_info.from_proto, self._value(key, "list").list.shape))

    def tensor(self, key: str) -> proto.TensorProto:
        """Return a tensor attribute. A large tensor comes without its values."""
        return self._value(key, "tensor").tensor


# A rule returns a ShapeInfo for each output, or one that holds for all. It raises Mismatch if TensorFlow could not run
# the node on any tensors that fit the inputs. It never guesses: a size that it cannot know is None.
Rule = Callable[[Operation], ShapeInfo | Sequence[ShapeInfo]]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}

# TensorFlow.js and OpenCV write these ops, which TensorFlow lacks or defines otherwise. Each has one output. The number
# says how many inputs its rule reads.
WITHOUT_DEFINITION = {"Prelu": 2, "FusedDepthwiseConv2dNative": 2, "_FusedConv2D": 2, "_FusedMatMul": 2, "Flatten": 1}


def rule(*ops: str) -> Callable[[R], R]:
    """Return a decorator that registers a function as the shape rule of these ops."""

    def register(function: R) -> R:
        """Enter the function in RULES under each op, and return it unchanged."""
        for op in ops:
            assert op not in RULES, f"{op} has two rules"
            RULES[op] = function
        return function

    return register
