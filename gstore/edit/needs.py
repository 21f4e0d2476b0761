"""What must stay for some nodes to run. That is more than their ancestors: state has to be set up first."""

from collections.abc import Iterable, Iterator

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core import attr_sets, parts
from gstore.core.columns import Columns, Mask
from gstore.core.rows import MAIN, StandIn
from gstore.tf import collections, references
from gstore.tf.ops import families
from gstore.tf.references import Role
from gstore.tf.state import State

PIN = "_grappler_do_not_remove"
_INIT_OP_PARTS = {
    parts.SIGNATURE + "__saved_model_init_op",
    *(parts.COLLECTION + name for name in ("saved_model_main_op", "legacy_init_op")),
}
_INITIALIZERS = families.TABLE_INITIALIZER | families.ASSIGN | {"MakeIterator"}


def is_pinned(attrs: bytes) -> bool:
    return PIN.encode() in attrs and attr_sets.peek(attr_sets.values_of(attrs).get(PIN)).b


class Needs:
    """`kept` marks the nodes that stay. `followed` marks the edges that make their source stay."""

    def __init__(self, state: State, body: str, table: Columns, followed: Mask, for_pruning: bool) -> None:
        self._state = state
        self._ops, self._body, self._table, self._for_pruning = state.ops, body, table, for_pruning
        self._closure = Closure(table, upstream=True, followed=followed)
        self.kept = self._closure.mask
        self._mentions = [(m.part.key, m) for m in state.references.mentions(body)]
        self._colocated = {
            at: attr_sets.colocations(table.attrs[at]) for at in self._where(table.attrs.where(attr_sets.colocations))
        }
        self._positions = table.positions({m.name for _, m in self._mentions}.union(*self._colocated.values()))

    def keep(self, roots: Iterable[int]) -> None:
        self._closure.add([*roots, *self._always()])
        dependents = list(self._dependents())
        groups, leaves = self._init_op()
        dependents += [(self._initialized_by(leaf), [leaf]) for leaf in leaves]
        while self._closure.add(
            node for owner, nodes in dependents if owner is None or self.kept[owner] for node in nodes
        ):
            pass
        # Groups are kept without their inputs, so that they wait only for the initializers that stay.
        self.kept[groups] = True
        self._keep_groups_of_initializers({node for _, nodes in dependents for node in nodes})

    @staticmethod
    def _where(mask: Mask) -> list[int]:
        return np.flatnonzero(mask).tolist()

    def _named_in(self, *keys: str) -> list[int]:
        found = (m.name for key, m in self._mentions if key in keys and m.role is not Role.NOTED)
        return [self._positions[name] for name in found if name in self._positions]

    def _sources(self, node: int) -> list[int]:
        bounds = self._table.fanin_starts
        return self._table.edges.src[bounds[node] : bounds[node + 1]].tolist()  # type: ignore[no-any-return]

    def _always(self) -> Iterator[int]:
        table = self._table
        yield from self._where(table.attrs.where(is_pinned))
        if self._body != MAIN:  # a function's interface stays, and so does whatever has an effect
            yield from self._where(np.isin(table.stand_ins, (StandIn.ARGUMENT, StandIn.RESULT)))
            yield from self._where(
                table.ops.where(lambda op: (found := self._ops.get(op)) is None or found.is_stateful)
            )
        if self._state.meta_graph.has_object_graph:  # tf.saved_model.load finds these by position
            yield from self._named_in(parts.OBJECT_GRAPH, parts.SAVER, parts.ASSETS)
        if self._for_pruning:
            served = {key for key, _ in self._mentions if key.startswith(parts.SIGNATURE)} - _INIT_OP_PARTS
            yield from self._named_in(*served)

    def _dependents(self) -> Iterator[tuple[int | None, list[int]]]:
        """Pairs of a node and the nodes that stay if it does."""
        table, positions = self._table, self._positions
        saver = self._named_in(parts.SAVER, parts.COLLECTION + "savers")
        for variable in self._where(table.is_op(families.VARIABLE)):
            yield variable, saver
        for node in self._where(table.is_op(_INITIALIZERS)):
            owner = self._initialized_by(node)
            is_update = table.ops[node] in families.ASSIGN and (
                owner is None or table.names[node] != f"{table.names[owner]}/Assign"
            )
            if not is_update:
                yield owner, [node]
        for name in (*collections.VARIABLES, "queue_runners") if self._body == MAIN else ():
            for names in map(references.names_in, self._state.collections.records(name)):
                if names and names[0] in positions:
                    yield positions[names[0]], [positions[each] for each in names if each in positions]
        senders: dict[object, list[int]] = {}
        for node in self._where(table.is_op({"_Send", "_HostSend"})):
            senders.setdefault(attr_sets.values_of(table.attrs[node]).get("tensor_name"), []).append(node)
        for node in self._where(table.is_op({"_Recv", "_HostRecv"})):
            yield node, senders.get(attr_sets.values_of(table.attrs[node]).get("tensor_name"), [])
        for node, names_ in self._colocated.items() if self._for_pruning else ():
            yield node, [positions[name] for name in names_ if name in positions]

    def _initialized_by(self, node: int) -> int | None:
        """The table, variable or iterator that a node sets up, if it is such a node."""
        op, sources = self._table.ops[node], self._sources(node)
        index = 1 if op == "MakeIterator" else 0
        return sources[index] if op in _INITIALIZERS and index < len(sources) else None

    def _init_op(self) -> tuple[list[int], list[int]]:
        """The NoOps of a SavedModel's init op, and what they wait for."""
        found = dict.fromkeys(self._named_in(*_INIT_OP_PARTS))
        pending = list(found)
        while pending:
            if self._table.ops[node := pending.pop()] == "NoOp":
                pending += [source for source in self._sources(node) if source not in found]
                found |= dict.fromkeys(self._sources(node))
        return [n for n in found if self._table.ops[n] == "NoOp"], [n for n in found if self._table.ops[n] != "NoOp"]

    def _keep_groups_of_initializers(self, set_up: set[int]) -> None:
        """NoOps such as `init` and `init_all_tables`, which users run by name."""
        table, edges = self._table, self._table.edges
        is_initializer = np.zeros(len(table), bool)
        is_initializer[list(set_up)] = True
        is_initializer &= table.is_op(_INITIALIZERS)
        while True:
            others = np.bincount(edges.dst, ~is_initializer[edges.src] | (~edges.is_control), len(table))
            groups = table.is_op({"NoOp"}) & ~is_initializer & (others == 0) & (np.diff(table.fanin_starts) > 0)
            if not groups.any():
                return
            self.kept |= groups & (np.bincount(edges.dst, self.kept[edges.src], len(table)) > 0)
            is_initializer |= groups
