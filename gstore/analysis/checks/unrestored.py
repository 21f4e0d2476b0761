"""Finding the variables that a signature reads, and to which loading the model gives no value."""

from collections.abc import Iterator

import numpy as np

from gstore.analysis.checks.serving import needed_by
from gstore.analysis.reach import reached_mask
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN
from gstore.tf import saved_model
from gstore.tf.ops import families
from gstore.tf.state import State
from gstore.tf.variables import saver
from gstore.tf.variables.discovery import resource_name

_SAVE_IT = Advice("export the model again with that variable saved, and without a distribution strategy's replicas")


def unrestored_variable_findings(state: State) -> Iterator[Fault]:
    """Yield a finding for each variable node that a signature needs, and that nothing restores or assigns."""
    restore_op = saver.restore_op(state.reader)
    if not restore_op or not state.signatures.served or not _has_unrestored_handles(state):
        return
    columns = state.body(MAIN).columns()
    is_served = np.zeros(len(columns), bool)
    for key in state.signatures.served:
        is_served |= needed_by(state, state.signatures[key])
    run_at_load = columns.positions([restore_op, saved_model.init_op(state) or restore_op])
    may_get_value = reached_mask(columns, run_at_load.values(), upstream=True) | _assigned_by(columns, is_served)

    is_variable = columns.is_op(families.VARIABLE)
    with_value = {resource_name(row, state.reader) for row in columns.rows(np.flatnonzero(is_variable & may_get_value))}
    for row in columns.rows(np.flatnonzero(is_variable & is_served)):
        if resource_name(row, state.reader) not in with_value:
            problem = f"a signature reads the variable {row.name!r}, which neither the saver nor the init op sets"
            yield Fault("unrestored_variable", problem, (row.name,), advice=_SAVE_IT)


def _has_unrestored_handles(state: State) -> bool:
    """Return whether the saver may leave out a variable node. Most models have none, and need no walk of the graph."""
    handles = state.body(MAIN).search("", families.VARIABLE)
    return bool(handles) and not saver.restored_handles(state.reader).keys() >= set(handles)


def _assigned_by(columns: Columns, is_run: Mask) -> Mask:
    """Return the mask of the nodes that an assignment among the `is_run` nodes writes to."""
    edges = columns.edges
    writes = (is_run & columns.is_op(families.ASSIGN))[edges.dst] & (edges.pos == 0) & ~edges.is_control
    is_assigned = np.zeros(len(columns), bool)
    is_assigned[edges.src[writes]] = True
    return is_assigned
