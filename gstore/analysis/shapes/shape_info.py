"""What is known of one tensor, and how to combine such knowledge. None always stands for "not known"."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gstore import proto
from gstore.core.values import DType, Shape

Size = int | None
Dims = tuple[Size, ...] | None

MOST_VALUES = 64  # the elements of a larger tensor are not followed
MOST_DIMENSIONS = 254  # as in TensorFlow
LARGEST_SIZE = 2**63 - 1


class Mismatch(Exception):
    """Raised for shapes that cannot fit. The text says how, and names them: "cannot multiply [?,3] by [4,2]"."""


class ShapeInfo(NamedTuple):
    """A tensor's shape, and for some tensors more.

    `values` lists the elements of a small integer or boolean tensor of known shape, in row-major order.
    `element` is the shape of what a handle holds: a variable's value, or any member of a list.
    `slices` has a shape for each string of a vector that names parts of a checkpoint's tensors.
    `variable_type` is the type of the variable that a handle stands for.
    """

    dims: Dims = None
    values: tuple[int | None, ...] | None = None
    element: Dims = None
    slices: tuple[Dims, ...] | None = None
    variable_type: DType | None = None

    @property
    def rank(self) -> int | None:
        """The number of axes."""
        return None if self.dims is None else len(self.dims)

    @property
    def elements(self) -> Size:
        """The number of elements."""
        return None if self.dims is None else product(self.dims)

    @property
    def scalar(self) -> int | None:
        """The value of a tensor that has one element."""
        return self.values[0] if self.values is not None and len(self.values) == 1 else None

    @property
    def known_values(self) -> tuple[int, ...] | None:
        """The values, if every one is known."""
        known = tuple(value for value in self.values or () if value is not None)
        return known if self.values is not None and len(known) == len(self.values) else None

    def __str__(self) -> str:
        return text(self.dims)


UNKNOWN = ShapeInfo()
SCALAR = ShapeInfo(())


def text(dims: Sequence[Size] | None) -> str:
    """Format a shape as users see it, such as "[?,3]"."""
    return str(Shape(dims))


def with_values(dims: Dims, values: Iterable[int | None] | None) -> ShapeInfo:
    """Return a ShapeInfo with these values.

    They are dropped if they are too many, all unknown, or do not fill `dims`.
    """
    count = None if dims is None else product(dims)
    if values is None or count is None or count > MOST_VALUES:
        return ShapeInfo(dims)
    listed = tuple(values)
    says_something = not listed or any(value is not None for value in listed)
    return ShapeInfo(dims, listed if says_something and len(listed) == count else None)


def product(sizes: Iterable[Size]) -> Size:
    """Multiply sizes. The result is unknown if any size is, unless another is 0.

    >>> product([2, 3]), product([2, None]), product([0, None])
    (6, None, 0)
    """
    listed = list(sizes)
    known = [size for size in listed if size is not None]
    return math.prod(known) if len(known) == len(listed) or 0 in known else None


def compatible(one: Dims, other: Dims) -> bool:
    """Return whether one tensor could have both shapes."""
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(a is None or b is None or a == b for a, b in zip(one, other, strict=True))


def merged(one: Dims, other: Dims) -> Dims:
    """Return the shape of a tensor that has both shapes. Raise Mismatch if none can.

    >>> merged((None, 3), (2, None))
    (2, 3)
    """
    if not compatible(one, other):
        raise Mismatch(f"{text(one)} and {text(other)} must be the same shape")
    if one is None or other is None:
        return other if one is None else one
    return tuple(b if a is None else a for a, b in zip(one, other, strict=True))


def common(one: Dims, other: Dims) -> Dims:
    """Return the most specific shape that covers both shapes.

    >>> common((1, 3), (2, 3)), common((1,), (1, 1))
    ((None, 3), None)
    """
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def either(one: ShapeInfo, other: ShapeInfo) -> ShapeInfo:
    """Return what is known of a tensor that is one of two, such as the result of a branch."""
    if one == other:
        return one
    dims = common(one.dims, other.dims)
    values = common(one.values, other.values) if one.dims == other.dims else None
    variable_type = one.variable_type if one.variable_type == other.variable_type else None
    return with_values(dims, values)._replace(element=common(one.element, other.element), variable_type=variable_type)


def from_proto(shape: proto.TensorShapeProto) -> Dims:
    """Convert a TensorShapeProto, with None for an unknown size or rank."""
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)
