"""The local edits that do a whole job: rename, rewire, remove, set a device, sort."""

from collections.abc import Mapping

import numpy as np

from gstore import limits, proto
from gstore.analysis import reach, search
from gstore.analysis.order import topological_order
from gstore.core import inputs, parts, wire
from gstore.core.columns import Ints
from gstore.core.inputs import Input
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Delta, NodeRow
from gstore.edit.following import follow, follow_in_parts, follow_removal
from gstore.edit.staging import remove_nodes
from gstore.edit.workspace import Workspace
from gstore.errors import Fault, MutationError, listed, not_found
from gstore.tf.library import CONTROL_RESULT_PREFIX
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts
from gstore.tf.references import Mention


def refusal(body: str, problem: str, *nodes: str, kind: str = "ill_formed") -> MutationError:
    return MutationError(Fault(kind, problem, nodes, body))


def rename(workspace: Workspace, body: str, rows: list[NodeRow], names: Mapping[str, str]) -> None:
    step = Delta()
    changes = step.bodies[body]
    for row in rows:
        new = limits.checked_text(names[row.name], "node name")
        if not inputs.is_plain(new, bool(body)):
            raise refusal(body, f"as an input, the name {new!r} would mean something else", row.name)
        changes.nodes.put(row.id, row, row._replace(name=new))
    for edge, _ in workspace.graph.body(body).consumers(names):
        changes.edges.put(edge.key, edge, edge._replace(src=names[edge.src]))
    follow(workspace, step, body, names)
    workspace.apply(step, as_spelled=True)


def rename_scope(workspace: Workspace, body: str, old: str, new: str) -> None:
    """A node that is named like the scope itself moves with it."""
    reader, old, new = workspace.graph.body(body), old.rstrip("/"), new.rstrip("/")
    before, after = (f"{scope}/" if scope else "" for scope in (old, new))
    rows = [row for row in reader.search(before) + (reader.named([old]) if new else []) if not (body and row.stand_in)]
    if not rows:
        raise not_found("scope", old, {name.rpartition("/")[0] for name in reader.similar_names(before)})
    rename(
        workspace, body, rows, {row.name: new if row.name == old else after + row.name[len(before) :] for row in rows}
    )


def tensor(workspace: Workspace, body: str, text: str) -> tuple[NodeRow, Input, int | None]:
    """The node behind a tensor's name, the input that reads it, and its flat port if that can be known."""
    read = inputs.normalised(text, bool(body))
    [row] = workspace.require(body, [read.src])
    port, outputs = (
        workspace.state.ports(body).port(row, read),
        workspace.ops.outputs(row.op, row.attrs),
    )
    if read.is_control or (outputs and not row.stand_in and (port is None or port >= outputs.count)):
        raise refusal(body, f"{text!r} is not an output of the {row.op} {row.name!r}", row.name)
    return row, workspace.state.ports(body).reading(row, port) if body and port is not None else read, port


def rewire(workspace: Workspace, body: str, old: str, new: str) -> None:
    reader, step = workspace.graph.body(body), Delta()
    (source, before, port), (target, after, new_port) = tensor(workspace, body, old), tensor(workspace, body, new)
    had, has = workspace.state.ports(body).dtype(source, before), workspace.state.ports(body).dtype(target, after)
    if not accepts(had and had.base, has):
        raise refusal(body, f"{old!r} is {had} and {new!r} is {has}; put a Cast between them", source.name, target.name)

    feeding = _feeding(reader, target, source.name)
    for edge, consumer in reader.fanouts([source.name], False):
        reads = workspace.state.ports(body).port(source, edge.input)
        if (edge.input == before if port is None else reads == port) and consumer not in feeding:
            step.bodies[body].edges.put(edge.key, edge, edge._replace(**after._asdict()))

    def redirect(key: str, mention: Mention) -> str:
        if mention.is_fetched and (mention.name, mention.suffix) == (source.name, f":{port}"):
            return f"{target.name}:{new_port}"
        return mention.text

    follow_in_parts(
        workspace, step, body, {each.part for each in reader.references([source.name]) if each.part}, redirect
    )
    workspace.apply(step, as_spelled=True)


def _feeding(reader: BodyReader, target: NodeRow, source: str) -> set[str]:
    """The nodes that compute `target`. They keep reading the old tensor, or there would be a cycle."""
    found, frontier = {target.name}, [target]
    while frontier := [row for row in frontier if row.name != source and row.op not in families.NEXT_ITERATION]:
        names = {edge.src for edge in reader.inputs([row.id for row in frontier])} - found
        found |= names
        frontier = reader.named(names)
    return found


def remove(workspace: Workspace, body: str, rows: list[NodeRow]) -> None:
    reader, step = workspace.graph.body(body), Delta()
    names, changes = {row.name for row in rows}, step.bodies[body]
    waiting = [(edge, consumer) for edge, consumer in reader.fanouts(names, True) if consumer not in names]
    results = (
        reader.named({consumer for _, consumer in waiting if consumer.startswith(CONTROL_RESULT_PREFIX)})
        if body
        else []
    )
    remove_nodes(reader, changes, rows + results)
    for edge, _ in waiting:
        changes.remove_edge(edge)
    if results:
        header = proto.FunctionDef.FromString(workspace.graph.part(parts.FUNCTION + body) or b"")
        for result in results:
            header.signature.control_output.remove(result.name.removeprefix(CONTROL_RESULT_PREFIX))
        workspace.put_part(step, parts.FUNCTION + body, wire.canonical(header))
    _check_still_anchored(reader, {edge.dst: consumer for edge, consumer in waiting}, names)
    follow_removal(workspace, step, body, names, lists_too=True)
    workspace.apply(step, as_spelled=True)


def _check_still_anchored(reader: BodyReader, waiting: dict[int, str], doomed: set[str]) -> None:
    """A constant inside a loop or a branch is held there by nothing but a control edge."""
    anchored = {edge.dst for edge in reader.inputs(waiting) if edge.src not in doomed}
    loose = sorted({edge.src for edge, _ in reader.fanouts([waiting[n] for n in waiting.keys() - anchored], False)})
    upstream = reader.named(reach.walk(reader, loose, upstream=True, control=True)) if loose else []
    if any(row.op in families.SWITCH | families.ENTER for row in upstream):
        problem = (
            f"{listed(loose)} would lose the control edge that keeps it in its loop or branch; give it another first"
        )
        raise refusal(reader.name, problem, *loose)


def replace_device(workspace: Workspace, body: str, pattern: str, device: str) -> int:
    step = Delta()
    for name in [MAIN, *workspace.graph.functions()] if body == MAIN else [body]:
        for row in search.find(workspace.state, name, None, None, pattern, {}):
            if not row.stand_in:
                step.bodies[name].nodes.put(row.id, row, row._replace(device=device))
    workspace.apply(step, as_spelled=True)
    return sum(len(changes.nodes) for changes in step.bodies.values())


def sort(workspace: Workspace, body: str, ignore_cycles: bool) -> None:
    table, step = workspace.graph.body(body).columns(), Delta()
    ids = table.ids[topological_order(table, ignore_cycles)]
    if not np.array_equal(ids, table.ids):
        put_order(workspace, step, body, ids)
        workspace.apply(step)


def put_order(workspace: Workspace, step: Delta, body: str, ids: Ints) -> None:
    by_id = bool(np.all(ids[1:] > ids[:-1]))
    workspace.put_part(step, parts.ORDER + body, None if by_id else ids.astype("<i4").tobytes())
