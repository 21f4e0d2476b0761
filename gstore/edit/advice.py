"""The warnings at a commit. They look only at what was touched, and never refuse."""

from collections.abc import Iterator

from gstore.core import attr_sets, parts
from gstore.core.rows import MAIN, BodyDelta, NodeRow
from gstore.edit.workspace import Workspace
from gstore.errors import Fault, listed
from gstore.reporting import warning
from gstore.tf.ops import families, rules


def commit_warnings(workspace: Workspace) -> Iterator[Fault]:
    yield from workspace.warnings
    for body, changes in workspace.graph.delta.bodies.items():
        yield from _node_warnings(workspace, body, changes)
    main = workspace.graph.delta.bodies[MAIN]
    renamed = {old.name: new for old, new in main.nodes.values() if old and new and old.name != new.name}
    if variables := [row.name for row in renamed.values() if row.op in families.VARIABLE]:
        problem = "keep their old checkpoint keys; the graph's own saver still restores them, but a new Saver will not"
        yield warning("checkpoint_keys", f"the renamed variables {listed(variables, 3)} {problem}", *variables)
    if lost := main.lost_names():
        yield from _opaque_mentions(workspace, lost)
    if _changes_meaning(main, renamed) and workspace.graph.digest(parts.OBJECT_GRAPH):
        problem = "tf.saved_model.load runs this model's functions, not its top-level nodes, and will not see this edit"
        yield warning("top_level_only", f"{problem}; make it inside a function to reach both loaders")


def _node_warnings(workspace: Workspace, body: str, changes: BodyDelta) -> Iterator[Fault]:
    alike: dict[tuple[str, str, bytes], list[str]] = {}
    for old, new in changes.nodes.values():
        if new and not new.stand_in:
            alike.setdefault((new.op, new.device, new.attrs), []).append(new.name)
            if body == MAIN and (old is None or old.name != new.name):
                yield from rules.name_warnings(new.name, body)
    found: dict[tuple[str, str], list[str]] = {}
    for node, names in alike.items():
        for problem in (*rules.node_warnings(workspace.ops, *node), *rules.constant_problems(node[0], node[2])):
            found.setdefault((problem.kind, problem.message), []).extend(names)
    for (kind, message), names in found.items():
        yield warning(kind, f"{listed(names, 3)}: {message}", *names, function=body)


def _opaque_mentions(workspace: Workspace, lost: set[str]) -> Iterator[Fault]:
    for key in workspace.state.collections:
        opaque = b"\0".join(data for data, record in workspace.state.collections.records(key) if record is None)
        if opaque and (names := sorted(name for name in lost if name.encode() in opaque)):
            problem = f"collection {key!r} holds bytes of unknown form, which may name {listed(names, 3)}"
            yield warning("opaque_reference", problem, *names)


def _changes_meaning(changes: BodyDelta, renamed: dict[str, NodeRow]) -> bool:
    def meaning(row: NodeRow) -> object:
        return row.op, {key: value for key, value in attr_sets.values_of(row.attrs).items() if key != "_class"}

    for old, new in changes.nodes.values():
        if old and new and (old.op, old.attrs) != (new.op, new.attrs) and meaning(old) != meaning(new):
            return True
    for before, after in changes.edges.values():
        if before and not after and before.dst in changes.nodes and changes.nodes[before.dst][1] is None:
            continue  # a node that goes with its inputs was feeding nothing that stays
        if (
            before is None
            or after is None
            or after != before._replace(src=renamed[before.src].name if before.src in renamed else before.src)
        ):
            return True
    return False
