"""Matching what two models compute: signature with signature, and then the branches and loops of matched nodes."""

from collections.abc import Hashable
from typing import NamedTuple

from gstore.core.compare import positions_by_name
from gstore.history.compare.computations import Computation, EntryPoint, as_stored, init_entry, inlined
from gstore.history.compare.match_by_structure import PositionPair
from gstore.history.compare.match_nodes import MatchedNodes, match_nodes
from gstore.history.compare.renumbering import renumbered_keys
from gstore.tf.signatures import DEFAULT
from gstore.tf.state import State

EntryPoints = tuple[EntryPoint, EntryPoint]  # in the old state and in the new


class MatchedComputation(NamedTuple):
    """An old and a new computation, with the matching of their nodes."""

    old: Computation
    new: Computation
    nodes: MatchedNodes
    caller: "Caller | None"  # set for a branch or a loop's body


class Caller(NamedTuple):
    """The node of an outermost computation under which a branch or a loop's body runs."""

    computation: int  # its index among the matched computations
    node: int  # in the new computation


class Callees(NamedTuple):
    """The functions that two matched nodes name in the same slot."""

    old: str
    new: str


def matched_signatures(old: State, new: State) -> dict[str, str]:
    """Return the old key of each new signature that has a counterpart, by its new key.

    A renamed signature is recognised by the keys of its inputs and outputs.
    """
    keys = {key: key for key in _default_first(new) if key in old.signatures}
    gone = [key for key in _default_first(old) if key not in new.signatures]
    for key in [key for key in _default_first(new) if key not in keys]:
        fitting = [each for each in gone if _interface(old, each) == _interface(new, key)]
        if fitting:
            keys[key] = fitting[0]
            gone.remove(fitting[0])
    return keys


def _default_first(state: State) -> list[str]:
    """Return the keys of the served signatures, with the default one first."""
    return sorted(state.signatures.served, key=lambda key: key != DEFAULT)


def _interface(state: State, key: str) -> Hashable:
    """Return the keys of a signature's inputs and outputs."""
    signature = state.signatures[key]
    return frozenset(signature.inputs), frozenset(signature.outputs)


def entry_points(old: State, new: State) -> list[EntryPoints]:
    """Return where to compare two models: at their matched signatures, and at their init ops.

    If no signatures match, the first of each model is taken.
    """
    old_keys = matched_signatures(old, new)
    found = [(EntryPoint(signature=old_key), EntryPoint(signature=key)) for key, old_key in old_keys.items()]
    if not found:
        found.append((_first_entry(old), _first_entry(new)))
    old_init, new_init = init_entry(old), init_entry(new)
    if old_init and new_init:
        found.append((old_init, new_init))
    return found


def _first_entry(state: State) -> EntryPoint:
    """Return the entry point of a model's first signature, or of its whole main graph if it serves none."""
    keys = _default_first(state)
    return EntryPoint(signature=keys[0] if keys else None)


def match_computations(old: State, new: State, starts: list[EntryPoints]) -> list[MatchedComputation]:
    """Match the computations at each pair of entry points, and then the branches and loops that they run."""
    computations: list[MatchedComputation] = []
    resources: dict[str, str] = {}  # the old name of each variable and table, as it was first matched
    pending = list(starts)
    callers: dict[EntryPoints, Caller | None] = dict.fromkeys(starts)
    # Under calls that could not be inlined, none are. Trying again at each level would cost more than it gives.
    not_to_inline: set[EntryPoints] = set()
    for number, entries in enumerate(pending):  # grows as branches and loops are found
        flat = None if entries in not_to_inline else _inlined_computations(old, new, entries)
        before, after = flat or _stored_computations(old, new, entries)
        nodes = _match_nodes_of(before, after, resources)
        matched = MatchedComputation(before, after, nodes, callers[entries])
        computations.append(matched)
        _note_resources(matched, resources)
        for old_node, new_node in calling_pairs(matched):
            for old_name, new_name in callees(matched, old_node, new_node):
                inner = EntryPoint(old_name), EntryPoint(new_name)
                if old_name in old.library and new_name in new.library and inner not in callers:
                    callers[inner] = matched.caller or Caller(number, new_node)
                    pending.append(inner)
                    if flat is None:
                        not_to_inline.add(inner)
    return computations


