"""Putting a new tensor in the place of a match's root.

The root's row stays, and takes the op, attributes and inputs of the new node. So its name, its device, its history and
all that refers to it stay too.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gstore.core import attr_sets, inputs
from gstore.core.errors import BuildError, Fault
from gstore.core.inputs import Input, spell
from gstore.core.rows import Edge, NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.bypass import bypass_nodes
from gstore.edit.transforms.rewriting.control_dependencies import Anchors
from gstore.edit.transforms.rewriting.making import Maker
from gstore.edit.transforms.rewriting.unused import needed_by_parts, remove_unused
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts

_KEPT_ATTRS = ("_class", OUTPUT_SHAPES)


class Replacement(NamedTuple):
    """It names nodes that the body has."""

    root: str
    matched: Sequence[str]  # the other nodes of the match
    made: Sequence[str]  # the nodes that were added for it
    tensor: str


class _Plan(NamedTuple):
    root: NodeRow
    heir: NodeRow  # the new node that the root becomes
    matched: list[NodeRow]  # with the root
    made: list[NodeRow]  # with the heir


def take_over(context: EditContext, replacements: Sequence[Replacement]) -> list[str]:
    """Returns the nodes that this leaves unused, which are removed."""
    if not replacements:
        return []
    plans = _plans(context, _with_heirs(context, replacements))
    _detach_from_roots(context, plans)
    _hand_on_waits(context, plans)
    _become_heirs(context, plans)
    others = {row.name for plan in plans for row in (*plan.matched[1:], *plan.made)}
    removed = remove_unused(context, context.body.named(others - {plan.root.name for plan in plans}))
    _bypass_identities(context, [plan.root.name for plan in plans if plan.root.op == plan.heir.op == "Identity"])
    return removed


def _with_heirs(context: EditContext, replacements: Sequence[Replacement]) -> list[Replacement]:
    """Have each `tensor` name a new node. One that is not the first output of such comes in through an Identity."""
    maker = Maker(context, ())
    result = []
    for each in replacements:
        read = inputs.normalised(each.tensor, context.is_function)
        is_plainly_first = read.output_index == 0 and not read.names_an_output
        if read.src not in each.made or not (is_plainly_first or context.output(each.tensor).port == 0):
            read = maker.build(each.root, "Identity", [context.output(each.tensor).input], {})
        result.append(each._replace(made=list(dict.fromkeys([*each.made, read.src])), tensor=read.src))
    maker.add_all()
    return result


def _plans(context: EditContext, replacements: list[Replacement]) -> list[_Plan]:
    names = {name for each in replacements for name in (each.root, *each.matched, *each.made)}
    rows = {row.name: row for row in context.require(names)}
    roots = [each.root for each in replacements]
    if len(set(roots)) < len(roots) or any(rows[name].stand_in for name in roots):
        raise context.refusal("each replacement needs a node of its own for a root")
    return [
        _Plan(rows[root], rows[heir], [rows[name] for name in (root, *matched)], [rows[name] for name in made])
        for root, matched, made, heir in replacements
    ]


def _inputs_of(context: EditContext, rows: list[NodeRow]) -> dict[int, list[Edge]]:
    return context.body.inputs_by_node([row.id for row in rows])


def _detach_from_roots(context: EditContext, plans: list[_Plan]) -> None:
    """A replacement that reads its own root gets a copy of it to read."""
    edges = _inputs_of(context, [row for plan in plans for row in (plan.root, *plan.made)])
    maker = Maker(context, ())
    builder = context.new_delta()
    for root, _, _, made in plans:
        reading = [edge for row in made for edge in edges[row.id] if edge.src == root.name]
        if reading:
            name = maker.free_name(root.name, root.op)
            builder.add_copy(root, name, [edge.input for edge in edges[root.id]])
            builder.redirect({edge: edge.input._replace(src=name) for edge in reading})
    builder.apply()


def _hand_on_waits(context: EditContext, plans: list[_Plan]) -> None:
    """The new nodes wait for all that the matched ones did, and stay in their loop or branch."""
    edges = _inputs_of(context, [row for plan in plans for row in (*plan.matched, *plan.made)])
    anchors = Anchors(context)
    waits: dict[int, list[str]] = {}
    for _, heir, matched, made in plans:
        own = {row.name for row in (*matched, *made)}
        old_edges = [edge for row in matched for edge in edges[row.id]]
        controls = [edge.src for edge in old_edges if edge.is_control]
        still_read = {edge.input for row in made for edge in edges[row.id]}
        leaves = [edge.input for edge in old_edges if not edge.is_control and edge.src not in own]
        reads_a_match = any(read.src in own.difference(row.name for row in made) for read in still_read)
        for row in made:
            is_source = all(edge.is_control for edge in edges[row.id])
            is_first = all(edge.src not in own for edge in edges[row.id])
            dropped = [read for read in leaves if read not in still_read] if row is heir and not reads_a_match else []
            wanted = controls if is_first or row is heir else []
            wanted = [*wanted, *anchors.of(leaves[:1] if is_source else ()), *anchors.of(dropped)]
            present = {edge.src for edge in edges[row.id]}
            waits[row.id] = [name for name in dict.fromkeys(wanted) if name not in present]
    anchors.add_all()
    builder = context.new_delta()
    builder.add_controls(waits)
    builder.apply()


def _become_heirs(context: EditContext, plans: list[_Plan]) -> None:
    edges = _inputs_of(context, [plan.heir for plan in plans])
    new_roots = {plan.root.name: _as_heir(context, plan) for plan in plans}
    old_roots = {plan.root.name: plan.root for plan in plans}
    heirs = {plan.heir.name: plan.root.name for plan in plans}
    _check_types(context, old_roots, new_roots)

    def followed(read: Input) -> Input:
        """An heir gets its root's name. In a function, an input also names an output of the root's new op."""
        if read.src in heirs:
            return read._replace(src=heirs[read.src])
        if not context.is_function or read.is_control or read.src not in old_roots:
            return read
        port = context.ports.port(old_roots[read.src], read)
        return read if port is None else context.ports.reading(new_roots[read.src], port)

    builder = context.new_delta()
    gone = {row.id for plan in plans for row in (plan.root, plan.heir)}
    for edge, _ in context.body.consumers([*old_roots, *heirs]):
        if edge.dst not in gone:
            builder.redirect({edge: followed(edge.input)})
    builder.remove(row for plan in plans for row in (plan.root, plan.heir))
    for root, heir, _, made in plans:
        builder.put(new_roots[root.name], [followed(edge.input) for edge in edges[heir.id]])
        builder.set_device([row for row in made if row is not heir and not row.device], root.device)
    builder.apply()


def _as_heir(context: EditContext, plan: _Plan) -> NodeRow:
    root, heir = plan.root, plan.heir
    old_outputs, new_outputs = (context.state.ops.outputs(row.op, row.attrs) for row in (root, heir))
    kept = {key: value for key, value in attr_sets.values_of(root.attrs).items() if key in _KEPT_ATTRS}
    if not (old_outputs and new_outputs and old_outputs.count == new_outputs.count):
        kept.pop(OUTPUT_SHAPES, None)
    attrs = attr_sets.encode({**kept, **attr_sets.values_of(heir.attrs)})
    return root._replace(op=heir.op, attrs=attrs, device=heir.device or root.device)


def _check_types(context: EditContext, old_roots: dict[str, NodeRow], new_roots: dict[str, NodeRow]) -> None:
    """Each output that is read must still be there, and of its type."""
    reads = [(edge.input, repr(consumer)) for edge, consumer in context.body.fanouts(old_roots, control=False)]
    fetches = [
        each for each in context.state.references.occurrences(context.name) if each.name in old_roots and each.port
    ]
    reads += [(Input(each.name, each.port or 0), str(each.part)) for each in fetches]
    faults = []
    for read, reader in reads:
        old, new = old_roots[read.src], new_roots[read.src]
        port = context.ports.port(old, read)
        outputs = context.state.ops.outputs(new.op, new.attrs)
        was = context.ports.dtype(old, read)
        what = f"cannot replace {old.name!r}: {reader} reads {spell(*read)!r}"
        if outputs and (port is None or port >= outputs.count):
            faults.append(Fault("bad_output_index", f"{what}, which a {new.op} lacks", (old.name,), context.name))
        elif outputs and port is not None and not accepts(was and was.base, outputs.dtype(port)):
            problem = f"{what} as {was}, and the replacement is {outputs.dtype(port)}"
            faults.append(Fault("type_mismatch", problem, (old.name,), context.name))
    if faults:
        raise BuildError(*faults)


def _bypass_identities(context: EditContext, names: list[str]) -> None:
    """An Identity that was replaced by a tensor goes, unless it does more than pass that on."""
    body = context.body
    rows = body.named(set(names) - needed_by_parts(context) - {each.name for each in body.references(names)})
    edges = _inputs_of(context, rows)
    sources = body.named({edge.src for each in edges.values() for edge in each})
    switches = {row.name for row in sources if row.op in families.SWITCH}
    read = {edge.src for edge, _ in body.fanouts(names, control=False)}
    awaited = {edge.src for edge, _ in body.fanouts(names, control=True)}
    plain = [row for row in rows if len(edges[row.id]) == 1 and edges[row.id][0].src not in switches]
    going = [row for row in plain if row.name in read and row.name not in awaited]
    if going:
        bypass_nodes(context, going)
