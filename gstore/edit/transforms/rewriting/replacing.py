"""Putting a new tensor in the place of a match's root.

The new node that gives the tensor is the root's successor. The root's row stays, and takes the successor's op,
attributes and inputs. So the root's name, its device, its history and all that refers to it stay too.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gstore.core import attr_sets, inputs
from gstore.core.errors import BuildError, Fault
from gstore.core.inputs import Input, spell
from gstore.core.rows import Edge, NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.bypass import bypass_nodes
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.edit.transforms.rewriting.node_factory import NodeFactory
from gstore.edit.transforms.rewriting.unused import needed_by_parts, remove_unused
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts

_KEPT_ATTRS = ("_class", OUTPUT_SHAPES)


class Replacement(NamedTuple):
    """A match and the tensor that replaces its root, by the names of nodes that the body already has."""

    root: str
    matched: Sequence[str]  # the other nodes of the match
    made: Sequence[str]  # the nodes that were added for it
    tensor: str


class _Plan(NamedTuple):
    """A replacement, with rows in place of names."""

    root: NodeRow
    successor: NodeRow  # the new node that the root becomes
    matched: list[NodeRow]  # including the root
    made: list[NodeRow]  # including the successor


def replace_roots(context: EditContext, replacements: Sequence[Replacement]) -> list[str]:
    """Put each replacement's tensor in its root's place. Remove the nodes that this leaves unused, and return them."""
    if not replacements:
        return []
    plans = _plans(context, _with_successors(context, replacements))
    _detach_from_roots(context, plans)
    _copy_control_inputs(context, plans)
    _merge_successors_into_roots(context, plans)
    others = {row.name for plan in plans for row in (*plan.matched[1:], *plan.made)}
    removed = remove_unused(context, context.body.named(others - {plan.root.name for plan in plans}))
    _bypass_identities(context, [plan.root.name for plan in plans if plan.root.op == plan.successor.op == "Identity"])
    return removed


def _with_successors(context: EditContext, replacements: Sequence[Replacement]) -> list[Replacement]:
    """Return the replacements with each `tensor` changed to the name of the root's successor.

    A tensor that is not the first output of a new node gets a new Identity as the successor.
    """
    factory = NodeFactory(context, ())
    result = []
    for each in replacements:
        read = inputs.normalised(each.tensor, context.is_function)
        is_plainly_first = read.output_index == 0 and not read.names_an_output
        if read.src not in each.made or not (is_plainly_first or context.output(each.tensor).port == 0):
            read = factory.build(each.root, "Identity", [context.output(each.tensor).input], {})
        result.append(each._replace(made=list(dict.fromkeys([*each.made, read.src])), tensor=read.src))
    factory.add_all()
    return result


def _plans(context: EditContext, replacements: list[Replacement]) -> list[_Plan]:
    """Look up the rows of each replacement. Refuse a root that is a stand-in, or is given twice."""
    names = {name for each in replacements for name in (each.root, *each.matched, *each.made)}
    rows = {row.name: row for row in context.require(names)}
    roots = [each.root for each in replacements]
    if len(set(roots)) < len(roots) or any(rows[name].stand_in for name in roots):
        raise context.refusal("each replacement needs a node of its own for a root")
    return [
        _Plan(rows[root], rows[successor], [rows[name] for name in (root, *matched)], [rows[name] for name in made])
        for root, matched, made, successor in replacements
    ]


def _inputs_of(context: EditContext, rows: list[NodeRow]) -> dict[int, list[Edge]]:
    """Return the input edges of each node, by its id."""
    return context.body.inputs_by_node([row.id for row in rows])


def _detach_from_roots(context: EditContext, plans: list[_Plan]) -> None:
    """Give each replacement that reads its own root a copy of the root to read."""
    edges = _inputs_of(context, [row for plan in plans for row in (plan.root, *plan.made)])
    factory = NodeFactory(context, ())
    builder = context.new_delta()
    for root, _, _, made in plans:
        reading = [edge for row in made for edge in edges[row.id] if edge.src == root.name]
        if reading:
            name = factory.free_name(root.name, root.op)
            builder.add_copy(root, name, [edge.input for edge in edges[root.id]])
            builder.redirect({edge: edge.input._replace(src=name) for edge in reading})
    builder.apply()


def _copy_control_inputs(context: EditContext, plans: list[_Plan]) -> None:
    """Make the new nodes wait for all that the matched nodes waited for, and stay in their loop or branch."""
    edges = _inputs_of(context, [row for plan in plans for row in (*plan.matched, *plan.made)])
    dependencies = ControlDependencies(context)
    waits: dict[int, list[str]] = {}
    for _, successor, matched, made in plans:
        own = {row.name for row in (*matched, *made)}
        old_edges = [edge for row in matched for edge in edges[row.id]]
        controls = [edge.src for edge in old_edges if edge.is_control]
        still_read = {edge.input for row in made for edge in edges[row.id]}
        leaves = [edge.input for edge in old_edges if not edge.is_control and edge.src not in own]
        only_matched = own.difference(row.name for row in made)
        reads_a_match = any(read.src in only_matched for read in still_read)
        for row in made:
            is_source = all(edge.is_control for edge in edges[row.id])
            is_first = all(edge.src not in own for edge in edges[row.id])
            wanted = list(controls) if is_first or row is successor else []
            if is_source:  # such as a constant, which no input holds in the loop or branch
                wanted += dependencies.nodes_for(leaves[:1])
            if row is successor and not reads_a_match:
                no_longer_read = [read for read in leaves if read not in still_read]
                wanted += dependencies.nodes_for(no_longer_read)
            present = {edge.src for edge in edges[row.id]}
            waits[row.id] = [name for name in dict.fromkeys(wanted) if name not in present]
    dependencies.add_all()
    builder = context.new_delta()
    builder.add_controls(waits)
    builder.apply()


def _merge_successors_into_roots(context: EditContext, plans: list[_Plan]) -> None:
    """Give each root its successor's op, attributes and inputs, and remove the successor."""
    edges = _inputs_of(context, [plan.successor for plan in plans])
    new_roots = {plan.root.name: _new_root(context, plan) for plan in plans}
    old_roots = {plan.root.name: plan.root for plan in plans}
    successors = {plan.successor.name: plan.root.name for plan in plans}
    _check_types(context, old_roots, new_roots)

    def followed(read: Input) -> Input:
        """Return the input as it must read once each successor has its root's name.

        In a function, an input from a root must also name an output of the root's new op.
        """
        if read.src in successors:
            return read._replace(src=successors[read.src])
        if not context.is_function or read.is_control or read.src not in old_roots:
            return read
        port = context.ports.port(old_roots[read.src], read)
        return read if port is None else context.ports.reading(new_roots[read.src], port)

    builder = context.new_delta()
    gone = {row.id for plan in plans for row in (plan.root, plan.successor)}
    for edge, _ in context.body.consumers([*old_roots, *successors]):
        if edge.dst not in gone:
            builder.redirect({edge: followed(edge.input)})
    builder.remove(row for plan in plans for row in (plan.root, plan.successor))
    for root, successor, _, made in plans:
        builder.put(new_roots[root.name], [followed(edge.input) for edge in edges[successor.id]])
        builder.set_device([row for row in made if row is not successor and not row.device], root.device)
    builder.apply()


