"""The nodes that differ significantly between matched computations, and where in the flat views they are."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import ABSENT, Ints, ints, pick
from gstore.core.node_table import NodeTable
from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.computations import Computation
from gstore.history.compare.denoising import (
    BodyCorrespondence,
    names_matter,
    significant_body_diff,
    significant_renames,
)
from gstore.history.compare.diff import Change, NodeDiff, VariableDiff
from gstore.history.compare.match_computations import MatchedComputation, calling_pairs
from gstore.history.compare.matching import Matching
from gstore.history.compare.named_nodes import inputs_and_outputs_of_both
from gstore.history.compare.pairs import NewName, NodePairs
from gstore.tf.state import State


class NodeLocation(NamedTuple):
    """Where a node is: an outermost computation, and the node's position on each side of it."""

    computation: int  # an index into `Matching.computations`
    old: int  # a position, or ABSENT
    new: int


class FlatDiff(NamedTuple):
    """The diff of a flat node, with its location."""

    diff: NodeDiff
    location: NodeLocation  # for a node of a branch or a loop, the location of its caller


def flat_diffs(matching: Matching) -> list[FlatDiff]:
    """Return the significant diff of each flat node, listed once however many signatures run the node."""
    found = []
    listed_for: dict[Hashable, int] = {}  # the outermost computation that listed a difference first
    for number, matched in enumerate(matching.computations):
        outermost = matched.caller.computation if matched.caller else number
        signature = matching.computations[outermost].new.entry.signature
        input_keys = _input_keys(matched.old) | _input_keys(matched.new)
        for diff, old, new in _node_diffs(matching, matched):
            old_origin, new_origin = _origin(matched.old, old), _origin(matched.new, new)
            changes = tuple(_with_input_keys(change, input_keys) for change in diff.changes)
            as_stored = old_origin, new_origin, changes
            as_traced = diff.kind, diff.name, stem(diff.function), changes  # each signature may have its own trace
            if as_stored in listed_for:
                continue
            first_listed_for = listed_for.setdefault(as_traced, outermost)
            if first_listed_for != outermost:
                continue
            listed_for[as_stored] = outermost
            placed = replace(diff, signature=signature, origin=new_origin or old_origin)
            if matched.caller:
                location = NodeLocation(outermost, ABSENT, matched.caller.node)
            else:
                location = NodeLocation(outermost, old, new)
            found.append(FlatDiff(placed, location))
    return found


def _input_keys(computation: Computation) -> dict[str | None, str]:
    """Return each input's key by its placeholder's name, which has the signature's key in front."""
    names = computation.columns.names
    return {names[tensor.node]: key for key, tensors in computation.inputs.items() for tensor in tensors}


def _with_input_keys(change: Change, input_keys: dict[str | None, str]) -> str:
    """Return a change as text that is the same in any signature, with placeholders named by their input keys."""
    old, new = (input_keys.get(text, text) for text in (change.old, change.new))
    return str(replace(change, old=old, new=new))


def variable_locator(matching: Matching) -> Callable[[VariableDiff], NodeLocation | None]:
    """Return a lookup from a variable's diff to the first place where the variable is read."""
    before: dict[str, NodeLocation] = {}
    after: dict[str, NodeLocation] = {}
    for number, matched in enumerate(matching.computations):
        for node, variable in matched.old.variables.items():
            before.setdefault(variable.name, NodeLocation(number, node, ABSENT))
        for node, variable in matched.new.variables.items():
            after.setdefault(variable.name, NodeLocation(number, ABSENT, node))
    return lambda diff: (before if diff.kind == "removed" else after).get(diff.name)


def new_names(matched: MatchedComputation) -> NewName:
    """Return a lookup from old to new node names in a matched computation."""
    paired = np.flatnonzero(matched.nodes.counterparts != ABSENT)
    old_names = pick(matched.old.columns.names, matched.nodes.counterparts[paired])
    return dict(zip(old_names, pick(matched.new.columns.names, paired), strict=True)).get


