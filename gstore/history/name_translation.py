"""Translating the names in a logged edit, so that a rebase can replay it on another graph."""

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

_SCOPE_SAMPLE_SIZE = 100  # the most nodes of a scope to look up, since each takes several queries


class NameTranslator:
    """A translator of names from `then`, the graph that an edit was made on, to `now`, the one that it is replayed on.

    `mapping` leads from the head of `then` to the head of `now`, if their nodes' identities are known. A node that an
    edit has made, as a freeze does, has no identity in both, and is found by matching the two graphs.
    """

    def __init__(self, then: Workspace, now: Workspace, mapping: NodeMapping | None, chosen: set[str]) -> None:
        self.chosen = chosen  # the names that the edits so far have given to nodes
        self._then = then
        self._now = now
        self._mapping = mapping
        self._moved = {old: new for old, new in (mapping.moves if mapping else ()) if old}
        self._cached_matching: tuple[object, Matching] | None = None

    def translated(self, edit: Edit) -> Edit:
        """Return a copy of an edit with every name in it translated."""
        names = _NamesInEdit(self, edit.get("function", MAIN), edit.get("signature"))
        parameters = VERBS[edit["do"]].parameters
        translated = {key: parameters[key].translate(names, value) for key, value in edit.items() if key in parameters}
        return edit | translated | {"function": self.function(names.function)}

    @property
    def _matching(self) -> Matching:
        """The matching of the two graphs, which is made anew once either has changed."""
        generations = self._then.overlay.generation, self._now.overlay.generation
        if self._cached_matching is None or self._cached_matching[0] != generations:
            self._cached_matching = generations, Matching(self._then.state, self._now.state)
        return self._cached_matching[1]

    def function(self, name: str) -> str:
        """Return a function's name in the new graph, or raise NotFoundError if it has no counterpart."""
        if name == MAIN:
            return name
        by_identity = self._mapping.renaming.new(name) if self._mapping else None
        if by_identity and name in self._then.head_state.library and by_identity in self._now.head_state.library:
            return by_identity
        for new_name, pair in self._matching.bodies.items():
            if pair.old_name == name:
                return new_name
        raise NotFoundError.of("no_function", f"nothing is like the function {name!r} any more")

    def node(self, function: str, name: str) -> str:
        """Return a node's name in the new graph, or raise NotFoundError if it has no counterpart.

        A name that no node had is one that the edit gives, and stays as it is.
        """
        row = self._then.state.body(function).node(name)
        if row is None:
            return name
        body = self.function(function)
        found = self._by_identity(function, row.id, body)
        if found is None and name in self.chosen:
            return name
        found = found or self._by_matching(function, name, body)
        if found is None:
            raise NotFoundError.of("no_node", f"nothing is like the {row.op} {name!r} any more", name)
        return found

    def _by_identity(self, function: str, node: int, body: str) -> str | None:
        """Return the name that the node with this id has in the new graph's `body`, or None if the mapping loses it."""
        if not self._mapping:
            return None
        old_rows = self._then.head_state.body(function).numbered([node])
        if not old_rows:
            return None
        old_name = old_rows[0].name
        place = self._moved.get(Origin(function, old_name), Origin(body, old_name))
        if place is None or place.function != body:
            return None
        at_head = self._now.head_state.body(body).node(place.name)
        if at_head is None:
            return None
        new_rows = self._now.state.body(body).numbered([at_head.id])
        return new_rows[0].name if new_rows else None

    def _by_matching(self, function: str, name: str, body: str) -> str | None:
        """Return the name of a node's counterpart in the new graph's `body`, or None.

        The counterpart must have the same op or name stem. Any other is too uncertain a guess to edit.
        """
        pair = self._matching.bodies.get(body)
        if pair is None or pair.old_name != function:
            return None
        old, new = self._then.state.body(function).columns(), self._now.state.body(body).columns()
        node = old.positions([name])[name]
        for counterpart in np.flatnonzero(pair.counterparts == node).tolist():
            if new.ops[counterpart] == old.ops[node] or stem(new.names[counterpart]) == stem(name):
                return new.names[counterpart]
        return None

    def tensor(self, function: str, text: str) -> str:
        """Return an input such as "node:1" with its node's name translated."""
        read = inputs.parse(text, function != MAIN)
        return text.replace(read.src, self.node(function, read.src), 1)

    def scope(self, function: str, scope: str) -> str:
        """Return a scope's name in the new graph. A name that is no scope is translated as a node's.

        Raise NotFoundError if the scope was stripped or joined with another, since the edit would then reach other
        nodes.
        """
        scope = scope.rstrip("/")
        found = self._scope_now(function, scope) if scope else None
        if found is None:
            return self.node(function, scope)
        is_shared = found != scope and self._scope_now(function, found) == found
        if not found or is_shared:
            raise NotFoundError.of("no_node", f"nothing is like the scope {scope!r} any more")
        return found

    def _scope_now(self, function: str, scope: str) -> str | None:
        """Return the scope that now has most of an old scope's nodes, since single ones may have left it.

        Return None if the old scope had no nodes, and "" if they are gone or mostly in no scope now.
        """
        names = sorted(row.name for row in self._then.state.body(function).search(f"{scope}/"))
        if not names:
            return None
        votes: Counter[str] = Counter()
        stride = math.ceil(len(names) / _SCOPE_SAMPLE_SIZE)
        for name in names[::stride]:
            with suppress(NotFoundError):
                votes[_moved_scope(scope, name, self.node(function, name))] += 1
        return max(votes, key=lambda each: (votes[each], each == scope), default="")

    def flat_tensor(self, signature: str | None, text: str) -> str:
        """Translate the name of a tensor in a signature's flat view, or else in the main graph."""
        key = self._then.state.signatures.choose(signature)
        name = inputs.parse(text).src
        for matched in self._matching.computations:
            if matched.old.entry.signature != key:
                continue
            node = matched.old.columns.positions([name]).get(name)
            if node is None:
                continue
            for counterpart in np.flatnonzero(matched.nodes.counterparts == node).tolist():
                return text.replace(name, matched.new.columns.names[counterpart], 1)
            raise NotFoundError.of("no_node", f"nothing is like the tensor {text!r} any more", name)
        return self.tensor(MAIN, text)

    def variable(self, given: str) -> str:
        """Return a variable's name in the new graph, or raise NotFoundError if it has no counterpart."""
        variable = self._then.state.variables.require(given)
        for old, new in self._matching.variables:
            if old and old.name == variable.name:
                if new is None:
                    raise NotFoundError.of("no_variable", f"nothing is like the variable {old.name!r} any more")
                return new.name
        return given


