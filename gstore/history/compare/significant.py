"""What differs in what two models compute."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.history.compare.denoising import Counterparts, real_changes, real_diff
from gstore.history.compare.diff import Change, Diff, VariableDiff
from gstore.history.compare.differences import Differences
from gstore.history.compare.draw import draw_nodes
from gstore.history.compare.draw_layers import draw_layers
from gstore.history.compare.flat import Spot, flat_diffs, handles, new_names
from gstore.history.compare.interface import MatchedSignature, interface_changes
from gstore.history.compare.layers import joined_layers
from gstore.history.compare.match_computations import paired_signatures
from gstore.history.compare.match_variables import MatchedVariable
from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import differing_variables, is_drawn_anew, variable_diff


def significant(pairing: Matching, found: Differences, faults: Sequence[Change]) -> Diff:
    """`found` is what differs as stored, and `faults` are those that only one of two files has."""
    states = pairing.old, pairing.new
    is_plain = not any(state.signatures or state.library for state in states)
    is_large = not pairing.functions and any(state.is_large for state in states)
    # Two functions that are equal may call others that are not.
    is_equal = not (found or found.reaches_variables or pairing.functions)
    diff = _as_stored(pairing, found) if is_plain or is_large or is_equal else _as_run(pairing, found)
    return replace(diff, other=(*diff.other, *faults))


def _variable_diffs(pairing: Matching, paired: list[MatchedVariable]) -> Iterator[VariableDiff]:
    for pair in differing_variables(pairing.old, pairing.new, paired):
        if not is_drawn_anew(pair):
            yield variable_diff(pairing.old, pairing.new, pair)


def _as_stored(pairing: Matching, found: Differences) -> Diff:
    """Take the noise out of the stored differences. A node counts even if no signature runs it."""
    old, new = pairing.old, pairing.new
    names_matter = not (old.signatures or new.signatures)
    nodes = []
    for pair in found.nodes:
        body = pair.new.body if pair.new else found.renaming.new(pair.latest.body)
        sides = Counterparts(old, new, found.new_name(body), lambda was, now: found.renaming.new(was) == now)
        if diff := real_diff(pair, real_changes(sides, pair), names_matter and body == MAIN):
            nodes.append(replace(diff, origin=Origin(diff.function, diff.name)))
    signatures = {
        key: MatchedSignature(old.signatures[old_key], new.signatures[key], found.new_name(MAIN))
        for key, old_key in paired_signatures(old, new).items()
    }
    other = interface_changes(old, new, signatures, found.parts) if found else []
    variables = _variable_diffs(pairing, pairing.variables) if found.reaches_variables else ()
    return Diff(tuple(nodes), tuple(other), partial(draw_nodes, pairing, found), tuple(variables))


def _as_run(pairing: Matching, found: Differences) -> Diff:
    runs = pairing.runs
    layers_of = cache(lambda run: joined_layers(runs[run]))
    places: dict[str, tuple[int, int]] = {}  # the run and the rank of each layer that differs

    def layer(spot: Spot) -> str | None:
        run, old, new = spot
        if runs[run].new.entry.signature not in pairing.new.signatures.served:
            return None
        rank = layers_of(run).of(old, new)
        name: str = layers_of(run).names[rank]
        places.setdefault(name, (run, rank))
        return name

    nodes = [replace(diff, layer=layer(spot)) for diff, spot in flat_diffs(pairing)]
    variables: list[VariableDiff] = []
    other: list[Change] = []
    if not pairing.functions:
        handle_of = handles(pairing)
        for diff in _variable_diffs(pairing, pairing.variables_as_read):
            handle = handle_of(diff)
            variables.append(replace(diff, layer=layer(handle)) if handle else diff)
        other = interface_changes(pairing.old, pairing.new, _flat_signatures(pairing), found.parts)
    layers = sorted(places, key=places.__getitem__)
    return Diff(tuple(nodes), tuple(other), partial(draw_layers, pairing), tuple(variables), tuple(layers))


def _flat_signatures(pairing: Matching) -> dict[str, MatchedSignature]:
    return {
        run.new.entry.signature: MatchedSignature(run.old.signature, run.new.signature, new_names(run))
        for run in pairing.runs
        if run.new.entry.signature
    }
