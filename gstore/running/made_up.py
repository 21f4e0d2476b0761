"""Making up valid inputs from a seed: ids within their table, words that the model knows, and sizes filled in."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.checks.servable import initializers_of
from gstore.analysis.flat.layers import infer_flat_shapes
from gstore.analysis.flat.state import FlatState
from gstore.analysis.patterns.search import bodies_under
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes import shape_info
from gstore.core import attr_sets, elements, limits, tensor
from gstore.core.errors import Advice, FormatError
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.core.values import DType, Shape
from gstore.running.interface import Port
from gstore.running.program import part
from gstore.running.trust import URL_MARK
from gstore.tf import assets
from gstore.tf.ops import families
from gstore.tf.state import State


class Sizes(NamedTuple):
    """What stands for the sizes that a model leaves open."""

    batch: int
    side: int  # of an image, which is any tensor of rank 4
    length: int  # any other size


# A model may take fewer sizes than its signature says, so these are tried in turn.
SIZES = (Sizes(2, 224, 8), Sizes(1, 32, 32), Sizes(1, 1, 1))
GIVE_INPUTS = Advice("pass inputs of your own as feeds=", "give inputs of your own with --inputs")

_MOST_WORDS = 1000
_ASSET_BYTES_READ = 2**16
_KEEPS_IDS = frozenset(
    {
        *("AddV2", "Cast", "ConcatV2", "ExpandDims", "Identity", "Maximum", "Minimum", "Pack", "Reshape", "Select"),
        *("SelectV2", "Slice", "Split", "SplitV", "Squeeze", "StridedSlice", "Transpose", "Unique", "Unpack"),
    }
)
_PARSES_EXAMPLES = frozenset({"ParseExample", "ParseExampleV2", "ParseSingleExample"})


class Need(NamedTuple):
    """What the values of an input have to be like."""

    dtype: DType
    shape: Shape
    id_count: int | None = None  # if they are ids, the size of their smallest table
    words: tuple[bytes, ...] = ()  # if they are text, what to choose from

    def joined(self, other: "Need") -> "Need":
        """Return what suits the inputs of two models. Where nothing does, it is what suits the first."""
        shape = self.shape
        with suppress(shape_info.Mismatch):
            shape = Shape(shape_info.merged(self.shape.dims, other.shape.dims))
        id_count = min(filter(None, (self.id_count, other.id_count)), default=None)
        takes_whole_numbers = self.dtype.is_floating and not other.dtype.is_floating and other.dtype != DType.STRING
        return Need(other.dtype if takes_whole_numbers else self.dtype, shape, id_count, self.words or other.words)


def need_of(flat: FlatState, key: str, port: Port) -> Need:
    """Return what an input has to be like. Raise FormatError if it is of a kind that cannot be made up."""
    if port.is_component or port.dtype not in elements.LAYOUTS:
        raise FormatError.of("bad_input", f"no value can be made up for the input {key!r}", advice=GIVE_INPUTS)
    if port.dtype == DType.STRING:
        parses_examples = _carriers(flat, port.tensor, ending_in=_PARSES_EXAMPLES)
        return Need(port.dtype, port.shape, words=(b"",) if parses_examples else _words(flat.stored))
    sizes = [_table_size(flat, node) for node in _carriers(flat, port.tensor, ending_in=families.GATHER | {"OneHot"})]
    id_count = min((size or 2 for size in sizes), default=None)
    return Need(port.dtype, port.shape, id_count)


def _carriers(flat: FlatState, fed: Input, ending_in: frozenset[str]) -> list[int]:
    """Return the nodes of some ops that are given an input's values, apart from gathers that pick among them."""
    columns = flat.body(MAIN).columns()
    edges = columns.edges
    starts = list(columns.positions([fed.src]).values())
    passes_on = columns.is_op(_KEEPS_IDS)
    passes_on[starts] = True
    is_table = columns.is_op(families.GATHER)[edges.dst] & (edges.pos != 1)
    followed = passes_on[edges.src] & ~edges.is_control & ~is_table
    is_reached = reached_mask(columns, starts, upstream=False, followed=followed)
    nodes: list[int] = np.flatnonzero(is_reached & columns.is_op(ending_in)).tolist()
    return nodes


