"""Finding what in the new graph is what in the graph that an edit was made on.

Matching two models is slow, so its results are kept by node id and by checkpoint key, which edits leave alone. The
models are matched again only for something that an edit has made since.
"""

from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT
from gstore.core.errors import NotFoundError
from gstore.core.rows import MAIN, NodeRow
from gstore.edit.workspace import Workspace
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.computations import NodeOutput
from gstore.history.compare.match_computations import MatchedComputation
from gstore.history.compare.matching import Matching
from gstore.history.replay.identities import Identities
from gstore.tf.variables.discovery import ModelVariable

_KEEP_FLAT_NAMES = ("add_output", "remove_output", "rename_input", "rename_output", "set_variable")


class _PairedBody(NamedTuple):
    """The counterpart of one body of `then`, as it was when the graphs were matched."""

    name: str | None
    ids: dict[int, int]  # each node's counterpart
    next_id: int  # a node with this id or a higher one was added later


class PairedSignature(NamedTuple):
    """The new names of what is in one signature."""

    flat_nodes: dict[str, str | None]  # None for a node without a counterpart
    inputs: dict[str, str]
    outputs: dict[str, str]


class Pairing:
    """The counterparts in `now` of what `then` has, for a run of consecutive revisions of one graph.

    A node is followed by its identity through forks and updates, where that is known. A freeze makes all nodes anew,
    so after it only a matching is used.
    """

    def __init__(self, then: Workspace, now: Workspace, *, is_frozen: bool) -> None:
        self.then = then
        self.now = now
        self.is_frozen = is_frozen
        self._identities = Identities(then.overlay.head, now.overlay.head)
        self._bodies: dict[str, _PairedBody] = {}
        self._has_uncommitted_ids = False
        self._variable_keys: dict[str | None, str | None] = {}
        self._signatures: dict[str | None, PairedSignature] = {}
        self._latest: tuple[object, Matching] | None = None

    def go_on_to(self, then: Workspace) -> None:
        """Begin the next revision of the run, which was made on `then`."""
        self.then = then
        self._latest = None
        if self._has_uncommitted_ids:  # the commit may have numbered its new nodes otherwise
            self._bodies = {}
            self._has_uncommitted_ids = False

    def note_edit(self, verb: str) -> None:
        """Forget what an edit that has just run has made stale."""
        if verb not in _KEEP_FLAT_NAMES:
            self._signatures = {}
        if verb == "freeze":
            self.is_frozen = True
            self._bodies = {}

    def function(self, name: str) -> str:
        """Return the new name of a function, or raise NotFoundError if it has no counterpart."""
        if name == MAIN:
            return name
        same = None if self.is_frozen else self._identities.function(name)
        if same and same in self.now.state.library:
            return same
        found = self._paired_body(name, 0).name
        if found is None:
            raise NotFoundError.of("no_function", f"nothing is like the function {name!r} any more")
        return found

    def same_node(self, function: str, row: NodeRow) -> NodeRow | None:
        """Return the node of `now` that has the identity of a node of `then`, or None if none is known."""
        place = None if self.is_frozen else self._identities.place(function, row.id)
        if place is None or place.function != self.function(function):
            return None
        at_head = self.now.head_state.body(place.function).named([place.name])
        return next(iter(self.now.state.body(place.function).numbered([each.id for each in at_head])), None)

    def was_removed(self, function: str, row: NodeRow) -> bool:
        """Return whether the new base is known to have removed a node of `then`."""
        return not self.is_frozen and self._identities.was_removed(function, row.id)

    def similar_node(self, function: str, row: NodeRow) -> NodeRow | None:
        """Return the node of `now` that is matched with a node of `then`, or None.

        It must have the same op or name stem. Any other is too uncertain a guess to edit.
        """
        paired = self._paired_body(function, row.id)
        if paired.name != self.function(function) or row.id not in paired.ids:
            return None
        rows = self.now.state.body(paired.name).numbered([paired.ids[row.id]])
        return next((new for new in rows if new.op == row.op or stem(new.name) == stem(row.name)), None)

    def variable(self, variable: ModelVariable) -> ModelVariable:
        """Return the counterpart of a variable of `then`, or raise NotFoundError."""
        key = variable.key
        if self.then.state.variables.of_key(key or ""):  # any other tensor of a checkpoint keeps its key
            if key not in self._variable_keys:
                self._variable_keys = {old.key: new and new.key for old, new in self._matching.variables if old}
            key = self._variable_keys[key]
        found = self.now.state.variables.of_key(key or "") or self.now.state.variables.tensor_as_variable(key or "")
        if found is None:
            raise NotFoundError.of("no_variable", f"nothing is like the variable {variable.name!r} any more")
        return found

    def signature(self, key: str | None) -> PairedSignature:
        """Return the new names of what is in the flat view of a signature of `then`."""
        if key not in self._signatures:
            self._signatures[key] = self._paired_signature(key)
        return self._signatures[key]

    def _paired_signature(self, key: str | None) -> PairedSignature:
        """Read the pairs of one signature from the matching."""
        for matched in self._matching.computations:
            old, new = matched.old, matched.new
            if old.entry.signature == key:
                positions = dict(matched.nodes.pairs())
                names: dict[str, str | None] = dict.fromkeys(old.columns.names)
                names |= {old.columns.names[was]: new.columns.names[now] for was, now in positions.items()}
                fed = {name: each for name, each in old.inputs.items() if _is_read_alike(matched, each, positions)}
                inputs = _paired_keys(fed, new.inputs, positions)
                return PairedSignature(names, inputs, _paired_keys(old.outputs, new.outputs, positions))
        return PairedSignature({}, {}, {})

    def _paired_body(self, function: str, node: int) -> _PairedBody:
        """Return a body's counterpart, from a matching that knew the node with this id."""
        if function not in self._bodies or node >= self._bodies[function].next_id:
            self._match_bodies()
        return self._bodies.get(function, _PairedBody(None, {}, 0))

    def _match_bodies(self) -> None:
        """Match all bodies as they are at this point, and keep the results by id."""
        old, new = self.then.state, self.now.state
        self._has_uncommitted_ids = any(self.then.overlay.delta.bodies.values())
        self._bodies = {name: _PairedBody(None, {}, old.body(name).next_id()) for name in (MAIN, *old.library)}
        for name, pair in self._matching.bodies.items():
            paired = np.flatnonzero(pair.counterparts != ABSENT)
            old_ids = old.body(pair.old_name).columns().ids[pair.counterparts[paired]]
            new_ids = new.body(name).columns().ids[paired]
            ids = dict(zip(old_ids.tolist(), new_ids.tolist(), strict=True))
            self._bodies[pair.old_name] = self._bodies[pair.old_name]._replace(name=name, ids=ids)

    @property
    def _matching(self) -> Matching:
        """The matching of the two graphs as they are at this point."""
        generations = self.then.overlay.generation, self.now.overlay.generation
        if self._latest is None or self._latest[0] != generations:
            self._latest = generations, Matching(self.then.state, self.now.state)
        return self._latest[1]


def _is_read_alike(matched: MatchedComputation, tensors: list[NodeOutput], positions: dict[int, int]) -> bool:
    """Return whether an input's counterpart is read where the input was, by at least one node that both graphs have."""
    old, new = matched.old.fingerprints, matched.new.fingerprints
    for node, _ in tensors:
        readers = {link._replace(node=positions[link.node]) for link in old.consumers(node) if link.node in positions}
        if readers and (node not in positions or readers.isdisjoint(new.consumers(positions[node]))):
            return False
    return True


def _paired_keys(
    old: dict[str, list[NodeOutput]], new: dict[str, list[NodeOutput]], positions: dict[int, int]
) -> dict[str, str]:
    """Return the new key of each input or output whose tensors have counterparts. `positions` pairs the nodes."""
    new_keys = {tuple(tensors): key for key, tensors in new.items()}
    paired = {}
    for key, tensors in old.items():
        moved = [each._replace(node=positions.get(each.node, ABSENT)) for each in tensors]
        if new.get(key) == moved:  # several keys may name one tensor
            paired[key] = key
        elif tuple(moved) in new_keys:
            paired[key] = new_keys[tuple(moved)]
    return paired
