"""Slice and StridedSlice."""

from operator import itemgetter
from typing import NamedTuple

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Mismatch, ShapeInfo, Size

_MASK_BITS = 32


@rule("Slice")
def slice_(node: Operation) -> ShapeInfo:
    """Infer Slice, which has the listed sizes, with its values. A size of -1 takes the rest of its axis."""
    given = node.inputs[0]
    begins, lengths = map(shape_math.vector_values, node.inputs[1:])
    ranks = {len(each) for each in (given.dims, begins, lengths) if each is not None}
    if len(ranks) > 1:
        raise Mismatch(f"cannot slice {given} from {shape_info.text(begins)} with sizes {shape_info.text(lengths)}")
    if not ranks:
        return UNKNOWN
    unknown = (None,) * ranks.pop()
    sizes = []
    for whole, begin, length in zip(given.dims or unknown, begins or unknown, lengths or unknown, strict=True):
        least_begin = begin or 0
        least_end = least_begin + max(length or 0, 0)
        if least_begin < 0 or (whole is not None and least_end > whole):
            raise Mismatch(f"cannot slice {given} from {shape_info.text(begins)} with sizes {shape_info.text(lengths)}")
        sizes.append(shape_math.total(whole, shape_info.product([-1, begin])) if length == -1 else length)
    starts = node.inputs[1].known_values
    if starts is None or len(starts) != len(sizes):
        return ShapeInfo(tuple(sizes))
    index = tuple(slice(start, start + (size or 0)) for start, size in zip(starts, sizes, strict=True))
    return shape_math.rearranged(tuple(sizes), itemgetter(index), given)


class _Entry(NamedTuple):
    """One subscript of a strided slice, such as `2:` in `x[1, 2:, None]`.

    `subscript` is NumPy's, or None if unknown.
    """

    kind: str  # "new", "pick", "range" or "ellipsis"
    subscript: int | slice | None = None


_ALL = _Entry("range", slice(None))
_ELLIPSIS = _Entry("ellipsis")


def _entry(node: Operation, bit: int, begin: int | None, end: int | None, stride: int | None) -> _Entry:
    """Decode one subscript of a StridedSlice from its begin, end and stride, and from its bit of each mask."""

    def is_set(mask: str) -> bool:
        """Return whether this subscript's bit is set in a mask attribute."""
        return bool(node.number(mask) >> bit & 1)

    if is_set("ellipsis_mask"):
        return _ELLIPSIS
    if is_set("new_axis_mask"):
        return _Entry("new")
    if stride == 0:
        raise Mismatch(f"cannot slice {node.inputs[0]} with a stride of 0")
    if is_set("shrink_axis_mask"):
        if stride is not None and stride < 0:
            raise Mismatch(f"cannot pick one index of {node.inputs[0]} with a stride of {stride}")
        return _Entry("pick", begin)
    from_start, to_end = is_set("begin_mask"), is_set("end_mask")
    if stride is None or (begin is None and not from_start) or (end is None and not to_end):
        return _Entry("range")
    return _Entry("range", slice(None if from_start else begin, None if to_end else end, stride))


def _entries(node: Operation, rank: int) -> list[_Entry] | None:
    """Return a StridedSlice's subscripts with the ellipsis expanded, or None if their number is not known."""
    vectors = list(map(shape_math.vector_values, node.inputs[1:4]))
    lengths = {len(each) for each in vectors if each is not None}
    if len(lengths) != 1 or max(lengths) >= _MASK_BITS:
        return None
    unknown = (None,) * lengths.pop()
    bounds = zip(*(each or unknown for each in vectors), strict=True)
    entries = [_entry(node, bit, *each) for bit, each in enumerate(bounds)]
    if _ELLIPSIS not in entries:
        entries.append(_ELLIPSIS)
    if entries.count(_ELLIPSIS) > 1:
        raise Mismatch(f"cannot slice {node.inputs[0]} with more than one ellipsis")
    named = sum(entry.kind in ("pick", "range") for entry in entries)
    if named > rank:
        raise Mismatch(f"cannot slice {named} axes of {node.inputs[0]}")
    at = entries.index(_ELLIPSIS)
    return [*entries[:at], *[_ALL] * (rank - named), *entries[at + 1 :]]


@rule("StridedSlice")
def strided_slice(node: Operation) -> ShapeInfo:
    """Infer StridedSlice, which indexes as NumPy does, with its values."""
    given, begin, end, strides = node.inputs
    if len({each.elements for each in (begin, end, strides)} - {None}) > 1:
        raise Mismatch(f"its begin {begin}, end {end} and strides {strides} must be the same shape")
    dims = shape_math.known_dims(given)
    entries = _entries(node, len(dims))
    if entries is None:
        return UNKNOWN
    wholes = iter(dims)
    sizes: list[Size] = []
    for kind, index in entries:
        if kind == "new":
            sizes.append(1)
            continue
        whole = next(wholes)
        if kind == "range":
            sizes.append(len(range(whole)[index]) if whole is not None and isinstance(index, slice) else None)
        elif whole is not None and isinstance(index, int) and not -whole <= index < whole:
            raise Mismatch(f"index {index} is out of range for {given}")
    indices = tuple(entry.subscript for entry in entries if entry.kind != "new")
    if None in indices:
        return ShapeInfo(tuple(sizes))
    return shape_math.rearranged(tuple(sizes), itemgetter(indices), given)


@rule("StridedSliceGrad", "Empty")
def of_given_shape(node: Operation) -> ShapeInfo:
    """Infer StridedSliceGrad and Empty, whose shape is listed in their first input."""
    return ShapeInfo(shape_math.vector_values(node.inputs[0]))
