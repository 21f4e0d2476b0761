"""A Diff as a picture: the nodes that differ, in colour, with their inputs."""

from collections.abc import Callable, Collection

from gstore.analysis.render import draw
from gstore.analysis.render.dot import Drawing, drawing
from gstore.core.reader import BodyReader
from gstore.core.values import Place
from gstore.history.compare.diff import Diff, NodeDiff
from gstore.history.compare.differences import Differences
from gstore.history.compare.draw_layers import Picture, draw_layers, style_of, with_styles
from gstore.history.compare.matching import Matching
from gstore.history.compare.pairs import NewName


def draw_nodes(matching: Matching, found: Differences, diff: Diff) -> Drawing:
    """Draw a diff whose nodes have their stored names.

    Draw its layers instead if it is too large or has only variables.
    """
    if len(diff.nodes) > draw.MOST_BOXES or (diff.variables and not diff.nodes):
        return draw_layers(matching, diff)
    by_body: dict[str, list[NodeDiff]] = {}
    for node in diff.nodes:
        body = found.renaming.new(node.function) if node.kind == "removed" else node.function
        by_body.setdefault(body, []).append(node)
    whole = Picture({}, [])
    for body, nodes in by_body.items():
        old = matching.old.body(found.renaming.old(body))
        picture = _both_sides(old, matching.new.body(body), nodes, found.new_name(body))
        whole.boxes.update(picture.boxes)
        whole.arrows.extend(picture.arrows)
    if len(whole.boxes) > draw.MOST_BOXES or len(whole.arrows) > draw.MOST_ARROWS:
        return draw_layers(matching, diff)
    return drawing(whole.boxes, whole.arrows)


def _both_sides(old: BodyReader, new: BodyReader, nodes: list[NodeDiff], new_name: NewName) -> Picture:
    """Return the picture of one body's differing nodes, with the old and the new side laid over each other."""

    def key_of_new(name: str) -> object:
        """Return the key of a new node's box."""
        return new.name, name

    def key_of_old(name: str) -> object:
        """Return the key of an old node's box, which it shares with its counterpart."""
        return new.name, new_name(name) or ("removed", name)

    before = _one_side(old, [node.old_name for node in nodes if node.old_name], key_of_old, is_old=True)
    after = _one_side(new, [node.name for node in nodes if node.kind != "removed"], key_of_new, is_old=False)
    boxes = before.boxes | after.boxes
    for node in nodes:
        key = key_of_old(node.name) if node.kind == "removed" else key_of_new(node.name)
        boxes[key] = boxes[key]._replace(
            detail=f"{boxes[key].detail} ({node.kind})".lstrip(), style=style_of(node.kind)
        )
    return Picture(boxes, with_styles(before.arrows, after.arrows))


def _one_side(body: BodyReader, names: Collection[str], key: Callable[[str], object], *, is_old: bool) -> Picture:
    """Return the uncoloured picture of the named nodes and their inputs."""
    rows = {row.id: row for row in body.named(names)}
    edges = body.inputs(rows)
    sources = body.named({edge.src for edge in edges})
    picture = Picture({}, [])
    for row in [*rows.values(), *sources]:
        place = Place(row.name, function=body.name, is_old=is_old)
        picture.boxes[key(row.name)] = draw.node_box(row)._replace(style="constant", place=place)
    for edge in edges:
        consumer = rows[edge.dst].name
        picture.arrows.append(draw.edge_arrow(edge, consumer)._replace(source=key(edge.src), target=key(consumer)))
    return picture
