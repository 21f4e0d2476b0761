"""Turning a GraphDef or MetaGraph into a SavedModel."""

from itertools import count

from gstore import proto
from gstore.analysis.checks.interface import complete_signature
from gstore.analysis.checks.servable import lost_variables_fault, not_servable_warnings, table_initializers
from gstore.core.delta import PartWrites
from gstore.core.errors import Advice, FormatError
from gstore.core.rows import MAIN
from gstore.formats.export import Promotion
from gstore.tf import saved_model
from gstore.tf.state import State

_INIT_NAME = "init_all_tables"


def promotion(state: State) -> Promotion:
    """Return the parts that an export adds to make the graph a SavedModel, with warnings about it.

    Raises FormatError if no loader could serve the result.
    """
    if not state.signatures.served:
        advice = Advice("give it one with add_signature", "give it one with `gstore signature GRAPH add`")
        raise FormatError.of("bad_format", "a SavedModel needs a signature, and this graph has none", advice=advice)
    problem = lost_variables_fault(state)
    if problem:
        raise FormatError(problem)
    writes = dict(as_saved_model(state))
    initializers = [] if saved_model.init_op(state) else table_initializers(state)
    if initializers:
        name = unused_init_name(state)
        group = proto.NodeDef(name=name, op="NoOp", input=[f"^{each}" for each in initializers])
        writes |= saved_model.with_extra_node(state, group)
        writes |= saved_model.with_init_op(name)
    return Promotion(writes, list(not_servable_warnings(state)))


def as_saved_model(state: State) -> PartWrites:
    """Return the part writes that make a graph a SavedModel, except for its init op."""
    writes = dict(saved_model.envelope(state))
    if not saved_model.has_checkpoint(state):
        writes |= saved_model.without_saver()
    for key in state.signatures.served:
        writes |= state.signatures.with_signature(key, complete_signature(state, state.signatures[key]))
    return writes


def unused_init_name(state: State) -> str:
    """Return a name for a new init op that no node of the main graph has."""
    names = (f"{_INIT_NAME}_{number}" if number else _INIT_NAME for number in count())
    return next(name for name in names if state.body(MAIN).node(name) is None)
