"""Storing the topological order as the order of a body's nodes."""

import numpy as np

from gstore.analysis.order import topological_order
from gstore.core.rows import StandIn
from gstore.edit.context import EditContext
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import FLAG


@verb(ignore_cycles=FLAG)
def sort(context: EditContext, ignore_cycles: bool) -> None:
    """Put the body's nodes in topological order, unless they are in that order already."""
    columns = context.body.columns()
    order = np.asarray(topological_order(columns, ignore_cycles), np.int32)
    exported_order = order[columns.stand_ins[order] == StandIn.NO]
    is_sorted_already = np.all(exported_order[1:] > exported_order[:-1])
    if not is_sorted_already:
        builder = context.new_delta()
        builder.set_order(columns.ids[order])
        builder.apply()
