"""Choosing what a drawing shows, so that it stays small enough to read."""

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gstore.analysis.frames import frames
from gstore.analysis.render.acyclic import without_false_cycles
from gstore.analysis.render.breadcrumbs import breadcrumbs_to_node
from gstore.analysis.render.dot import Arrow, Box, Drawing, drawing
from gstore.analysis.render.findings import findings_by_node, marked
from gstore.analysis.render.op_styles import style_of_op
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.shape_info import UNKNOWN
from gstore.core import attr_sets, limits
from gstore.core.arrays import DictionaryColumn
from gstore.core.columns import Columns, Edges
from gstore.core.errors import Advice, Fault, FrameError, not_found
from gstore.core.reader import BodyReader
from gstore.core.rows import Edge, NodeRow, StandIn
from gstore.core.values import DType, Frame, Place
from gstore.tf.library import CONTROL_RESULT_PREFIX
from gstore.tf.ops.families import CONTROL_FLOW
from gstore.tf.state import NODES_QUICK_TO_READ, State

MOST_BOXES = 300
MOST_ARROWS = 1200
COMFORTABLE_BOXES = 80
_NEIGHBOURS_SHOWN = 10
_DIGITS = re.compile(r"\d+")
_NUMBER_AT_END = re.compile(r"_\d+$")

_FEWER_HOPS = Advice("name fewer nodes, or lower hops=", "name fewer NODES, or lower --hops")
ONE_SCOPE = Advice(
    "draw one scope with scope=, or name some nodes to draw around",
    "draw one scope with --scope, or name some NODES to draw around",
)
_NO_DEPTH_OR_ONE_SCOPE = Advice(f"leave out depth=, {ONE_SCOPE.python}", f"leave out --depth, {ONE_SCOPE.command}")


def check_size(boxes: int, arrows: int, advice: Advice) -> None:
    """Refuse a drawing that is too large to read."""
    if boxes <= MOST_BOXES and arrows <= MOST_ARROWS:
        return
    problem = f"{boxes:,} boxes and {arrows:,} arrows are too many to read (at most {MOST_BOXES} and {MOST_ARROWS:,})"
    raise limits.exceeded(problem, advice=advice)


def node_box(row: NodeRow, frame: Frame | None = None, prefix: str = "") -> Box:
    """Return the box of one node, whose title leaves out `prefix`."""
    title = row.name.removeprefix(prefix)
    style = "input" if row.stand_in == StandIn.MISSING else style_of_op(row.op)
    return Box(title, unless_in_title(row.op, title), style, frame, Place(row.name), op=row.op)


def unless_in_title(op: str, title: str) -> str:
    """Return an op, or "" if the title of its box already says it.

    >>> unless_in_title("Softmax", "head/softmax_1"), unless_in_title("AddV2", "Add")
    ('', 'AddV2')
    """
    _, _, own_name = title.rpartition("/")
    return "" if _NUMBER_AT_END.sub("", own_name).casefold() == op.casefold() else op


def edge_arrow(edge: Edge, consumer: str) -> Arrow:
    """Return the arrow of one edge, labelled with the input's suffix, such as `:1`."""
    label = edge.suffix
    if not label and edge.output_index > 0:
        label = f":{edge.output_index}"
    return Arrow(edge.src, consumer, edge.is_control, label)


def _arrows_with_shapes(state: State, body: BodyReader, edges: list[Edge], consumers: list[str]) -> list[Arrow]:
    """Return an arrow for each edge, labelled with its tensor's shape.

    Inferring shapes may read the whole body, so the arrows of a large body have none.
    """
    arrows = list(map(edge_arrow, edges, consumers))
    if body.next_id() > NODES_QUICK_TO_READ:
        return arrows
    sources = {row.name: row for row in body.named({edge.src for edge in edges})}
    ports = state.ports(body.name)
    for at, edge in enumerate(edges):
        source = sources[edge.src]
        shape = "" if edge.is_control else shape_text(state, body, source, ports.port(source, edge.input))
        arrows[at] = arrows[at]._replace(label=f"{arrows[at].label} {shape}".strip())
    return arrows


def shape_text(state: State, body: BodyReader, row: NodeRow, port: int | None) -> str:
    """Return the shape of one output as a label. A handle gives the shape of its value.

    The label is empty for an unknown rank, and for a scalar, which is not worth a label.
    """
    outputs = shapes_of(state).of_node(body.name, row)
    info = outputs[port] if port is not None and 0 <= port < len(outputs) else UNKNOWN
    dims = info.dims if info.element is None else info.element
    return shape_info.text(dims) if dims else ""


