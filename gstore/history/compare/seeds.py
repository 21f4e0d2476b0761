"""Finding the Keras seeds that no result depends on. They differ in every export, and only they are noise.

It is not enough to ask which seeds are read. A recurrent layer with dropout reads and advances its seed at every call,
and uses the mask only in training.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.flatten import saver_only
from gstore.core.errors import FormatError
from gstore.core.inputs import ARGUMENT_PREFIX, CONTROL
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.history.compare.checkpoint_digests import is_seed
from gstore.history.compare.named_nodes import is_used_by_name
from gstore.tf import calls
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.ops.arguments import is_list
from gstore.tf.parts import PartKind
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable, resource_name
from gstore.tf.variables.objects import variable_keys


class _Start(NamedTuple):
    """A node by which a seed enters a body: its handle, or a function's argument."""

    body: str
    node: int | None  # None if the body lacks the node


def idle_seed_keys(state: State) -> set[str]:
    """Return the checkpoint keys of the seeds whose values can reach no result, and no state but their own."""
    return state.stored.cached("idle seeds", lambda: _idle_seed_keys(state.stored))


def _idle_seed_keys(state: State) -> set[str]:
    """Compute what `idle_seed_keys` returns, without the cache."""
    seeds = [variable for variable in state.variables.values() if is_seed(variable)]
    if not seeds or is_used_by_name(state):
        return set()
    try:
        flow = _SeedFlow(state)
    except FormatError:  # the checkpoint does not say which object is which seed
        return set()
    return {key for seed in seeds if flow.is_idle(seed) for key in seed.keys}


class _SeedFlow:
    """Follows the values of seeds along the data edges of one model, and into its calls."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._effects = Effects(state)
        self._main = state.body(MAIN).columns()
        self._is_of_saver = saver_only(state, self._main)
        self._object_keys = variable_keys(state.meta_graph.object_graph, state.checkpoint.object_graph())
        occurrences = state.references.occurrences(MAIN)
        self._served = {each.name for each in occurrences if each.part.kind is PartKind.SIGNATURE}
        self._handle_counts: Counter[bytes] = Counter()
        for body in (MAIN, *state.library):
            columns = state.body(body).columns()
            handles = columns.rows(np.flatnonzero(columns.is_op(families.VARIABLE)))
            self._handle_counts.update(resource_name(handle, state.reader) for handle in handles)

    def is_idle(self, seed: ModelVariable) -> bool:
        """Return whether a seed's value stays out of every signature's and every saved function's results."""
        handles = list(self._main.positions(seed.nodes).values())
        names = [resource_name(self._main.row(handle), self._state.reader) for handle in handles]
        if any(self._handle_counts[name] > 1 for name in names):
            return False  # another handle may read it
        pending = [*(_Start(MAIN, handle) for handle in handles), *self._captures(seed)]
        seen = set()
        while pending:
            start = pending.pop()
            if start not in seen:
                seen.add(start)
                passed_on = self._passed_to_calls(start)
                if passed_on is None:
                    return False
                pending += passed_on
        return True

    def _captures(self, seed: ModelVariable) -> Iterator[_Start]:
        """Yield the arguments in which `tf.saved_model.load` passes a seed. Captures are a function's last ones."""
        for name, function in self._state.meta_graph.object_graph.concrete_functions.items():
            for at, number in enumerate(function.bound_inputs):
                if self._object_keys.get(number) in seed.keys:
                    yield self._argument(name, at - len(function.bound_inputs))

    def _argument(self, function: str, index: int) -> _Start:
        """Return a function's argument as a start. A negative index counts from the end."""
        declared = self._state.library.signature(function)
        arguments = declared.input_arg if declared else ()
        has_lists = any(map(is_list, arguments))
        if has_lists or not -len(arguments) <= index < len(arguments):
            return _Start(function, None)
        name = arguments[index].name
        positions = self._state.body(function).columns().positions([name, ARGUMENT_PREFIX + name])
        return _Start(function, positions.get(ARGUMENT_PREFIX + name, positions.get(name)))

    def _passed_to_calls(self, start: _Start) -> list[_Start] | None:
        """Return the arguments of calls that a seed flows into within one body, or None if it may get further."""
        if start.node is None:
            return None
        columns = self._state.body(start.body).columns()
        edges = columns.edges
        passed_on = []
        reached = {start.node}
        pending = [start.node]
        while pending:
            source = pending.pop()
            if start.body == MAIN and columns.names[source] in self._served:
                return None
            for edge in columns.edges_out_of(np.array([source])).tolist():
                node, slot = edges.dst.item(edge), edges.pos.item(edge)
                row = columns.row(node)
                is_saving = start.body == MAIN and self._is_of_saver[node]
                stores_the_seed = row.op == "AssignVariableOp" and edges.src[columns.fanin_starts[node]] == start.node
                if edges.output_index[edge] == CONTROL or is_saving or stores_the_seed:
                    continue
                if callee := calls.callee(self._state, row.op, row.attrs):
                    passed_on.append(self._argument(callee.name, slot))
                elif self._is_observable(row):
                    return None
                elif node not in reached:
                    reached.add(node)
                    pending.append(node)
        return passed_on

    def _is_observable(self, row: NodeRow) -> bool:
        """Return whether a node hands its input out of its function, decides what runs, or has a side effect."""
        return row.stand_in == StandIn.RESULT or row.op in families.CONTROL_FLOW or self._effects.of(row.op, row.attrs)
