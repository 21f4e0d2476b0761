"""What must stay for some nodes to run. That is more than their ancestors: state has to be set up first."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gstore.analysis.reach import Closure, reached_mask
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.rows import MAIN, StandIn
from gstore.core.traversal import reachable
from gstore.edit.transforms.initializers import (
    INITIALIZING_OPS,
    ancestors_of,
    first_assignments,
    from_checkpoint,
    initialized_by,
    sources_of,
)
from gstore.tf import collections, references, signatures
from gstore.tf.effects import effects_mask
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.references import Role
from gstore.tf.state import State

PIN = "_grappler_do_not_remove"
INIT_OP_PARTS = {
    Part(PartKind.SIGNATURE, signatures.INIT_OP),
    *(Part(PartKind.COLLECTION, name) for name in collections.INIT_OPS),
}
_SAVER_PARTS = {Part(PartKind.SAVER), Part(PartKind.COLLECTION, collections.SAVERS)}
_FOUND_BY_POSITION = {PartKind.OBJECT_GRAPH, PartKind.SAVER, PartKind.ASSETS}  # tf.saved_model.load needs them


def is_pinned(attrs: bytes) -> bool:
    """Return whether a node's attributes tell Grappler not to remove it."""
    return PIN.encode() in attrs and attr_sets.peek(attr_sets.values_of(attrs).get(PIN)).b


def holds_state(state: State, columns: Columns) -> Mask:
    """Mark the variables, the tables, and the other nodes that make a resource, such as iterators."""
    is_source = ~columns.with_input(~columns.edges.is_control) & (columns.stand_ins == StandIn.NO)
    is_stateful = columns.ops.where(state.ops.may_have_effect) & ~columns.is_op(families.CALL | set(state.library))
    found: Mask = columns.is_op(families.VARIABLE | families.TABLE) | (is_source & is_stateful)
    return found


def idle_controls_of_calls(state: State, columns: Columns) -> Mask:
    """Mark the control edges of a TensorFlow 2 model's main graph that have no effect before them and none after.

    An inlined call waits for each read of a variable, and so would keep the variables that were cut off.
    """
    edges = columns.edges
    if not state.meta_graph.has_object_graph or columns.is_op(families.CONTROL_FLOW).any():
        return np.zeros(len(edges), bool)
    effects = _where(effects_mask(state, columns))
    is_after_effect = reached_mask(columns, effects, upstream=False)
    is_before_effect = reached_mask(columns, effects, upstream=True)
    idle: Mask = edges.is_control & ~is_after_effect[edges.src] & ~is_before_effect[edges.dst]
    return idle


class _Tie(NamedTuple):
    """A dependency that no edge shows: `nodes` stay if `owner` does. With no owner they stay in any case."""

    owner: int | None
    nodes: list[int]


class _InitOp(NamedTuple):
    """A SavedModel's init op: a tree of NoOps, and the nodes that those wait for."""

    groups: list[int]
    leaves: list[int]


