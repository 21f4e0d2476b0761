"""Folding a batch norm into the linear op before it.

With y = linear(x, w) + bias, a batch norm gives y * scale + offset for each channel, where for a fused one
scale = gamma / sqrt(variance + epsilon) and offset = beta - mean * scale. Each output channel depends on its own slice
of w alone, so that is linear(x, w * scale) + (bias * scale + offset).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gstore.analysis.patterns import syntax
from gstore.analysis.patterns.search import RowMatch, matches
from gstore.analysis.shapes.lookup import shapes_of
from gstore.core.inputs import Input, spell
from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.transforms.folding.conditions import controls_for
from gstore.edit.transforms.folding.constants import folded_bodies
from gstore.edit.transforms.folding.kernels import Array
from gstore.edit.transforms.folding.values import KnownValue, KnownValues
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.edit.transforms.rewriting.node_factory import NodeFactory
from gstore.edit.transforms.rewriting.replacing import replace_roots
from gstore.edit.transforms.rewriting.rewrite import TakenMatches, replacement_of
from gstore.edit.transforms.rewriting.unused import needed_by_parts, remove_unused_upstream
from gstore.edit.verbs.declare import verb
from gstore.tf.absent_weights import refuse_absent_weights

_LINEAR = "(linear := (Conv2D | DepthwiseConv2dNative | MatMul | BatchMatMulV2)(x, w))"
_BIASED = f"(biased := (BiasAdd | AddV2 | Add)({_LINEAR}, bias)) | {_LINEAR}"
_FUSED = f"(FusedBatchNorm | FusedBatchNormV2 | FusedBatchNormV3)({_BIASED}, gamma, beta, mean, variance)"
_UNFUSED = f"(AddV2 | Add)(Mul({_BIASED}, scale), offset)"  # as Keras 3 writes it
_FLOATS = (DType.FLOAT, DType.DOUBLE, DType.HALF)


class _Unfoldable(Exception):
    """A batch norm cannot be folded. The message says why."""


class _Channels(NamedTuple):
    """Where the channels are in the linear op's output."""

    size: int
    axis: int  # counted from the end, so it is negative
    rank: int | None

    @property
    def least_rank(self) -> int:
        """The output's rank if that is known, and otherwise the lowest that it can be."""
        return self.rank or 2

    @property
    def data_format(self) -> str:
        """The data format that puts the channels on this axis."""
        return "NHWC" if self.axis == -1 else "NCHW"


class _Folded(NamedTuple):
    """The new weights and bias of a linear op that takes in its batch norm."""

    linear: NodeRow
    weights: KnownValue
    bias: KnownValue
    channels: _Channels


@verb()
def fold_batch_norms(context: EditContext) -> Report:
    """Fold each batch norm with constant statistics into the convolution or matrix product before it."""
    refuse_absent_weights(context.state)
    folded: list[str] = []
    removed: list[str] = []
    kept: dict[str, str] = {}
    with context.trusted_edit():
        for body in folded_bodies(context):
            for pattern in map(syntax.parse, (_FUSED, _UNFUSED)):
                found = matches(context.state, body.name, pattern)
                plans = list(_plans(body, found, kept)) if found else []
                if plans:
                    folded += [match.root.name for match, _ in plans]
                    removed += _replace(body, plans)
    return Report(tuple(removed), (), kept=kept, folded=tuple(folded))


def _plans(context: EditContext, found: list[RowMatch], kept: dict[str, str]) -> Iterator[tuple[RowMatch, _Folded]]:
    """Yield each match that can be folded, with its new weights. Record in `kept` why the others cannot be."""
    values = KnownValues(context)
    needed = needed_by_parts(context)
    taken = TakenMatches()
    for match in found:
        try:
            if taken.overlaps(match):
                continue
            plan = _folded(context, values, match)
            _check_unshared(context, match, needed)
        except _Unfoldable as reason:
            kept[match.root.name] = str(reason)
        else:
            taken.add(match)
            yield match, plan


def _check_unshared(context: EditContext, match: RowMatch, needed: set[str]) -> None:
    """Raise `_Unfoldable` if anything else reads the match's inner nodes, or the batch norm's statistics."""
    inner = [row.name for row in (*match.nodes[1:], *match.identities)]
    # Within the match, each inner node has exactly one consumer.
    if needed.intersection(inner) or len(context.body.fanouts(inner, control=False)) > len(inner):
        raise _Unfoldable("something else reads the values before it")
    root = match.root
    ports = {context.ports.port(root, edge.input) for edge, _ in context.body.fanouts([root.name], control=False)}
    occurrences = context.state.references.occurrences(context.name)
    ports |= {each.port or 0 for each in occurrences if each.name == root.name and each.is_fetched}
    if ports - {0}:
        raise _Unfoldable("its statistics are read")


