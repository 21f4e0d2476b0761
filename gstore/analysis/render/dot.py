"""Boxes and arrows as Graphviz's DOT, and as pictures where the `draw` extra is installed."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import NamedTuple

from gstore.analysis.render import loops
from gstore.core.errors import Advice, FormatError
from gstore.core.reporting import printable
from gstore.core.values import Frame, Place
from gstore.formats.targets import destination_of, write_file

_LABEL_WIDTH = 48
_DEEPEST_CLUSTER = 12  # Graphviz recurses into clusters
_ELLIPSIS = "..."
_BOX_LINE = re.compile(r"^n\d+ \[", re.MULTILINE)
_DOT_SUFFIXES = (".dot", ".gv")
_PICTURE_SUFFIXES = (".svg", ".png")
_DEFAULTS = [
    'graph [fontname="Helvetica", fontsize=10, nodesep=0.25, ranksep=0.25, newrank=true];',
    'node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", height=0.3, margin="0.16,0.05"];',
    'edge [fontname="Helvetica", fontsize=9, arrowsize=0.6];',
]
_LOOP_SETTINGS = 'labeljust=l; style=rounded; color="#ad2f87";'
_graphviz_lock = threading.Lock()  # Graphviz keeps its state in globals


class _Colours(NamedTuple):
    """The colours of one style of box or arrow."""

    fill: str
    line: str


# Pale fills keep black text readable. The three styles for diffs also differ in their labels.
_STYLES = {
    "plain": _Colours("#f6f8fa", "#57606a"),
    "constant": _Colours("#ffffff", "#afb8c1"),
    "input": _Colours("#ffffff", "#24292f"),
    "output": _Colours("#ffffff", "#24292f"),
    "linear": _Colours("#d6e6ff", "#1f5fc4"),
    "activation": _Colours("#ffe2cf", "#b9500f"),
    "normalization": _Colours("#d5f2dc", "#1f7a3d"),
    "pooling": _Colours("#cff1f2", "#0b7580"),
    "arithmetic": _Colours("#f4efcf", "#7b6c14"),
    "shape": _Colours("#ece6e0", "#7d6753"),
    "control": _Colours("#fadcf0", "#ad2f87"),
    "focus": _Colours("#fff1a8", "#24292f"),
    "scope": _Colours("#e8e3f7", "#6e40c9"),
    "outside": _Colours("#ffffff", "#8c959f"),
    "added": _Colours("#c9f2d2", "#1a7f37"),
    "removed": _Colours("#ffd8d3", "#cf222e"),
    "changed": _Colours("#ffe8b3", "#9a6700"),
}
_SEVERITY_LINES = {"error": "#cf222e", "warning": "#bf8700"}


class Box(NamedTuple):
    """A node with its `op`, or a group of nodes. It is drawn inside the loops of its `frame`.

    A box in the style "scope" is a folder, and `is_folder` makes one in any style. `severity` is that of its findings.
    """

    title: str
    detail: str
    style: str = "plain"
    frame: Frame | None = None
    place: Place | None = None
    notes: tuple[str, ...] = ()
    op: str = ""
    is_folder: bool = False
    severity: str = ""


class Arrow(NamedTuple):
    """An edge, or a bundle of edges. `source` and `target` are the keys of boxes."""

    source: object
    target: object
    is_control: bool = False
    label: str = ""
    style: str = "plain"


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture of part of a graph. It shows inline in Jupyter, and `dot` or `str()` gives its DOT source.

    `places` says what the boxes stand for, by their ids in the DOT, which are their titles in the SVG.
    `breadcrumbs` has the title of each place on the way from the top of the graph to this picture.
    """

    dot: str
    places: Mapping[str, Place] = field(default_factory=dict, compare=False)
    breadcrumbs: Mapping[Place, str] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.dot

    def __repr__(self) -> str:
        return f"<Drawing of {len(_BOX_LINE.findall(self.dot))} boxes>"

    def svg(self) -> str:
        """Return the picture as SVG. This needs the `draw` extra."""
        return self._render("svg").decode()

    def png(self) -> bytes:
        """Return the picture as PNG. This needs the `draw` extra."""
        return self._render("png")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .dot, .gv, .svg or .png file."""
        place = destination_of(path)
        suffix = place.suffix.lower()
        if suffix in _DOT_SUFFIXES:
            content = self.dot.encode()
        elif suffix in _PICTURE_SUFFIXES:
            content = self._render(suffix.removeprefix("."))
        else:
            problem = f"a drawing's file ends in .dot, .gv, .svg or .png, unlike {str(place)!r}"
            raise FormatError.of("bad_format", problem)
        write_file(place, [content])

    def _render(self, format: str) -> bytes:
        """Lay the picture out with Graphviz, and return it in this file format."""
        if not find_spec("pygraphviz"):
            advice = Advice("run `pip install 'gstore-graphs[draw]'`, or write a .dot file")
            raise FormatError.of("missing_extra", "SVG and PNG need the draw extra", advice=advice)
        import pygraphviz  # noqa: PLC0415  (optional)

        with _graphviz_lock, closing(pygraphviz.AGraph(string=self.dot)) as graph:
            picture: bytes = graph.draw(format=format, prog="dot")
        return picture

    def _repr_svg_(self) -> str | None:
        """Return the SVG for Jupyter, or None if the `draw` extra is not installed."""
        return self.svg() if find_spec("pygraphviz") else None


def drawing(boxes: Mapping[object, Box], arrows: Iterable[Arrow]) -> Drawing:
    """Write boxes and the arrows between them as DOT."""
    ids = {key: f"n{number}" for number, key in enumerate(boxes)}
    lines = ["digraph gstore {", *_DEFAULTS]
    lines += _clustered({ids[key]: box for key, box in boxes.items()})
    ops = {ids[key]: box.op for key, box in boxes.items()}
    joined = []
    for arrow in arrows:
        source, target = ids[arrow.source], ids[arrow.target]
        joined.append((source, target))
        if loops.leads_back(ops[source], ops[target]):  # or else Graphviz would cut the cycle where it likes
            lines.append(f"{target} -> {source} [{_arrow_settings(arrow)}, dir=back];")
        else:
            lines.append(f"{source} -> {target} [{_arrow_settings(arrow)}];")
    lines += _exits_last(loops.loop_ends(ops, joined))
    lines.append("}")
    return Drawing("\n".join(lines) + "\n", {ids[key]: box.place for key, box in boxes.items() if box.place})


def _exits_last(ends_of_loops: Iterable[loops.LoopEnds]) -> Iterator[str]:
    """Yield invisible edges that put each loop's exits below its body."""
    for next_iterations, exits in ends_of_loops:
        if next_iterations and exits:
            yield f"{{{' '.join(next_iterations)}}} -> {{{' '.join(exits)}}} [style=invis, weight=0];"


