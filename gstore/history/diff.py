"""A difference between two states of a graph, as users read it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from gstore.analysis.dot import Drawing
from gstore.reporting import printable

Kind = Literal["added", "removed", "renamed", "changed"]
_MARKS = {"added": "+", "removed": "-", "renamed": ">", "changed": "~"}


@dataclass(frozen=True)
class Change:
    """One field's old and new value as text. None is an absent value, and a tensor is never spelled out."""

    field: str
    old: str | None
    new: str | None
    note: str = ""

    def __str__(self) -> str:
        values = " -> ".join("(none)" if value is None else value or '""' for value in (self.old, self.new))
        if self.old == self.new:
            return printable(f"{self.field}: {', '.join(filter(None, (self.old, self.note)))}")
        return printable(f"{self.field}: {values}{f' ({self.note})' if self.note else ''}")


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
        yield printable(f"{_MARKS[self.kind]} {name}{f'  (in function {self.function})' if self.function else ''}")
        for change in self.changes:
            whole = {"added": change.new, "removed": change.old}.get(self.kind)
            yield f"    {change}" if whole is None else printable(f"    {change.field}: {whole}")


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
        return "\n".join(
            [*(line for node in self.nodes for line in node.lines()), *(f"* {each}" for each in self.other)]
        )

    def __repr__(self) -> str:
        return f"<Diff: {', '.join(f'{count:,} {kind}' for kind, count in self.stat().items() if count) or 'none'}>"