def _node_diffs(matching: Matching, matched: MatchedComputation) -> Iterator[tuple[NodeDiff, int, int]]:
    """Yield the significant diff of each node of a matched computation, with its old and its new position."""
    is_same_function = partial(_is_same_function, matching.old, matching.new)
    sides = BodyCorrespondence(matched.old.flat, matched.new.flat, new_names(matched), is_same_function)
    by_name = names_matter(matching.old, matching.new, matched.new.entry.body)
    candidates = _candidates(matched, by_name)
    counterparts = matched.nodes.counterparts[candidates]
    in_old = np.concatenate([matched.nodes.removed, counterparts])
    in_new = np.concatenate([np.full(len(matched.nodes.removed), ABSENT), candidates])
    pairs = NodePairs(_nodes_at(matched.old, in_old), _nodes_at(matched.new, in_new))
    rename_counts = np.zeros(len(pairs), bool)
    if by_name:
        rename_counts = significant_renames(pairs, partial(inputs_and_outputs_of_both, matching.old, matching.new))
    diffs = significant_body_diff(sides, pairs, rename_counts, keeps_all=True).node_diffs(slice(0, len(pairs)))
    for diff, old, new in zip(diffs, in_old.tolist(), in_new.tolist(), strict=True):
        is_missing = diff.name is None  # it is only a stand-in on both sides
        changes = (*diff.changes, *_variable_changes(matching, matched, old, new))
        if not is_missing and (changes or diff.kind != "changed"):
            yield replace(diff, function=matched.new.entry.body, changes=changes), old, new


def _candidates(matched: MatchedComputation, with_renamed: bool) -> Ints:
    """Return the positions of the new nodes that may differ.

    The matching's `changed` is not enough, since it ignores names, variables and the functions that nodes run.
    """
    if with_renamed:
        old_names, names = matched.old.columns.names, matched.new.columns.names
        renamed = [new for old, new in matched.nodes.pairs() if old_names[old] != names[new]]
    else:
        renamed = []
    calling = [new for _, new in calling_pairs(matched)]
    candidates = {*matched.nodes.changed, *matched.nodes.added.tolist(), *renamed, *calling, *matched.new.variables}
    return ints(sorted(candidates))


def _nodes_at(computation: Computation, positions: Ints) -> NodeTable:
    """Return the nodes of a computation at the given positions."""
    is_function_as_stored = computation.flat.inlined_nodes is None and computation.entry.body != MAIN
    return NodeTable.at(computation.entry.body if is_function_as_stored else MAIN, computation.columns, positions)


def _is_same_function(old: State, new: State, before: str, after: str) -> bool:
    """Return whether a node that named the function `before` and now names `after` is unchanged.

    It is if both are in their libraries, since a computation of their own then reports how they differ. Two that are
    both missing are compared by name stem.
    """
    if before in old.library or after in new.library:
        return before in old.library and after in new.library
    return stem(before) == stem(after)


def _variable_changes(matching: Matching, matched: MatchedComputation, old: int, new: int) -> Iterator[Change]:
    """Yield a change if a handle now stands for another variable or another slice.

    New values are reported for the variable, and not here.
    """
    before, after = matched.old.variables.get(old), matched.new.variables.get(new)
    if ABSENT in (old, new) or not (before or after):
        return
    if before and after and matching.old_variable_names.get(after.name) == before.name:
        was, now = matched.old.slice_start(old), matched.new.slice_start(new)
        if was != now:
            yield Change("start of its slice", str(list(was)), str(list(now)))
    else:
        yield Change("variable", before and before.name, after and after.name, "another one")


def _origin(computation: Computation, node: int) -> Origin | None:
    """Return where a flat node is stored, or None if its position is ABSENT."""
    if node == ABSENT:
        return None
    stored = computation.origin(node)
    return Origin(stored.body, stored.row.name)
