"""The significant diff: what differs in what two models compute, without the noise of an export."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gstore.core.arrays import Mask
from gstore.core.rows import MAIN
from gstore.history.compare.checkpoint_digests import is_seed
from gstore.history.compare.denoising import (
    BodyCorrespondence,
    names_matter,
    significant_body_diff,
    significant_renames,
)
from gstore.history.compare.diff import Change, Diff, VariableDiff
from gstore.history.compare.differences import Differences
from gstore.history.compare.draw import draw_nodes
from gstore.history.compare.draw_layers import draw_layers
from gstore.history.compare.equivalence.changes import first_change, first_function_change, method_changes
from gstore.history.compare.equivalence.doubts import doubts
from gstore.history.compare.equivalence.loading import loading_changes
from gstore.history.compare.flat import NodeLocation, flat_diffs, new_names, variable_locator
from gstore.history.compare.interface import MatchedSignature, interface_changes
from gstore.history.compare.layers import joined_layers
from gstore.history.compare.match_computations import matched_signatures
from gstore.history.compare.match_variables import MatchedVariable
from gstore.history.compare.matching import Matching
from gstore.history.compare.named_nodes import inputs_and_outputs_of_both, possible_inputs_and_outputs
from gstore.history.compare.node_diffs import BodyDiffs
from gstore.history.compare.pairs import NodePairs
from gstore.history.compare.seeds import idle_seed_keys
from gstore.history.compare.variables import differing_variables
from gstore.tf.checkpoint import layout
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_SMALL_SHARE = 0.05  # of the nodes in a main graph


def significant(matching: Matching, found: Differences, faults: Sequence[Change]) -> Diff:
    """Return the significant diff of two matched states. It is empty only if they compute the same.

    `found` is what differs as stored, and `faults` are the faults that only one of two files has.
    """
    states = matching.old, matching.new
    is_plain = not any(state.signatures or state.library for state in states)
    is_large = not matching.functions and any(state.is_large for state in states)
    # Two functions that are equal may call others that are not.
    is_equal = not (found or found.reaches_variables or matching.functions)
    needs_no_flat_view = is_plain or is_large or is_equal
    diff = _diff_of_stored_nodes(matching, found) if needs_no_flat_view else _diff_of_computations(matching, found)
    return replace(diff, other=(*diff.other, *_missed_changes(matching, found, diff), *faults))


def _missed_changes(matching: Matching, found: Differences, listed: Diff) -> list[Change]:
    """Return what the check of equivalence finds beyond the changes that are `listed`.

    The check stops at the first difference, so it is run on the whole model only if nothing but weights is listed.
    """
    old, new = matching.old, matching.new
    if matching.functions:
        return [] if listed else first_function_change(old, new, matching.functions)
    has_same_graph = not found.nodes and all(layout.is_of_checkpoint(part.key) for part in found.parts)
    if has_same_graph and (listed or not found.parts):
        return []
    if old.is_large or new.is_large:  # the check reads everything, so it must be the last resort
        doubt = None if listed else next(doubts(old, new, found), None)
        if doubt is None:
            return []
        if _is_small_edit_of_large_graph(old, new, found):
            return [doubt]
    changes = method_changes(old, new)
    lists_only_values = not (listed.nodes or listed.other) and all(each.old == each.new for each in listed.variables)
    if changes or not lists_only_values:
        return changes
    if listed.variables:
        return first_change(old, new, with_weights=False)
    return first_change(old, new, with_weights=True) or loading_changes(old, new)


def _is_small_edit_of_large_graph(old: State, new: State, found: Differences) -> bool:
    """Return whether so little differs in a large graph that the diff must not read the rest.

    A new export does not count as small. Its functions or its checkpoint differ, which takes the whole check.
    """
    if not found.is_by_identity or found.renaming or any(layout.is_of_checkpoint(part.key) for part in found.parts):
        return False
    changed = sum(map(len, found.nodes.values()))
    return (old.is_large or new.is_large) and changed < new.body(MAIN).next_id() * _SMALL_SHARE


def _variable_diffs(matching: Matching, paired: list[MatchedVariable]) -> Iterator[VariableDiff]:
    """Yield the diff of each variable that differs, apart from the random seeds that no result depends on."""
    old, new = matching.old, matching.new
    for pair in differing_variables(old, new, paired):
        if not (_is_idle_seed(old, pair.old) and _is_idle_seed(new, pair.new)):
            yield matching.variable_diff(pair)


def _is_idle_seed(state: State, variable: ModelVariable | None) -> bool:
    """Return whether a variable is a random seed that no result depends on."""
    return variable is not None and is_seed(variable) and idle_seed_keys(state).issuperset(variable.keys)


def _diff_of_stored_nodes(matching: Matching, found: Differences) -> Diff:
    """Return the stored differences without their noise. A node counts even if no signature runs it."""
    old, new = matching.old, matching.new
    bodies = []
    for body, pairs in found.nodes.items():
        sides = BodyCorrespondence(old, new, found.new_name(body), lambda was, now: found.renaming.new(was) == now)
        bodies.append(significant_body_diff(sides, pairs, _significant_renames(old, new, found, pairs)))
    signatures = {
        key: MatchedSignature(old.signatures[old_key], new.signatures[key], found.new_name(MAIN))
        for key, old_key in matched_signatures(old, new).items()
    }
    other = interface_changes(old, new, signatures, found.parts) if found else []
    variables = _variable_diffs(matching, matching.variables) if found.reaches_variables else ()
    return Diff(BodyDiffs(bodies), tuple(other), partial(draw_nodes, matching, found), tuple(variables))


def _significant_renames(old: State, new: State, found: Differences, pairs: NodePairs) -> Mask:
    """Return a mask of the stored nodes of one body whose new names concern clients."""
    if not (pairs.is_renamed.any() and names_matter(old, new, pairs.new.body)):
        return np.zeros(len(pairs), bool)
    if _is_small_edit_of_large_graph(old, new, found):
        return significant_renames(pairs, partial(possible_inputs_and_outputs, pairs))
    return significant_renames(pairs, partial(inputs_and_outputs_of_both, old, new))


def _diff_of_computations(matching: Matching, found: Differences) -> Diff:
    """Return the differences between the flat views of the matched computations, with the layer of each."""
    computations = matching.computations
    layers_of = cache(lambda number: joined_layers(computations[number]))
    sort_keys: dict[str, tuple[int, int]] = {}  # the computation and the rank of each layer that differs

    def layer(location: NodeLocation) -> str | None:
        """Return the name of a node's layer and note that it differs. Return None outside the served signatures."""
        number, old, new = location
        if computations[number].new.entry.signature not in matching.new.signatures.served:
            return None
        rank = layers_of(number).of(old, new)
        name: str = layers_of(number).names[rank]
        sort_keys.setdefault(name, (number, rank))
        return name

    nodes = [replace(diff, layer=layer(location)) for diff, location in flat_diffs(matching)]
    variables: list[VariableDiff] = []
    other: list[Change] = []
    if not matching.functions:
        locate = variable_locator(matching)
        for diff in _variable_diffs(matching, matching.variables_as_read):
            handle = locate(diff)
            variables.append(replace(diff, layer=layer(handle)) if handle else diff)
        other = interface_changes(matching.old, matching.new, _flat_signatures(matching), found.parts)
    layers = sorted(sort_keys, key=sort_keys.__getitem__)
    return Diff(tuple(nodes), tuple(other), partial(draw_layers, matching), tuple(variables), tuple(layers))


def _flat_signatures(matching: Matching) -> dict[str, MatchedSignature]:
    """Return the matched signatures as their flat views have them, by their new keys."""
    return {
        matched.new.entry.signature: MatchedSignature(matched.old.signature, matched.new.signature, new_names(matched))
        for matched in matching.computations
        if matched.new.entry.signature
    }
