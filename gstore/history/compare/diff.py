"""A difference between two states of a graph, as users read it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from gstore.analysis.render.dot import Drawing
from gstore.core.reporting import printable
from gstore.core.values import Origin

Kind = Literal["added", "removed", "renamed", "changed"]
_SYMBOLS: dict[Kind, str] = {"added": "+", "removed": "-", "renamed": ">", "changed": "~"}


@dataclass(frozen=True)
class Change:
    """One field's old and new value as text. None is an absent value.

    A tensor is given by its type and shape. The value of a small one is in `old_value` or `new_value`.
    """

    field: str
    old: str | None
    new: str | None
    note: str = ""
    old_value: str | None = dataclasses.field(default=None, compare=False)
    new_value: str | None = dataclasses.field(default=None, compare=False)

    def __str__(self) -> str:
        old = _with_value(self.old, self.old_value)
        new = _with_value(self.new, self.new_value)
        if old == new:
            texts = [text for text in (old, self.note) if text]
            return printable(f"{self.field}: {', '.join(texts)}")
        values_say_it_all = self.old_value is not None and self.new_value is not None
        note = f" ({self.note})" if self.note and not values_say_it_all else ""
        return printable(f"{self.field}: {_visible(old)} -> {_visible(new)}{note}")


def _visible(text: str | None) -> str:
    """Return a value's text, with an absent or empty one spelled out."""
    if text is None:
        return "(none)"
    return text or '""'


def _with_value(summary: str | None, value: str | None) -> str | None:
    """Return a tensor's type and shape, followed by its value if that is given."""
    return summary if value is None else f"{summary} {value}"


@dataclass(frozen=True)
class NodeDiff:
    """A node that was added, removed, renamed or changed.

    `name` is the node's new name, if it has one. An added or removed node lists all its fields as changes.

    In a significant diff the names are those of the flat view of `signature`, and `origin` is where the node is stored.
    """

    kind: Kind
    name: str
    old_name: str | None
    function: str
    changes: tuple[Change, ...]
    signature: str | None = field(default=None, compare=False)
    layer: str | None = field(default=None, compare=False)
    origin: Origin | None = field(default=None, compare=False)

    def lines(self) -> Iterator[str]:
        """Yield the lines that a diff prints for this node: its name, and then one for each change."""
        name = f"{self.old_name} -> {self.name}" if self.kind == "renamed" else self.name
        place = f"  (in function {self.function})" if self.function else ""
        yield printable(f"{_SYMBOLS[self.kind]} {name}{place}")
        for change in self.changes:
            if self.kind == "added":
                yield printable(f"    {change.field}: {_with_value(change.new, change.new_value)}")
            elif self.kind == "removed":
                yield printable(f"    {change.field}: {_with_value(change.old, change.old_value)}")
            else:
                yield f"    {change}"


@dataclass(frozen=True)
class VariableDiff:
    """A variable that was added, removed or given other values. `old` and `new` are its type and shape, as text.

    The figures are None unless both sides have the same shape and can be read. `largest_change` is also None for
    text, and leaves out the values that are NaN on either side.
    """

    kind: Literal["added", "removed", "changed"]
    name: str
    old_name: str | None
    old: str | None
    new: str | None
    values_changed: int | None = None
    share_changed: float | None = None
    largest_change: float | None = None
    new_nans: int | None = None
    layer: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        is_retyped = self.kind == "changed" and self.old != self.new
        texts = [f"{self.old} -> {self.new}" if is_retyped else f"{self.new or self.old}"]
        if self.values_changed is not None and self.share_changed is not None:
            values = "1 value" if self.values_changed == 1 else f"{self.values_changed:,} values"
            texts.append(f"{values} changed ({100 * self.share_changed:.3g}%)")
        if self.largest_change:
            texts.append(f"by at most {self.largest_change:.3g}")
        if self.new_nans:
            texts.append("1 new NaN" if self.new_nans == 1 else f"{self.new_nans:,} new NaNs")
        return printable(f"{_SYMBOLS[self.kind]} variable {self.name}: {', '.join(texts)}")


@dataclass(frozen=True, repr=False)
class Diff:
    """What differs between two states. It is false exactly when they export the same.

    `other` has the changes to what is not a node: signatures, order, files. A significant diff also lists the `layers`
    in which something differs, in the order in which they run.
    """

    nodes: tuple[NodeDiff, ...]
    other: tuple[Change, ...]
    _draw: Callable[["Diff"], Drawing] = field(compare=False)
    variables: tuple[VariableDiff, ...] = ()
    layers: tuple[str, ...] = field(default=(), compare=False)
    _significant: Callable[[], "Diff"] | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.other or self.variables)

    @cached_property
    def significant(self) -> "Diff":
        """The diff of what the signatures compute. It is false for two exports of one model."""
        return self._significant() if self._significant else self

    def stat(self) -> dict[str, int]:
        """Count the nodes that were added, removed, renamed and otherwise changed, and the other changes.

        If any variables differ, they are counted too.
        """
        kinds = Counter(node.kind for node in self.nodes)
        counts = {kind: kinds[kind] for kind in _SYMBOLS} | {"other": len(self.other)}
        if self.variables:
            counts["variables"] = len(self.variables)
        return counts

    def draw(self) -> Drawing:
        """Draw what differs, in colour, with its inputs.

        A large diff, or a model's, is folded into scopes or layers.
        """
        return self._draw(self)

    def __str__(self) -> str:
        others = [f"* {change}" for change in self.other]
        lines_in: dict[str | None, list[str]] = defaultdict(list)
        for variable in self.variables:
            lines_in[variable.layer].append(str(variable))
        for node in self.nodes:
            lines_in[node.layer] += node.lines()
        is_significant = self._significant is None
        lines = others + lines_in[None] if is_significant else lines_in[None] + others
        for layer in self.layers:
            lines += [printable(f"@ layer {layer}"), *lines_in[layer]]
        return "\n".join(lines)

    def __repr__(self) -> str:
        counts = [f"{count:,} {kind}" for kind, count in self.stat().items() if count]
        return f"<Diff: {', '.join(counts) or 'none'}>"
