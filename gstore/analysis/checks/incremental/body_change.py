"""What a delta does to one body, sorted into the kinds of change that the checks ask about."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from gstore.core.delta import BodyDelta
from gstore.core.reader import BodyReader
from gstore.core.rows import Edge, NodeRow
from gstore.tf.ops import families
from gstore.tf.state import State

_LEVELS_OF_A_SHORTCUT = 4
_FEW_CONTROLS = 100
_LEAST_STEPS = 100
_NODES_PER_STEP = 200  # one query through the indexes takes as long as a whole-body job takes for this many nodes


class Altered(NamedTuple):
    """A node before and after a change of its op, its attributes or its being a stand-in."""

    old: NodeRow
    new: NodeRow


class OverBudget(Exception):
    """A walk through the indexes has cost as much as the same job on the whole body would."""


class Budget:
    """The steps that a walk through a body's indexes may take."""

    def __init__(self, body: BodyReader) -> None:
        self._body = body
        self._spent = 0.0

    @cached_property
    def _allowed(self) -> int:
        """The number of steps that cost as much as a job on the whole body."""
        return max(_LEAST_STEPS, self._body.next_id() // _NODES_PER_STEP)

    def spend(self, nodes: int) -> None:
        """Count one step that handles so many nodes. Raises OverBudget once the steps are used up."""
        self._spent += 1 + nodes / 10
        if self._spent > _LEAST_STEPS and self._spent > self._allowed:
            raise OverBudget


class BodyChange:
    """One body before and after a delta that renames no function.

    `added` and `altered` are by id. `relabelled` has the nodes that only have another name or device.
    """

    def __init__(self, before: State, after: State, name: str, changes: BodyDelta) -> None:
        self.name = name
        self.changes = changes
        self.old_state, self.new_state = before, after
        self.before, self.after = before.body(name), after.body(name)
        self.added: dict[int, NodeRow] = {}
        self.altered: dict[int, Altered] = {}
        self.relabelled: list[Altered] = []
        self.removed: list[NodeRow] = []
        for node, (old, new) in changes.nodes.items():
            if old and new:
                if old.runs_like(new) and old.stand_in == new.stand_in:
                    self.relabelled.append(Altered(old, new))
                else:
                    self.altered[node] = Altered(old, new)
            elif new:
                self.added[node] = new
            elif old:
                self.removed.append(old)
        touches_no_old_row = len(self.added) == len(changes.nodes) and not changes.removal
        self.only_adds_nodes = touches_no_old_row and changes.rewired_ids() <= self.added.keys()  # with their inputs

    @cached_property
    def _input_changes(self) -> list[tuple[Edge | None, Edge | None]]:
        """The old and new edge of each input that reads another tensor than before, or is added or removed."""
        if self.only_adds_nodes:
            return list(self.changes.edges.values())
        kept = [*self.altered.values(), *self.relabelled]
        renamed = {old.name: new.name for old, new in kept if old.name != new.name}
        given_up = renamed.keys() | {row.name for row in self.removed}
        found = [
            (old, new)
            for old, new in self.changes.edges.values()
            if not (old and new and renamed.get(old.src) == new.src and old.reads_same_output(new))
        ]
        taken_over = given_up and given_up.intersection(self.changes.new_names().values())
        if taken_over:
            consumers = self.after.consumers(taken_over)
            found += [(edge, edge) for edge, _ in consumers if edge.key not in self.changes.edges]
        return found

    @cached_property
    def new_inputs(self) -> dict[int, list[Edge]]:
        """The inputs that read a tensor or wait for a node that they did not before, by their node's id."""
        by_node = defaultdict(list)
        for _, new in self._input_changes:
            if new:
                by_node[new.dst].append(new)
        return dict(by_node)

    def rewired(self, *, with_controls: bool) -> set[int]:
        """Return the ids of the nodes that were there before, and whose inputs have changed."""
        if self.only_adds_nodes:
            return set()
        return {edge.dst for edge in self._inputs_of_kept_nodes if with_controls or not edge.is_control}

    @cached_property
    def _inputs_of_kept_nodes(self) -> list[Edge]:
        """The changed inputs of the nodes that are there both before and after."""
        others = self.added.keys() | {row.id for row in self.removed}
        return [edge for old, new in self._input_changes if (edge := new or old) and edge.dst not in others]

    def inputs_of_old_nodes(self) -> Iterator[Edge]:
        """Yield the new inputs of the nodes that were there before."""
        for node, edges in self.new_inputs.items():
            if node not in self.added:
                yield from edges

    def is_implied(self, edge: Edge, budget: Budget, barriers: Collection[str] = ()) -> bool:
        """Return whether an old node already depended on all the old nodes that its new input leads from.

        That is so when a node is inserted or bypassed. Only the nearest levels are searched, and the search does not
        go past the nodes that are named in `barriers`. A node that waits for very many others is not searched.
        """
        if self.before.next_control_position(edge.dst) > _FEW_CONTROLS:
            return False
        unseen = self._old_sources(edge, budget)
        level = self.before.numbered([edge.dst])
        for _ in range(_LEVELS_OF_A_SHORTCUT):
            if not unseen:
                break
            budget.spend(len(level))
            level = [row for row in sources_of(self.before, level) if row.name not in barriers]
            unseen -= {row.id for row in level}
        return not unseen

    def _old_sources(self, edge: Edge, budget: Budget) -> set[int]:
        """Return the ids of the old nodes that an edge leads from, directly or through added nodes."""
        old: set[int] = set()
        passed: set[int] = set()
        names = {edge.src}
        while names:
            budget.spend(len(names))
            ids = {row.id for row in self.after.named(names)}
            old |= ids - self.added.keys()
            added = (ids & self.added.keys()) - passed
            passed |= added
            names = {inner.src for node in added for inner in self.new_inputs.get(node, ())}
        return old


def sources_of(body: BodyReader, rows: Collection[NodeRow]) -> list[NodeRow]:
    """Return the nodes that these read or wait for, leaving out the edges that lead back to the start of a loop.

    A Merge that has only such inputs keeps them, since a loop that nothing enters is a cycle like any other.
    """
    inputs = body.inputs_by_node([row.id for row in rows])
    sources = {row.name: row for row in body.named({edge.src for edges in inputs.values() for edge in edges})}
    found: dict[int, NodeRow] = {}
    for row in rows:
        its_sources = [sources[edge.src] for edge in inputs[row.id]]
        if row.op in families.MERGE:
            its_sources = [source for source in its_sources if source.op not in families.NEXT_ITERATION] or its_sources
        found |= {source.id: source for source in its_sources}
    return list(found.values())
