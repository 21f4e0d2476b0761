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
from gstore.edit.transforms.folding.conditions import wait_for
from gstore.edit.transforms.folding.constants import folded_bodies
from gstore.edit.transforms.folding.kernels import Array
from gstore.edit.transforms.folding.values import Known, Values
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.rewriting.control_dependencies import Anchors
from gstore.edit.transforms.rewriting.making import Maker
from gstore.edit.transforms.rewriting.rewrite import TakenMatches, replacement_of
from gstore.edit.transforms.rewriting.taking_over import take_over
from gstore.edit.transforms.rewriting.unused import needed_by_parts, remove_unused_above
from gstore.edit.verbs.declare import verb
from gstore.tf.absent_weights import refuse_absent_weights

_LINEAR = "(linear := (Conv2D | DepthwiseConv2dNative | MatMul | BatchMatMulV2)(x, w))"
_BIASED = f"(biased := (BiasAdd | AddV2 | Add)({_LINEAR}, bias)) | {_LINEAR}"
_FUSED = f"(FusedBatchNorm | FusedBatchNormV2 | FusedBatchNormV3)({_BIASED}, gamma, beta, mean, variance)"
_SPELLED_OUT = f"(AddV2 | Add)(Mul({_BIASED}, scale), offset)"  # as Keras 3 writes it
_FLOATS = (DType.FLOAT, DType.DOUBLE, DType.HALF)


class _Unfoldable(Exception):
    """Its text says why."""


class _Channels(NamedTuple):
    """Where the channels are in the linear op's output."""

    size: int
    axis: int  # from the end
    rank: int | None

    @property
    def least_rank(self) -> int:
        return self.rank or 2

    @property
    def data_format(self) -> str:
        return "NHWC" if self.axis == -1 else "NCHW"


class _Folded(NamedTuple):
    linear: NodeRow
    weights: Known
    bias: Known
    channels: _Channels


@verb()
def fold_batch_norms(context: EditContext) -> Report:
    refuse_absent_weights(context.state)
    folded: list[str] = []
    removed: list[str] = []
    kept: dict[str, str] = {}
    with context.trusted_edit():
        for body in folded_bodies(context):
            for pattern in map(syntax.parse, (_FUSED, _SPELLED_OUT)):
                found = matches(context.state, body.name, pattern)
                plans = list(_plans(body, found, kept)) if found else []
                if plans:
                    folded += [match.root.name for match, _ in plans]
                    removed += _replace(body, plans)
    return Report(tuple(removed), (), kept=kept, folded=tuple(folded))


def _plans(context: EditContext, found: list[RowMatch], kept: dict[str, str]) -> Iterator[tuple[RowMatch, _Folded]]:
    values = Values(context)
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
    inner = [row.name for row in (*match.nodes[1:], *match.passed)]
    if needed.intersection(inner) or len(context.body.fanouts(inner, control=False)) > len(inner):
        raise _Unfoldable("something else reads the values before it")
    root = match.root
    ports = {context.ports.port(root, edge.input) for edge, _ in context.body.fanouts([root.name], control=False)}
    ports |= {
        each.port or 0
        for each in context.state.references.occurrences(context.name)
        if each.name == root.name and each.is_fetched
    }
    if ports - {0}:
        raise _Unfoldable("its statistics are read")


def _folded(context: EditContext, values: Values, match: RowMatch) -> _Folded:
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
    """Also gives the shape in which a vector of channels lines up with the weights."""
    attrs = context.state.ops.attrs(linear.op, linear.attrs)
    is_convolution = "data_format" in attrs
    if weights.ndim != (4 if is_convolution else 2):
        raise _Unfoldable(f"the weights of its {linear.op} have {weights.ndim} dimensions")
    if is_convolution:
        by_channel = weights.shape[2:] if linear.op == "DepthwiseConv2dNative" else weights.shape[3:]
        return _Channels(math.prod(by_channel), -3 if attrs["data_format"].s == b"NCHW" else -1, 4), by_channel
    is_transposed = attrs["transpose_b" if linear.op == "MatMul" else "adj_y"].b
    count = weights.shape[0 if is_transposed else 1]
    rank = 2 if linear.op == "MatMul" else shapes_of(context.state).of_node(context.name, linear)[0].rank
    return _Channels(count, -1, rank), (count, 1) if is_transposed else (count,)


def _scale_and_offset(
    context: EditContext, root: NodeRow, arrays: dict[str, Array], channels: _Channels
) -> tuple[Array, Array]:
    if "scale" in arrays:
        return _per_channel(context, root, arrays["scale"], channels), _per_channel(
            context, root, arrays["offset"], channels
        )
    attrs = context.state.ops.attrs(root.op, root.attrs)
    if attrs["is_training"].b:
        raise _Unfoldable("it is in training mode")
    gamma, beta, mean, variance = (
        _per_channel(context, root, arrays[name], channels) for name in ("gamma", "beta", "mean", "variance")
    )
    scale = gamma / np.sqrt(variance + attrs["epsilon"].f)
    return scale, beta - mean * scale


def _per_channel(context: EditContext, user: NodeRow, array: Array, channels: _Channels) -> Array:
    """An operand of `user` as a vector. An op with a data format takes one, and any other broadcasts."""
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
    """The linear op gets new weights, and the batch norm becomes a BiasAdd. Returns the nodes that went."""
    maker = Maker(context, [plan.linear.name for _, plan in plans])
    anchors = Anchors(context)

    def constant(scope: str, known: Known) -> Input:
        return maker.build(scope, "Const", [], known.as_attrs(), [wait.src for wait in wait_for(anchors, known)])

    replacements = []
    new_weights = {}
    for match, plan in plans:
        weights = plan.weights._replace(waits=(*plan.weights.waits, *anchors.needed([match.tensors["x"]])))
        new_weights[plan.linear.id] = constant(plan.linear.name, weights)
        bias = constant(match.root.name, plan.bias)
        attrs = {"data_format": plan.channels.data_format}
        result = maker.build(match.root.name, "BiasAdd", [match.tensors["linear"], bias], attrs)
        replacements.append(replacement_of(match, [bias.src, result.src], spell(*result)))
    anchors.add_all()
    maker.add_all()
    builder = context.new_delta()
    builder.redirect(
        {edge: new_weights[edge.dst] for edge in context.body.fanins(new_weights, control=False) if edge.pos == 1}
    )
    builder.apply()
    removed = take_over(context, replacements)
    return removed + remove_unused_above(context, {read.src for match, _ in plans for read in match.tensors.values()})
