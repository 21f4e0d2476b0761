"""Folding a batch norm into the linear op before it.

With y = linear(x, w) + bias, a batch norm gives y * scale + offset for each channel, where for a fused one
scale = gamma / sqrt(variance + epsilon) and offset = beta - mean * scale. Each output channel depends on its own slice
of w alone, so that is linear(x, w * scale) + (bias * scale + offset).
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gstore.analysis.patterns import syntax
from gstore.analysis.patterns.search import RowMatch, matches
from gstore.core.inputs import Input, spell
from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.transforms.folding.channels import Channels, Unfoldable, channels_of
from gstore.edit.transforms.folding.constants import folded_bodies
from gstore.edit.transforms.folding.kernels import Array
from gstore.edit.transforms.folding.values import KnownValue, KnownValues, controls_for
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.edit.transforms.rewriting.node_factory import NodeFactory, usual_name
from gstore.edit.transforms.rewriting.replacing import replace_roots
from gstore.edit.transforms.rewriting.rewrite import TakenMatches, replacement_of
from gstore.edit.transforms.rewriting.unused import needed_by_parts, remove_unused_upstream
from gstore.edit.verbs.declare import verb

_FORWARD_OPS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2")
_TRANSPOSED_OPS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_LINEAR_OPS = _FORWARD_OPS + _TRANSPOSED_OPS
_FORWARD = f"({' | '.join(_FORWARD_OPS)})(x, w)"
_TRANSPOSED = f"({' | '.join(_TRANSPOSED_OPS)})(_, w, x)"
_LINEAR = f"(linear := {_FORWARD} | {_TRANSPOSED})"
_SQUEEZED = f"(squeezed := Squeeze({_LINEAR})) | {_LINEAR}"  # as a convolution in one dimension ends
_RESULT = f"(result := BatchToSpaceND({_SQUEEZED}, block, crops) | {_SQUEEZED})"  # as a dilated one ends
_BIASED = f"(biased := (BiasAdd | AddV2 | Add)({_RESULT}, bias)) | {_RESULT}"
_FUSED_OPS = "(FusedBatchNorm | FusedBatchNormV2 | FusedBatchNormV3)"
_FUSED = f"{_FUSED_OPS}({_BIASED}, gamma, beta, mean, variance)"
_UNFUSED = f"(AddV2 | Add)(Mul({_BIASED}, scale), offset)"  # as Keras 3 writes it
_ANY_NORM = f"{_FUSED_OPS}(*_) | (AddV2 | Add)(Mul(left, right), offset)"
_OPERANDS = frozenset({"w", "bias", "gamma", "beta", "mean", "variance", "scale", "offset"})
_FLOATS = (DType.FLOAT, DType.DOUBLE, DType.HALF)
_parsed = cache(syntax.parse)


class _Folded(NamedTuple):
    """The new weights and bias of a linear op that takes in its batch norm."""

    linear: NodeRow
    weights: KnownValue
    bias: KnownValue
    channels: Channels


@verb()
def fold_batch_norms(context: EditContext) -> Report:
    """Fold each batch norm with constant statistics into the convolution or matrix product before it."""
    folded: list[str] = []
    removed: list[str] = []
    kept: dict[str, str] = {}
    with context.trusted_edit():
        for body in folded_bodies(context):
            has_linear_op = body.body.columns().is_op(_LINEAR_OPS).any()
            for pattern in map(_parsed, (_FUSED, _UNFUSED) if has_linear_op else ()):
                found = matches(context.state, body.name, pattern)
                plans = list(_plans(body, found, kept)) if found else []
                if plans:
                    folded += [match.root.name for match, _ in plans]
                    removed += _replace(body, plans)
            for name in _remaining_norms(body):
                kept.setdefault(name, "it does not directly follow a convolution or matrix product")
    return Report(tuple(removed), (), kept=kept, folded=tuple(folded))


def _remaining_norms(context: EditContext) -> Iterator[str]:
    """Yield the body's fused batch norms, and the sums that scale and shift a tensor by constant arrays."""
    found = matches(context.state, context.name, _parsed(_ANY_NORM))
    if not found:
        return
    values = KnownValues(context)

    def is_constant_array(read: Input) -> bool:
        """Return whether a tensor is a constant of several floats."""
        known = values.of_tensor(read)
        return known is not None and known.dtype in _FLOATS and known.array.size > 1

    for match in found:
        reads = match.tensors
        is_fused = "offset" not in reads
        if is_fused or (
            is_constant_array(reads["offset"]) and is_constant_array(reads["left"]) != is_constant_array(reads["right"])
        ):
            yield match.root.name


def _plans(context: EditContext, found: list[RowMatch], kept: dict[str, str]) -> Iterator[tuple[RowMatch, _Folded]]:
    """Yield each match that can be folded, with its new weights. Record in `kept` why the others cannot be."""
    values = KnownValues(context)
    needed = needed_by_parts(context)
    reads = _reads_by_source(context, found)
    taken = TakenMatches()
    for match in found:
        try:
            if taken.overlaps(match):
                continue
            plan = _folded(context, values, match)
            _check_unshared(context, match, needed, reads)
        except Unfoldable as reason:
            kept[match.root.name] = str(reason)
        else:
            taken.add(match)
            yield match, plan


def _reads_by_source(context: EditContext, found: list[RowMatch]) -> dict[str, list[Input]]:
    """Return the regular inputs that read each node of the matches."""
    reads: dict[str, list[Input]] = {row.name: [] for match in found for row in (*match.nodes, *match.identities)}
    for edge, _ in context.body.fanouts(reads, control=False):
        reads[edge.src].append(edge.input)
    return reads


