"""What convolutions and pooling share: the layout of an image, and a window that slides over it."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from gstore.analysis.shapes.constraints import Sizes, of_rank
from gstore.analysis.shapes.operation import Operation, Unknowable
from gstore.analysis.shapes.shape_info import Mismatch, ShapeInfo, Size, text

T = TypeVar("T")

_CHANNELS_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")
_CHANNELS_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


def has_channels_first(node: Operation) -> bool:
    """Return whether the node's data format puts the channels before the spatial axes.

    Raise Unknowable for an odd one.
    """
    data_format = node.text("data_format") if "data_format" in node.attrs else "NHWC"
    if data_format not in _CHANNELS_LAST + _CHANNELS_FIRST:
        raise Unknowable("data_format")
    return data_format in _CHANNELS_FIRST


class Image(NamedTuple):
    """The sizes of a batch of images, whatever the order of its axes. `extents` are the spatial sizes."""

    batch: Size
    extents: Sizes
    channels: Size


class ImageLayout(NamedTuple):
    """The order of the axes of a node's images."""

    rank: int
    channels_first: bool

    @classmethod
    def of(cls, node: Operation) -> "ImageLayout":
        """Return a node's layout, from its data format and whether its op is a 3D one."""
        return cls(5 if "3D" in node.op else 4, has_channels_first(node))

    def spatial(self, by_axis: Sequence[T]) -> tuple[T, ...]:
        """Pick the spatial entries from a list with one for each axis. Raise Mismatch if it has another length."""
        if len(by_axis) != self.rank:
            raise Mismatch(f"the list {list(by_axis)} must have an entry for each of {self.rank} axes")
        return tuple(by_axis[2:] if self.channels_first else by_axis[1:-1])

    def channel(self, by_axis: Sequence[T]) -> T:
        """Pick the channel entry from a list with one for each axis."""
        return by_axis[1 if self.channels_first else -1]

    def image(self, info: ShapeInfo) -> Image:
        """Split a tensor's shape into batch, extents and channels. Raise Mismatch if it has another rank."""
        dims = of_rank(info, self.rank)
        return Image(dims[0], self.spatial(dims), self.channel(dims))

    def info(self, image: Image) -> ShapeInfo:
        """Put an image's sizes in this layout's order, as a ShapeInfo."""
        if self.channels_first:
            return ShapeInfo((image.batch, image.channels, *image.extents))
        return ShapeInfo((image.batch, *image.extents, image.channels))


def output_extents(
    node: Operation, layout: ImageLayout, window: Sizes, strides: Sizes, dilations: Sequence[int] = ()
) -> Sizes:
    """Return how many positions a sliding window has along each spatial axis of the node's first input."""
    extents = layout.image(node.inputs[0]).extents
    rates = layout.spatial(dilations or [1] * layout.rank)
    if any(number is not None and number < 1 for number in (*strides, *rates)):
        raise Mismatch(f"the strides {list(strides)} and the dilations {list(rates)} must be positive")
    _check_explicit_paddings(node, layout)
    if any(size is not None and size < 1 for size in window):
        raise Unknowable("window")
    if node.text("padding") == "SAME":
        return tuple(map(_same_padding_size, extents, strides))

    sizes: list[Size] = []
    paddings = _padding(node, layout)
    for extent, size, stride, rate, padding in zip(extents, window, strides, rates, paddings, strict=True):
        if extent is None or size is None or stride is None:
            sizes.append(None)
            continue
        dilated_size = (size - 1) * rate + 1
        room = extent + padding - dilated_size + stride
        # TensorFlow's kernels round towards zero, so a window that is only a little too large gives an empty result.
        if room <= -stride:
            raise Mismatch(f"a window of {text(window)} does not fit in {node.inputs[0]}")
        sizes.append(max(room, 0) // stride)
    return tuple(sizes)


def _check_explicit_paddings(node: Operation, layout: ImageLayout) -> None:
    """Raise Mismatch unless `explicit_paddings` pads just the spatial axes, or is empty for another kind of padding."""
    amounts = list(node.attrs["explicit_paddings"].list.i) if "explicit_paddings" in node.attrs else []
    if node.text("padding") != "EXPLICIT":
        if amounts:
            raise Mismatch("explicit_paddings must be empty unless the padding is EXPLICIT")
        return
    if len(amounts) != 2 * layout.rank or min(amounts) < 0:
        raise Mismatch(f"explicit_paddings must be {2 * layout.rank} amounts of 0 or more, and is {amounts}")
    by_axis = [before + after for before, after in zip(amounts[::2], amounts[1::2], strict=True)]
    if by_axis[0] or layout.channel(by_axis):
        raise Mismatch(f"explicit_paddings may not pad the batch or the channels, and is {amounts}")


def _same_padding_size(extent: Size, stride: Size) -> Size:
    """Return the output size under SAME padding: the input size divided by the stride, rounded up."""
    return None if extent is None or stride is None else (extent + stride - 1) // stride


def _padding(node: Operation, layout: ImageLayout) -> tuple[int, ...]:
    """Return the VALID or EXPLICIT padding of each spatial axis, on both sides together."""
    if node.text("padding") == "VALID":
        return layout.spatial([0] * layout.rank)
    amounts = node.numbers("explicit_paddings")
    if node.text("padding") != "EXPLICIT":
        raise Unknowable("padding")
    return layout.spatial([before + after for before, after in zip(amounts[::2], amounts[1::2], strict=False)])
