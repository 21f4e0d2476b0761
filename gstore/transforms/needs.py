"""What must stay for some nodes to run. That is more than their ancestors: state has to be set up first."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.rows import MAIN, StandIn
from gstore.tf import collections, references, signatures
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.references import Role
from gstore.tf.state import State
from gstore.transforms.initializers import INITIALIZING_OPS, first_assignments, initialized_by, sources_of

PIN = "_grappler_do_not_remove"
INIT_OP_PARTS = {
    Part(PartKind.SIGNATURE, signatures.INIT_OP),
    *(Part(PartKind.COLLECTION, name) for name in collections.INIT_OPS),
}
_SAVER_PARTS = {Part(PartKind.SAVER), Part(PartKind.COLLECTION, collections.SAVERS)}
_FOUND_BY_POSITION = {PartKind.OBJECT_GRAPH, PartKind.SAVER, PartKind.ASSETS}  # by tf.saved_model.load


def is_pinned(attrs: bytes) -> bool:
    return PIN.encode() in attrs and attr_sets.peek(attr_sets.values_of(attrs).get(PIN)).b


class _Tie(NamedTuple):
    """Nodes that stay if their owner does. With no owner they stay in any case."""

    owner: int | None
    nodes: list[int]


class _InitOp(NamedTuple):
    """A SavedModel's init op: a tree of NoOps, and the nodes that those wait for."""

    groups: list[int]
    leaves: list[int]


class Needs:
    """Works out what stays in one body. Nodes are positions in `columns`.

    `followed` marks the edges that make their source stay. Pruning also keeps signatures and colocation targets.
    """

    def __init__(self, state: State, body: str, columns: Columns, followed: Mask, for_pruning: bool) -> None:
        self._state = state
        self._body = body
        self._columns = columns
        self._followed = followed
        self._for_pruning = for_pruning
        self._mentions = state.references.mentions(body)
        holders = _where(columns.attrs.where(attr_sets.colocations))
        self._colocations = {at: attr_sets.colocations(columns.attrs[at]) for at in holders}
        mentioned = {mention.name for mention in self._mentions}
        self._positions = columns.positions(mentioned.union(*self._colocations.values()))

    def of(self, roots: Iterable[int]) -> Mask:
        """The nodes that stay for these."""
        closure = Closure(self._columns, upstream=True, followed=self._followed)
        kept = closure.mask
        closure.add([*roots, *self._always_kept()])

        init_op = self._init_op()
        ties = list(self._ties())
        ties += [_Tie(initialized_by(self._columns, leaf), [leaf]) for leaf in init_op.leaves]
        has_grown = True
        while has_grown:
            pulled = [tie for tie in ties if tie.owner is None or kept[tie.owner]]
            has_grown = closure.add(node for tie in pulled for node in tie.nodes)

        # Groups are kept without their inputs, so that they wait only for the initializers that stay.
        kept[init_op.groups] = True
        self._keep_groups_of_initializers(kept, [node for tie in ties for node in tie.nodes])
        return kept

    def _present(self, names: Iterable[str]) -> list[int]:
        return [self._positions[name] for name in names if name in self._positions]

    def _needed_by(self, is_wanted: Callable[[Part], bool]) -> list[int]:
        """The nodes that some parts name, other than in notes."""
        return self._present(each.name for each in self._mentions if is_wanted(each.part) and each.role != Role.NOTED)

    def _always_kept(self) -> Iterator[int]:
        columns = self._columns
        yield from _where(columns.attrs.where(is_pinned))
        if self._body != MAIN:
            yield from _where(np.isin(columns.stand_ins, (StandIn.ARGUMENT, StandIn.RESULT)))
            yield from _where(columns.ops.where(self._state.ops.may_have_effect))
        if self._state.meta_graph.has_object_graph:
            yield from self._needed_by(lambda part: part.kind in _FOUND_BY_POSITION)
        if self._for_pruning:
            yield from self._needed_by(lambda part: part.kind is PartKind.SIGNATURE and part not in INIT_OP_PARTS)

    def _ties(self) -> Iterator[_Tie]:
        columns = self._columns
        saver = self._needed_by(lambda part: part in _SAVER_PARTS)
        for variable in _where(columns.is_op(families.VARIABLE)):
            yield _Tie(variable, saver)
        setting_up = _where(columns.is_op(INITIALIZING_OPS - families.ASSIGN)) + first_assignments(columns)
        for node in setting_up:
            yield _Tie(initialized_by(columns, node), [node])
        if self._body == MAIN:
            yield from self._ties_of_records()
        yield from self._ties_of_receivers()
        if self._for_pruning:
            for holder, names in self._colocations.items():
                yield _Tie(holder, self._present(names))

    def _ties_of_records(self) -> Iterator[_Tie]:
        """A variable or a queue keeps all that its record names."""
        for collection in (*collections.VARIABLES, collections.QUEUE_RUNNERS):
            for record in self._state.collections.records(collection):
                names = references.names_in(record)
                if names and names[0] in self._positions:
                    yield _Tie(self._positions[names[0]], self._present(names))

    def _ties_of_receivers(self) -> Iterator[_Tie]:
        """A receiver keeps the senders of its tensor, to which no edge leads."""
        columns = self._columns

        def tensor_name(node: int) -> attr_sets.Stored | None:
            return attr_sets.values_of(columns.attrs[node]).get("tensor_name")

        senders: dict[attr_sets.Stored | None, list[int]] = {}
        for node in _where(columns.is_op({"_Send", "_HostSend"})):
            senders.setdefault(tensor_name(node), []).append(node)
        for node in _where(columns.is_op({"_Recv", "_HostRecv"})):
            yield _Tie(node, senders.get(tensor_name(node), []))

    def _init_op(self) -> _InitOp:
        found = _InitOp([], [])
        pending = self._needed_by(lambda part: part in INIT_OP_PARTS)
        seen = set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if self._columns.ops[node] == "NoOp":
                found.groups.append(node)
                pending += sources_of(self._columns, node)
            else:
                found.leaves.append(node)
        return found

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
    positions: list[int] = np.flatnonzero(mask).tolist()
    return positions
