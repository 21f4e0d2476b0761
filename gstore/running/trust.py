"""Refusing to run a model that could write files, call Python or reach the network.

A stateful op is refused unless it is known to keep to memory, so an op that nobody has looked at is refused too.
"""

import re
from collections.abc import Iterator

import numpy as np

from gstore.analysis.flat.flatten import flat_part
from gstore.analysis.flat.state import FlatState
from gstore.analysis.patterns.search import bodies_under
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.errors import Advice, Fault, RunError
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.running.program import Program, label
from gstore.tf.library import functions_called
from gstore.tf.ops import families
from gstore.tf.ops.registry import builtin_ops
from gstore.tf.state import State
from gstore.tf.variables.discovery import resource_name

_KEEPS_TO_MEMORY = re.compile(
    r"""
    _?(If|Case|While|Arg|Retval) | StatefulPartitionedCall | Xla(If|While|CallModule|Dequantize)
    | Variable(V2|Shape)? | Var(HandleOp|IsInitializedOp) | TemporaryVariable | (Read|Assign(Add|Sub)?)VariableOp
    | Resource(Gather|Scatter|Apply|SparseApply|StridedSlice|CountUpTo).* | DisableCopyOnRead | DestroyResourceOp
    | .*HashTable.* | LookupTable.* | InitializeTable(V2|FromDataset) | TensorArray.* | Stack.* | .*SparseT.*TensorsMap
    | (Take|Add)(Many)?Sparse(From|To)TensorsMap | Mutex.* | ConsumeMutexLock | .*Queue(V2)? | Queue.* | BoostedTrees.*
    | (Stateful|Parameterized)?(Random|Truncated|Uniform|Standard)(?!Dataset).* | Multinomial | Rng.*
    | StatelessRandomGetAlg | NonDeterministicInts | SampleDistortedBoundingBox.* | (Log)?UniformCandidateSampler
    | (Tensor|TensorSlice|Range|Reduce)Dataset | DatasetToSingleElement | (Anonymous|OneShot|Make|Delete)?Iterator(V\d)?
    | IteratorGetNext.* | CudnnRNN.* | Assert | CheckNumerics(V2)? | Print | Empty | DeepCopy | GuaranteeConst
    | Timestamp | DeviceIndex
    """,
    re.VERBOSE,
)
# These reach outside, and TensorFlow does not mark them as stateful.
_STATELESS_WITH_REACH = re.compile(
    r"""
    PyFuncStateless | Debug(Identity|NanCount|NumericSummary) | (Cache|Snapshot.*|Register)Dataset.* | Reader.*
    | DatasetFromGraph | ImmutableConst | GenerateVocabRemapping | XlaCustomCall.*
    """,
    re.VERBOSE,
)
# The ops that read a file, with the input that names it. TensorFlow takes a URL there too.
_PATH_INPUTS = {"InitializeTableFromTextFile": 1, "InitializeTableFromTextFileV2": 1, "ReadFile": 0, "MatchingFiles": 0}
_PATH_INPUTS |= dict.fromkeys(families.RESTORE, 0)
_CARRIES_A_PATH = families.IDENTITY | families.PLACEHOLDER | {"Const", "ReadVariableOp", "VarHandleOp"}
_USES_A_VARIABLE_PLAINLY = frozenset({"AssignVariableOp", "DisableCopyOnRead", "ReadVariableOp", "VarIsInitializedOp"})
URL_MARK = b"://"
_TRUST_IT = Advice("if you trust the model, pass trust=True", "if you trust the model, give --trust")


def refuse_untrusted(state: State, program: Program, tensors: list[Input] | None) -> None:
    """Raise RunError if a program could do more than compute.

    `tensors` are those of the stored main graph that it feeds and fetches, or None if it may fetch any.
    """
    nodes = [(part, body, row) for part in (program.setup, program.served) for body, row in _nodes_to_vet(part)]
    faults = [
        _fault(state, body, row, "which is not known to be harmless")
        for part, body, row in nodes
        if _reaches_out(part, row)
    ]
    if not faults and any(row.op in _PATH_INPUTS for _, _, row in nodes):
        every_node = (Input(name, 0) for name in state.body(MAIN).columns().names)
        named = [*(every_node if tensors is None else tensors), *(Input(step, 0) for step in program.steps)]
        faults += _unsure_reads(FlatState(state, MAIN, None, flat_part(state, MAIN, named)))
    if faults:
        raise RunError(*dict.fromkeys(faults))


def _fault(state: State, body: str, row: NodeRow, reason: str) -> Fault:
    """Return the fault for a node that keeps a model from being run."""
    problem = f"{label(state)} was not run, since {row.name!r} has the op {row.op}, {reason}"
    return Fault("untrusted", problem, (row.name,), body, advice=_TRUST_IT)