def _table_size(flat: FlatState, node: int) -> int | None:
    """Return how many ids a gather or a OneHot takes, or None if that is not known."""
    shapes = infer_flat_shapes(flat)
    kind, infos = shapes.plan.kinds[node], shapes.inputs(node)
    if not kind.takes(infos):
        return None
    if kind.op == "OneHot":
        return infos[1].scalar
    dims = infos[0].element if kind.op == "ResourceGather" else infos[0].dims
    axis = infos[2].scalar if kind.op == "GatherV2" else 0
    return dims[axis] if dims and axis is not None and -len(dims) <= axis < len(dims) else None


def _words(state: State) -> tuple[bytes, ...]:
    """Return words that the model's tables know. Any others would all give the same result."""
    found = dict.fromkeys(word for word in _vocabulary(state) if word and URL_MARK not in word)
    return tuple(found)[:_MOST_WORDS] or (b"0", b"1", b"2")  # which also suit a model that parses numbers


def _vocabulary(state: State) -> Iterator[bytes]:
    """Yield the first lines of each asset, and the lists of strings that the init op reads."""
    for asset in assets.listed(state):
        if digest := assets.digest_of(state, asset):
            yield from next(iter(state.reader.chunks(digest)), b"")[:_ASSET_BYTES_READ].splitlines()[:_MOST_WORDS]
    setup = part(state, [Input(name, 0) for name in initializers_of(state)])
    for body in bodies_under(setup, MAIN):
        columns = setup.body(body).columns()
        for row in columns.rows(np.flatnonzero(columns.is_op({"Const"}))):
            value = attr_sets.values_of(row.attrs).get("value", b"")
            stub = attr_sets.peek(value).tensor
            if stub.dtype == DType.STRING and stub.tensor_shape.dim:
                held = attr_sets.read(value, setup.reader.blob).tensor
                yield from tensor.leading_values(held, _MOST_WORDS).flat


def made_up(needs: dict[str, Need], sizes: Sizes, seed: int) -> dict[str, NDArray[Any]]:
    """Return random values for some inputs, by key."""
    chance = np.random.default_rng(seed)
    return {key: _values(need, _filled(key, need.shape, sizes), chance) for key, need in needs.items()}


def _filled(key: str, shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    """Return a shape with its open sizes filled in. A tensor of unknown rank becomes a scalar."""
    dims = shape.dims or ()
    inner = sizes.side if len(dims) == 4 else sizes.length
    filled = tuple((inner if axis else sizes.batch) if size is None else size for axis, size in enumerate(dims))
    if (shape_info.product(filled) or 0) > limits.MADE_UP_VALUES:
        problem = f"the input {key!r} would take more than {limits.MADE_UP_VALUES:,} made-up values"
        raise limits.exceeded(problem, advice=GIVE_INPUTS)
    return filled


def _values(need: Need, dims: tuple[int, ...], chance: np.random.Generator) -> NDArray[Any]:
    """Return random values. Floats are from 0 to 1, and integers that are neither ids nor bytes are 0 or 1."""
    if need.dtype == DType.STRING:
        return np.array(np.array(need.words, object)[chance.integers(len(need.words), size=dims)], object)
    dtype = elements.numpy_type(need.dtype)
    if need.dtype == DType.BOOL and not dims:
        return np.array(False)  # most likely it turns training on
    if need.id_count is None and (need.dtype.is_floating or dtype.kind == "c"):
        return np.asarray(chance.random(dims, np.float32), dtype)
    count = need.id_count or (256 if need.dtype == DType.UINT8 else 2)
    most = np.iinfo(dtype).max + 1 if dtype.kind in "iu" else count
    return np.asarray(chance.integers(min(count, most), size=dims)).astype(dtype)
