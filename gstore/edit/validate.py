"""The one validator. It looks at the graph with a step laid over it, and only around what the step touches."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gstore.core import inputs, parts
from gstore.core.inputs import CONTROL
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import NO_NODE, BodyDelta, Delta, Reference, StandIn
from gstore.errors import Fault, MutationError, listed
from gstore.tf import references
from gstore.tf.library import CONTROL_RESULT_PREFIX
from gstore.tf.parts import Part

_PRECEDENCE = ["name_conflict", "dangling_fanout", "ill_formed", "dangling_reference"]
_FEW_RENAMES = 20


def validate(graph: GraphReader, step: Delta, whole_state: bool = False) -> None:
    """With `whole_state`, the step leads to a state that a file or a revision had, stale references and all."""
    faults = []
    for name, changes in step.bodies.items():
        body, lost = graph.body(name), changes.lost_names()
        found = [*_name_conflicts(body, changes), *_dangling_fanouts(body, changes, lost), *_bad_inputs(body, changes)]
        if not whole_state:
            found += [*_bad_names(body, changes), *dangling_references(body, body.references(lost))]
            found += _stand_in_edits(body, changes, parts.FUNCTION + name in step.parts)
        faults += [replace(fault, function=name) for fault in found]
    if faults:
        raise MutationError(*sorted(faults, key=lambda fault: _PRECEDENCE.index(fault.kind)))


def _newly_named(step: BodyDelta) -> dict[int, str]:
    return {new.id: new.name for old, new in step.nodes.values() if new and (old is None or old.name != new.name)}


def _name_conflicts(body: BodyReader, step: BodyDelta) -> Iterator[Fault]:
    for name, holders in Counter(row.name for row in body.named(set(_newly_named(step).values()))).items():
        if holders > 1:
            advice = "choose another name, or rename or remove the other node"
            yield Fault("name_conflict", f"{holders} nodes would be named {name!r}; {advice}", (name,))


def _dangling_fanouts(body: BodyReader, step: BodyDelta, lost: set[str]) -> Iterator[Fault]:
    readers: dict[str, list[str]] = {}
    for edge, consumer in sorted(body.consumers(lost)):
        if edge.key not in step.edges:
            readers.setdefault(edge.src, []).append(consumer)
    for name, consumers in readers.items():
        consumers = list(dict.fromkeys(consumers))
        advice = "change those inputs too, or use rename(), rewire() or bypass(), which do"
        yield Fault(
            "dangling_fanout",
            f"{name!r} would be gone, but is an input of {listed(consumers)}; {advice}",
            (name, *consumers),
        )


def _bad_inputs(body: BodyReader, step: BodyDelta) -> Iterator[Fault]:
    opened, renamed = step.edges.opened(), _newly_named(step)
    if not (step.edges or renamed):
        return
    removed = {number for number, (_, new) in step.nodes.items() if new is None}
    rewired = {key[0] for key in step.edges} - removed
    names = {row.id: row.name for row in body.numbered(rewired)} | renamed
    present = {row.name for row in body.named({edge.src for edge in opened})}

    def ill_formed(node: int, problem: str, *others: str) -> Fault:
        return Fault("ill_formed", f"{names[node]!r} {problem}", (names[node], *others))

    for edge in opened:
        if edge.src not in present:
            yield ill_formed(edge.dst, f"would read {edge.src!r}, and there is no such node", edge.src)
        elif edge.is_control and inputs.parse(f"^{edge.src}").output_index != CONTROL:
            yield ill_formed(edge.dst, f"cannot wait for {edge.src!r}, whose name reads as a port", edge.src)

    if len(renamed) <= _FEW_RENAMES:  # one of them may be a hub, so do not read their inputs
        inherited = [edge for number, name in renamed.items() for edge in body.between(name, number)]
    else:
        inherited = body.inputs(renamed)
    for number in sorted({edge.dst for edge in opened + inherited if edge.src == names[edge.dst]}):
        yield ill_formed(number, "would be its own input")

    resized = {key[0] for key, (old, new) in step.edges.items() if not key[1] and None in (old, new)} - removed
    filled: dict[int, set[int]] = {}
    for edge in body.fanins(resized, False):
        filled.setdefault(edge.dst, set()).add(edge.pos)
    for number, slots in filled.items():
        if max(slots) >= len(slots):
            gap = min(set(range(len(slots))) - slots)
            yield ill_formed(number, f"would have no input {gap}, but has input {max(slots)}; inputs do not shift down")


def _bad_names(body: BodyReader, step: BodyDelta) -> Iterator[Fault]:
    for name in _newly_named(step).values():
        if not name:
            yield Fault("ill_formed", "a node needs a name", (name,))
        elif body.name and ":" in name:
            yield Fault("ill_formed", f"inside a function a name cannot hold a colon, as {name!r} does", (name,))


def dangling_references(body: BodyReader, to_lost_names: Iterable[Reference]) -> Iterator[Fault]:
    dangling = sorted(
        each for each in to_lost_names if not each.part or not references.is_debug_info(Part.of(each.part))
    )
    holders = {row.id: row.name for row in body.numbered({each.holder for each in dangling} - {NO_NODE})}
    for name, holder, part in dangling:
        where = str(Part.of(part)) if part else f"the colocation of {holders[holder]!r}"
        advice = "rename() updates such references; remove() and extract() drop those that can go"
        nodes = (name,) if part else (name, holders[holder])
        yield Fault("dangling_reference", f"{name!r} would be gone, but {where} names it; {advice}", nodes)


def _stand_in_edits(body: BodyReader, step: BodyDelta, header_changed: bool) -> Iterator[Fault]:
    """Refuse what an export could not express."""
    rewired = body.numbered({key[0] for key in step.edges}) if step.edges else []
    for row in (row for row in rewired if row.stand_in):
        reads = [edge.is_control for edge in body.inputs([row.id])]
        if row.stand_in != StandIn.RESULT:
            yield Fault("ill_formed", f"the stand-in {row.name!r} cannot have inputs", (row.name,))
        elif reads != [row.name.startswith(CONTROL_RESULT_PREFIX)]:
            yield Fault(
                "ill_formed", f"the result {row.name!r} must keep exactly one input, of the same kind", (row.name,)
            )
    for old, new in step.nodes.values():
        if old is None or not old.stand_in or (new is None and header_changed):
            continue
        if old.stand_in != StandIn.MISSING:
            yield Fault(
                "ill_formed", f"{old.name!r} is part of the function's interface, which cannot change", (old.name,)
            )
        elif new and new._replace(name=old.name) != old:
            yield Fault(
                "ill_formed", f"{old.name!r} only stands in for a missing node; add a node of that name", (old.name,)
            )
