"""Where the graph that is to be frozen starts and ends, as names of the main graph."""

from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.flatten import named_by_signature, saver_only
from gstore.analysis.reach import Closure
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
    serving: list[str]  # what a signature names, or else the nodes that nothing reads
    initializing: list[str]


def find_ends(state: State, columns: Columns, key: str | None) -> FreezeBounds:
    if key is None:
        serving = pick(columns.names, np.flatnonzero(_last_nodes(state, columns)))
    else:
        serving = [read.src for read in named_by_signature(state, key, columns)]
    listed = [occurrence.name for occurrence in state.references.occurrences(MAIN) if occurrence.part in INIT_OP_PARTS]
    return FreezeBounds(serving, list(columns.positions(listed)) or _initializers(state, columns))


def _initializers(state: State, columns: Columns) -> list[str]:
    """Where no init op is named: what fills a table, or sets a variable that no checkpoint holds."""
    is_restored = _reached(columns, columns.is_op(families.RESTORE), upstream=False)
    found = np.flatnonzero(columns.is_op(families.TABLE_INITIALIZER) & ~is_restored).tolist()
    for node in first_assignments(columns):
        target = initialized_by(columns, node)
        variable = None if target is None else state.variables.of_handle(columns.names[target])
        if variable and not variable.keys:
            found.append(node)
    return [columns.names[node] for node in found]


def _last_nodes(state: State, columns: Columns) -> Mask:
    """The nodes that nothing reads, other than those that save, restore, set up or merely look at state."""
    edges = columns.edges
    is_upkeep = columns.is_op(_SAVING | families.RESTORE | families.TABLE_INITIALIZER)
    is_upkeep[first_assignments(columns)] = True
    is_upkeep = _reached(columns, is_upkeep, upstream=False) | saver_only(state, columns)
    is_snapshot = columns.is_op({"Identity"}) & columns.with_input(columns.is_op(_ONLY_ABOUT_A_VARIABLE)[edges.src])
    is_idle = columns.is_op({"NoOp", "Const"}) & ~columns.with_input(np.ones(len(edges), bool))
    is_of_use = ~(is_upkeep | is_snapshot | is_idle | columns.is_op(_ONLY_ABOUT_A_VARIABLE))
    return is_of_use & ~columns.with_consumer(np.ones(len(edges), bool))


def _reached(columns: Columns, starts: Mask, upstream: bool) -> Mask:
    closure = Closure(columns, upstream)
    closure.add(np.flatnonzero(starts).tolist())
    return closure.mask
