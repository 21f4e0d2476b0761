"""Finding the conditions that are constant, and turning an If or a Case on one into a call."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gstore import proto
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.folding.progress import FoldProgress
from gstore.edit.transforms.folding.values import KnownValue, KnownValues, controls_for
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Attrs


def constant_conditions(values: KnownValues, ops: frozenset[str], index: int) -> Iterator[tuple[int, KnownValue]]:
    """Yield each node with one of these ops whose input at `index` is constant, with that input's value."""
    for node in np.flatnonzero(values.columns.is_op(ops)).tolist():
        for operand in values.operands(node)[index : index + 1]:
            if known := values.of(operand):
                yield node, known


def call_live_branches(context: EditContext, values: KnownValues, progress: FoldProgress) -> None:
    """Turn each If and Case on a constant into a call."""
    dependencies = ControlDependencies(context)
    calls = []
    for node, known in constant_conditions(values, families.IF | families.CASE, 0):
        row = values.columns.row(node)
        attrs = context.state.ops.attrs(row.op, row.attrs)
        condition, *others = values.columns.inputs_of(node)
        branch = _live_branch(row, attrs, known)
        if branch is None:
            continue
        op = "PartitionedCall" if row.op.startswith("Stateless") else "StatefulPartitionedCall"
        kept = {key: attrs[key] for key in ("Tin", "Tout", "_class", "_output_shapes") if key in attrs}
        data = [edge.input for edge in others if not edge.is_control]
        controls = [edge.input for edge in others if edge.is_control] + controls_for(dependencies, known)
        reads = [*data, *dict.fromkeys(controls)]
        new_attrs = context.state.ops.defaults(op) | kept | {"f": proto.AttrValue(func=branch)}
        calls.append(NewNode(row.name, op, reads, new_attrs, row.device, in_place_of=row))
        progress.folded.append(row.name)
        progress.maybe_unused.add(condition.src)
    if not calls:
        return
    dependencies.add_all()
    builder = context.new_delta()
    builder.add(calls)
    builder.apply()


def _live_branch(row: NodeRow, attrs: Attrs, known: KnownValue) -> Any:
    """Return the function that an If or a Case runs for a known condition, or None if that cannot be told.

    As in TensorFlow, a condition that is no scalar is true unless it is empty, and an index out of range chooses the
    last branch.
    """
    if row.op in families.IF:
        is_true = known.array.size > 0 if known.array.ndim else bool(known.array)
        key = "then_branch" if is_true else "else_branch"
        return attrs[key].func if key in attrs else None
    branches = attrs["branches"].list.func if "branches" in attrs else ()
    if known.array.ndim or not branches:
        return None
    index = known.array.item()
    return branches[index] if 0 <= index < len(branches) else branches[-1]
