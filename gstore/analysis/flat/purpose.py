"""Listing a layer's ops so that the first say what it is for."""

import re

import numpy as np

from gstore.analysis.shapes.products import COUNTERS
from gstore.core.arrays import DictionaryColumn, Mask
from gstore.core.columns import Columns
from gstore.tf.ops import families

_LEADING = re.compile(r"While|^(Stateless)?(If|Case)$|^LoopCond$|Pool|BatchNorm|^Resize|^ResourceGather$|Apply")
_GATHERS = {"Gather", "GatherV2"}  # which look up an embedding when their table does not depend on the inputs
_ARRANGING = re.compile(r"Reshape|Transpose|Concat|Pad|Slice$|Split|Squeeze|ExpandDims|^Tile$|^Gather|^(Un)?[pP]ack$")
_BOOKKEEPING = re.compile(r"^(Shape|ShapeN|Size|Rank|Cast|Fill|Range|StopGradient|Assert)$|^Tensor(List|Array)")
_SAYS_NOTHING = families.VARIABLE | families.IDENTITY | families.CONTROL_FLOW - families.LOOP_COND
_SAYS_NOTHING |= {"Const", "NoOp", "ReadVariableOp", "_Arg", "_Retval"}


def _rank(op: str, computes: bool) -> int:
    """`computes` is whether the node depends on the model's inputs."""
    tests = [
        op in _SAYS_NOTHING,
        not computes,
        _BOOKKEEPING.search(op),
        _ARRANGING.search(op),
        op not in COUNTERS and not _LEADING.search(op),
    ]
    return next((len(tests) - index for index, holds in enumerate(tests) if holds), 0)


def ops_by_layer(columns: Columns, layers: DictionaryColumn[str], computes: Mask) -> list[tuple[str, ...]]:
    """Each layer's distinct ops. Those that tell as much as each other stay in graph order.

    Constants, variables and other plumbing are listed only where a layer has nothing else.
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
    return [tuple(op for op in ops if op not in _SAYS_NOTHING) or tuple(ops) for ops in found]