def frames_for(body: BodyReader, rows: list[NodeRow]) -> Mapping[str, Frame]:
    """Return the frames to draw around these nodes, or none if the body's frames contradict each other.

    Finding frames reads the whole body, so a large body gets them only if the nodes include control flow.
    """
    is_large = body.next_id() > NODES_QUICK_TO_READ
    shows_control_flow = any(row.op in CONTROL_FLOW for row in rows)
    if is_large and not shows_control_flow:
        return {}
    try:
        return frames(body.columns())
    except FrameError:
        return {}


class _Side(NamedTuple):
    """A node's inputs, or its consumers. It is also the key of the box that counts those that are not shown."""

    node: str
    upstream: bool


def neighbourhood(state: State, body: BodyReader, names: list[str], hops: int, findings: Sequence[Fault]) -> Drawing:
    """Draw what is within `hops` edges up- or downstream. A hub shows a few of its neighbours and counts the rest."""
    rows, neighbours = _nodes_around(body, names, hops)
    frame_of = frames_for(body, list(rows.values()))
    boxes: dict[object, Box] = {name: node_box(row, frame_of.get(name)) for name, row in rows.items()}
    for name in names:
        boxes[name] = boxes[name]._replace(style="focus")
    for name, faults in findings_by_node(state, body, findings).items():
        if name in boxes:
            boxes[name] = marked(boxes[name], faults)
    name_of = {row.id: row.name for row in rows.values()}
    edges = [edge for edge in body.inputs(name_of) if edge.src in rows]
    arrows = _arrows_with_shapes(state, body, edges, [name_of[edge.dst] for edge in edges])
    for side, found in neighbours.items():
        hidden = len(found - rows.keys())
        if hidden == 0:
            continue
        if side.upstream:
            boxes[side] = Box(f"{hidden:,} more inputs", "", "scope")
            arrows.append(Arrow(side, side.node))
        else:
            boxes[side] = Box(f"{hidden:,} more consumers", "", "scope")
            arrows.append(Arrow(side.node, side))
    check_size(len(boxes), len(arrows), _FEWER_HOPS)
    return replace(drawing(boxes, arrows), breadcrumbs=breadcrumbs_to_node(state, body, names[0]))


def _nodes_around(body: BodyReader, names: list[str], hops: int) -> tuple[dict[str, NodeRow], dict[_Side, set[str]]]:
    """Return the nodes to show around `names`, and all the neighbours of each side that was followed."""
    rows = {row.name: row for row in body.require(names)}
    neighbours: dict[_Side, set[str]] = {}
    for upstream in (True, False):
        frontier = list(names)
        reached = set(names)
        for _ in range(min(hops, MOST_BOXES)):
            shown: set[str] = set()
            for name, found in _neighbours(body, [rows[name] for name in frontier], upstream).items():
                neighbours[_Side(name, upstream)] = found
                shown.update(heapq.nsmallest(_NEIGHBOURS_SHOWN, found))
            frontier = sorted(shown - reached)
            reached.update(frontier)
            check_size(len(rows.keys() | reached), 0, _FEWER_HOPS)
            rows |= {row.name: row for row in body.require(frontier)}
    return rows, neighbours


def _neighbours(body: BodyReader, rows: list[NodeRow], upstream: bool) -> dict[str, set[str]]:
    """Map each of these nodes to the nodes that it reads if `upstream`, and otherwise to its consumers."""
    found: dict[str, set[str]] = {row.name: set() for row in rows}
    if upstream:
        name_of = {row.id: row.name for row in rows}
        for edge in body.inputs(name_of):
            found[name_of[edge.dst]].add(edge.src)
    else:
        for edge, consumer in body.consumers(list(found)):
            found[edge.src].add(consumer)
    return found