def _nodes_to_vet(part: State) -> Iterator[tuple[str, NodeRow]]:
    """Yield a node for each distinct op and attribute set in each body."""
    for body in bodies_under(part, MAIN):
        columns = part.body(body).columns()
        real = np.flatnonzero((columns.stand_ins == StandIn.NO) & ~columns.is_op({"Const"}))
        _, firsts = np.unique([columns.ops.codes[real], columns.attrs.codes[real]], axis=1, return_index=True)
        yield from ((body, row) for row in columns.rows(real[np.sort(firsts)]))


def _reaches_out(part: State, row: NodeRow) -> bool:
    """Return whether a node's op, or an op that it names as its function, may reach outside the process."""
    attrs = part.ops.attrs(row.op, row.attrs)
    if row.op == "PrintV2":
        return URL_MARK in attrs["output_stream"].s
    if row.op in ("DecodeProtoV2", "EncodeProto"):
        return not attrs["descriptor_source"].s.startswith((b"local://", b"bytes://"))
    ops = functions_called(row.op, row.attrs, part.reader.blob) - {""}
    if row.op in _PATH_INPUTS:
        ops.remove(row.op)
    return not all(_is_harmless(op) if op in builtin_ops() else op in part.library for op in ops)


def _is_harmless(op: str) -> bool:
    """Return whether one of TensorFlow's ops touches no file, whatever its inputs and attributes are."""
    if op in _PATH_INPUTS or _STATELESS_WITH_REACH.fullmatch(op):
        return False
    return not builtin_ops()[op].is_stateful or bool(_KEEPS_TO_MEMORY.fullmatch(op))


def _unsure_reads(flat: FlatState) -> Iterator[Fault]:
    """Yield a fault for each node that reads a file, unless its path is sure to be no URL that the model chose."""
    for body in bodies_under(flat, MAIN):
        columns = flat.body(body).columns()
        for node in np.flatnonzero(columns.is_op(_PATH_INPUTS)).tolist():
            if body != MAIN or not _reads_given_path(flat, columns, node):
                origin = flat.origin(body, columns.row(node))
                yield _fault(flat.stored, origin.body, origin.row, "and its path could be a URL")


def _reads_given_path(flat: FlatState, columns: Columns, reader: int) -> bool:
    """Return whether a node's path is fed, or is a constant that is no URL. It may pass through a variable."""
    edges = columns.edges
    is_regular = ~edges.is_control
    path = edges.src[is_regular & (edges.dst == reader) & (edges.pos == _PATH_INPUTS[columns.ops[reader]])]
    sources = reached_mask(columns, path.tolist(), upstream=True, followed=is_regular)
    handles = sources & columns.is_op({"VarHandleOp"})
    users = columns.with_input(is_regular & handles[edges.src])
    assigned = edges.src[is_regular & users[edges.dst] & (edges.pos == 1)]
    assigned_from = reached_mask(columns, assigned.tolist(), upstream=True, followed=is_regular)
    sources |= assigned_from
    is_plain = columns.is_op(_CARRIES_A_PATH)[sources].all() and columns.is_op(_USES_A_VARIABLE_PLAINLY)[users].all()
    has_other_handles = (assigned_from & columns.is_op({"VarHandleOp"})).any() or _has_alias(flat, columns, handles)
    return bool(is_plain) and not has_other_handles and not _holds_a_url(flat, columns, sources)


def _has_alias(flat: FlatState, columns: Columns, handles: Mask) -> bool:
    """Return whether another node is a handle of one of these variables, through which it could be set unseen."""
    names = {resource_name(row, flat.reader) for row in columns.rows(np.flatnonzero(handles))}
    bodies = [flat.body(body).columns() for body in bodies_under(flat, MAIN)] if names else []
    every_handle = [row for body in bodies for row in body.rows(np.flatnonzero(body.is_op({"VarHandleOp"})))]
    return sum(resource_name(row, flat.reader) in names for row in every_handle) > len(names)


def _holds_a_url(flat: FlatState, columns: Columns, nodes: Mask) -> bool:
    """Return whether a constant among these nodes, or the default of any signature's input, has a URL in it."""
    constants = columns.rows(np.flatnonzero(nodes & columns.is_op({"Const"})))
    texts = [
        attr_sets.value_bytes(attr_sets.values_of(row.attrs).get("value", b""), flat.reader.blob) for row in constants
    ]
    for signature in flat.stored.signatures.values():
        texts += [default.SerializeToString() for default in signature.defaults.values()]
    return any(URL_MARK in text for text in texts)
