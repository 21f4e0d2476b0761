"""The nodes of a diff as columns, from which `NodeDiff` objects and text are made a block at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gstore.core.arrays import DictionaryColumn, Mask, pick
from gstore.core.fields import FieldKind, NodeField
from gstore.core.node_table import Objects, objects
from gstore.core.values import Origin
from gstore.history.compare.diff import Change, Kind, NodeDiff, NodeDiffs, change_line, field_line, heading
from gstore.history.compare.pairs import ContentPair, InputChanges, NodePairs

_KINDS: list[Kind] = ["changed", "renamed", "added", "removed"]
_NODES_PER_BLOCK = 10_000
_REORDERED = Change("order of control inputs", None, None, "changed")


class ContentChanges(NamedTuple):
    """The changes to a node's content, in the three groups between which the changes to its inputs are listed."""

    op_and_device: list[Change]
    attrs: list[Change]
    added_attrs: list[Change]


def kinds_of(pairs: NodePairs, is_renamed: Mask) -> DictionaryColumn[Kind]:
    """Return whether each node was added, removed, renamed or otherwise changed."""
    codes = is_renamed.astype(np.int32)
    codes[~pairs.old.is_present] = _KINDS.index("added")
    codes[~pairs.new.is_present] = _KINDS.index("removed")
    return DictionaryColumn(_KINDS, codes)


@dataclass(frozen=True)
class BodyDiff:
    """The diff of some nodes of one body. `describe` is asked about each distinct content, and not about each node.

    A node's changes come in the order of its old fields, and then of those that it has gained. A significant diff does
    not set the gained ones apart, and ignores the order of control inputs.
    """

    pairs: NodePairs
    kinds: DictionaryColumn[Kind]
    describe: Callable[[ContentPair], ContentChanges]
    significant_inputs: InputChanges | None = None  # only a significant diff has these

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def is_significant(self) -> bool:
        """Whether this is part of a significant diff."""
        return self.significant_inputs is not None

    @cached_property
    def names(self) -> Objects:
        """Each node's new name, or its old one if it was removed."""
        return np.where(self.pairs.new.is_present, self.pairs.new.names, self.pairs.old.names)

    def function(self, kind: Kind) -> str:
        """Return the name of the function that holds the nodes of a kind."""
        return self.pairs.old.body if kind == "removed" else self.pairs.new.body

    def node_diffs(self, rows: slice) -> Iterator[NodeDiff]:
        """Yield the diff of each node in a range of rows."""
        inputs = self._inputs_in(rows)
        inputs_of: dict[tuple[int, bool], list[Change]] = defaultdict(list)
        changed_inputs = map(Change, *_described(inputs))
        for node, is_late, change in zip(inputs.node.tolist(), self._is_late(inputs), changed_inputs, strict=True):
            inputs_of[node, is_late].append(change)

        outlines = self._outlines(rows)
        contents = DictionaryColumn(list(map(self._changes_of, outlines.values)), outlines.codes)
        for node, content in enumerate(contents.tolist(), rows.start):
            early, late = inputs_of.get((node, False), ()), inputs_of.get((node, True), ())
            changes = (*content.op_and_device, *early, *content.attrs, *late, *content.added_attrs)
            kind, name = self.kinds[node], self.names[node]
            origin = Origin(self.function(kind), name) if self.is_significant else None
            yield NodeDiff(kind, name, self.pairs.old.names[node], self.function(kind), changes, origin=origin)

    def text(self, rows: slice) -> str:
        """Return the lines of the nodes in a range of rows, as `NodeDiff.lines` has them."""
        kinds = self.kinds.take(rows).tolist()
        functions = DictionaryColumn(list(map(self.function, _KINDS)), self.kinds.codes[rows]).tolist()
        outlines = self._outlines(rows)
        # Each node has a row of pieces: its heading, and the lines of each group of `ContentChanges`, if it has any.
        pieces = np.array([["", *self._texts_of(outline)] for outline in outlines.values], object)[outlines.codes]
        pieces[:, 0] = objects(list(map(heading, kinds, self.names[rows], self.pairs.old.names[rows], functions)))

        in_order = pieces.ravel()
        inputs = self._inputs_in(rows)
        if len(inputs.node):
            lines = objects(list(map(field_line, self.kinds.take(inputs.node).tolist(), *_described(inputs))))
            before_attrs = (inputs.node - rows.start + 1) * pieces.shape[1] - 2
            in_order = np.insert(in_order, before_attrs + self._is_late(inputs), lines)
        return "\n".join(filter(None, in_order.tolist()))

    def _inputs_in(self, rows: slice) -> InputChanges:
        """Return the changes to the inputs of the nodes in a range of rows."""
        inputs = self.significant_inputs or self.pairs.changed_inputs
        return inputs.take(slice(*inputs.node.searchsorted([rows.start, rows.stop])))

    def _is_late(self, inputs: InputChanges) -> Mask:
        """Return a mask of the changes that are listed after those of the node's old attributes."""
        is_gained: Mask = inputs.old == np.array(None)
        return is_gained & (not self.is_significant)

    def _outlines(self, rows: slice) -> DictionaryColumn[tuple[int, ...]]:
        """Return what decides each node's changes, inputs aside: its contents, its kind, and reordered controls."""
        is_reordered = self.pairs.has_reordered_controls[rows] & (not self.is_significant)
        return DictionaryColumn.zipped(self.pairs.contents.codes[rows], self.kinds.codes[rows], is_reordered)

    def _changes_of(self, outline: tuple[int, ...]) -> ContentChanges:
        """Return the changes of the nodes that have an outline."""
        contents, _, is_reordered = outline
        found = self.describe(self.pairs.contents.values[contents])
        return found._replace(added_attrs=[*found.added_attrs, _REORDERED]) if is_reordered else found

    def _texts_of(self, outline: tuple[int, ...]) -> list[str]:
        """Return the lines of each group of an outline's changes."""
        _, kind, _ = outline
        groups = self._changes_of(outline)
        return ["\n".join([change_line(_KINDS[kind], change) for change in group]) for group in groups]


