"""Finding NaNs in the variables and constants that a model reads, and infinities in its variables."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.checks.serving import needed_by
from gstore.analysis.flat.flatten import saver_only
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.attr_sets import Large, Stored
from gstore.core.columns import Columns
from gstore.core.delta import Delta
from gstore.core.elements import widened
from gstore.core.errors import Fault, FormatError, listed
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.tf import tensor_spans
from gstore.tf.checkpoint import layout
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

# A single NaN often marks a missing value. These ops pass it on to be chosen, compared, or used as a default.
_SPREADS_A_MARKER = frozenset({"BroadcastTo", "Cast", "ExpandDims", "Fill", "Identity", "Reshape", "Tile"})
_TAKES_A_MARKER = frozenset(
    {
        *("Select", "SelectV2", "Equal", "NotEqual", "PadV2", "SparseToDense", "SparseFillEmptyRows"),
        *("RaggedTensorToTensor", "LookupTableFind", "LookupTableFindV2", "DecodeCSV"),
        *("ParseExample", "ParseExampleV2", "ParseSingleExample", "ParseSequenceExample", "ParseSequenceExampleV2"),
    }
)


class _Counts(NamedTuple):
    """How many of a tensor's values are NaN, and how many are infinite."""

    nans: int
    infinities: int


def nan_findings(state: State, *, with_small_constants: bool = True) -> list[Fault]:
    """Return an error for each weight with NaNs that the signatures read, and a warning for each infinite variable.

    In a graph without signatures, all but the saver counts as read. An infinite constant is usual in a mask.
    """
    found = list(_variable_findings(state))
    for body in (MAIN, *state.library):
        found += _constant_findings(state, body, with_small_constants)
    return found


def load_warnings(state: State) -> Iterator[Fault]:
    """Yield a warning if a model that is being loaded has NaNs, and another if it has infinite variables."""
    # Parsing every small constant of a large graph would add a third to the load.
    found = nan_findings(state, with_small_constants=not state.is_large)
    for kind, what in (("nan_value", "NaNs"), ("infinite_value", "infinities")):
        names = [fault.subject or fault.nodes[0] for fault in found if fault.kind == kind]
        if names:
            yield warning(kind, f"the model has {what} in {listed(names, 3)}")


def new_nans(before: State, after: State, delta: Delta) -> list[Fault]:
    """Return the errors about NaNs that a delta adds. Unless it writes a NaN, only the values that it writes are read.

    If the model had NaNs, no constant counts as new, since a freeze or a fold makes constants of the old values.
    """
    if not _writes_nans(after, delta):
        return []
    old, new = ([fault for fault in nan_findings(state) if fault.severity == "error"] for state in (before, after))
    old_subjects = {"", *(fault.subject for fault in old)} if old else set()
    return [fault for fault in new if fault.subject not in old_subjects]


def _writes_nans(state: State, delta: Delta) -> bool:
    """Return whether a constant or a variable's value that a delta writes has a NaN."""
    written = {
        new.attrs
        for changes in delta.bodies.values()
        for old, new in changes.nodes.values()
        if new and new.op == "Const" and (old is None or _value_of(old) != _value_of(new))
    }
    keys: Iterable[str] = [part.name for part in map(Part.of, delta.parts) if part.kind is PartKind.TENSOR]
    if any(map(layout.is_file, delta.parts)):
        keys = state.checkpoint
    in_constants = any(_nans_in_constant(state, attrs) for attrs in written)
    return in_constants or any(_count_in_checkpoint(state, key).nans for key in keys)


def _value_of(row: NodeRow) -> Stored | None:
    """Return a Const's value as it is stored, or None for any other node."""
    return attr_sets.values_of(row.attrs).get("value") if row.op == "Const" else None


def _variable_findings(state: State) -> Iterator[Fault]:
    """Yield the findings about the variables, with each variable's name as the subject."""
    if not state.checkpoint.is_present:
        return
    for variable in state.variables.values():
        nans, infinities = max(_count_in_checkpoint(state, key) for key in variable.keys)
        if not (nans or infinities) or not _is_variable_read(state, variable):
            continue
        values = f"of the {variable.elements or 0:,} values of the variable {variable.name!r}"
        if nans:
            yield Fault("nan_value", f"{nans:,} {values} are NaN", variable.nodes, subject=variable.name)
        else:
            problem = f"{infinities:,} {values} are infinite"
            yield warning("infinite_value", problem, *variable.nodes, subject=variable.name)


