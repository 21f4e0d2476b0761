"""The nodes that really differ between paired runs. Each is listed once, however many signatures run it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Ints, ints, pick
from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.computations import Computation
from gstore.history.compare.denoising import Counterparts, real_changes, real_diff
from gstore.history.compare.diff import Change, NodeDiff, VariableDiff
from gstore.history.compare.match_computations import MatchedComputation, calling_pairs
from gstore.history.compare.matching import Matching
from gstore.history.compare.versions import NewName, NodeState, Pair, versions_at
from gstore.tf.state import State


class Spot(NamedTuple):
    """A node of an outermost run."""

    run: int
    old: int  # a position, or ABSENT
    new: int


class FlatDiff(NamedTuple):
    diff: NodeDiff
    spot: Spot  # for a node of a branch or a loop, that of the caller


def flat_diffs(pairing: Matching) -> list[FlatDiff]:
    found = []
    listed_for: dict[Hashable, int] = {}  # the outermost run that listed a difference first
    for number, run in enumerate(pairing.runs):
        outermost = run.caller.run if run.caller else number
        signature = pairing.runs[outermost].new.entry.signature
        input_keys = _input_keys(run.old) | _input_keys(run.new)
        for diff, old, new in _run_diffs(pairing, run):
            old_origin, new_origin = _origin(run.old, old), _origin(run.new, new)
            changes = tuple(_in_any_signature(change, input_keys) for change in diff.changes)
            as_stored = old_origin, new_origin, changes
            as_traced = diff.kind, diff.name, stem(diff.function), changes  # each signature may have its own trace
            if as_stored in listed_for or listed_for.setdefault(as_traced, outermost) != outermost:
                continue
            listed_for[as_stored] = outermost
            placed = replace(diff, signature=signature, origin=new_origin or old_origin)
            spot = Spot(outermost, ABSENT, run.caller.node) if run.caller else Spot(outermost, old, new)
            found.append(FlatDiff(placed, spot))
    return found


def _input_keys(computation: Computation) -> dict[str | None, str]:
    """By the name of each placeholder, which has its signature's key in front."""
    names = computation.columns.names
    return {names[tensor.node]: key for key, tensors in computation.inputs.items() for tensor in tensors}


def _in_any_signature(change: Change, input_keys: dict[str | None, str]) -> str:
    old, new = (input_keys.get(text, text) for text in (change.old, change.new))
    return str(replace(change, old=old, new=new))


def handles(pairing: Matching) -> Callable[[VariableDiff], Spot | None]:
    """A lookup of the first place where a variable is read."""
    before: dict[str, Spot] = {}
    after: dict[str, Spot] = {}
    for number, run in enumerate(pairing.runs):
        for node, variable in run.old.variables.items():
            before.setdefault(variable.name, Spot(number, node, ABSENT))
        for node, variable in run.new.variables.items():
            after.setdefault(variable.name, Spot(number, ABSENT, node))
    return lambda diff: (before if diff.kind == "removed" else after).get(diff.name)


def new_names(run: MatchedComputation) -> NewName:
    paired = np.flatnonzero(run.nodes.counterparts != ABSENT)
    old_names = pick(run.old.columns.names, run.nodes.counterparts[paired])
    return dict(zip(old_names, pick(run.new.columns.names, paired), strict=True)).get


def _run_diffs(pairing: Matching, run: MatchedComputation) -> Iterator[tuple[NodeDiff, int, int]]:
    """Each with its old and its new position."""
    sides = Counterparts(
        run.old.flat, run.new.flat, new_names(run), partial(_is_same_function, pairing.old, pairing.new)
    )
    names_matter = run.new.entry.body == MAIN and not (pairing.old.signatures or pairing.new.signatures)
    candidates = _candidates(run, names_matter)
    counterparts = run.nodes.counterparts[candidates]
    before = _versions(run.old, np.concatenate([run.nodes.removed, counterparts[counterparts != ABSENT]]))
    after = _versions(run.new, candidates)
    positions = [(old, ABSENT) for old in run.nodes.removed.tolist()]
    positions += zip(counterparts.tolist(), candidates.tolist(), strict=True)
    for old, new in positions:
        pair = Pair(before.get(old), after.get(new))
        if pair.old or pair.new:
            changes = (*real_changes(sides, pair), *_variable_changes(pairing, run, old, new))
            if diff := real_diff(pair, changes, names_matter):
                yield replace(diff, function=run.new.entry.body), old, new


def _candidates(run: MatchedComputation, names_matter: bool) -> Ints:
    """The new nodes that may differ. The pairing has not looked at their names, nor at which functions they run."""
    if names_matter:
        old_names, names = run.old.columns.names, run.new.columns.names
        renamed = [new for old, new in run.nodes.pairs() if old_names[old] != names[new]]
    else:
        renamed = []
    calling = [new for _, new in calling_pairs(run)]
    return ints(sorted({*run.nodes.changed, *run.nodes.added.tolist(), *renamed, *calling, *run.new.variables}))


def _versions(computation: Computation, positions: Ints) -> dict[int, NodeState]:
    is_function_as_stored = computation.flat.inlined_nodes is None and computation.entry.body != MAIN
    return versions_at(computation.entry.body if is_function_as_stored else MAIN, computation.columns, positions)


def _is_same_function(old: State, new: State, before: str, after: str) -> bool:
    """Two functions that are there have a run of their own, which tells how they differ."""
    if before in old.library or after in new.library:
        return before in old.library and after in new.library
    return stem(before) == stem(after)


def _variable_changes(pairing: Matching, run: MatchedComputation, old: int, new: int) -> Iterator[Change]:
    """New values are told of the variable. This is for a handle that now stands for another one, or another slice."""
    before, after = run.old.variables.get(old), run.new.variables.get(new)
    if ABSENT in (old, new) or not (before or after):
        return
    if before and after and pairing.old_variable_names.get(after.name) == before.name:
        was, now = run.old.slice_start(old), run.new.slice_start(new)
        if was != now:
            yield Change("start of its slice", str(list(was)), str(list(now)))
    else:
        yield Change("variable", before and before.name, after and after.name, "another one")


def _origin(computation: Computation, node: int) -> Origin | None:
    if node == ABSENT:
        return None
    stored = computation.origin(node)
    return Origin(stored.body, stored.row.name)