def _described(inputs: InputChanges) -> list[list[Any]]:
    """Return the columns `field`, `old`, `new` and `note` of the `Change` for each change to an input."""
    keys = DictionaryColumn.of(inputs.field_keys)
    labels = [
        str(NodeField(FieldKind.CONTROL if isinstance(key, str) else FieldKind.INPUT, key)) for key in keys.values
    ]
    notes = objects(["", "changed"])[(inputs.old == inputs.new).astype(np.int8)]
    return [pick(labels, keys.codes), inputs.old.tolist(), inputs.new.tolist(), notes.tolist()]


class BodyDiffs(NodeDiffs):
    """The nodes of a diff, body after body."""

    def __init__(self, bodies: Sequence[BodyDiff]) -> None:
        self._bodies = bodies

    def __len__(self) -> int:
        return sum(map(len, self._bodies))

    def _blocks(self, start: int, stop: int) -> Iterator[tuple[BodyDiff, slice]]:
        """Split the nodes from `start` to `stop` into ranges of one body's rows that are small enough to hold."""
        for body in self._bodies:
            end = min(stop, len(body))
            for first in range(max(start, 0), end, _NODES_PER_BLOCK):
                yield body, slice(first, min(first + _NODES_PER_BLOCK, end))
            start -= len(body)
            stop -= len(body)

    def between(self, start: int, stop: int) -> Iterator[NodeDiff]:
        """Yield the nodes from `start` to `stop`."""
        for body, rows in self._blocks(start, stop):
            yield from body.node_diffs(rows)

    def texts(self) -> Iterator[str]:
        """Yield the lines of all nodes, many at a time."""
        return (body.text(rows) for body, rows in self._blocks(0, len(self)))

    def kind_counts(self) -> Counter[Kind]:
        """Return how many nodes are of each kind."""
        return sum((body.kinds.counts() for body in self._bodies), Counter())

    def stored_names(self) -> dict[str, list[str]]:
        """Return the names of the nodes, by the function that holds them."""
        found: dict[str, list[str]] = defaultdict(list)
        for body in self._bodies:
            is_kept = body.pairs.new.is_present
            found[body.function("removed")] += body.names[~is_kept].tolist()
            found[body.function("changed")] += body.names[is_kept].tolist()
        return found
