"""Working out the slowest answers about a body ahead of time, so that its first snapshot can store them."""

from contextlib import suppress

from gstore.analysis.frames import assign_frames
from gstore.analysis.order import topological_order
from gstore.analysis.summary import fed_nodes
from gstore.core.columns import Columns
from gstore.core.errors import FrameError, SortError


def precompute(columns: Columns) -> None:
    """Put the topological order, the frames and the nodes that the inputs reach into the columns' memo."""
    fed_nodes(columns)
    with suppress(SortError):
        topological_order(columns)
    with suppress(FrameError):
        assign_frames(columns)
