"""Which node names the clients of a graph depend on."""

import numpy as np

from gstore.analysis.flat.flatten import saver_only
from gstore.analysis.reach import reached_mask
from gstore.core.arrays import pick
from gstore.core.node_table import NodeTable
from gstore.core.rows import MAIN
from gstore.history.compare.pairs import NodePairs
from gstore.tf.ops import families
from gstore.tf.state import State


def is_used_by_name(state: State) -> bool:
    """Return whether clients have only the names of a graph's nodes to go by: it has no signature and no objects."""
    return not state.signatures.served and not state.meta_graph.has_object_graph


def inputs_and_outputs(state: State) -> set[str]:
    """Return the names that clients surely use in a graph without signatures.

    These are the placeholders, and the nodes that depend on one and have no consumer. If there is no placeholder, they
    are all nodes without a consumer.
    """
    return state.cached("inputs and outputs", lambda: _inputs_and_outputs(state))


def inputs_and_outputs_of_both(old: State, new: State) -> tuple[set[str], set[str]]:
    """Return the `inputs_and_outputs` of an old and a new state."""
    return inputs_and_outputs(old), inputs_and_outputs(new)


def possible_inputs_and_outputs(pairs: NodePairs) -> tuple[set[str], set[str]]:
    """Return the old and new names of the changed nodes that may be inputs or outputs, without reading any others.

    A rename changes all consumers of a node, so a renamed node that none of the changed ones reads has no consumer.
    """

    def of_side(nodes: NodeTable) -> set[str]:
        """Return the names of the placeholders, and of the nodes that no other one in the table reads."""
        is_placeholder = nodes.contents.where(lambda content: content and content.op in families.PLACEHOLDER)
        return set(nodes.names).difference(nodes.inputs.src).union(nodes.names[is_placeholder])

    return of_side(pairs.old), of_side(pairs.new)


def _inputs_and_outputs(state: State) -> set[str]:
    """Compute what `inputs_and_outputs` returns, without the cache."""
    columns = state.body(MAIN).columns()
    is_of_model = ~saver_only(state, columns)
    is_input = columns.is_op(families.PLACEHOLDER) & is_of_model
    is_output = ~columns.with_consumer(np.ones(len(columns.edges), bool)) & is_of_model
    if is_input.any():
        is_output &= reached_mask(columns, np.flatnonzero(is_input).tolist(), upstream=False)
    return set(pick(columns.names, np.flatnonzero(is_input | is_output)))
