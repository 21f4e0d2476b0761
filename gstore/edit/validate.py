"""The validator that every delta passes. It sees the graph with the delta applied, and looks only near the changes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace

from gstore.core import inputs
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault, MutationError, listed
from gstore.core.inputs import CONTROL
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.edit import dangling
from gstore.edit.aborts import aborts
from gstore.tf.library import CONTROL_RESULT_PREFIX
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

_PRECEDENCE = ["name_conflict", "dangling_fanout", "ill_formed", "dangling_reference"]
_FEW_RENAMES = 20  # up to this many are looked up one by one
_OTHER_NAME = Advice("choose another name, or rename or remove the other node")
_UPDATE_CONSUMERS = Advice(
    "change those inputs too, or use rename(), rewire() or bypass(), which do",
    "change those inputs too, or use `gstore rename` or `gstore remove --bypass`, which do",
)


def validate(state: State, delta: Delta, source: State | None) -> None:
    """Raise MutationError with all that is wrong with a delta, which `state` already shows.

    `source` is the file or revision that the delta copies from, if any.
    """
    changed = {name: changes for name, changes in delta.bodies.items() if changes}
    faults = []
    for name in changed:
        faults += [replace(fault, function=name) for fault in _body_faults(state, name, delta, source)]
    if not faults:  # the remaining checks read whole functions, which must be well formed
        for name, changes in changed.items():
            faults += [replace(fault, function=name) for fault in aborts(state, name, changes, source)]
        if source:
            faults += dangling.calls(state, delta, source)
    if faults:
        raise MutationError(*sorted(faults, key=lambda fault: _PRECEDENCE.index(fault.kind)))


def _body_faults(state: State, name: str, delta: Delta, source: State | None) -> Iterator[Fault]:
    """Yield the faults in the names, inputs and references of one changed body."""
    body = state.body(name)
    changes = delta.bodies[name]
    new_names = changes.new_names()
    lost_names = changes.lost_names()
    if new_names:
        yield from _name_conflicts(body, new_names)
    is_dropped_whole = name != MAIN and name not in state.library and not body.count()
    if lost_names and not is_dropped_whole:
        yield from _dangling_fanouts(body, changes, lost_names)
    rewired = body.numbered(changes.rewired_ids()) if changes.edges else []
    if new_names or changes.edges:
        yield from _bad_inputs(body, changes, rewired, new_names)
    yield from dangling.references(body, changes, lost_names, source)
    if source:
        yield from dangling.ports(state, body, changes, source)
    else:  # a file or a revision has names and an interface that can be exported
        header_changed = Part(PartKind.FUNCTION, name).key in delta.parts
        yield from _bad_names(body, changes, new_names)
        yield from _bad_stand_in_inputs(body, rewired)
        yield from _changed_stand_ins(changes, header_changed)


def _ill_formed(name: str, problem: str, *others: str, advice: Advice | None = None) -> Fault:
    """Return an "ill_formed" fault, whose message is the node's name followed by the problem."""
    return Fault("ill_formed", f"{name!r} {problem}", (name, *others), advice=advice)


def _name_conflicts(body: BodyReader, new_names: dict[int, str]) -> Iterator[Fault]:
    """Yield a fault for each new name that several nodes would have."""
    wanted = dict.fromkeys(new_names.values())
    rows = body.named(wanted)
    if len(rows) == len(wanted):  # each name has its one node
        return
    for name, count in Counter([row.name for row in rows]).items():
        if count > 1:
            yield Fault("name_conflict", f"{count} nodes would be named {name!r}", (name,), advice=_OTHER_NAME)


def _dangling_fanouts(body: BodyReader, changes: BodyDelta, lost_names: Set[str]) -> Iterator[Fault]:
    """Yield a fault for each name that would be gone while unchanged inputs still read it."""
    consumers_of: dict[str, dict[str, None]] = {}
    for edge, consumer in sorted(body.consumers(lost_names)):
        if not changes.has_edge(edge):
            consumers_of.setdefault(edge.src, {})[consumer] = None
    for name, consumers in consumers_of.items():
        problem = f"{name!r} would be gone, but is an input of {listed(consumers)}"
        yield Fault("dangling_fanout", problem, (name, *consumers), advice=_UPDATE_CONSUMERS)


def _bad_inputs(
    body: BodyReader, changes: BodyDelta, rewired: list[NodeRow], new_names: dict[int, str]
) -> Iterator[Fault]:
    """Yield a fault for each input that cannot be read, each node that reads itself, and each gap in inputs."""
    names = {row.id: row.name for row in rewired} | new_names
    opened = changes.edges.opened()
    yield from _unreadable_sources(body, changes, names)

    possible_self_loops = opened + _inputs_by_new_name(body, _inherited_names(changes, new_names))
    for node in sorted({edge.dst for edge in possible_self_loops if edge.src == names[edge.dst]}):
        yield _ill_formed(names[node], "would be its own input")
    if suspects := _may_have_gaps(changes) & names.keys():
        yield from _gaps(body, suspects, names)


