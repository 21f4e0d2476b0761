"""A Diff as a picture: the nodes that differ, in colour, with their inputs."""

from gstore.core.reader import GraphReader
from gstore.history.diff import Diff
from gstore.render import draw
from gstore.render.dot import Arrow, Box, Drawing, drawing


def draw_diff(old: GraphReader, new: GraphReader, diff: Diff) -> Drawing:
    advice = "read the diff as text, or compare closer revisions"
    draw.check_size(len(diff.nodes), 0, advice)
    boxes: dict[object, Box] = {}
    arrows: list[Arrow] = []
    for body in dict.fromkeys(node.function for node in diff.nodes):
        nodes = [node for node in diff.nodes if node.function == body]
        renamed = {node.old_name: node.name for node in nodes if node.old_name}
        sides = []
        for reader, names, now in (
            (old.body(body), list(renamed), renamed),
            (new.body(body), [node.name for node in nodes if node.kind != "removed"], {}),
        ):
            rows = {row.id: row for row in reader.named(names)}
            edges = reader.inputs(rows)
            for row in [*rows.values(), *reader.named({edge.src for edge in edges})]:
                boxes[body, now.get(row.name, row.name)] = draw.node_box(row)._replace(style="constant")
            found = (draw.edge_arrow(edge, rows[edge.dst].name) for edge in edges)
            sides.append(
                [
                    a._replace(
                        source=(body, now.get(str(a.source), a.source)), target=(body, now.get(str(a.target), a.target))
                    )
                    for a in found
                ]
            )
        before, after = map(set, sides)
        arrows += [arrow._replace(style="removed") for arrow in sides[0] if arrow not in after]
        arrows += [arrow if arrow in before else arrow._replace(style="added") for arrow in sides[1]]
        for node in nodes:
            box, style = boxes[body, node.name], "changed" if node.kind == "renamed" else node.kind
            boxes[body, node.name] = box._replace(detail=f"{box.detail} ({node.kind})", style=style)
    draw.check_size(len(boxes), len(arrows), advice)
    return drawing(boxes, arrows)
