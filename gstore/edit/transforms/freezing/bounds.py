"""Where the graph that is to be frozen starts and ends, as names of the main graph."""

from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.flatten import named_by_signature, saver_only
from gstore.analysis.reach import reached_mask
from gstore.core.arrays import Mask, pick
from gstore.core.columns import Columns
from gstore.core.rows import MAIN
from gstore.edit.transforms.initializers import first_assignments, initialized_by
from gstore.edit.transforms.needs import INIT_OP_PARTS
from gstore.tf.ops import families
from gstore.tf.state import State

_SAVING = frozenset({"Save", "SaveV2", "SaveSlices"})
_ONLY_ABOUT_A_VARIABLE = families.VARIABLE | {"ReadVariableOp", "VarIsInitializedOp", "IsVariableInitialized"}


class FreezeBounds(NamedTuple):
    """The nodes that a frozen graph must be able to run: those for serving, and those that set up its state."""

    serving: list[str]  # what a signature names, or else the nodes that nothing reads
    initializing: list[str]


def find_bounds(state: State, columns: Columns, key: str | None) -> FreezeBounds:
    """Return the nodes to keep when freezing the signature `key`, or the whole graph if `key` is None."""
    if key is None:
        serving = pick(columns.names, np.flatnonzero(_last_nodes(state, columns)))
    else:
        serving = [read.src for read in named_by_signature(state, key, columns)]
    listed = [occurrence.name for occurrence in state.references.occurrences(MAIN) if occurrence.part in INIT_OP_PARTS]
    return FreezeBounds(serving, list(columns.positions(listed)) or _initializers(state, columns))


def _initializers(state: State, columns: Columns) -> list[str]:
    """Return the nodes that fill a table, or set a variable that no checkpoint holds. They stand in for an init op."""
    is_restored = _downstream_of(columns, columns.is_op(families.RESTORE))
    found = np.flatnonzero(columns.is_op(families.TABLE_INITIALIZER) & ~is_restored).tolist()
    for node in first_assignments(columns):
        target = initialized_by(columns, node)
        variable = None if target is None else state.variables.of_handle(columns.names[target])
        if variable and not variable.keys:
            found.append(node)
    return [columns.names[node] for node in found]


def _last_nodes(state: State, columns: Columns) -> Mask:
    """Mark the nodes that nothing reads, other than those that save, restore, set up or merely look at state."""
    edges = columns.edges
    is_upkeep = columns.is_op(_SAVING | families.RESTORE | families.TABLE_INITIALIZER)
    is_upkeep[first_assignments(columns)] = True
    is_upkeep = _downstream_of(columns, is_upkeep) | saver_only(state, columns)
    is_variable_read = columns.is_op({"Identity"}) & columns.with_input(
        columns.is_op(_ONLY_ABOUT_A_VARIABLE)[edges.src]
    )
    is_idle = columns.is_op({"NoOp", "Const"}) & ~columns.with_input(np.ones(len(edges), bool))
    is_of_use = ~(is_upkeep | is_variable_read | is_idle | columns.is_op(_ONLY_ABOUT_A_VARIABLE))
    return is_of_use & ~columns.with_consumer(np.ones(len(edges), bool))


def _downstream_of(columns: Columns, starts: Mask) -> Mask:
    """Mark `starts`, and all that is downstream of them."""
    return reached_mask(columns, np.flatnonzero(starts).tolist(), upstream=False)