def _inlined_computations(old: State, new: State, entries: EntryPoints) -> tuple[Computation, Computation] | None:
    """Return the old and the new computation with their calls inlined, or None unless that is possible in both."""
    old_entry, new_entry = entries
    before, after = inlined(old, old_entry), inlined(new, new_entry)
    if before is None or after is None:
        return None
    return Computation(before, old_entry), Computation(after, new_entry)


def _stored_computations(old: State, new: State, entries: EntryPoints) -> tuple[Computation, Computation]:
    """Return the old and the new computation as they are stored. Their calls are then compared as branches are."""
    old_entry, new_entry = entries
    return Computation(as_stored(old, old_entry), old_entry), Computation(as_stored(new, new_entry), new_entry)


def _match_nodes_of(old: Computation, new: Computation, resources: dict[str, str]) -> MatchedNodes:
    """Match the nodes of two computations, starting from ids or names, known resources and the signature's outputs."""
    is_one_graph = old.flat.stored.identity.graph == new.flat.stored.identity.graph
    old_keys, new_keys = (_identities(each) if is_one_graph else each.columns.names for each in (old, new))
    shared = [name for name in new.resources if resources.get(name) in old.resources]
    known = {new.resources[name]: old.resources[resources[name]] for name in shared}
    outputs: list[PositionPair] = []
    for old_key, key in renumbered_keys(old.inputs, new.inputs).items():
        known |= {after.node: before.node for before, after in zip(old.inputs[old_key], new.inputs[key], strict=False)}
    same_keys = {key: key for key in new.outputs.keys() & old.outputs.keys()}
    for old_key, key in (same_keys | renumbered_keys(old.outputs, new.outputs)).items():
        tensors = zip(old.outputs[old_key], new.outputs[key], strict=False)
        outputs += [(before.node, after.node) for before, after in tensors]
    return match_nodes(
        old.fingerprints, new.fingerprints, positions_by_name(old_keys, new_keys), known, sorted(outputs)
    )


def _identities(computation: Computation) -> list[Hashable]:
    """Return a key for each node that is the same in every revision of its graph."""
    storage_names = computation.flat.stored.reader.storage_names()
    if computation.flat.inlined_nodes is None:
        storage_name = storage_names.old(computation.entry.body)
        return [((storage_name, number),) for number in computation.columns.ids.tolist()]
    paths = map(computation.call_path, range(len(computation.columns)))
    return [tuple((storage_names.old(body), row.id) for body, row in path) for path in paths]


def _note_resources(matched: MatchedComputation, resources: dict[str, str]) -> None:
    """Add to `resources` the old name of each variable and table that this computation is the first to match."""
    taken = set(resources.values())
    old_names = {node: name for name, node in matched.old.resources.items() if name not in taken}
    for name, node in matched.new.resources.items():
        counterpart = matched.nodes.counterparts.item(node)
        if counterpart in old_names:
            resources.setdefault(name, old_names[counterpart])


def calling_pairs(matched: MatchedComputation) -> list[PositionPair]:
    """Return the matched nodes whose new node names a function."""
    if not matched.new.flat.stored.library:
        return []
    canonical = matched.new.fingerprints.canonical
    return [(old, new) for old, new in matched.nodes.pairs() if canonical(new).functions]


def callees(matched: MatchedComputation, old_node: int, new_node: int) -> list[Callees]:
    """Return the functions that two matched nodes name, for each slot that both have."""
    before = matched.old.fingerprints.canonical(old_node).functions
    after = matched.new.fingerprints.canonical(new_node).functions
    return [Callees(before[slot], name) for slot, name in after.items() if slot in before]
