"""The old and the new version of some nodes, side by side in columns, and the inputs in which they differ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import ABSENT, DictionaryColumn, Index, Ints, Mask, positions_in_sorted
from gstore.core.compare import positions_by_name
from gstore.core.node_table import Content, NodeTable, Objects, objects

NewName = Callable[[str], str | None]  # gives an old node's new name, or None if it was removed


class ContentPair(NamedTuple):
    """The old and the new content of a node. A side is None where the node is absent."""

    old: Content | None
    new: Content | None


class InputChanges(NamedTuple):
    """Changes to the inputs of some pairs, as parallel arrays that are sorted by `node`, the position of the pair."""

    node: NDArray[Any]
    field_keys: Objects  # as in `Inputs`
    old: Objects  # the input's text, or None
    new: Objects

    def take(self, rows: Index | slice) -> "InputChanges":
        """Return the selected changes."""
        return InputChanges(*(column[rows] for column in self))


_NO_CHANGES = InputChanges(np.zeros(0, np.int32), objects(()), objects(()), objects(()))


class _Partners(NamedTuple):
    """For each input of one side, the position of the other side's input in the same field, or ABSENT."""

    of_old: Ints
    of_new: Ints


@dataclass(frozen=True)
class NodePairs:
    """Some nodes of a body in two states. Row `i` of both tables is one node, and is empty where the node is absent."""

    old: NodeTable
    new: NodeTable

    def __len__(self) -> int:
        return len(self.old)

    def take(self, which: Mask) -> "NodePairs":
        """Return the selected pairs."""
        if which.all():
            return self
        positions = np.flatnonzero(which)
        return NodePairs(self.old.take(positions), self.new.take(positions))

    @cached_property
    def is_on_both_sides(self) -> Mask:
        """A mask of the nodes that were neither added nor removed."""
        return self.old.is_present & self.new.is_present

    @cached_property
    def has_other_name(self) -> Mask:
        """A mask of the nodes that were added, removed or renamed."""
        has_other_name: Mask = self.old.names != self.new.names
        return has_other_name

    @cached_property
    def is_renamed(self) -> Mask:
        """A mask of the nodes that have another name on each side."""
        return self.is_on_both_sides & self.has_other_name

    @cached_property
    def contents(self) -> DictionaryColumn[ContentPair]:
        """The old and the new content of each node. Whatever follows from those is worked out once for each value."""
        old, new = self.old.contents, self.new.contents
        codes = DictionaryColumn.zipped(old.codes, new.codes)
        return DictionaryColumn(
            [ContentPair(old.values[was], new.values[now]) for was, now in codes.values], codes.codes
        )

    @cached_property
    def differs(self) -> Mask:
        """A mask of the nodes that were added or removed, or that export differently."""
        differs = self.has_other_name | self.contents.where(lambda pair: pair.old != pair.new)
        if not differs.all():
            differs[self.changed_inputs.node] = True
            differs |= self.has_reordered_controls
        return differs

    @cached_property
    def _partners(self) -> _Partners:
        """The inputs that fill the same field of the same node."""
        old, new = self.old.inputs, self.new.inputs
        found = _Partners(np.full(len(old), ABSENT, np.int32), np.full(len(new), ABSENT, np.int32))
        in_old, in_new = (np.flatnonzero(self.is_on_both_sides[inputs.node]) for inputs in (old, new))
        old_fields = list(zip(old.node[in_old].tolist(), old.field_keys[in_old], strict=True))
        new_fields = list(zip(new.node[in_new].tolist(), new.field_keys[in_new], strict=True))
        among_old = positions_by_name(old_fields, new_fields)
        in_old, in_new = in_old[among_old[among_old != ABSENT]], in_new[among_old != ABSENT]
        found.of_old[in_old] = in_new
        found.of_new[in_new] = in_old
        return found

    @property
    def has_inputs(self) -> bool:
        """Whether either table lists an input."""
        return bool(len(self.old.inputs) or len(self.new.inputs))

    @cached_property
    def has_reordered_controls(self) -> Mask:
        """A mask of the nodes in which the control inputs that both sides have come in another order."""
        is_reordered = np.zeros(len(self), bool)
        if self.has_inputs:
            in_new_order = self._partners.of_new[self._partners.of_new != ABSENT]
            out_of_place = in_new_order[1:][in_new_order[1:] < in_new_order[:-1]]
            is_reordered[self.old.inputs.node[out_of_place]] = True
        return is_reordered

    @cached_property
    def changed_inputs(self) -> InputChanges:
        """The input fields whose texts differ."""
        if not self.has_inputs:
            return _NO_CHANGES
        old_differs = self.old.input_texts != _texts_at(self.new, self._partners.of_old)
        return self.input_changes(old_differs, self._partners.of_new == ABSENT)

    def input_changes(self, of_old: Mask, of_new: Mask) -> InputChanges:
        """Return a change for each field that a selected input fills. Of one node's, those of old inputs come first."""
        partners = self._partners
        of_new = of_new & ~np.append(of_old, False)[partners.of_new]
        old, new = self.old.inputs, self.new.inputs
        changes = InputChanges(
            np.concatenate((old.node[of_old], new.node[of_new])),
            np.concatenate((old.field_keys[of_old], new.field_keys[of_new])),
            np.concatenate((self.old.input_texts[of_old], _texts_at(self.old, partners.of_new[of_new]))),
            np.concatenate((_texts_at(self.new, partners.of_old[of_old]), self.new.input_texts[of_new])),
        )
        return changes.take(changes.node.argsort(kind="stable"))

    @cached_property
    def new_names(self) -> dict[str, str | None]:
        """The new name of each node that was renamed, and None for each that was removed, by its old name."""
        lost_its_name = self.old.is_present & self.has_other_name
        return dict(zip(self.old.names[lost_its_name].tolist(), self.new.names[lost_its_name].tolist(), strict=True))


