"""Merging two checkpoints, variable by variable. One side's files are kept, and get the other's new values."""

from collections.abc import Iterator
from typing import NamedTuple

from gstore.core.errors import Conflict
from gstore.core.fields import DIGITS_SHOWN
from gstore.edit.workspace import Workspace
from gstore.history.compare.checkpoint_digests import stored_values
from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import content_of, differing_variables, is_seed_pair
from gstore.history.merge.parts import Digests
from gstore.history.merge.sides import MergeConflict, Side, Three, other_side
from gstore.tf.checkpoint import layout
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable


class MergedVariables(NamedTuple):
    """The parts of the merged checkpoint, and the conflicts between variables."""

    parts: Digests
    conflicts: list[MergeConflict]
    is_reshaped: bool = False  # whether a variable in conflict has another type or shape on each side


def merged_variables(sides: Three[Workspace], prefer: Side, whole_interface: bool) -> MergedVariables:
    """Merge the checkpoints of two sides.

    With `whole_interface`, the saver comes from the preferred side, and so the checkpoint's keys must too.
    """
    parts = sides.map(_checkpoint_parts)
    removal: Digests = dict.fromkeys(parts.ours)
    must_follow_the_saver = whole_interface and parts.ours != parts.theirs
    if not parts.is_conflict and not must_follow_the_saver:
        return MergedVariables(removal | parts.merged(prefer), [])

    states = sides.map(lambda side: side.state)
    kept = _side_to_keep(states, parts, prefer, whole_interface)
    merged = MergedVariables(removal | parts.of(kept), [])
    keeper, other = states.of(kept), states.of(other_side(kept))
    for versions in _changed_by(states, other_side(kept)):
        contents = Three(*map(content_of, states, versions))
        own, new = versions.of(kept), versions.of(other_side(kept))
        fits = bool(own and new and (own.dtype, own.shape) == (new.dtype, new.shape))
        sides_differ = contents.ours != contents.theirs
        if contents.is_conflict or (sides_differ and not fits):
            name = next(variable.name for variable in (versions.ours, versions.theirs, versions.base) if variable)
            merged.conflicts.append(variable_conflict(states, name, versions))
            if own and new and not fits:
                merged = merged._replace(is_reshaped=True)
        other_side_wins = sides_differ and contents.winner(prefer) != kept
        if own and new and fits and other_side_wins:
            array = other.checkpoint.read(new.keys[0])
            for key in own.keys:
                for part, data in keeper.checkpoint.with_value(key, array).items():
                    merged.parts[part] = None if data is None else sides.ours.overlay.blobs.add(data)
    return merged


def variable_conflict(states: Three[State], name: str, versions: Three[ModelVariable | None]) -> MergeConflict:
    """Return the conflict about a variable's value."""
    return MergeConflict(Conflict("", name, "value", *map(_described, states, versions)))


def _checkpoint_parts(side: Workspace) -> Digests:
    """Return the digests of the parts that hold a side's checkpoint."""
    return {key: digest for key, digest in side.overlay.parts().items() if layout.is_of_checkpoint(key)}


def _side_to_keep(states: Three[State], parts: Three[Digests], prefer: Side, whole_interface: bool) -> Side:
    """Return the side whose checkpoint files are kept: the one whose keys the merged saver reads.

    If either will do, it is the one that brings new files.
    """
    layouts = states.map(_layout)
    if layouts.ours != layouts.theirs:
        return prefer if whole_interface else layouts.winner(prefer)
    files = parts.map(lambda digests: {key: digest for key, digest in digests.items() if layout.is_file(key)})
    return files.winner("ours")


def _layout(state: State) -> object:
    """Return a key for all about a checkpoint but its values: its keys, and each variable's nodes, type and shape."""
    variables = [(each.keys, each.nodes, each.dtype, each.shape) for each in state.variables.values()]
    return variables, list(state.checkpoint)


def _changed_by(states: Three[State], side: Side) -> Iterator[Three[ModelVariable | None]]:
    """Yield each variable that one side has added, removed or changed, as each of the three states has it."""
    changer, keeper = states.of(side), states.of(other_side(side))
    successors = {old.name: new for old, new in Matching(states.base, keeper).variables if old}
    for pair in differing_variables(states.base, changer, Matching(states.base, changer).variables):
        if is_seed_pair(pair):
            continue
        name = pair.first_name
        kept = successors[name] if pair.old and name in successors else keeper.variables.find(name)
        yield Three(pair.old, pair.new, kept) if side == "ours" else Three(pair.old, kept, pair.new)


def _described(state: State, variable: ModelVariable | None) -> str | None:
    """Return a variable's text for a conflict: its type, shape and short digest. None if it is absent."""
    if variable is None:
        return None
    return f"{variable.dtype}{variable.shape} #{min(stored_values(state, variable))[:DIGITS_SHOWN]}"
