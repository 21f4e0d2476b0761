"""Finding the revisions that changed variables, through all the names and keys that exports have given them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

from gstore import history
from gstore.history.attribution import Change, Credits
from gstore.history.compare.match_variables import MatchedVariable
from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import is_changed
from gstore.sql import catalog
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.checkpoint import layout
from gstore.tf.ops.registry import CustomOps
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_FIRST_PAGE = 16  # revisions. Each further page is four times as long


class VariableTrail:
    """Follows some variables back through a graph's history. Each is known by its latest name.

    `keys` has the checkpoint keys of those that are still followed, or None while one is not in the graph. Deleting a
    name from it ends the search for that variable.
    """

    def __init__(self, head: RevisionReader, ops: CustomOps, names: Iterable[str]) -> None:
        self._ops = ops
        variables = head.state(ops).variables
        found = {name: variables.find(name) for name in names}
        self.keys = {name: variable.keys if variable else None for name, variable in found.items()}

    def changes(self, head: RevisionReader, after: int = 1) -> Iterator[tuple[str, list[Change]]]:
        """Yield a variable's name and its changes for each revision that changed one, back to the one after `after`.

        `head` is the revision that the trail has reached, or the one that its graph was forked from.
        """
        state_at = lru_cache(maxsize=2)(lambda revision: head.at(revision).state(self._ops))
        for number, changed_parts in _checkpoint_revisions(head, after) if self.keys else ():
            changed = self._step_back(state_at, number, changed_parts)
            if changed:
                [entry] = catalog.read_log(head.reads, head.graph, [number])
                recorded = Credits(entry)
                yield from ((name, recorded.of_variable(keys)) for name, keys in changed.items())
            if not self.keys:
                return

    def _step_back(
        self, state_at: Callable[[int], State], number: int, changed_parts: list[Part]
    ) -> dict[str, tuple[str, ...]]:
        """Move to the revision before `number`. Return the keys of the variables that `number` changed, by name."""
        counterparts = cache(lambda: _counterparts(state_at(number - 1), state_at(number)))
        keys_stay = all(part.kind is PartKind.TENSOR for part in changed_parts)
        new_values = {part.name for part in changed_parts}
        changed = {}
        for name, keys in list(self.keys.items()):
            if keys is None:
                if removed := state_at(number - 1).variables.find(name):
                    changed[name] = self.keys[name] = removed.keys
            elif keys_stay:
                if not new_values.isdisjoint(keys):
                    changed[name] = keys
            elif keys:
                before, after = state_at(number - 1), state_at(number)
                variable = after.variables.of_key(keys[0])
                earlier = (
                    counterparts().get(variable.name) if variable else before.variables.tensor_as_variable(keys[0])
                )
                variable = variable or after.variables.tensor_as_variable(keys[0])
                if not earlier or is_changed(before, after, MatchedVariable(earlier, variable)):
                    changed[name] = keys
                if earlier:
                    self.keys[name] = earlier.keys
                else:
                    del self.keys[name]
        return changed


def changes_of_variable(head: RevisionReader, ops: CustomOps, name: str) -> Iterator[list[Change]]:
    """Yield the changes of each revision that added a variable, removed it or gave it other values, newest first.

    `name` is the variable's latest name.
    """
    trail = VariableTrail(head, ops, [name])
    yield from (found for _, found in trail.changes(head))
    if name in trail.keys:
        if trail.keys[name] is None:
            head.state(ops).variables.require(name)  # raises, since no revision had the variable
        yield [Change(entry) for entry in catalog.read_log(head.reads, head.graph, [1])]


def last_changes(head: RevisionReader, ops: CustomOps, names: Iterable[str]) -> dict[str, Change]:
    """Return the change that last set each of some variables. A fork's are looked up in its origin too."""
    return _last_changes(head, VariableTrail(head, ops, names))


def _last_changes(head: RevisionReader, trail: VariableTrail) -> dict[str, Change]:
    """Return what `last_changes` does, for the variables that a trail still follows."""
    found = {}
    for name, (latest, *_) in trail.changes(head):
        found[name] = latest
        trail.keys.pop(name, None)
    if not trail.keys:
        return found
    [first] = catalog.read_log(head.reads, head.graph, [1])
    found |= dict.fromkeys(trail.keys, Change(first))
    origin = history.merge.lineage.origin_of(head)
    if origin and origin.reader:
        for name, change in _last_changes(origin.reader, trail).items():
            found[name] = Change(first, change.attribution(origin.reader.graph))
    return found


def _checkpoint_revisions(head: RevisionReader, after: int) -> Iterator[tuple[int, list[Part]]]:
    """Yield each revision later than `after` that changed the checkpoint, with the parts that did, newest first."""
    last = head.revision
    page = _FIRST_PAGE
    while last > after:
        before = max(last - page, after)
        changed = changes.changed_parts(head.reads, head.graph.main, before, last)
        for number in sorted(changed, reverse=True):
            if parts := [Part.of(key) for key in changed[number] if layout.is_of_checkpoint(key)]:
                yield number, parts
        last = before
        page *= 4


def _counterparts(old: State, new: State) -> dict[str, ModelVariable | None]:
    """Return the counterpart in `old` of each variable of `new`, by the name in `new`."""
    return {now.name: was for was, now in Matching(old, new).variables if now}
