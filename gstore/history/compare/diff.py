"""A difference between two states of a graph, as users read it."""

import dataclasses
import operator
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any, Literal, overload

from gstore.analysis.render.dot import Drawing
from gstore.core import markup
from gstore.core.reporting import counted, printable
from gstore.core.values import Origin

Kind = Literal["added", "removed", "renamed", "changed"]
_SYMBOLS: dict[Kind, str] = {"added": "+", "removed": "-", "renamed": ">", "changed": "~"}
_INDENT = "    "
# By the first character of a line. They can be read on a light and on a dark page.
_NOTEBOOK_COLOURS = {"+": "#2e9e4f", "-": "#e5484d", "~": "#b8860b", ">": "#1b9aaa", "*": "#b456c8"}
_LINES_SHOWN_OF_A_NODE = 6


@dataclass(frozen=True)
class Change:
    """A change of one field, such as "op" or "attr T", which `field` names.

    `old` and `new` are its values as text, or None where it is absent, and `note` may say more. A tensor is given by
    its type and shape. The value of a small one is in `old_value` and `new_value`.
    """

    field: str
    old: str | None
    new: str | None
    note: str = ""
    old_value: str | None = dataclasses.field(default=None, compare=False)
    new_value: str | None = dataclasses.field(default=None, compare=False)

    def __str__(self) -> str:
        return change_line("changed", self).removeprefix(_INDENT)


def change_line(kind: Kind, change: Change) -> str:
    """Return the indented line for a change in a node of some kind."""
    old = _with_value(change.old, change.old_value)
    new = _with_value(change.new, change.new_value)
    values_say_it_all = change.old_value is not None and change.new_value is not None and old != new
    return field_line(kind, change.field, old, new, "" if values_say_it_all else change.note)


def field_line(kind: Kind, label: str, old: str | None, new: str | None, note: str) -> str:
    """Return the indented line for one field of a node. An added or removed node shows only the value that it has."""
    if kind == "added":
        text = str(new)
    elif kind == "removed":
        text = str(old)
    elif old == new:
        text = ", ".join(filter(None, (old, note)))
    else:
        text = f"{_visible(old)} -> {_visible(new)}" + (f" ({note})" if note else "")
    return printable(f"{_INDENT}{label}: {text}")


def heading(kind: Kind, name: str, old_name: str | None, function: str) -> str:
    """Return the first line for a node."""
    title = f"{old_name} -> {name}" if kind == "renamed" else name
    place = f"  (in function {function})" if function else ""
    return printable(f"{_SYMBOLS[kind]} {title}{place}")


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
    """A node that differs. `kind` is "added", "removed", "renamed" or "changed".

    `name` is the node's new name, if it has one, and `old_name` is the one that it had. `function` holds the node, and
    is empty for the main graph. `changes` has a `Change` for each field that differs, which for an added or removed
    node is all of them.

    In a significant diff the names are those of the flat view of `signature`, which is the first one that runs the
    node. `layer` is its layer, and `origin` is where it is stored.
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
        yield heading(self.kind, self.name, self.old_name, self.function)
        yield from (change_line(self.kind, change) for change in self.changes)


class NodeDiffs(Sequence[NodeDiff]):
    """A sequence that makes each `NodeDiff` only when it is asked for. It equals the tuple of them all."""

    @abstractmethod
    def between(self, start: int, stop: int) -> Iterator[NodeDiff]:
        """Yield the nodes from `start` to `stop`."""

    @abstractmethod
    def texts(self) -> Iterator[str]:
        """Yield the lines of all nodes, many at a time."""

    @abstractmethod
    def kind_counts(self) -> Counter[Kind]:
        """Return how many nodes are of each kind."""

    @abstractmethod
    def stored_names(self) -> dict[str, list[str]]:
        """Return the names of the nodes, by the function that holds them."""

    def __iter__(self) -> Iterator[NodeDiff]:
        return self.between(0, len(self))

    @overload
    def __getitem__(self, index: int) -> NodeDiff: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[NodeDiff, ...]: ...

    def __getitem__(self, index: int | slice) -> NodeDiff | tuple[NodeDiff, ...]:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return next(self.between(wanted, wanted + 1))
        return tuple(self.between(wanted.start, wanted.stop) if wanted.step == 1 else map(self.__getitem__, wanted))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple | NodeDiffs):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


@dataclass(frozen=True)
class VariableDiff:
    """A variable that differs. `kind` is "added", "removed" or "changed".

    `name` and `old_name` are its names on the two sides, and `old` and `new` are its type and shape as text. In a
    significant diff, `layer` is the layer that reads it.

    The figures are None unless both sides have the same shape and can be read. `values_changed` counts the values that
    differ, and `share_changed` is their share, from 0 to 1. `rows_changed` is given for a matrix, such as an embedding
    table. `new_nans` counts the values that became NaN. `largest_change` leaves out NaNs, and is None for text.
    `relative_change` is the length of the change over that of the old values, as vectors, or 1 if those were all zero.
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
    relative_change: float | None = field(default=None, compare=False)
    rows_changed: int | None = field(default=None, compare=False)
    _rows: int | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        is_retyped = self.kind == "changed" and self.old != self.new
        texts = [f"{self.old} -> {self.new}" if is_retyped else f"{self.new or self.old}"]
        if self.values_changed is not None and self.share_changed is not None:
            values = "1 value" if self.values_changed == 1 else f"{self.values_changed:,} values"
            texts.append(f"{values} changed ({100 * self.share_changed:.3g}%)")
        if self.rows_changed is not None and self.rows_changed != self._rows:
            texts.append(f"in {self.rows_changed:,} of {self._rows:,} rows")
        if self.relative_change:
            texts.append(f"relative change {self.relative_change:.3g}")
        if self.largest_change:
            texts.append(f"by at most {self.largest_change:.3g}")
        if self.new_nans:
            texts.append("1 new NaN" if self.new_nans == 1 else f"{self.new_nans:,} new NaNs")
        return printable(f"{_SYMBOLS[self.kind]} variable {self.name}: {', '.join(texts)}")


