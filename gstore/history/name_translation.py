"""What the names in an old edit mean in the graph that it is run on again."""

import math
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gstore.core import inputs
from gstore.core.errors import NotFoundError
from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.edit.all_verbs import VERBS
from gstore.edit.edit_log import Edit
from gstore.edit.workspace import Workspace
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.matching import Matching
from gstore.history.merge.node_mapping import NodeMapping

_NODES_ASKED = 100  # of a scope, since finding each takes several queries


class NameTranslator:
    """`then` is the graph as it was when the edit was made, and `now` the one that it is run on.

    `trail` leads from the head of the one to the head of the other, if their nodes' identities are known. A node that
    an edit has made, as a freeze does, has no identity in both, and is found by the pairing.
    """

    def __init__(self, then: Workspace, now: Workspace, trail: NodeMapping | None, chosen: set[str]) -> None:
        self.chosen = chosen  # the names that the edits so far have given to nodes
        self._then = then
        self._now = now
        self._trail = trail
        self._moved = {old: new for old, new in (trail.moves if trail else ()) if old}
        self._last: tuple[object, Matching] | None = None

    def carried(self, edit: Edit) -> Edit:
        names = _NamesInEdit(self, edit.get("function", MAIN), edit.get("signature"))
        parameters = VERBS[edit["do"]].parameters
        carried = {key: parameters[key].translate(names, value) for key, value in edit.items() if key in parameters}
        return edit | carried | {"function": self.function(names.function)}

    @property
    def _pairing(self) -> Matching:
        generations = self._then.overlay.generation, self._now.overlay.generation
        if self._last is None or self._last[0] != generations:
            self._last = generations, Matching(self._then.state, self._now.state)
        return self._last[1]

    def function(self, name: str) -> str:
        if name == MAIN:
            return name
        by_identity = self._trail.renaming.new(name) if self._trail else None
        if by_identity and name in self._then.head_state.library and by_identity in self._now.head_state.library:
            return by_identity
        for new_name, pair in self._pairing.bodies.items():
            if pair.old_name == name:
                return new_name
        raise NotFoundError.of("no_function", f"nothing is like the function {name!r} any more")

    def node(self, function: str, name: str) -> str:
        """A name that no node had is one that the edit gives."""
        row = self._then.state.body(function).node(name)
        if row is None:
            return name
        body = self.function(function)
        found = self._by_identity(function, row.id, body)
        if found is None and name in self.chosen:
            return name
        found = found or self._by_pairing(function, name, body)
        if found is None:
            raise NotFoundError.of("no_node", f"nothing is like the {row.op} {name!r} any more", name)
        return found

    def _by_identity(self, function: str, node: int, body: str) -> str | None:
        rows = self._then.head_state.body(function).numbered([node]) if self._trail else []
        place = self._moved.get(Origin(function, rows[0].name), Origin(body, rows[0].name)) if rows else None
        at_head = self._now.head_state.body(body).node(place.name) if place and place.function == body else None
        rows = self._now.state.body(body).numbered([at_head.id]) if at_head else []
        return rows[0].name if rows else None

    def _by_pairing(self, function: str, name: str, body: str) -> str | None:
        """A partner that shares neither the op nor the name is too bold a guess to edit."""
        pair = self._pairing.bodies.get(body)
        if pair is None or pair.old_name != function:
            return None
        old, new = self._then.state.body(function).columns(), self._now.state.body(body).columns()
        node = old.positions([name])[name]
        for partner in np.flatnonzero(pair.counterparts == node).tolist():
            if new.ops[partner] == old.ops[node] or stem(new.names[partner]) == stem(name):
                return new.names[partner]
        return None

    def tensor(self, function: str, text: str) -> str:
        read = inputs.parse(text, function != MAIN)
        return text.replace(read.src, self.node(function, read.src), 1)

    def scope(self, function: str, scope: str) -> str:
        """Refuses one that was stripped, or poured into another, since an edit to that would reach other nodes."""
        scope = scope.rstrip("/")
        found = self._scope_now(function, scope) if scope else None
        if found is None:
            return self.node(function, scope)
        is_shared = found != scope and self._scope_now(function, found) == found
        if not found or is_shared:
            raise NotFoundError.of("no_node", f"nothing is like the scope {scope!r} any more")
        return found

    def _scope_now(self, function: str, scope: str) -> str | None:
        """Where most nodes of a scope are now, since single ones may have left it. None if it had no nodes."""
        names = sorted(row.name for row in self._then.state.body(function).search(f"{scope}/"))
        if not names:
            return None
        votes: Counter[str] = Counter()
        stride = math.ceil(len(names) / _NODES_ASKED)
        for name in names[::stride]:
            with suppress(NotFoundError):
                votes[_moved_scope(scope, name, self.node(function, name))] += 1
        return max(votes, key=lambda each: (votes[each], each == scope), default="")

    def flat_tensor(self, signature: str | None, text: str) -> str:
        """One that is named as a signature's flat view names it."""
        key = self._then.state.signatures.choose(signature)
        name = inputs.parse(text).src
        for run in self._pairing.runs:
            node = run.old.columns.positions([name]).get(name) if run.old.entry.signature == key else None
            if node is None:
                continue
            for partner in np.flatnonzero(run.nodes.counterparts == node).tolist():
                return text.replace(name, run.new.columns.names[partner], 1)
            raise NotFoundError.of("no_node", f"nothing is like the tensor {text!r} any more", name)
        return self.tensor(MAIN, text)

    def variable(self, given: str) -> str:
        variable = self._then.state.variables.require(given)
        for old, new in self._pairing.variables:
            if old and old.name == variable.name:
                if new is None:
                    raise NotFoundError.of("no_variable", f"nothing is like the variable {old.name!r} any more")
                return new.name
        return given


def _moved_scope(scope: str, old_name: str, new_name: str) -> str:
    """What stands for a scope in the new name of one of its nodes.

    >>> [_moved_scope("s", "s/a", name) for name in ("t/a", "outer/s/a", "s/inner/a", "a")]
    ['t', 'outer/s', 's', '']
    """
    if new_name.startswith(f"{scope}/"):
        return scope
    levels_below = old_name.count("/") - scope.count("/")
    return "/".join(new_name.split("/")[:-levels_below])


class _NamesInEdit(NamedTuple):
    carrier: NameTranslator
    function: str
    signature: str | None

    def node(self, name: str) -> str:
        return self.carrier.node(self.function, name)

    def new_name(self, name: str) -> str:
        """A node that took over another's name does so again."""
        carried = self.node(name)
        self.carrier.chosen.add(name)
        return carried

    def tensor(self, text: str) -> str:
        return self.carrier.tensor(self.function, text)

    def flat_tensor(self, text: str) -> str:
        return self.carrier.flat_tensor(self.signature, text)

    def scope(self, scope: str) -> str:
        return self.carrier.scope(self.function, scope)

    def variable(self, name: str) -> str:
        return self.carrier.variable(name)