def folded(state: State, body: BodyReader, scope: str | None, depth: int | None) -> Drawing:
    """Draw a scope or the whole body, with everything below `depth` levels of names folded into one box."""
    if scope:
        prefix = scope.rstrip("/") + "/"
        columns = _scope_columns(body, scope, prefix)
    else:
        prefix = ""
        columns = _without_hidden_stand_ins(body.columns())
    groups = _fold(columns.names, prefix, depth) if depth else _comfortable_fold(columns.names, prefix)
    groups = without_false_cycles(columns, groups, max(len(groups.values), COMFORTABLE_BOXES * 2))
    sizes = np.bincount(groups.codes, minlength=len(groups.values))
    is_alone = sizes[groups.codes] == 1  # such a node is drawn as itself

    edges = columns.edges
    joins_lone_nodes = is_alone[edges.src] & is_alone[edges.dst]
    joins_two_groups = groups.codes[edges.src] != groups.codes[edges.dst]
    arrows = _bundled_arrows(edges.take(joins_two_groups & ~joins_lone_nodes), groups)
    arrow_count = len(arrows) + int(np.count_nonzero(joins_lone_nodes))
    check_size(len(sizes), arrow_count, _NO_DEPTH_OR_ONE_SCOPE if depth else ONE_SCOPE)

    boxes: dict[object, Box] = {}
    for group, size in zip(groups.values, sizes.tolist(), strict=True):
        boxes[group] = Box(group, f"{size:,} nodes", "scope")
    lone_rows = columns.rows(np.flatnonzero(is_alone))
    frame_of = frames_for(body, lone_rows)
    for row, group in zip(lone_rows, groups.take(is_alone).tolist(), strict=True):
        boxes[group] = node_box(row, frame_of.get(row.name), prefix)

    sources = groups.take(edges.src[joins_lone_nodes]).tolist()
    targets = groups.take(edges.dst[joins_lone_nodes]).tolist()
    lone_arrows = _arrows_with_shapes(state, body, columns.edge_rows(joins_lone_nodes), targets)
    arrows += [arrow._replace(source=source) for arrow, source in zip(lone_arrows, sources, strict=True)]
    return drawing(boxes, arrows)


def _without_hidden_stand_ins(columns: Columns) -> Columns:
    """Leave out the stand-ins for a function's variables and control results. Every weight has one of each."""
    stand_ins = columns.rows(np.flatnonzero(columns.stand_ins != StandIn.NO))
    hidden = [row.id for row in stand_ins if is_hidden_stand_in(row)]
    return columns.take(np.flatnonzero(~np.isin(columns.ids, hidden))) if hidden else columns


def is_hidden_stand_in(stand_in: NodeRow) -> bool:
    """Return whether drawings leave a stand-in out, since it is for a resource or a control result."""
    dtype = attr_sets.peek(attr_sets.values_of(stand_in.attrs).get("T")).type
    is_control_result = stand_in.stand_in == StandIn.RESULT and stand_in.name.startswith(CONTROL_RESULT_PREFIX)
    return dtype == DType.RESOURCE or is_control_result


def _scope_columns(body: BodyReader, scope: str, prefix: str) -> Columns:
    """Return the columns of the nodes in a scope, or raise NotFoundError if it has none."""
    rows = sorted(body.search(prefix))
    if not rows:
        similar_scopes = set()
        for name in body.similar_names(prefix):
            parent, _, _ = name.rpartition("/")
            similar_scopes.add(parent)
        raise not_found("scope", scope, similar_scopes)
    return Columns.of(rows, body.inputs([row.id for row in rows]))


def _bundled_arrows(edges: Edges, groups: DictionaryColumn[str]) -> list[Arrow]:
    """Return one arrow for all the regular edges from one group to another, and one for all the control edges."""
    sources = groups.take(edges.src).tolist()
    targets = groups.take(edges.dst).tolist()
    counts = Counter(zip(sources, targets, edges.is_control.tolist(), strict=True))
    arrows = []
    for (source, target, is_control), count in counts.items():
        label = f"{count:,} edges" if count > 1 else ""
        arrows.append(Arrow(source, target, is_control, label))
    return arrows


def _fold(names: list[str], prefix: str, depth: int) -> DictionaryColumn[str]:
    """Return each node's group, which is the first `depth` levels of its name after `prefix`."""
    levels = (name.removeprefix(prefix).split("/", depth) for name in names)
    return DictionaryColumn.of("/".join(each[:depth]) for each in levels)


def _comfortable_fold(names: list[str], prefix: str) -> DictionaryColumn[str]:
    """Group the nodes at the deepest level of names that is still easy to read.

    If even the first level has too many groups, scopes that differ only in numbers are merged.
    """
    if len(names) <= COMFORTABLE_BOXES:
        return DictionaryColumn.of(name.removeprefix(prefix) for name in names)
    depth = 1
    best = _fold(names, prefix, depth)
    while len(best.values) <= COMFORTABLE_BOXES:
        depth += 1
        deeper = _fold(names, prefix, depth)
        shows_something = len(best.values) > 1
        if len(deeper.values) > COMFORTABLE_BOXES and shows_something:
            return best
        best = deeper
    without_numbers = [_DIGITS.sub("*", group) for group in best.values]
    return DictionaryColumn(without_numbers, best.codes).compact()
