"""Refusing a tensor that cannot be an input or an output of a graph."""

from collections.abc import Mapping

from gstore.analysis.frames import frames
from gstore.core.columns import Columns
from gstore.core.errors import Advice, FrameError
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.tf.ops import families


def check_can_be_served(context: EditContext, tensor: str, dtype: DType | None) -> None:
    """Refuse a tensor whose type is unknown, or is one that no client can feed or fetch."""
    if dtype is None:
        advice = Advice("open the store with the op's definition in ops=", "give the op's definition with --ops")
        raise context.refusal(f"a signature needs the type of {tensor!r}, which is not known", advice=advice)
    if dtype.base in (DType.RESOURCE, DType.VARIANT):
        raise context.refusal(f"{tensor!r} is a {dtype.base}, which no client can feed or fetch")


def check_outside_loops(context: EditContext, columns: Columns, positions: Mapping[str, int]) -> None:
    """Refuse an endpoint inside a loop. TensorFlow would import such a graph, and fail only when it runs."""
    if not columns.is_op(families.ENTER).any():
        return
    try:
        found = frames(columns)
    except FrameError:  # the loops are broken already, so the frames are unknown and nothing can get worse
        return
    for name, at in positions.items():
        frame = found.get(name)
        if frame and columns.ops[at] in families.EXIT:
            frame = frame.parent
        if frame and frame.name:
            advice = Advice("cut before its Enters or after its Exits")
            raise context.refusal(f"{name!r} is inside the loop {frame.name!r}", name, advice=advice)
