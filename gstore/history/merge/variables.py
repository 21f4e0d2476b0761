"""Merging two checkpoints, variable by variable. One side's files are kept, and get the other's new values."""

from collections.abc import Iterator
from typing import NamedTuple

from gstore.core.errors import Conflict
from gstore.core.fields import DIGITS_SHOWN
from gstore.edit.workspace import Workspace
from gstore.history.compare.checkpoint_digests import stored_values
from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import content_of, differing_variables, is_drawn_anew
from gstore.history.merge.parts import Digests
from gstore.history.merge.sides import MergeConflict, Side, Three
from gstore.tf.checkpoint import layout
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_OTHER: dict[Side, Side] = {"ours": "theirs", "theirs": "ours"}


class MergedVariables(NamedTuple):
    parts: Digests
    conflicts: list[MergeConflict]


def merged_variables(sides: Three[Workspace], prefer: Side, whole_interface: bool) -> MergedVariables:
    """With `whole_interface`, the saver comes from the preferred side, and so the keys must."""
    parts = sides.map(_checkpoint_parts)
    removal: Digests = dict.fromkeys(parts.ours)
    if not parts.collides and not (whole_interface and parts.ours != parts.theirs):
        return MergedVariables(removal | parts.merged(prefer), [])

    states = sides.map(lambda side: side.state)
    kept = _side_to_keep(states, parts, prefer, whole_interface)
    merged = MergedVariables(removal | parts.of(kept), [])
    keeper, other = states.of(kept), states.of(_OTHER[kept])
    for versions in _changed_by(states, _OTHER[kept]):
        contents = Three(*map(content_of, states, versions))
        own, new = versions.of(kept), versions.of(_OTHER[kept])
        fits = bool(own and new and (own.dtype, own.shape) == (new.dtype, new.shape))
        if contents.collides or (contents.ours != contents.theirs and not fits):
            name = next(variable.name for variable in (versions.ours, versions.theirs, versions.base) if variable)
            merged.conflicts.append(MergeConflict(Conflict("", name, "value", *map(_described, states, versions))))
        if own and new and fits and contents.winner(prefer) != kept and contents.ours != contents.theirs:
            array = other.checkpoint.read(new.keys[0])
            for key in own.keys:
                for part, data in keeper.checkpoint.with_value(key, array).items():
                    merged.parts[part] = None if data is None else sides.ours.overlay.blobs.add(data)
    return merged


def _checkpoint_parts(side: Workspace) -> Digests:
    return {key: digest for key, digest in side.overlay.parts().items() if layout.is_of_checkpoint(key)}


def _side_to_keep(states: Three[State], parts: Three[Digests], prefer: Side, whole_interface: bool) -> Side:
    """The one whose keys the merged saver reads. If either will do, the one that brings new files."""
    layouts = states.map(_layout)
    if whole_interface and layouts.ours != layouts.theirs:
        return prefer
    if layouts.ours != layouts.theirs:
        return layouts.winner(prefer)
    files = parts.map(lambda digests: {key: digest for key, digest in digests.items() if layout.is_file(key)})
    return files.winner("ours")


def _layout(state: State) -> object:
    variables = [(each.keys, each.nodes, each.dtype, each.shape) for each in state.variables.values()]
    return variables, list(state.checkpoint)


def _changed_by(states: Three[State], side: Side) -> Iterator[Three[ModelVariable | None]]:
    """The variables that one side has added, removed or changed, as each of the three has them."""
    changer, keeper = states.of(side), states.of(_OTHER[side])
    heirs = {old.name: new for old, new in Matching(states.base, keeper).variables if old}
    for pair in differing_variables(states.base, changer, Matching(states.base, changer).variables):
        if is_drawn_anew(pair):
            continue
        name = pair.first_name
        kept = heirs[name] if pair.old and name in heirs else keeper.variables.find(name)
        yield Three(pair.old, pair.new, kept) if side == "ours" else Three(pair.old, kept, pair.new)


def _described(state: State, variable: ModelVariable | None) -> str | None:
    if variable is None:
        return None
    return f"{variable.dtype}{variable.shape} #{min(stored_values(state, variable))[:DIGITS_SHOWN]}"
