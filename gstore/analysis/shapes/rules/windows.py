"""What convolutions and pooling share: the layout of an image, and a window that slides over it."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from gstore.analysis.shapes.demands import Sizes, of_rank
from gstore.analysis.shapes.operation import Operation, Unknowable
from gstore.analysis.shapes.shape_info import Mismatch, ShapeInfo, Size, text

T = TypeVar("T")

_CHANNELS_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")
_CHANNELS_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


def has_channels_first(node: Operation) -> bool:
    data_format = node.text("data_format") if "data_format" in node.attrs else "NHWC"
    if data_format not in _CHANNELS_LAST + _CHANNELS_FIRST:
        raise Unknowable("data_format")
    return data_format in _CHANNELS_FIRST


class Image(NamedTuple):
    batch: Size
    extents: Sizes
    channels: Size


class ImageLayout(NamedTuple):
    """The order of the axes of a node's images."""

    rank: int
    channels_first: bool

    @classmethod
    def of(cls, node: Operation) -> "ImageLayout":
        return cls(5 if "3D" in node.op else 4, has_channels_first(node))

    def spatial(self, by_axis: Sequence[T]) -> tuple[T, ...]:
        if len(by_axis) != self.rank:
            raise Unknowable("an attribute's length")
        return tuple(by_axis[2:] if self.channels_first else by_axis[1:-1])

    def channel(self, by_axis: Sequence[T]) -> T:
        return by_axis[1 if self.channels_first else -1]

    def image(self, fact: ShapeInfo) -> Image:
        dims = of_rank(fact, self.rank)
        return Image(dims[0], self.spatial(dims), self.channel(dims))

    def fact(self, image: Image) -> ShapeInfo:
        if self.channels_first:
            return ShapeInfo((image.batch, image.channels, *image.extents))
        return ShapeInfo((image.batch, *image.extents, image.channels))


def slid(node: Operation, layout: ImageLayout, window: Sizes, strides: Sizes, dilations: Sequence[int] = ()) -> Sizes:
    """How many places a window has along each spatial axis of the node's first input."""
    extents = layout.image(node.inputs[0]).extents
    rates = layout.spatial(dilations or [1] * layout.rank)
    if any(number is not None and number < 1 for number in (*window, *strides, *rates)):
        raise Unknowable("window")
    if node.text("padding") == "SAME":
        return tuple(map(_places_when_padded, extents, strides))

    places: list[Size] = []
    for extent, size, stride, rate, padding in zip(
        extents, window, strides, rates, _padding(node, layout), strict=True
    ):
        if extent is None or size is None or stride is None:
            places.append(None)
            continue
        reach = (size - 1) * rate + 1
        room = extent + padding - reach + stride
        if room <= -stride:  # a kernel rounds towards zero, and so gives an empty result for a smaller lack
            raise Mismatch(f"a window of {text(window)} does not fit in {node.inputs[0]}")
        places.append(max(room, 0) // stride)
    return tuple(places)


def _places_when_padded(extent: Size, stride: Size) -> Size:
    return None if extent is None or stride is None else (extent + stride - 1) // stride


def _padding(node: Operation, layout: ImageLayout) -> tuple[int, ...]:
    """What is added to each spatial axis, on both sides together."""
    if node.text("padding") == "VALID":
        return layout.spatial([0] * layout.rank)
    amounts = node.numbers("explicit_paddings")
    if node.text("padding") != "EXPLICIT":
        raise Unknowable("padding")
    return layout.spatial([before + after for before, after in zip(amounts[::2], amounts[1::2], strict=False)])