def _unreadable_sources(body: BodyReader, changes: BodyDelta, names: dict[int, str]) -> Iterator[Fault]:
    """Yield a fault for each edge from a missing node, and each control edge from a name that looks like a port."""
    edges = changes.edges.opened()
    present = {row.name for row in changes.nodes.opened()}
    present.update(row.name for row in body.named({edge.src for edge in edges if edge.src not in present}))
    for edge in edges:
        if edge.src not in present:
            yield _ill_formed(names[edge.dst], f"would read {edge.src!r}, and there is no such node", edge.src)
        elif edge.output_index == CONTROL and not inputs.parse(f"^{edge.src}").is_control:
            yield _ill_formed(names[edge.dst], f"cannot wait for {edge.src!r}, whose name reads as a port", edge.src)


def _inherited_names(changes: BodyDelta, new_names: dict[int, str]) -> dict[int, str]:
    """Return, by id, the new names that another node gave up. An unchanged input can read no other new name."""
    given_up = {row.name for row in changes.nodes.closed()} if new_names else set()
    return {node: name for node, name in new_names.items() if name in given_up}


def _inputs_by_new_name(body: BodyReader, new_names: dict[int, str]) -> list[Edge]:
    """Return the inputs by which renamed nodes read their own new names, and perhaps other inputs of theirs."""
    if len(new_names) > _FEW_RENAMES:
        return body.inputs(new_names)
    # One of a few may be a hub, so their other inputs are not read.
    return [edge for node, name in new_names.items() for edge in body.between(name, node)]


def _may_have_gaps(changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes that lost a regular input, or gained one that does not follow a changed one."""
    found = set()
    for (node, is_control, pos), (old, new) in changes.edges.items():
        may_follow_a_gap = old is None and pos > 0 and (node, False, pos - 1) not in changes.edges
        if not is_control and (new is None or may_follow_a_gap):
            found.add(node)
    return found


def _gaps(body: BodyReader, nodes: Iterable[int], names: dict[int, str]) -> Iterator[Fault]:
    """Yield a fault for each node with an empty slot before its last regular input."""
    filled: dict[int, set[int]] = {}
    for edge in body.fanins(list(nodes), control=False):
        filled.setdefault(edge.dst, set()).add(edge.pos)
    for node, slots in filled.items():
        last = max(slots)
        if last >= len(slots):
            gap = min(set(range(len(slots))) - slots)
            yield _ill_formed(names[node], f"would have no input {gap}, but has input {last}; inputs do not shift down")


def _bad_names(body: BodyReader, changes: BodyDelta, new_names: dict[int, str]) -> Iterator[Fault]:
    """Yield a fault for each new name that is empty, or that holds a colon inside a function."""
    for row in changes.nodes.opened():
        if row.id not in new_names:
            continue
        if not row.name:
            yield Fault("ill_formed", "a node needs a name", (row.name,))
        elif body.name != MAIN and ":" in row.name and row.stand_in != StandIn.RESULT:
            yield _ill_formed(row.name, "holds a colon, which no name inside a function can")


def _bad_stand_in_inputs(body: BodyReader, rewired: list[NodeRow]) -> Iterator[Fault]:
    """Yield a fault for each stand-in with inputs that an export could not express."""
    for row in rewired:
        if not row.stand_in:
            continue
        if row.stand_in == StandIn.RESULT:
            edges = body.inputs([row.id])
            wants_control = row.name.startswith(CONTROL_RESULT_PREFIX)
            if len(edges) != 1 or edges[0].is_control != wants_control:
                yield _ill_formed(row.name, "is a result, and must keep exactly one input, of the same kind")
        else:
            yield _ill_formed(row.name, "is a stand-in, and cannot have inputs")


def _changed_stand_ins(changes: BodyDelta, header_changed: bool) -> Iterator[Fault]:
    """Yield a fault for each stand-in that changes in a way that it may not.

    An argument or a result may change only with its function's header. The stand-in for a missing node may only be
    renamed or removed.
    """
    for old, new in changes.nodes.values():
        if old is None or not old.stand_in:
            continue
        if old.stand_in != StandIn.MISSING:
            if not header_changed:
                yield _ill_formed(old.name, "is part of the function's interface, which cannot change")
        elif new and new._replace(name=old.name) != old:
            yield _ill_formed(old.name, "only stands in for a missing node", advice=Advice("add a node of that name"))
