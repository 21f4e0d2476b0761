"""What a client feeds a model and fetches from it: a signature, or in a graph without one, what stands for it."""

from collections.abc import Iterable

import numpy as np

from gstore import proto
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.analysis.flat.flatten import saver_only
from gstore.analysis.order import topological_order
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.summary import likely_outputs
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.inputs import Input, parse
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_to_proto
from gstore.core.values import DType, Shape
from gstore.tf import signatures
from gstore.tf.ops import families
from gstore.tf.state import State

_OPAQUE = (DType.RESOURCE, DType.VARIANT)


def implied_signature(state: State) -> proto.SignatureDef:
    """Return a signature for a graph that has none. Its outputs are guessed as `info` guesses them.

    What a client cannot fetch is left out: handles, lists, and tensors inside a branch or a loop.
    """
    columns = state.body(MAIN).columns()
    is_output = likely_outputs(columns) & ~saver_only(state, columns) & always_run(columns)
    rows = columns.rows(np.flatnonzero(is_output))
    types = {row.name: state.ports(MAIN).dtype(row, Input(row.name, 0)) for row in rows}
    return signature_of_nodes(state, [name for name, dtype in types.items() if dtype not in _OPAQUE])


def signature_of_nodes(state: State, outputs: Iterable[str], inputs: Iterable[str] = ()) -> proto.SignatureDef:
    """Return a signature whose keys are the names of nodes. Any other placeholder that it needs is an input too."""
    signature = proto.SignatureDef(
        inputs={name: proto.TensorInfo(name=name) for name in inputs},
        outputs={name: proto.TensorInfo(name=name) for name in outputs},
    )
    for row in unfed_placeholders(state, signature):
        signature.inputs[row.name].name = row.name
    return complete_signature(state, signature)


def complete_signature(state: State, signature: proto.SignatureDef) -> proto.SignatureDef:
    """Give each tensor of a signature its port, its type and its shape, without any of which a loader fails."""
    for info in signatures.named_infos(signature):
        read = parse(info.name)
        row = state.body(MAIN).node(read.src)
        if row is None or not state.ports(MAIN).exists(row, read):
            continue
        info.name = read.tensor_name
        dtype = state.ports(MAIN).dtype(row, read)
        if not info.dtype and dtype is not None:
            info.dtype = dtype.base
        if not info.HasField("tensor_shape"):
            dims = shapes_of(state).dims(MAIN, row, read.output_index)
            info.tensor_shape.CopyFrom(shape_to_proto(Shape(dims)))
    return signature


def always_run(columns: Columns) -> Mask:
    """Mark the nodes that are in no branch or loop of version 1's control flow. Only those can be fetched."""
    depths = np.zeros(len(columns), np.int32)
    if not columns.is_op(families.CONTROL_FLOW).any():
        return np.ones(len(columns), bool)
    closes_a_loop = columns.with_input(columns.is_op(families.NEXT_ITERATION)[columns.edges.src])
    steps = columns.is_op(families.SWITCH | families.ENTER).astype(np.int32)
    steps[columns.is_op(families.MERGE) & ~closes_a_loop] = -1
    steps[columns.is_op(families.EXIT)] = -2  # it undoes a Switch and an Enter
    starts = columns.fanin_starts
    for node in topological_order(columns, ignore_cycles=True).tolist():
        depths[node] = depths[columns.edges.src[starts[node] : starts[node + 1]]].max(initial=0) + steps[node]
    return depths <= 0
