"""Shape annotations: the attributes in which TensorFlow records inferred shapes. It refuses or misreads stale ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gstore import proto
from gstore.core.delta import BodyDelta

if TYPE_CHECKING:
    from gstore.core.columns import Columns

OUTPUT_SHAPES = "_output_shapes"  # on a node, or on a function's argument
BRANCH_SHAPES = "output_shapes"  # on an If, a Case or a While
INPUT_SHAPES = "_input_shapes"  # on a function
_END_OF_BOTH_KEYS = BRANCH_SHAPES.encode()


def argument_shapes(header: proto.FunctionDef, index: int) -> list[proto.TensorShapeProto]:
    """Return each message in a function's header that records an argument's shape. Changing one changes the header."""
    shapes = []
    if index in header.arg_attr and OUTPUT_SHAPES in header.arg_attr[index].attr:
        shapes += header.arg_attr[index].attr[OUTPUT_SHAPES].list.shape[:1]
    if INPUT_SHAPES in header.attr:
        shapes += header.attr[INPUT_SHAPES].list.shape[index : index + 1]
    return shapes


def element_shapes(argument: proto.OpDef.ArgDef) -> list[proto.TensorShapeProto]:
    """Return the message that records the shape of what a handle argument holds, as a list of one or none.

    Changing the message changes the argument.
    """
    return [argument.handle_data[0].shape] if len(argument.handle_data) == 1 else []


def has_annotation(attrs: bytes) -> bool:
    """Return whether an attribute set may have a shape annotation, by a quick search of its bytes that misses none."""
    return _END_OF_BOTH_KEYS in attrs


def has_annotations(columns: Columns) -> bool:
    """Return whether any node of a body has a shape annotation."""
    return any(map(has_annotation, columns.attrs.in_use()))


def adds_annotations(changes: BodyDelta) -> bool:
    """Return whether the changes give a shape annotation to a node that had none."""
    for old, new in changes.nodes.values():
        if new is None or (old and old.attrs == new.attrs):
            continue
        if has_annotation(new.attrs) and not (old and has_annotation(old.attrs)):
            return True
    return False
