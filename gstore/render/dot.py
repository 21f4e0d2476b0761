"""Boxes and arrows as Graphviz's DOT, and as pictures where the `draw` extra is installed."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

from gstore.errors import FormatError
from gstore.formats.paths import checked_path
from gstore.formats.targets import write_file
from gstore.reporting import printable
from gstore.values import Frame

_LABEL_WIDTH = 48
_DEEPEST_CLUSTER = 12  # Graphviz recurses into clusters
# Fill and line. Pale fills keep black text readable, and the three for diffs also differ in their labels.
_COLOURS = {
    "plain": ("#f6f8fa", "#57606a"),
    "constant": ("#ffffff", "#afb8c1"),
    "input": ("#ddf4ff", "#0969da"),
    "focus": ("#fff1a8", "#24292f"),
    "scope": ("#e8e3f7", "#6e40c9"),
    "added": ("#c9f2d2", "#1a7f37"),
    "removed": ("#ffd8d3", "#cf222e"),
    "changed": ("#ffe8b3", "#9a6700"),
}


class Box(NamedTuple):
    title: str
    detail: str
    style: str = "plain"
    frame: Frame | None = None


class Arrow(NamedTuple):
    source: object
    target: object
    is_control: bool = False
    label: str = ""
    style: str = "plain"


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture of part of a graph. It shows inline in Jupyter, and `str()` gives its DOT source."""

    dot: str

    def __str__(self) -> str:
        return self.dot

    def __repr__(self) -> str:
        return f"<Drawing of {self.dot.count('tooltip=')} boxes>"

    def svg(self) -> str:
        return self._render("svg").decode()

    def png(self) -> bytes:
        return self._render("png")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .dot, .gv, .svg or .png file."""
        path = checked_path(path)
        suffix = path.suffix.lower()
        if suffix not in (".dot", ".gv", ".svg", ".png"):
            raise FormatError.of(
                "bad_format", f"a drawing's file ends in .dot, .gv, .svg or .png, unlike {str(path)!r}"
            )
        write_file(path, [self.dot.encode() if suffix in (".dot", ".gv") else self._render(suffix[1:])])

    def _render(self, format: str) -> bytes:
        if not find_spec("pygraphviz"):
            raise FormatError.of("missing_extra", "SVG and PNG need `pip install 'gstore-graphs[draw]'`; DOT does not")
        import pygraphviz

        picture: bytes = pygraphviz.AGraph(string=self.dot).draw(format=format, prog="dot")
        return picture

    def _repr_svg_(self) -> str | None:
        return self.svg() if find_spec("pygraphviz") else None


def _quoted(*lines: str, width: int | None = _LABEL_WIDTH) -> str:
    """Text that stays text: Graphviz reads backslashes and character entities even inside quotes."""
    shown = [printable(line) for line in lines if line]
    shown = [line if width is None or len(line) <= width else f"...{line[3 - width :]}" for line in shown]
    return (
        '"' + "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown) + '"'
    )


def drawing(boxes: Mapping[object, Box], arrows: Iterable[Arrow]) -> Drawing:
    ids = {key: f"n{number}" for number, key in enumerate(boxes)}
    lines = [
        "digraph gstore {",
        'graph [fontname="Helvetica", fontsize=10, nodesep=0.25, ranksep=0.35, newrank=true];',
        'node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", height=0.3, margin="0.12,0.05"];',
        'edge [fontname="Helvetica", fontsize=9, arrowsize=0.6];',
        *_clustered({ids[key]: box for key, box in boxes.items()}),
    ]
    for arrow in arrows:
        style = ", style=dashed" if arrow.is_control else ""
        label = f", label={_quoted(' ' + arrow.label)}" if arrow.label else ""
        lines.append(f'{ids[arrow.source]} -> {ids[arrow.target]} [color="{_COLOURS[arrow.style][1]}"{style}{label}];')
    return Drawing("\n".join([*lines, "}\n"]))


def _clustered(boxes: Mapping[str, Box]) -> Iterator[str]:
    """Declare the boxes, each inside the clusters of its loops."""

    def loops(frame: Frame | None) -> list[str]:
        names = []
        while frame and frame.parent:
            names.append(frame.name)
            frame = frame.parent
        return names[::-1][:_DEEPEST_CLUSTER]

    opened: list[str] = []
    for path, name in sorted(((loops(box.frame), name) for name, box in boxes.items()), key=lambda entry: entry[0]):
        while opened != path[: len(opened)]:
            opened.pop()
            yield "}"
        while len(opened) < len(path):
            opened.append(path[len(opened)])
            label = _quoted(f"loop {opened[-1]}")
            yield f'subgraph cluster_{name}_{len(opened)} {{ label={label}; style=rounded; color="#8250df";'
        box = boxes[name]
        fill, line = _COLOURS[box.style]
        shape = ", shape=folder, style=filled" if box.style == "scope" else ""
        tooltip = _quoted(box.title.replace("\\", "/"), width=None)  # a tooltip's escapes are expanded twice
        label = _quoted(box.title, box.detail)
        yield f'{name} [label={label}, tooltip={tooltip}, fillcolor="{fill}", color="{line}"{shape}];'
    yield from ("}" for _ in opened)
