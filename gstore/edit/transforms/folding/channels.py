"""Where the channels are in the weights and the result of a convolution or matrix product."""

import math
from typing import NamedTuple

from gstore.analysis.patterns.search import RowMatch
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.folding.kernels import Array
from gstore.edit.transforms.folding.values import KnownValues

_NOT_KEPT_APART = "its channels may not be those of the convolution before it"


class Unfoldable(Exception):
    """A batch norm cannot be folded. The message says why."""


class Channels(NamedTuple):
    """Where the channels are in a tensor: on its last axis, or on the one after the batch."""

    size: int
    is_first: bool
    rank: int | None  # known if the channels are first

    @property
    def least_rank(self) -> int:
        """The tensor's rank if that is known, and otherwise the lowest that it can be."""
        return self.rank or 2

    @property
    def axis(self) -> int:
        """The channels' axis, counted from the end, so that it is negative."""
        return 1 - self.least_rank if self.is_first else -1


def channels_of(
    context: EditContext, values: KnownValues, match: RowMatch, weights: Array
) -> tuple[Channels, tuple[int, ...]]:
    """Return the channels of a match's `result`, and the shape in which a vector of them lines up with the weights."""
    rows = {row.name: row for row in match.nodes}
    channels, by_channel = _of_linear_op(context, values, rows[match.tensors["linear"].src], weights)
    if "squeezed" in match.tensors:
        channels = _after_squeeze(context, rows[match.tensors["squeezed"].src], channels)
    if "block" in match.tensors:
        _check_batch_to_space(values, match, channels)
    return channels, by_channel


def _of_linear_op(
    context: EditContext, values: KnownValues, linear: NodeRow, weights: Array
) -> tuple[Channels, tuple[int, ...]]:
    """Return a linear op's channels, and the shape in which a vector of them lines up with its weights."""
    attrs = context.state.ops.attrs(linear.op, linear.attrs)
    is_convolution = "data_format" in attrs
    convolution_rank = 5 if linear.op.startswith("Conv3D") else 4
    if weights.ndim != (convolution_rank if is_convolution else 2):
        raise Unfoldable(f"the weights of its {linear.op} have {weights.ndim} dimensions")
    if is_convolution:
        if linear.op == "DepthwiseConv2dNative":
            by_channel = weights.shape[-2:]
        elif "BackpropInput" in linear.op:  # a transposed convolution
            by_channel = (weights.shape[-2], 1)
        else:
            by_channel = weights.shape[-1:]
        is_first = attrs["data_format"].s.startswith(b"NC")
        return Channels(math.prod(by_channel), is_first, convolution_rank), by_channel
    is_transposed = attrs["transpose_b" if linear.op == "MatMul" else "adj_y"].b
    count = weights.shape[0 if is_transposed else 1]
    rank = 2 if linear.op == "MatMul" else values.rank_of(linear.name)
    by_channel = (count, 1) if is_transposed else (count,)
    return Channels(count, is_first=False, rank=rank), by_channel


def _after_squeeze(context: EditContext, squeeze: NodeRow, channels: Channels) -> Channels:
    """Return the channels of a Squeeze's output. Raise `Unfoldable` unless it removes only spatial axes."""
    rank = channels.rank
    listed = context.state.ops.attrs(squeeze.op, squeeze.attrs)["squeeze_dims"].list.i
    if rank is None or not listed:
        raise Unfoldable(_NOT_KEPT_APART)
    removed = {axis % rank for axis in listed}
    if removed & {0, channels.axis % rank}:
        raise Unfoldable(_NOT_KEPT_APART)
    return channels._replace(rank=rank - len(removed))


def _check_batch_to_space(values: KnownValues, match: RowMatch, channels: Channels) -> None:
    """Raise `Unfoldable` unless the match's BatchToSpaceND leaves the channels' axis as it is."""
    block = values.of_tensor(match.tensors["block"])
    if block is None or channels.rank is None or block.array.ndim != 1:
        raise Unfoldable(_NOT_KEPT_APART)
    index = channels.axis % channels.rank - 1  # the block and the crops start after the batch
    if index >= len(block.array):
        return
    crops = values.of_tensor(match.tensors["crops"])
    is_uncropped = crops is not None and crops.array.shape == (len(block.array), 2) and not crops.array[index].any()
    if block.array[index] != 1 or not is_uncropped:
        raise Unfoldable(_NOT_KEPT_APART)
