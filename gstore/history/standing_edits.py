"""Adding up a graph's edits, and those that it inherited, to what they have changed in all."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from gstore.core.delta import Changes, Delta
from gstore.core.rows import MAIN, StandIn
from gstore.history.compare.differences import exported_names, is_reordered
from gstore.history.edit_runs import edit_history
from gstore.history.edit_targets import (
    PRESENT,
    ControlFrom,
    Details,
    NodeTarget,
    PartTarget,
    Target,
    changed_targets,
    details_in,
    part_in,
)
from gstore.history.merge import lineage
from gstore.history.node_keys import body_in
from gstore.sql.read.revision_reader import RevisionReader, delta_between
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State

_INHERITED = object()  # in place of the value that a detail had before it was edited in a fork's origin


class RemovedNodes(NamedTuple):
    """Nodes that edits removed, with the last state that had them."""

    state: State
    names: dict[str, set[str]]  # by body


@dataclass
class Edits:
    """What edits have changed. An edited detail stands for as long as the graph has the value that it was given."""

    # For each target, the value of each edited detail before its edits and after them.
    details: dict[Target, Changes[Hashable, object]] = field(default_factory=dict)
    removed: list[RemovedNodes] = field(default_factory=list)
    orders: dict[str, list[str]] = field(default_factory=dict)  # the node names of each reordered body, by storage name
    has_unknown: bool = False  # whether there are also edits of an origin that the store lacks
    was_discarded: bool = False  # whether an update has discarded those unknown edits that its format could hold

    def standing(self, state: State) -> Iterator[tuple[Target, Details]]:
        """Yield each target with the edited details that still stand in a state. None is a detail that was removed."""
        present = details_in(state, self.details)
        for target, changes in self.details.items():
            now = present.get(target, {})
            details = {detail: value for detail, (_, value) in changes.items() if now.get(detail) == value}
            is_gone_node = isinstance(target, NodeTarget) and not now
            if details and not is_gone_node:
                yield target, details


def edits_in(head: RevisionReader, ops: CustomOps) -> Edits:
    """Return what the edits behind a revision have changed."""
    history = edit_history(head)
    edits = _inherited(head, ops) if history.inherits else Edits()
    edits.was_discarded |= history.was_discarded
    for run in history.runs:
        before, after = head.at(run.before), head.at(run.after)
        _add_run(edits, before.state(ops), after.state(ops), delta_between(before, after))
    return edits


def _add_run(edits: Edits, before: State, after: State, delta: Delta) -> None:
    """Add the changes of some consecutive revisions."""
    _add_removals(edits, before, after, delta)
    _add_orders(edits, before, after, delta)
    targets = list(changed_targets(before, after, delta))
    new = details_in(after, targets)
    targets = [target for target in targets if target in new or not isinstance(target, NodeTarget)]
    old = details_in(before, set(targets) - _mistakable_nodes(after, delta))
    for target in targets:
        was, now = old.get(target, {}), new.get(target, {})
        changes = edits.details.setdefault(target, Changes())
        for detail in was | now:
            if was.get(detail) == now.get(detail):
                continue
            file_changed_it = changes.after(detail, was.get(detail)) != was.get(detail)
            if file_changed_it:
                del changes[detail]
            changes.put(detail, was.get(detail), now.get(detail))


def _mistakable_nodes(after: State, delta: Delta) -> set[Target]:
    """Return the nodes that were renamed to another's former name, and their consumers.

    An update may pair such a node with its former namesake, so all its details count as edited.
    """
    found: set[Target] = set()
    for body, changes in delta.bodies.items():
        old_names = {row.name for row in changes.nodes.closed()}
        renamed = [new for old, new in changes.nodes.values() if old and new and old.name != new.name]
        reused = {row.name: row.id for row in renamed if row.name in old_names}
        consumers = [edge.dst for edge in changes.edges.opened() if edge.src in reused]
        storage_name = after.reader.storage_names().old(body)
        found.update(NodeTarget(storage_name, node) for node in (*reused.values(), *consumers))
    return found


def _add_removals(edits: Edits, before: State, after: State, delta: Delta) -> None:
    """Note the nodes that a delta removes, apart from those that an earlier edit added."""
    names = defaultdict(set)
    for body, changes in delta.bodies.items():
        storage_name = after.reader.storage_names().old(body)
        for old, new in changes.nodes.values():
            if old and not new and old.stand_in != StandIn.MISSING:
                earlier = edits.details.get(NodeTarget(storage_name, old.id), Changes())
                if PRESENT not in earlier:
                    names[delta.renaming.old(body)].add(old.name)
    if names:
        edits.removed.append(RemovedNodes(before, names))


def _add_orders(edits: Edits, before: State, after: State, delta: Delta) -> None:
    """Note the bodies whose nodes a delta puts in another order."""
    for body in delta.resorted_bodies():
        storage_name = after.reader.storage_names().old(body)
        order = node_order(after, storage_name)
        if is_reordered(node_order(before, storage_name), order):
            edits.orders[storage_name] = order


def node_order(state: State, storage_name: str) -> list[str]:
    """Return the names of a body's nodes as an export lists them."""
    return exported_names(body_in(state.reader, storage_name))


def _inherited(fork: RevisionReader, ops: CustomOps) -> Edits:
    """Return the edits that stood in a fork's origin when it was forked, with the fork's own ids."""
    origin = lineage.origin_of(fork)
    if origin is None or origin.reader is None:
        return Edits(has_unknown=True)
    theirs = edits_in(origin.reader, ops)
    state, first = origin.reader.state(ops), fork.at(1).state(ops)
    function_names = state.reader.storage_names()

    @cache
    def own_ids(storage_name: str) -> dict[int, int]:
        """Return the fork's id for each of the origin's ids in a body."""
        old, new = body_in(state.reader, storage_name).columns(), first.body(function_names.new(storage_name)).columns()
        by_name = dict(zip(new.names, new.ids.tolist(), strict=True))
        return {node: by_name[name] for name, node in zip(old.names, old.ids.tolist(), strict=True)}

    edited: dict[Target, list[Hashable]] = {}
    for target, details in theirs.standing(state):
        if isinstance(target, NodeTarget):
            ids = own_ids(target.storage_name)
            own: list[Hashable] = [detail for detail in details if not isinstance(detail, ControlFrom)]
            sources = [detail.source for detail in details if isinstance(detail, ControlFrom)]
            own += [ControlFrom(ids[source]) for source in sources if source in ids]
            edited[NodeTarget(function_names.new(target.storage_name), ids[target.id])] = own
        elif isinstance(target, PartTarget):
            edited[PartTarget(part_in(state, target))] = list(details)
        elif target.handle is None:
            edited[target] = list(details)
        elif target.handle in own_ids(MAIN):
            edited[replace(target, handle=own_ids(MAIN)[target.handle])] = list(details)

    present = details_in(first, edited)
    edits = replace(theirs, details={}, orders={function_names.new(name): each for name, each in theirs.orders.items()})
    for target, own in edited.items():
        edits.details[target] = Changes({detail: (_INHERITED, present.get(target, {}).get(detail)) for detail in own})
    return edits