def _folded(context: EditContext, values: KnownValues, match: RowMatch) -> _Folded:
    """Compute the new weights and bias for a match, or raise `_Unfoldable`."""
    rows = {row.name: row for row in match.nodes}
    linear = rows[match.tensors["linear"].src]
    operands = {}
    for name in match.tensors.keys() - {"linear", "biased", "x"}:
        known = values.of_tensor(match.tensors[name])
        if known is None or known.dtype not in _FLOATS:
            raise _Unfoldable("its weights or statistics are not floating-point constants, as before a freeze")
        operands[name] = known
    arrays = {name: known.array.astype(np.float64) for name, known in operands.items()}
    channels, by_channel = _channels(context, linear, arrays["w"])

    bias = np.zeros(channels.size)
    if "biased" in match.tensors:
        bias = _per_channel(context, rows[match.tensors["biased"].src], arrays["bias"], channels)
    with np.errstate(all="ignore"):
        scale, offset = _scale_and_offset(context, match.root, arrays, channels)
        numpy_type = operands["w"].array.dtype
        new_weights = (arrays["w"] * scale.reshape(by_channel)).astype(numpy_type)
        new_bias = (bias * scale + offset).astype(numpy_type)
    if not (np.isfinite(new_weights).all() and np.isfinite(new_bias).all()):
        raise _Unfoldable("the folded weights would not be finite")
    waits = tuple(wait for name in sorted(operands) for wait in operands[name].waits)
    weights = operands["w"]
    return _Folded(linear, weights._replace(array=new_weights), weights._replace(array=new_bias, waits=waits), channels)


def _channels(context: EditContext, linear: NodeRow, weights: Array) -> tuple[_Channels, tuple[int, ...]]:
    """Return a linear op's channels, and the shape in which a vector of channels lines up with its weights."""
    attrs = context.state.ops.attrs(linear.op, linear.attrs)
    is_convolution = "data_format" in attrs
    if weights.ndim != (4 if is_convolution else 2):
        raise _Unfoldable(f"the weights of its {linear.op} have {weights.ndim} dimensions")
    if is_convolution:
        by_channel = weights.shape[2:] if linear.op == "DepthwiseConv2dNative" else weights.shape[3:]
        axis = -3 if attrs["data_format"].s == b"NCHW" else -1
        return _Channels(math.prod(by_channel), axis, rank=4), by_channel
    is_transposed = attrs["transpose_b" if linear.op == "MatMul" else "adj_y"].b
    count = weights.shape[0 if is_transposed else 1]
    rank = 2 if linear.op == "MatMul" else shapes_of(context.state).of_node(context.name, linear)[0].rank
    by_channel = (count, 1) if is_transposed else (count,)
    return _Channels(count, -1, rank), by_channel


def _scale_and_offset(
    context: EditContext, root: NodeRow, arrays: dict[str, Array], channels: _Channels
) -> tuple[Array, Array]:
    """Return the factor and the offset that a batch norm applies to each channel."""
    if "scale" in arrays:
        scale = _per_channel(context, root, arrays["scale"], channels)
        offset = _per_channel(context, root, arrays["offset"], channels)
        return scale, offset
    attrs = context.state.ops.attrs(root.op, root.attrs)
    if attrs["is_training"].b:
        raise _Unfoldable("it is in training mode")
    gamma, beta, mean, variance = (
        _per_channel(context, root, arrays[name], channels) for name in ("gamma", "beta", "mean", "variance")
    )
    scale = gamma / np.sqrt(variance + attrs["epsilon"].f)
    return scale, beta - mean * scale


def _per_channel(context: EditContext, user: NodeRow, array: Array, channels: _Channels) -> Array:
    """Return an operand of `user` as a vector with a value for each channel, or raise `_Unfoldable`.

    An op with a data format takes such a vector, and any other op broadcasts.
    """
    attrs = context.state.ops.attrs(user.op, user.attrs)
    if "data_format" in attrs:
        is_alike = attrs["data_format"].s.decode() == channels.data_format or channels.rank == 2
        fits = is_alike and array.shape == (channels.size,)
    else:
        varying = {axis: size for axis, size in enumerate(array.shape, -array.ndim) if size != 1}
        fits = array.ndim <= channels.least_rank and varying in ({}, {channels.axis: channels.size})
    if not fits:
        raise _Unfoldable("it does not work on the channels of the op before it")
    return np.broadcast_to(array.reshape(-1), channels.size)


def _replace(context: EditContext, plans: list[tuple[RowMatch, _Folded]]) -> list[str]:
    """Give each linear op its new weights, and turn its batch norm into a BiasAdd. Return the removed nodes."""
    factory = NodeFactory(context, [plan.linear.name for _, plan in plans])
    dependencies = ControlDependencies(context)

    def constant(scope: str, known: KnownValue) -> Input:
        """Make a Const within `scope` that holds the value, and return its output."""
        attrs = known.as_attrs()
        waits = [wait.src for wait in controls_for(dependencies, known)]
        return factory.build(scope, "Const", [], attrs, waits)

    replacements = []
    new_weights = {}
    for match, plan in plans:
        input_waits = dependencies.tensors_to_wait_for([match.tensors["x"]])
        weights = plan.weights._replace(waits=(*plan.weights.waits, *input_waits))
        new_weights[plan.linear.id] = constant(plan.linear.name, weights)
        bias = constant(match.root.name, plan.bias)
        attrs = {"data_format": plan.channels.data_format}
        result = factory.build(match.root.name, "BiasAdd", [match.tensors["linear"], bias], attrs)
        replacements.append(replacement_of(match, [bias.src, result.src], spell(*result)))
    dependencies.add_all()
    factory.add_all()
    builder = context.new_delta()
    fanins = context.body.fanins(new_weights, control=False)
    builder.redirect({edge: new_weights[edge.dst] for edge in fanins if edge.pos == 1})
    builder.apply()
    removed = replace_roots(context, replacements)
    return removed + remove_unused_upstream(
        context, {read.src for match, _ in plans for read in match.tensors.values()}
    )
