"""A Diff as a picture: the nodes that differ, in colour, with their inputs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gstore.core.reader import BodyReader, GraphReader
from gstore.errors import Advice
from gstore.history.diff import Diff, NodeDiff
from gstore.render import draw
from gstore.render.dot import Arrow, Box, Drawing, drawing

_TOO_LARGE = Advice("read the diff as text, or compare closer revisions")


class _Picture(NamedTuple):
    boxes: dict[object, Box]  # by a node's body and its newest name
    arrows: list[Arrow]


def draw_diff(old: GraphReader, new: GraphReader, diff: Diff) -> Drawing:
    draw.check_size(len(diff.nodes), 0, _TOO_LARGE)
    whole = _Picture({}, [])
    for body in dict.fromkeys(node.function for node in diff.nodes):
        nodes = [node for node in diff.nodes if node.function == body]
        picture = _both_sides(old.body(body), new.body(body), nodes)
        whole.boxes.update(picture.boxes)
        whole.arrows.extend(picture.arrows)
    draw.check_size(len(whole.boxes), len(whole.arrows), _TOO_LARGE)
    return drawing(whole.boxes, whole.arrows)


def _both_sides(old: BodyReader, new: BodyReader, nodes: list[NodeDiff]) -> _Picture:
    new_names = {node.old_name: node.name for node in nodes if node.old_name}
    before = _one_side(old, new_names, new_names)
    after = _one_side(new, [node.name for node in nodes if node.kind != "removed"], {})

    boxes = before.boxes | after.boxes
    for node in nodes:
        box = boxes[new.name, node.name]
        style = "changed" if node.kind == "renamed" else node.kind
        boxes[new.name, node.name] = box._replace(detail=f"{box.detail} ({node.kind})", style=style)
    common = set(before.arrows) & set(after.arrows)
    arrows = [arrow._replace(style="removed") for arrow in before.arrows if arrow not in common]
    arrows += [arrow if arrow in common else arrow._replace(style="added") for arrow in after.arrows]
    return _Picture(boxes, arrows)


def _one_side(body: BodyReader, names: Collection[str], new_names: Mapping[str, str]) -> _Picture:
    def key(name: str) -> tuple[str, str]:
        return body.name, new_names.get(name, name)

    rows = {row.id: row for row in body.named(names)}
    edges = body.inputs(rows)
    sources = body.named({edge.src for edge in edges})
    picture = _Picture({}, [])
    for row in [*rows.values(), *sources]:
        picture.boxes[key(row.name)] = draw.node_box(row)._replace(style="constant")
    for edge in edges:
        consumer = rows[edge.dst].name
        picture.arrows.append(draw.edge_arrow(edge, consumer)._replace(source=key(edge.src), target=key(consumer)))
    return picture
