"""Which nodes of a flat view hold its parameters, and how many each holds."""

import re

import numpy as np

from gstore.analysis.flat.layering import Layering, handed_resources
from gstore.analysis.flat.state import FlatState
from gstore.analysis.reach import Closure
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.products import COUNTERS
from gstore.analysis.shapes.shape_info import ShapeInfo
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.rows import MAIN
from gstore.core.values import DType
from gstore.tf.ops import families

_QUANTIZED = (DType.QINT8, DType.QUINT8, DType.QINT16, DType.QUINT16, DType.QINT32)
_TAKES_WEIGHTS = {*COUNTERS, "BiasAdd", "BiasAddV1", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
_READ = re.compile(r"/read$|ReadVariableOp(_\d+)?$")  # freezing leaves an Identity where a variable was read
_LITERAL = re.compile(r"(^|/)(x|y|Const|zeros|ones)(_\d+)?$")  # TensorFlow's names for values written in the code


def parameters(state: FlatState, done: Pass, layering: Layering) -> dict[int, int]:
    """By position: the floating-point variables, or if there are none, the weight constants."""
    variables = _variables(state, done) | _handed_variables(state, done)
    return variables or _constants(done, layering)


def _variables(state: FlatState, done: Pass) -> dict[int, int]:
    """A variable with several handles counts at the first. A partitioned one counts slice by slice."""
    columns = done.plan.columns
    counts: dict[int, int] = {}
    counted: set[object] = set()
    for node in np.flatnonzero(columns.is_op(families.VARIABLE)).tolist():
        attrs = done.plan.kinds[node].attrs
        if "dtype" not in attrs or not DType(attrs["dtype"].type).base.is_floating:
            continue
        own = ShapeInfo(shape_info.from_proto(attrs["shape"].shape)).elements if "shape" in attrs else None
        body, row = state.origin(MAIN, columns.row(node))
        variable = state.stored.variables.of_handle(row.name) if body == MAIN else None
        is_slice = variable is not None and len(variable.nodes) > 1 and own not in (None, variable.elements)
        if variable is None or is_slice:
            counts[node] = own or 0
        elif variable.nodes not in counted:
            counted.add(variable.nodes)
            counts[node] = variable.elements or own or 0
    return counts


def _handed_variables(state: FlatState, done: Pass) -> dict[int, int]:
    """A function is handed its variables. Their types, and often their shapes, show where they are read."""
    counts = {}
    for node in np.flatnonzero(handed_resources(state, done.plan.columns)).tolist():
        readers = [each for each in _consumers(done, node) if "dtype" in done.plan.kinds[each].attrs]
        types = [done.plan.kinds[each].attrs["dtype"].type for each in readers] + _declared_types(state, done, node)
        values = [ShapeInfo(fact.element) for fact in done.facts[node] or ()]
        for reader in readers:
            if done.plan.kinds[reader].op == "ReadVariableOp":
                values += done.facts[reader] or ()
        if types and DType(types[0]).is_floating:
            counts[node] = max((value.elements or 0 for value in values), default=0)
    return counts


def _declared_types(state: FlatState, done: Pass, node: int) -> list[int]:
    if state.source == MAIN or node not in done.plan.arguments:
        return []
    arguments = state.stored.library.header(state.source).signature.input_arg
    return [each.dtype for each in arguments[done.plan.kinds[node].attrs["index"].i].handle_data]


def _constants(done: Pass, layering: Layering) -> dict[int, int]:
    """The constants that were variables, as far as that shows.

    Those that are read like one were. Of the others, a single number was not, unless it is used as a weight. Nor was
    one with a literal's name, in a graph that still shows its reads.
    """
    columns = done.plan.columns
    is_read = np.zeros(len(columns), bool)
    for node in np.flatnonzero(columns.is_op({"Identity"})).tolist():
        is_read[node] = bool(_READ.search(columns.names[node]))
    is_constant = columns.is_op({"Const"}) & layering.is_used
    was_variable = is_constant & _handed_to(columns, is_read)
    shows_reads = bool(was_variable.any())
    is_weight_input = _handed_to(columns, columns.is_op(_TAKES_WEIGHTS))

    counts = {}
    for node in np.flatnonzero(is_constant).tolist():
        attrs = done.plan.kinds[node].attrs
        dtype = DType(attrs["dtype"].type) if "dtype" in attrs else DType.INVALID
        count = sum(fact.elements or 0 for fact in done.facts[node] or ())
        is_literal = shows_reads and _LITERAL.search(columns.names[node])
        is_weight = was_variable[node] or (not is_literal and (count > 1 or is_weight_input[node]))
        if is_weight and (dtype.is_floating or dtype in _QUANTIZED):
            counts[node] = count
    return counts


def _handed_to(columns: Columns, is_taker: Mask) -> Mask:
    """The nodes whose values some nodes take, directly or through others that hand them on."""
    edges = columns.edges
    hands_on = columns.is_op(families.IDENTITY | families.ENTER)
    closure = Closure(columns, upstream=True, followed=~edges.is_control & hands_on[edges.dst])
    closure.add(np.unique(edges.src[is_taker[edges.dst] & ~edges.is_control]).tolist())
    return closure.mask


def _consumers(done: Pass, node: int) -> list[int]:
    columns = done.plan.columns
    return list(columns.edges.dst[columns.edges_out_of(np.array([node], np.int32))].tolist())