def _moved_scope(scope: str, old_name: str, new_name: str) -> str:
    """Return the prefix that takes a scope's place in the new name of one of its nodes.

    >>> [_moved_scope("s", "s/a", name) for name in ("t/a", "outer/s/a", "s/inner/a", "a")]
    ['t', 'outer/s', 's', '']
    """
    if new_name.startswith(f"{scope}/"):
        return scope
    levels_below = old_name.count("/") - scope.count("/")
    return "/".join(new_name.split("/")[:-levels_below])


class _NamesInEdit(NamedTuple):
    """A translator bound to one edit's function and signature, as a verb's parameters call it."""

    translator: NameTranslator
    function: str
    signature: str | None

    def node(self, name: str) -> str:
        """Translate a node's name."""
        return self.translator.node(self.function, name)

    def new_name(self, name: str) -> str:
        """Translate a name that the edit gives, and note it as chosen.

        A node that took another's name does so again.
        """
        translated = self.node(name)
        self.translator.chosen.add(name)
        return translated

    def tensor(self, text: str) -> str:
        """Translate a tensor's name."""
        return self.translator.tensor(self.function, text)

    def flat_tensor(self, text: str) -> str:
        """Translate the name of a tensor in the signature's flat view."""
        return self.translator.flat_tensor(self.signature, text)

    def scope(self, scope: str) -> str:
        """Translate a scope's name."""
        return self.translator.scope(self.function, scope)

    def variable(self, name: str) -> str:
        """Translate a variable's name."""
        return self.translator.variable(name)