class Needs:
    """The analysis of which nodes of one body must stay. Nodes are positions in `columns`.

    `followed` marks the edges that make their source stay. Pruning also keeps signatures and colocation targets.
    """

    def __init__(self, state: State, body: str, columns: Columns, followed: Mask, for_pruning: bool) -> None:
        self._state = state
        self._body = body
        self._columns = columns
        self._followed = followed
        self._for_pruning = for_pruning
        self._occurrences = state.references.occurrences(body)
        colocated = _where(columns.attrs.where(attr_sets.colocations))
        self._colocations = {at: attr_sets.colocations(columns.attrs[at]) for at in colocated}
        named = {occurrence.name for occurrence in self._occurrences}
        self._positions = columns.positions(named.union(*self._colocations.values()))

    def of(self, roots: Iterable[int]) -> Mask:
        """Mark the nodes that must stay for `roots` to run, including initializers and the saver."""
        roots = list(roots)
        if self._state.meta_graph.has_object_graph:
            roots += self._needed_by(lambda part: part.kind in _FOUND_BY_POSITION)
        ties = [*self._ties_of_saver(), *self._ties_of_initial_values(), *self._ties()]
        kept = self._closure(roots, ties, self._followed)

        # Groups are kept without their inputs, so that they wait only for the initializers that stay.
        kept[self._init_op().groups] = True
        self._keep_groups_of_initializers(kept, [node for tie in ties for node in tie.nodes])
        return kept

    def without_saver(self, roots: Iterable[int]) -> Mask:
        """Mark the nodes that would stay for `roots` if there were no saver and no object graph."""
        return self._closure(roots, [*self._ties_of_initial_values(), *self._ties()], self._followed)

    def computed_with(self, roots: Iterable[int]) -> Mask:
        """Mark the nodes that the results of `roots` depend on.

        These are the nodes of `without_saver`, less those that are there only for the initial value of a saved
        variable. In a TensorFlow 2 model, it also leaves out the nodes without an effect that are only waited for.
        """
        roots = list(roots)
        columns = self._columns
        initial_values = [tie for tie in self._ties_of_initial_values() if not self._is_saved(tie.owner)]
        ties = [*initial_values, *self._ties()]
        running = self._closure(roots, ties, self._followed)
        if not self._state.meta_graph.has_object_graph:
            return running
        effects = _where(running & effects_mask(self._state, columns))
        return self._closure([*roots, *effects], ties, self._followed & ~columns.edges.is_control)

    def of_savers(self) -> Mask:
        """Mark the nodes that saving and restoring run."""
        saver = self._needed_by(lambda part: part in _SAVER_PARTS)
        return reached_mask(self._columns, saver, upstream=True)

    def _closure(self, roots: Iterable[int], ties: list[_Tie], followed: Mask) -> Mask:
        """Mark `roots`, the nodes that always stay, and all that they need through `followed` edges and `ties`."""
        closure = Closure(self._columns, upstream=True, followed=followed)
        closure.add([*roots, *self._always_kept()])
        has_grown = True
        while has_grown:
            pulled = [tie for tie in ties if tie.owner is None or closure.mask[tie.owner]]
            has_grown = closure.add(node for tie in pulled for node in tie.nodes)
        return closure.mask

    def _is_saved(self, node: int | None) -> bool:
        """Return whether the node is the handle of a variable that has a key in the checkpoint."""
        variable = None if node is None else self._state.variables.of_handle(self._columns.names[node])
        return variable is not None and bool(variable.keys)

    def _present(self, names: Iterable[str]) -> list[int]:
        """Return the positions of the named nodes, skipping those that the body lacks."""
        return [self._positions[name] for name in names if name in self._positions]

    def _needed_by(self, is_wanted: Callable[[Part], bool]) -> list[int]:
        """Return the nodes that the wanted parts name, other than in notes."""
        return self._present(
            each.name for each in self._occurrences if is_wanted(each.part) and each.role != Role.NOTED
        )

    def _always_kept(self) -> Iterator[int]:
        """Yield the nodes that stay whatever the roots are.

        These are pinned nodes, a function's arguments, results and effects, and when pruning the nodes of signatures.
        """
        columns = self._columns
        yield from _where(columns.attrs.where(is_pinned))
        if self._body != MAIN:
            yield from _where(np.isin(columns.stand_ins, (StandIn.ARGUMENT, StandIn.RESULT)))
            yield from _where(columns.ops.where(self._state.ops.may_have_effect))
        if self._for_pruning:
            yield from self._needed_by(lambda part: part.kind is PartKind.SIGNATURE and part not in INIT_OP_PARTS)

    def _ties_of_saver(self) -> Iterator[_Tie]:
        """Tie the saver to each variable, and to any other state that it restores."""
        columns = self._columns
        saver = self._needed_by(lambda part: part in _SAVER_PARTS)
        if saver:
            is_saved = holds_state(self._state, columns) & self.of_savers()
            for owner in _where(columns.is_op(families.VARIABLE) | is_saved):
                yield _Tie(owner, saver)

    def _ties_of_initial_values(self) -> Iterator[_Tie]:
        """Tie each initializer to the variable, table or iterator that it sets up."""
        columns = self._columns
        fills = columns.is_op(INITIALIZING_OPS - families.ASSIGN)
        if self._state.meta_graph.saver.restore_op_name:  # then restoring a table is left to that saver
            fills = fills & ~from_checkpoint(columns)
        for node in _where(fills) + first_assignments(columns):
            yield _Tie(initialized_by(columns, node), [node])
        if self._body == MAIN:
            yield from self._ties_of_records()

    def _ties(self) -> Iterator[_Tie]:
        """Yield the ties that have nothing to do with the saver or with initial values."""
        yield from self._ties_of_init_op()
        yield from self._ties_of_shared_names()
        yield from self._ties_of_receivers()
        if self._for_pruning:
            for node, names in self._colocations.items():
                yield _Tie(node, self._present(names))

    def _ties_of_init_op(self) -> Iterator[_Tie]:
        """Tie each node that the init op runs to the state that it sets up. TensorFlow 2 fills a table in a call."""
        columns = self._columns
        is_table = np.zeros(len(columns), bool)
        if self._state.meta_graph.has_object_graph:
            is_table = holds_state(self._state, columns) & ~columns.is_op(families.VARIABLE)
        for leaf in self._init_op().leaves:
            owner = initialized_by(columns, leaf)
            may_fill_tables = owner is None and is_table.any()
            tables = [node for node in ancestors_of(columns, leaf) if is_table[node]] if may_fill_tables else []
            if tables:
                yield from (_Tie(table, [leaf]) for table in tables)
            else:
                yield _Tie(owner, [leaf])

    def _ties_of_shared_names(self) -> Iterator[_Tie]:
        """Tie together the handles that have one shared name.

        They are one variable or table, which any of them may set up or save.
        """
        columns = self._columns
        sharing: dict[tuple[bytes, bytes], list[int]] = {}
        for node in _where(columns.is_op(families.VARIABLE | families.TABLE)):
            attrs = attr_sets.values_of(columns.attrs[node])
            container, name = (attr_sets.peek(attrs.get(key)).s for key in ("container", "shared_name"))
            if name:
                sharing.setdefault((container, name), []).append(node)
        for handles in sharing.values():
            yield from (_Tie(handle, handles) for handle in handles if len(handles) > 1)

    def _ties_of_records(self) -> Iterator[_Tie]:
        """Tie to each variable or queue all the nodes that its record in a collection names."""
        for collection in (*collections.VARIABLES, collections.QUEUE_RUNNERS):
            for record in self._state.collections.records(collection):
                names = references.names_in(record)
                if names and names[0] in self._positions:
                    yield _Tie(self._positions[names[0]], self._present(names))

    def _ties_of_receivers(self) -> Iterator[_Tie]:
        """Tie to each receiver the senders of its tensor, to which no edge leads."""
        columns = self._columns

        def tensor_name(node: int) -> attr_sets.Stored | None:
            """Return the attribute by which a sender and a receiver find each other."""
            return attr_sets.values_of(columns.attrs[node]).get("tensor_name")

        senders: dict[attr_sets.Stored | None, list[int]] = {}
        for node in _where(columns.is_op({"_Send", "_HostSend"})):
            senders.setdefault(tensor_name(node), []).append(node)
        for node in _where(columns.is_op({"_Recv", "_HostRecv"})):
            yield _Tie(node, senders.get(tensor_name(node), []))

    def _init_op(self) -> _InitOp:
        """Return the NoOps of the model's init op, and the other nodes that they wait for."""
        columns = self._columns

        def grouped_nodes(node: int) -> list[int]:
            """Return the nodes that a NoOp waits for, and none for any other op."""
            return sources_of(columns, node) if columns.ops[node] == "NoOp" else []

        init_ops = self._needed_by(lambda part: part in INIT_OP_PARTS)
        nodes = list(reachable(init_ops, grouped_nodes))
        return _InitOp(
            groups=[node for node in nodes if columns.ops[node] == "NoOp"],
            leaves=[node for node in nodes if columns.ops[node] != "NoOp"],
        )

    def _keep_groups_of_initializers(self, kept: Mask, tied: list[int]) -> None:
        """Keep NoOps such as `init` and `init_all_tables`, which users run by name, if they wait for a kept node."""
        columns = self._columns
        edges = columns.edges
        initializes = np.zeros(len(columns), bool)
        initializes[tied] = True
        initializes &= columns.is_op(INITIALIZING_OPS)
        is_waiting_no_op = columns.is_op({"NoOp"}) & columns.with_input(edges.is_control)
        while True:
            has_other_input = columns.with_input(~initializes[edges.src] | ~edges.is_control)
            groups = is_waiting_no_op & ~initializes & ~has_other_input
            if not groups.any():
                return
            kept |= groups & columns.with_input(kept[edges.src])
            initializes |= groups


def _where(mask: Mask) -> list[int]:
    """Return the positions that a mask marks."""
    positions: list[int] = np.flatnonzero(mask).tolist()
    return positions