def _constant_findings(state: State, body: str, with_small: bool) -> Iterator[Fault]:
    """Yield a finding for each constant of one body that has NaNs and is read."""
    columns = state.body(body).columns()
    constants = np.flatnonzero(columns.is_op({"Const"}))
    nans_in = cache(partial(_nans_in_constant, state))
    attr_column = columns.attrs.take(constants).compact()
    has_nans = attr_column.where(lambda attrs: (with_small or attr_sets.has_large(attrs)) and nans_in(attrs))
    for node in constants[has_nans].tolist():
        if _is_node_read(state, body, node) and not _is_marker(columns, node):
            name = columns.names[node]
            yield Fault("nan_value", f"the constant {name!r} has NaNs", (name,), body)


def _count_in_checkpoint(state: State, key: str) -> _Counts:
    """Count the values under a checkpoint's key that are not finite. A tensor that is absent or damaged has none."""
    with suppress(FormatError):  # damage is a finding of its own
        if key in state.checkpoint and _may_be_nan(state.checkpoint[key].dtype):
            return _count(state.checkpoint.blocks(key))
    return _Counts(0, 0)


def _nans_in_constant(state: State, attrs: bytes) -> int:
    """Count the NaNs that a Const's attributes store. A damaged tensor has none."""
    value = attr_sets.values_of(attrs).get("value")
    if value is None or not _may_be_nan(DType(attr_sets.peek(value).tensor.dtype)):
        return 0
    chunks = state.reader.chunks(value.digest) if isinstance(value, Large) else [value]
    try:
        return _count(tensor_spans.stored_blocks(value, chunks)).nans
    except FormatError:
        return 0


def _may_be_nan(dtype: DType) -> bool:
    """Return whether a type has NaNs."""
    return dtype.is_floating or dtype in (DType.COMPLEX64, DType.COMPLEX128)


def _count(blocks: Iterable[NDArray[Any]]) -> _Counts:
    """Count the NaNs and the infinities in some arrays."""
    nans = infinities = 0
    for block in map(widened, blocks):
        if not np.isfinite(block).all():
            nans += int(np.isnan(block).sum())
            infinities += int(np.isinf(block).sum())
    return _Counts(nans, infinities)


def _is_variable_read(state: State, variable: ModelVariable) -> bool:
    """Return whether a signature needs any handle of a variable."""
    handles = state.body(MAIN).columns().positions(variable.nodes)
    return bool(_read_nodes(state)[list(handles.values())].any())


def _is_node_read(state: State, body: str, node: int) -> bool:
    """Return whether a signature needs a node of the main graph, or may run the function that holds the node."""
    if body == MAIN:
        return bool(_read_nodes(state)[node])

    def functions_run() -> set[str]:
        """Return the functions that the needed nodes may run."""
        return state.library.called_from(state.library.named_by_nodes(state.body(MAIN).columns(), _read_nodes(state)))

    return body in state.cached("functions that are served", functions_run)


def _read_nodes(state: State) -> Mask:
    """Mark the nodes of the main graph that a signature needs, or if there is none, all but the saver's."""

    def mark() -> Mask:
        """Compute the mask, without the cache."""
        masks = [needed_by(state, state.signatures[key]) for key in state.signatures.served]
        is_read: Mask = np.any(masks, axis=0) if masks else ~saver_only(state, state.body(MAIN).columns())
        return is_read

    return state.cached("nodes that are served", mark)


def _is_marker(columns: Columns, node: int) -> bool:
    """Return whether a constant is a single NaN that only stands for a missing value."""
    shape = attr_sets.peek_at(columns.attrs[node], "value").tensor.tensor_shape
    if any(dim.size != 1 for dim in shape.dim):
        return False
    edges = columns.edges
    carries = columns.is_op(_SPREADS_A_MARKER)
    carries[node] = True
    is_reached = reached_mask(columns, [node], upstream=False, followed=carries[edges.src] & ~edges.is_control)
    uses = is_reached & ~carries
    return bool(uses.any() and columns.is_op(_TAKES_A_MARKER)[uses].all())
