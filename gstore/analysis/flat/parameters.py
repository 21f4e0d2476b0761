"""Which nodes of a flat view hold its parameters, and how many each holds."""

import re

import numpy as np

from gstore.analysis.flat.layering import Layering, resource_inputs
from gstore.analysis.flat.state import FlatState
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.products import COST_RULES
from gstore.analysis.shapes.shape_info import ShapeInfo
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.rows import MAIN
from gstore.core.values import DType
from gstore.tf.ops import families

_QUANTIZED = (DType.QINT8, DType.QUINT8, DType.QINT16, DType.QUINT16, DType.QINT32)
_TAKES_WEIGHTS = {*COST_RULES, "BiasAdd", "BiasAddV1", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
_READ = re.compile(r"/read$|ReadVariableOp(_\d+)?$")  # freezing leaves an Identity where a variable was read
_LITERAL = re.compile(r"(^|/)(x|y|Const|zeros|ones)(_\d+)?$")  # TensorFlow's names for values written in the code


def parameters(state: FlatState, body_pass: Pass, layering: Layering) -> dict[int, int]:
    """Count the parameters of each node, by position.

    Parameters are the elements of floating-point variables, or if there are no such variables, of weight constants.
    """
    variables = _variables(state, body_pass) | _variable_arguments(state, body_pass)
    return variables or _weight_constants(body_pass, layering)


def _variables(state: FlatState, body_pass: Pass) -> dict[int, int]:
    """Count the elements of each floating-point variable, by position.

    A variable with several handles counts at the first. A partitioned variable counts slice by slice.
    """
    columns = body_pass.plan.columns
    counts: dict[int, int] = {}
    counted: set[object] = set()
    for node in np.flatnonzero(columns.is_op(families.VARIABLE)).tolist():
        attrs = body_pass.plan.kinds[node].attrs
        if "dtype" not in attrs or not DType(attrs["dtype"].type).base.is_floating:
            continue
        declared_count = ShapeInfo(shape_info.from_proto(attrs["shape"].shape)).elements if "shape" in attrs else None
        body, row = state.origin(MAIN, columns.row(node))
        variable = state.stored.variables.of_handle(row.name) if body == MAIN else None
        is_slice = variable is not None and len(variable.nodes) > 1 and declared_count not in (None, variable.elements)
        if variable is None or is_slice:
            counts[node] = declared_count or 0
        elif variable.nodes not in counted:
            counted.add(variable.nodes)
            counts[node] = variable.elements or declared_count or 0
    return counts


def _variable_arguments(state: FlatState, body_pass: Pass) -> dict[int, int]:
    """Count the elements of each floating-point variable that is passed in as a resource, by position.

    The nodes that read such a variable show its type, and often its shape.
    """
    kinds = body_pass.plan.kinds
    counts = {}
    for node in np.flatnonzero(resource_inputs(state, body_pass.plan.columns)).tolist():
        readers = [consumer for consumer in body_pass.plan.readers_of(node) if "dtype" in kinds[consumer].attrs]
        types = [kinds[reader].attrs["dtype"].type for reader in readers] + _declared_types(state, body_pass, node)
        values = [ShapeInfo(info.element) for info in body_pass.outputs[node] or ()]
        for reader in readers:
            if kinds[reader].op == "ReadVariableOp":
                values += body_pass.outputs[reader] or ()
        if types and DType(types[0]).is_floating:
            counts[node] = max((value.elements or 0 for value in values), default=0)
    return counts


def _declared_types(state: FlatState, body_pass: Pass, node: int) -> list[int]:
    """Return the dtypes that a function's header declares for what a resource argument holds."""
    if state.source == MAIN or node not in body_pass.plan.arguments:
        return []
    arguments = state.stored.library.header(state.source).signature.input_arg
    index = body_pass.plan.kinds[node].attrs["index"].i
    return [held.dtype for held in arguments[index].handle_data]


def _weight_constants(body_pass: Pass, layering: Layering) -> dict[int, int]:
    """Count the elements of each constant that seems to have been a variable before freezing, by position.

    A constant that is read like a variable counts. Any other counts if it has several elements or is used as a weight,
    unless it has a literal's name in a graph that still shows its variable reads.
    """
    columns = body_pass.plan.columns
    is_read = np.zeros(len(columns), bool)
    for node in np.flatnonzero(columns.is_op({"Identity"})).tolist():
        is_read[node] = bool(_READ.search(columns.names[node]))
    is_constant = columns.is_op({"Const"}) & layering.is_used
    was_variable = is_constant & _feeding(columns, is_read)
    shows_reads = bool(was_variable.any())
    is_weight_input = _feeding(columns, columns.is_op(_TAKES_WEIGHTS))

    counts = {}
    for node in np.flatnonzero(is_constant).tolist():
        attrs = body_pass.plan.kinds[node].attrs
        dtype = DType(attrs["dtype"].type) if "dtype" in attrs else DType.INVALID
        count = sum(info.elements or 0 for info in body_pass.outputs[node] or ())
        is_literal = shows_reads and _LITERAL.search(columns.names[node])
        is_weight = was_variable[node] or (not is_literal and (count > 1 or is_weight_input[node]))
        if is_weight and (dtype.is_floating or dtype in _QUANTIZED):
            counts[node] = count
    return counts


def _feeding(columns: Columns, is_consumer: Mask) -> Mask:
    """Mark the nodes whose values the marked consumers read, directly or through Identity and Enter nodes."""
    edges = columns.edges
    forwards = columns.is_op(families.IDENTITY | families.ENTER)
    direct_inputs = np.unique(edges.src[is_consumer[edges.dst] & ~edges.is_control]).tolist()
    return reached_mask(columns, direct_inputs, upstream=True, followed=~edges.is_control & forwards[edges.dst])