def _clustered(boxes: Mapping[str, Box]) -> Iterator[str]:
    """Yield the DOT lines that declare the boxes, each inside the clusters of its loops."""
    loops_of = {box_id: _loops_around(box.frame) for box_id, box in boxes.items()}
    opened: list[str] = []
    for box_id in sorted(boxes, key=loops_of.__getitem__):
        around = loops_of[box_id]
        while opened != around[: len(opened)]:
            opened.pop()
            yield "}"
        for loop in around[len(opened) :]:
            opened.append(loop)
            label = _label(f"loop {loop}")
            yield f"subgraph cluster_{box_id}_{len(opened)} {{ label={label}; {_LOOP_SETTINGS}"
        yield f"{box_id} [{_box_settings(boxes[box_id])}];"
    for _ in opened:
        yield "}"


def _loops_around(frame: Frame | None) -> list[str]:
    """Return the names of a frame and of the loops that hold it, outermost first."""
    names = []
    while frame is not None and frame.parent is not None:
        names.append(frame.name)
        frame = frame.parent
    names.reverse()
    return names[:_DEEPEST_CLUSTER]


def _box_settings(box: Box) -> str:
    """Return the DOT attributes of a box."""
    colours = _STYLES[box.style]
    tooltip = printable(box.title.replace("\\", "/"))  # a tooltip's escapes are expanded twice
    settings = [
        f"label={_label(box.title, box.detail, *box.notes)}",
        f'class="{" ".join(filter(None, (box.style, box.severity)))}"',
        f'tooltip="{_escaped(tooltip)}"',
        f'fillcolor="{colours.fill}"',
        f'color="{_SEVERITY_LINES.get(box.severity, colours.line)}"',
    ]
    if box.severity:
        settings.append("penwidth=2")
    if box.style == "scope" or box.is_folder:
        settings += ["shape=folder", "style=filled"]
    if box.style == "outside":
        settings.append('style="rounded,filled,dashed"')
    return ", ".join(settings)


def _arrow_settings(arrow: Arrow) -> str:
    """Return the DOT attributes of an arrow."""
    settings = [f'color="{_STYLES[arrow.style].line}"', f"class={arrow.style}"]
    if arrow.is_control:
        settings.append("style=dashed")
    if arrow.label:
        settings.append(f"label={_label(' ' + arrow.label)}")  # the space keeps it off the line
    return ", ".join(settings)


def _label(*lines: str) -> str:
    """Join the lines that are not empty into one quoted label."""
    shown = [_shortened(printable(line)) for line in lines if line]
    text = "\\n".join(map(_escaped, shown))
    return f'"{text}"'


def _shortened(line: str) -> str:
    """Cut a long line at its start, since the end of a name says most."""
    if len(line) <= _LABEL_WIDTH:
        return line
    kept = _LABEL_WIDTH - len(_ELLIPSIS)
    return _ELLIPSIS + line[-kept:]


def _escaped(text: str) -> str:
    """Escape text for DOT. Graphviz reads backslashes and character entities even inside quotes."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