def _check_unshared(context: EditContext, match: RowMatch, needed: set[str], reads: dict[str, list[Input]]) -> None:
    """Raise `Unfoldable` if anything else reads the match's inner nodes, or the batch norm's statistics."""
    inner = [row.name for row in (*match.nodes[1:], *match.identities)]
    # Within the match, each inner node has exactly one consumer.
    if needed.intersection(inner) or sum(len(reads[name]) for name in inner) > len(inner):
        raise Unfoldable("something else reads the values before it")
    root = match.root
    ports = {context.ports.port(root, read) for read in reads[root.name]}
    occurrences = context.state.references.occurrences(context.name) if root.name in needed else []
    ports |= {each.port or 0 for each in occurrences if each.name == root.name and each.is_fetched}
    if ports - {0}:
        raise Unfoldable("its statistics are read")


def _folded(context: EditContext, values: KnownValues, match: RowMatch) -> _Folded:
    """Compute the new weights and bias for a match, or raise `Unfoldable`."""
    rows = {row.name: row for row in match.nodes}
    linear = rows[match.tensors["linear"].src]
    operands = {}
    for name in match.tensors.keys() & _OPERANDS:
        known = values.of_tensor(match.tensors[name])
        if known is None or known.dtype not in _FLOATS:
            raise Unfoldable("its weights or statistics are not floating-point constants, as before a freeze")
        operands[name] = known
    arrays = {name: known.array.astype(np.float64) for name, known in operands.items()}
    channels, by_channel = channels_of(context, values, match, arrays["w"])

    bias = np.zeros(channels.size)
    if "biased" in match.tensors:
        bias = _per_channel(context, rows[match.tensors["biased"].src], arrays["bias"], channels)
    with np.errstate(all="ignore"):
        scale, offset = _scale_and_offset(context, match.root, arrays, channels)
        numpy_type = operands["w"].array.dtype
        exact_weights = arrays["w"] * scale.reshape(by_channel)
        new_weights = exact_weights.astype(numpy_type)
        new_bias = (bias * scale + offset).astype(numpy_type)
    if not (np.isfinite(new_weights).all() and np.isfinite(new_bias).all()):
        raise Unfoldable("the folded weights would not be finite")
    if _loses_precision(exact_weights, new_weights):
        raise Unfoldable(f"the folded weights would underflow in {numpy_type}")
    waits = tuple(wait for name in sorted(operands) for wait in operands[name].waits)
    weights = operands["w"]
    return _Folded(linear, weights._replace(array=new_weights), weights._replace(array=new_bias, waits=waits), channels)


def _loses_precision(exact: Array, rounded: Array) -> bool:
    """Return whether underflow has cost the weights of some input or output channel more than rounding would.

    A single small weight among large ones may underflow, since it adds little to any sum.
    """
    limits = np.finfo(rounded.dtype)
    is_tiny = np.abs(rounded) < limits.tiny
    if not exact[is_tiny].any():
        return False
    if rounded.dtype != np.float16:
        rounded = np.where(is_tiny, 0, rounded)  # as TensorFlow reads subnormal numbers
    window = tuple(range(exact.ndim - 2))  # the last two axes are the channels
    errors = np.abs(rounded - exact).sum(window)
    sizes = np.abs(exact).sum(window)
    return any(np.any(errors.sum(axis) > float(limits.eps) * sizes.sum(axis)) for axis in (0, 1))


def _scale_and_offset(
    context: EditContext, root: NodeRow, arrays: dict[str, Array], channels: Channels
) -> tuple[Array, Array]:
    """Return the factor and the offset that a batch norm applies to each channel."""
    if "scale" in arrays:
        scale = _per_channel(context, root, arrays["scale"], channels)
        offset = _per_channel(context, root, arrays["offset"], channels)
        return scale, offset
    attrs = context.state.ops.attrs(root.op, root.attrs)
    if attrs["is_training"].b:
        raise Unfoldable("it is in training mode")
    gamma, beta, mean, variance = (
        _per_channel(context, root, arrays[name], channels) for name in ("gamma", "beta", "mean", "variance")
    )
    scale = gamma / np.sqrt(variance + attrs["epsilon"].f)
    return scale, beta - mean * scale


def _per_channel(context: EditContext, user: NodeRow, array: Array, channels: Channels) -> Array:
    """Return an operand of `user` as a vector with a value for each channel, or raise `Unfoldable`.

    An op with a data format takes such a vector, and any other op broadcasts.
    """
    attrs = context.state.ops.attrs(user.op, user.attrs)
    if "data_format" in attrs:
        is_first = attrs["data_format"].s.startswith(b"NC")
        is_alike = is_first == channels.is_first or channels.rank == 2
        fits = is_alike and array.shape == (channels.size,)
    else:
        varying = {axis: size for axis, size in enumerate(array.shape, -array.ndim) if size != 1}
        fits = array.ndim <= channels.least_rank and varying in ({}, {channels.axis: channels.size})
    if not fits:
        raise Unfoldable("it does not work on the channels of the op before it")
    return np.broadcast_to(array.reshape(-1), channels.size)


def _replace(context: EditContext, plans: list[tuple[RowMatch, _Folded]]) -> list[str]:
    """Give each linear op its new weights, and turn its batch norm into a BiasAdd. Return the removed nodes."""
    expected = []
    for match, plan in plans:
        expected += [match.tensors["result"].src, usual_name(plan.linear.name, "Const")]
        expected += [usual_name(match.root.name, op) for op in ("Const", "BiasAdd")]
    factory = NodeFactory(context, expected)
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
        attrs = {"data_format": "NCHW" if plan.channels.is_first else "NHWC"}
        result = factory.build(match.root.name, "BiasAdd", [match.tensors["result"], bias], attrs)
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