def ranked(variables: Iterable[VariableDiff]) -> tuple[VariableDiff, ...]:
    """Sort variables: those without figures stay in front, then come those with new NaNs, then the largest changes."""
    return tuple(
        sorted(variables, key=lambda each: (_has_figures(each), not each.new_nans, -(each.relative_change or 0)))
    )


def _has_figures(variable: VariableDiff) -> bool:
    """Return whether a variable has new values that could be compared with the old ones."""
    return variable.values_changed is not None


def with_top_variables(diff: "Diff", count: int) -> "Diff":
    """Return a diff in which only `count` of the variables with new values are left: those that changed most."""
    end = sum(not _has_figures(each) for each in diff.variables) + count
    return dataclasses.replace(diff, variables=diff.variables[:end])


@dataclass(frozen=True, repr=False)
class Diff:
    """What differs between two models. It is false exactly when they export the same.

    `nodes` is a sequence that makes each `NodeDiff` when it is asked for. `len(diff.nodes)`, `stat` and `str()` make
    none, so they suit a very large diff. `variables` has a `VariableDiff` for each tensor of the checkpoint that
    differs: first those with new NaNs, and then by their relative change. `other` has a `Change` for everything else,
    such as a signature, a file or the order of the nodes. A significant diff also lists the `layers` in which something
    differs, in the order in which they run.

    `significant` and `draw` read both sides when they are first used. So use them while the store is open, and in a
    mutation before its next edit.
    """

    nodes: Sequence[NodeDiff]
    other: tuple[Change, ...]
    _draw: Callable[["Diff"], Drawing] = field(compare=False)
    variables: tuple[VariableDiff, ...] = ()
    layers: tuple[str, ...] = field(default=(), compare=False)
    _significant: Callable[[], "Diff"] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "variables", ranked(self.variables))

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
        nodes = self.nodes
        kinds = nodes.kind_counts() if isinstance(nodes, NodeDiffs) else Counter(node.kind for node in nodes)
        counts = {kind: kinds[kind] for kind in _SYMBOLS} | {"other": len(self.other)}
        if self.variables:
            counts["variables"] = len(self.variables)
        return counts

    def sections(self) -> list[tuple[str, Sequence[Change | NodeDiff | VariableDiff]]]:
        """Return all the changes in the order in which they are printed, in runs that each have a heading or "".

        What is in no layer comes first, then each layer under a heading such as "layer dense", and then the variables
        that only have new values.
        """
        is_lazy = isinstance(self.nodes, NodeDiffs)  # such nodes are in no layer
        in_layer: dict[str | None, list[NodeDiff | VariableDiff]] = defaultdict(list)
        for variable in filterfalse(_has_figures, self.variables):
            in_layer[variable.layer].append(variable)
        for node in () if is_lazy else self.nodes:
            in_layer[node.layer].append(node)

        untitled: list[Sequence[Change | NodeDiff | VariableDiff]] = [in_layer[None], self.nodes if is_lazy else ()]
        is_significant = self._significant is None
        untitled = [self.other, *untitled] if is_significant else [*untitled, self.other]
        layers = [(f"layer {layer}", in_layer[layer]) for layer in self.layers if layer in in_layer]
        retrained = ("new values" if layers else "", list(filter(_has_figures, self.variables)))
        sections = [*(("", changes) for changes in untitled), *layers, retrained]
        return [(title, changes) for title, changes in sections if changes]

    def draw(self) -> Drawing:
        """Draw what differs, in colour, with its inputs.

        A large diff, or a model's, is folded into scopes or layers.
        """
        return self._draw(self)

    def __str__(self) -> str:
        text = ""
        for block in text_blocks(self):  # CPython extends the text in place, whereas a join would hold it twice
            text += f"\n{block}" if text else block
        return text

    def __repr__(self) -> str:
        return f"<{self._title}>"

    @property
    def _title(self) -> str:
        """A line that counts the changes of each kind."""
        counts = [f"{count:,} {kind}" for kind, count in self.stat().items() if count]
        return f"Diff: {', '.join(counts) or 'none'}"

    def _repr_html_(self) -> str:
        """Return the counts and the first changes of each sort for Jupyter."""
        blocks = [markup.heading(self._title)]
        if self:
            blocks.append(markup.listing((line, _NOTEBOOK_COLOURS.get(line[0])) for line in _first_lines(self)))
        if self._significant and (self.nodes or self.other):
            blocks.append(markup.note("Its .significant leaves out the changes in names, numbers and plumbing."))
        return markup.document(*blocks)