def _texts_at(table: NodeTable, positions: Ints) -> Objects:
    """Return the texts of a table's inputs at some positions, with None for ABSENT."""
    return np.append(table.input_texts, objects([None]))[positions]


def in_diff_order(old: NDArray[Any], new: NDArray[Any], counterparts: Ints) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the old and the new position of each pair: first of the `old` nodes that were removed, then of the `new`.

    `counterparts` has the old position of each of the `new` nodes, or ABSENT.
    """
    removed = old[positions_in_sorted(np.sort(counterparts), old) == ABSENT]
    return np.concatenate((removed, counterparts)), np.concatenate((np.full(len(removed), ABSENT), new))


def paired_by_id(old: NodeTable, new: NodeTable) -> NodePairs:
    """Pair the nodes of two tables from one graph, which are sorted by id: by id, or else by name.

    Equal nodes of the same name pair first, since an export would show no difference. That is not done where names have
    shifted along: it would leave the first name removed and the last one added, though every node is still there.
    """
    old, new = old.without_missing(), new.without_missing()
    as_they_are = NodePairs(old, new)
    if np.array_equal(old.ids, new.ids) and not as_they_are.has_other_name.any():
        return as_they_are

    by_id = positions_in_sorted(old.ids, new.ids)
    by_name = positions_by_name(old.names.tolist(), new.names.tolist())
    counterparts = _first_free(by_id, by_name)
    with_other_namesake = np.flatnonzero((by_name != ABSENT) & (by_name != by_id))
    if len(with_other_namesake):
        namesakes = NodePairs(old.take(by_name[with_other_namesake]), new.take(with_other_namesake))
        equal = with_other_namesake[~namesakes.differs]
        by_equality = np.full(len(new), ABSENT, np.int32)
        by_equality[equal] = by_name[equal]
        equal_first = _first_free(_first_free(by_equality, by_id), by_name)
        counterparts = min(equal_first, counterparts, key=lambda each: np.count_nonzero(each == ABSENT))
    in_old, in_new = in_diff_order(np.arange(len(old)), np.arange(len(new)), counterparts)
    return NodePairs(old.take(in_old), new.take(in_new))


def _first_free(counterparts: Ints, candidates: Ints) -> Ints:
    """Return the counterparts, with each absent one replaced by its candidate unless another node has that one."""
    is_free = positions_in_sorted(np.sort(counterparts), candidates) == ABSENT
    return np.where((counterparts == ABSENT) & is_free, candidates, counterparts)
