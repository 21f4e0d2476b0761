"""A difference between two states of a graph, as users read it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from gstore.render.dot import Drawing
from gstore.reporting import printable

Kind = Literal["added", "removed", "renamed", "changed"]
_MARKS = {"added": "+", "removed": "-", "renamed": ">", "changed": "~"}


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
            said = [text for text in (old, self.note) if text]
            return printable(f"{self.field}: {', '.join(said)}")
        values_say_it_all = self.old_value is not None and self.new_value is not None
        note = f" ({self.note})" if self.note and not values_say_it_all else ""
        return printable(f"{self.field}: {_visible(old)} -> {_visible(new)}{note}")


def _visible(text: str | None) -> str:
    if text is None:
        return "(none)"
    return text or '""'


def _with_value(summary: str | None, value: str | None) -> str | None:
    return summary if value is None else f"{summary} {value}"


@dataclass(frozen=True)
class NodeDiff:
    """`name` is the node's new name, if it has one. An added or removed node lists all its fields as changes."""

    kind: Kind
    name: str
    old_name: str | None
    function: str
    changes: tuple[Change, ...]

    def lines(self) -> Iterator[str]:
        name = f"{self.old_name} -> {self.name}" if self.kind == "renamed" else self.name
        place = f"  (in function {self.function})" if self.function else ""
        yield printable(f"{_MARKS[self.kind]} {name}{place}")
        for change in self.changes:
            if self.kind == "added":
                yield printable(f"    {change.field}: {_with_value(change.new, change.new_value)}")
            elif self.kind == "removed":
                yield printable(f"    {change.field}: {_with_value(change.old, change.old_value)}")
            else:
                yield f"    {change}"


@dataclass(frozen=True, repr=False)
class Diff:
    """False exactly when the two states export the same. `other` is what is not a node: signatures, order, files."""

    nodes: tuple[NodeDiff, ...]
    other: tuple[Change, ...]
    _draw: Callable[["Diff"], Drawing] = field(compare=False)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.other)

    def stat(self) -> dict[str, int]:
        """How many nodes were added, removed, renamed and otherwise changed, and how many other changes there are."""
        counts = Counter(node.kind for node in self.nodes)
        return {kind: counts[kind] for kind in ("added", "removed", "renamed", "changed")} | {"other": len(self.other)}

    def draw(self) -> Drawing:
        """The nodes that differ, in colour, with their inputs."""
        return self._draw(self)

    def __str__(self) -> str:
        lines = [line for node in self.nodes for line in node.lines()]
        lines += [f"* {change}" for change in self.other]
        return "\n".join(lines)

    def __repr__(self) -> str:
        counts = [f"{count:,} {kind}" for kind, count in self.stat().items() if count]
        return f"<Diff: {', '.join(counts) or 'none'}>"
