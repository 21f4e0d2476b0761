"""What the foldings of conditions share, and the folding of If and Case."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gstore import proto
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.folding.values import Known, Values
from gstore.edit.transforms.rewriting.control_dependencies import Anchors
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Attrs


class Decided:
    """What one round has done. `loosened` are the nodes that have lost a consumer."""

    def __init__(self) -> None:
        self.folded: list[str] = []
        self.removed: list[str] = []
        self.loosened: set[str] = set()
        self.kept: dict[str, str] = {}


def wait_for(anchors: Anchors, known: Known) -> list[Input]:
    """The control inputs of a node that stands for a value."""
    names = (wait.src if wait.is_control else anchors.holding(wait) for wait in known.waits)
    return [Input(name, CONTROL) for name in dict.fromkeys(names)]


def constant_conditions(values: Values, ops: frozenset[str], index: int) -> Iterator[tuple[int, Known]]:
    """The nodes with one of these ops whose input at `index` is constant."""
    for node in np.flatnonzero(values.columns.is_op(ops)).tolist():
        for operand in values.operands(node)[index : index + 1]:
            if known := values.of(operand):
                yield node, known


def call_live_branches(context: EditContext, values: Values, decided: Decided) -> None:
    """Turn each If and Case on a constant into a call."""
    anchors = Anchors(context)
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
        reads = dict.fromkeys([*(edge.input for edge in others if edge.is_control), *wait_for(anchors, known)])
        reads_in_order = [*(edge.input for edge in others if not edge.is_control), *reads]
        new_attrs = context.state.ops.defaults(op) | kept | {"f": proto.AttrValue(func=branch)}
        calls.append(NewNode(row.name, op, reads_in_order, new_attrs, row.device, in_place_of=row))
        decided.folded.append(row.name)
        decided.loosened.add(condition.src)
    anchors.add_all()
    builder = context.new_delta()
    builder.add(calls)
    builder.apply()


def _live_branch(row: NodeRow, attrs: Attrs, known: Known) -> Any:
    """As in TensorFlow, a condition that is no scalar is true unless it is empty, and a stray index means the last."""
    if row.op in families.IF:
        key = "then_branch" if (known.array.size if known.array.ndim else known.array) else "else_branch"
        return attrs[key].func if key in attrs else None
    branches = attrs["branches"].list.func if "branches" in attrs else ()
    if known.array.ndim or not branches:
        return None
    return branches[known.array.item() if 0 <= known.array < len(branches) else -1]