def _new_root(context: EditContext, plan: _Plan) -> NodeRow:
    """Return the root's row with its successor's op and attributes."""
    root, successor = plan.root, plan.successor
    old_outputs, new_outputs = (context.state.ops.outputs(row.op, row.attrs) for row in (root, successor))
    kept = {key: value for key, value in attr_sets.values_of(root.attrs).items() if key in _KEPT_ATTRS}
    if not (old_outputs and new_outputs and old_outputs.count == new_outputs.count):
        kept.pop(OUTPUT_SHAPES, None)
    attrs = attr_sets.encode({**kept, **attr_sets.values_of(successor.attrs)})
    return root._replace(op=successor.op, attrs=attrs, device=successor.device or root.device)


def _check_types(context: EditContext, old_roots: dict[str, NodeRow], new_roots: dict[str, NodeRow]) -> None:
    """Raise BuildError unless each output of a root that is read still exists, with the same type."""
    reads = [(edge.input, repr(consumer)) for edge, consumer in context.body.fanouts(old_roots, control=False)]
    occurrences = context.state.references.occurrences(context.name)
    fetches = [each for each in occurrences if each.name in old_roots and each.port]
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
    """Bypass each Identity root that was replaced by a tensor, unless it does more than pass that tensor on."""
    body = context.body
    needed = needed_by_parts(context)
    referenced = {each.name for each in body.references(names)}
    rows = body.named(set(names) - needed - referenced)
    edges = _inputs_of(context, rows)
    sources = body.named({edge.src for each in edges.values() for edge in each})
    switches = {row.name for row in sources if row.op in families.SWITCH}
    read = {edge.src for edge, _ in body.fanouts(names, control=False)}
    awaited = {edge.src for edge, _ in body.fanouts(names, control=True)}
    plain = [row for row in rows if len(edges[row.id]) == 1 and edges[row.id][0].src not in switches]
    going = [row for row in plain if row.name in read and row.name not in awaited]
    if going:
        bypass_nodes(context, going)