def _first_lines(diff: Diff) -> Iterator[str]:
    """Yield the lines of a diff's first variables, nodes and other changes, and after each sort a count of the rest."""
    most = markup.ROWS_SHOWN
    yield from map(str, diff.variables[:most])
    yield from _rest(len(diff.variables) - most, "more variable")
    for node in diff.nodes[:most]:
        yield from islice(node.lines(), 1 + _LINES_SHOWN_OF_A_NODE)
        yield from (_INDENT + line for line in _rest(len(node.changes) - _LINES_SHOWN_OF_A_NODE, "more field"))
    yield from _rest(len(diff.nodes) - most, "more node")
    yield from (f"* {change}" for change in diff.other[:most])
    yield from _rest(len(diff.other) - most, "more change")


def _rest(count: int, noun: str) -> Iterator[str]:
    """Yield a line that counts what is left out, if anything is."""
    if count > 0:
        yield f"({counted(count, noun)})"


def text_blocks(diff: Diff) -> Iterator[str]:
    """Yield the text of a diff in blocks of whole lines, so that a long one can be printed without being held."""
    for title, changes in diff.sections():
        if title:
            yield printable(f"@ {title}")
        if isinstance(changes, NodeDiffs):
            yield from changes.texts()
        else:
            yield "\n".join(line for change in changes for line in _lines(change))


def _lines(change: Change | NodeDiff | VariableDiff) -> Iterable[str]:
    """Return the lines that a diff prints for one of its changes."""
    if isinstance(change, NodeDiff):
        return change.lines()
    if isinstance(change, Change):
        return [f"* {change}"]
    is_outside_its_layer = _has_figures(change) and change.layer
    return [str(change) + printable(f"  (in layer {change.layer})") if is_outside_its_layer else str(change)]


def insignificant_count(diff: Diff) -> int:
    """Return how many changes of a diff its significant part leaves out."""
    shown = diff.significant
    shown_names = _stored_names(shown.nodes)
    node_count = 0
    for function, names in _stored_names(diff.nodes).items():
        is_shown = set(shown_names.get(function, ())).__contains__
        node_count += len(names) - sum(map(is_shown, names))
    variables = {each.name for each in diff.variables} - {each.name for each in shown.variables}
    other_count = max(len(diff.other) - len(shown.other), 0)
    return node_count + len(variables) + other_count


def _stored_names(nodes: Sequence[NodeDiff]) -> dict[str, list[str]]:
    """Return the names under which some nodes are stored, by the function that holds them."""
    if isinstance(nodes, NodeDiffs):
        return nodes.stored_names()
    found = defaultdict(list)
    for function, name in filter(None, (node.origin for node in nodes)):
        found[function].append(name)
    return found
