"""Choosing what a drawing shows, so that it stays small enough to read."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from gstore import limits
from gstore.analysis.frames import frames
from gstore.core.columns import Coded, Columns
from gstore.core.reader import BodyReader
from gstore.core.rows import Edge, NodeRow
from gstore.errors import FrameError, not_found
from gstore.render.dot import Arrow, Box, Drawing, drawing
from gstore.tf.ops.families import CONTROL_FLOW, PLACEHOLDER
from gstore.values import Frame

MOST_BOXES, MOST_ARROWS = 300, 1200
_COMFORTABLE_BOXES = 80
_NEIGHBOURS_SHOWN = 10
_FRAMES_ARE_CHEAP = 50_000  # nodes


def check_size(boxes: int, arrows: int, advice: str) -> None:
    if boxes > MOST_BOXES or arrows > MOST_ARROWS:
        problem = (
            f"{boxes:,} boxes and {arrows:,} arrows are too many to read (at most {MOST_BOXES} and {MOST_ARROWS:,})"
        )
        raise limits.exceeded(f"{problem}; {advice}")


def node_box(row: NodeRow, frame: Frame | None = None, prefix: str = "") -> Box:
    style = "input" if row.op in PLACEHOLDER or row.stand_in else "constant" if row.op == "Const" else "plain"
    return Box(row.name.removeprefix(prefix), row.op, style, frame)


def edge_arrow(edge: Edge, consumer: str) -> Arrow:
    return Arrow(
        edge.src,
        consumer,
        edge.is_control,
        f":{edge.output_index}" if edge.output_index > 0 and not edge.spelling else edge.spelling,
    )


def _frames_for(body: BodyReader, rows: list[NodeRow]) -> Mapping[str, Frame]:
    """Frames take the whole graph, so a large one pays for them only when the picture shows control flow."""
    with suppress(FrameError):
        if body.next_id() <= _FRAMES_ARE_CHEAP or any(row.op in CONTROL_FLOW for row in rows):
            return frames(body.columns())
    return {}


def neighbourhood(body: BodyReader, names: list[str], hops: int) -> Drawing:
    """What is within `hops` edges upstream or downstream. A hub shows a few of its neighbours and counts the rest."""
    rows, advice = {row.name: row for row in body.require(names)}, "ask for fewer nodes or hops"
    more: dict[tuple[str, bool], set[str]] = {}
    for upstream in (True, False):
        frontier, reached = list(names), set(names)
        for _ in range(min(hops, MOST_BOXES)):
            neighbours: dict[str, set[str]] = {name: set() for name in frontier}
            consumers = {rows[name].id: name for name in frontier}
            for edge in body.inputs(consumers) if upstream else ():
                neighbours[consumers[edge.dst]].add(edge.src)
            for edge, consumer in () if upstream else body.consumers(frontier):
                neighbours[edge.src].add(consumer)
            more |= {(name, upstream): found for name, found in neighbours.items()}
            frontier = sorted(
                {name for found in neighbours.values() for name in sorted(found)[:_NEIGHBOURS_SHOWN]} - reached
            )
            reached.update(frontier)
            check_size(len(rows.keys() | reached), 0, advice)
            rows |= {row.name: row for row in body.require(frontier)}

    in_frames, consumers = _frames_for(body, list(rows.values())), {row.id: name for name, row in rows.items()}
    boxes: dict[object, Box] = {name: node_box(row, in_frames.get(name)) for name, row in rows.items()}
    boxes |= {name: boxes[name]._replace(style="focus") for name in names}
    arrows = [edge_arrow(edge, consumers[edge.dst]) for edge in body.inputs(consumers) if edge.src in rows]
    for (name, upstream), found in more.items():
        if hidden := len(found - rows.keys()):
            boxes[name, upstream] = Box(f"{hidden:,} more {'inputs' if upstream else 'consumers'}", "", "scope")
            arrows.append(Arrow((name, upstream), name) if upstream else Arrow(name, (name, upstream)))
    check_size(len(boxes), len(arrows), advice)
    return drawing(boxes, arrows)


def folded(body: BodyReader, scope: str | None, depth: int | None) -> Drawing:
    """A scope or the whole body, with everything below `depth` levels of names folded into one box."""
    prefix = scope.rstrip("/") + "/" if scope else ""
    if prefix:
        rows = sorted(body.search(prefix))
        if not rows:
            raise not_found("scope", scope, {name.rpartition("/")[0] for name in body.similar_names(prefix)})
        table = Columns.of(rows, body.inputs([row.id for row in rows]))
    else:
        table = body.columns()
    groups = _fold(table.names, prefix, depth) if depth else _comfortable_fold(table.names, prefix)
    sizes = np.bincount(groups.codes, minlength=len(groups.values))
    is_single = sizes[groups.codes] == 1
    edges = table.edges
    between_nodes = is_single[edges.src] & is_single[edges.dst]
    crossing = edges.take(~between_nodes & (groups.codes[edges.src] != groups.codes[edges.dst]))
    ends = groups.take(crossing.src).tolist(), groups.take(crossing.dst).tolist(), (crossing.is_control).tolist()
    bundles = Counter(zip(*ends, strict=True))
    check_size(
        len(sizes), len(bundles) + int(between_nodes.sum()), "draw one scope, a smaller depth, or around some nodes"
    )

    singles = table.rows(np.flatnonzero(is_single))
    in_frames, group_of = (
        _frames_for(body, singles),
        dict(zip((row.name for row in singles), groups.take(is_single).tolist(), strict=True)),
    )
    boxes: dict[object, Box] = {
        g: Box(g, f"{n:,} nodes", "scope") for g, n in zip(groups.values, sizes.tolist(), strict=True)
    }
    boxes |= {group_of[row.name]: node_box(row, in_frames.get(row.name), prefix) for row in singles}
    arrows = [Arrow(*key, f"{count:,} edges" if count > 1 else "") for key, count in bundles.items()]
    for edge, consumer in zip(
        table.edge_rows(between_nodes), groups.take(edges.dst[between_nodes]).tolist(), strict=True
    ):
        arrows.append(edge_arrow(edge, consumer)._replace(source=group_of[edge.src]))
    return drawing(boxes, arrows)


def _fold(names: list[str], prefix: str, depth: int) -> Coded[str]:
    return Coded.of("/".join(name[len(prefix) :].split("/", depth)[:depth]) for name in names)


def _comfortable_fold(names: list[str], prefix: str) -> Coded[str]:
    """The deepest fold that is easy to read. If even the first is not, scopes that differ only in numbers merge."""
    if len(names) <= _COMFORTABLE_BOXES:
        return Coded.of(name.removeprefix(prefix) for name in names)
    best, depth = _fold(names, prefix, 1), 1
    while len(best.values) <= _COMFORTABLE_BOXES:
        deeper = _fold(names, prefix, depth := depth + 1)
        if len(deeper.values) > _COMFORTABLE_BOXES and len(best.values) > 1:
            return best
        best = deeper
    return Coded([re.sub(r"\d+", "*", group) for group in best.values], best.codes).compact()
