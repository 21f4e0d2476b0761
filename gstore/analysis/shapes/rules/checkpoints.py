"""Reading tensors from a checkpoint, and writing them."""

import re
from collections.abc import Iterable

from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, Mismatch, ShapeInfo

# The sizes of the whole, and then for each axis "START,LENGTH", or "-" for all of it.
_SLICE = re.compile(rb"(\d{1,18} )+(-|\d+,\d{1,18})(:(-|\d+,\d{1,18}))*")


def slice_shapes(texts: Iterable[bytes]) -> tuple[Dims, ...] | None:
    """Return the shape of the checkpoint slice that each text names, or None if no text names one.

    >>> slice_shapes([b"10 4 5,3:-", b""])
    ((3, 4), None)
    """
    shapes = tuple(map(_slice_shape, texts))
    return shapes if any(shapes) else None


def _slice_shape(text: bytes) -> Dims:
    """Return the shape of the slice that a text such as "10 4 5,3:-" names, or None if it names none."""
    if not _SLICE.fullmatch(text):
        return None
    *wholes, rest = text.split()
    extents = rest.split(b":")
    if len(extents) != len(wholes):
        return None
    pairs = zip(wholes, extents, strict=True)
    return tuple(int(whole if extent == b"-" else extent.split(b",")[1]) for whole, extent in pairs)


@rule("RestoreV2")
def restore(node: Operation) -> ShapeInfo | list[ShapeInfo]:
    """Infer RestoreV2, whose slices have the shapes that it asks for.

    A whole tensor's shape is only in the checkpoint.
    """
    _, names, parts = node.inputs
    _check_one_for_each(node.output_count, names, parts)
    return UNKNOWN if parts.slices is None else list(map(ShapeInfo, parts.slices))


@rule("Save", "SaveSlices", "SaveV2")
def save(node: Operation) -> list[ShapeInfo]:
    """Check that each tensor to be saved has a name, and a slice if the op takes those. These ops have no outputs."""
    first_tensor = 2 if node.op == "Save" else 3
    _check_one_for_each(len(node.inputs) - first_tensor, *node.inputs[1:first_tensor])
    return []


def _check_one_for_each(count: int, *vectors: ShapeInfo) -> None:
    """Raise Mismatch unless each vector of names or slices has an element for each of `count` tensors."""
    for vector in vectors:
        if vector.elements not in (None, count):
            raise Mismatch(f"its names and slices must have the shape [{count}], one for each tensor, and not {vector}")
