"""Listing a layer's ops so that the first say what it is for."""

import re

import numpy as np

from gstore.analysis.shapes.products import COST_RULES
from gstore.core.arrays import DictionaryColumn, Mask
from gstore.core.columns import Columns
from gstore.tf.ops import families

_LEADING = re.compile(r"While|^(Stateless)?(If|Case)$|^LoopCond$|Pool|BatchNorm|^Resize|^ResourceGather$|Apply")
_GATHERS = {"Gather", "GatherV2"}  # embedding lookups, if the table does not depend on the inputs
_ARRANGING = re.compile(r"Reshape|Transpose|Concat|Pad|Slice$|Split|Squeeze|ExpandDims|^Tile$|^Gather|^(Un)?[pP]ack$")
_BOOKKEEPING = re.compile(r"^(Shape|ShapeN|Size|Rank|Cast|Fill|Range|StopGradient|Assert)$|^Tensor(List|Array)")
_UNINFORMATIVE = families.VARIABLE | families.IDENTITY | families.CONTROL_FLOW - families.LOOP_COND
_UNINFORMATIVE |= {"Const", "NoOp", "ReadVariableOp", "_Arg", "_Retval"}


def _rank(op: str, computes: bool) -> int:
    """Rank how much an op tells of its layer's purpose, from 0 for most to 5 for nothing.

    `computes` is whether the node depends on the model's inputs.
    """
    if op in _UNINFORMATIVE:
        return 5
    if not computes:
        return 4
    if _BOOKKEEPING.search(op):
        return 3
    if _ARRANGING.search(op):
        return 2
    return 0 if op in COST_RULES or _LEADING.search(op) else 1


def ops_by_layer(columns: Columns, layers: DictionaryColumn[str], computes: Mask) -> list[tuple[str, ...]]:
    """Return each layer's distinct ops, the most telling first. Ops of equal rank stay in graph order.

    Constants, variables, Identity nodes and the like are listed only where a layer has nothing else.
    """
    ranks = np.array([[_rank(op, False), _rank(op, True)] for op in columns.ops.values], np.int8).reshape(-1, 2)
    node_ranks = ranks[columns.ops.codes, computes.astype(np.int8)]
    edges = columns.edges
    reads_a_table = columns.with_input((edges.pos == 0) & ~edges.is_control & ~computes[edges.src])
    node_ranks[columns.is_op(_GATHERS) & computes & reads_a_table] = 0
    order = np.argsort(node_ranks, kind="stable")
    found: list[dict[str, None]] = [{} for _ in layers.values]
    for layer, op in zip(layers.codes[order].tolist(), columns.ops.take(order).tolist(), strict=True):
        found[layer][op] = None
    return [tuple(op for op in ops if op not in _UNINFORMATIVE) or tuple(ops) for ops in found]
