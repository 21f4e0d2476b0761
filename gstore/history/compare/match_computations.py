"""Pairing what two models run: signature with signature, and then the branches and loops of paired nodes."""

from collections.abc import Hashable
from typing import NamedTuple

from gstore.core.compare import namesakes
from gstore.history.compare.computations import Computation, EntryPoint, as_stored, init_entry, inlined
from gstore.history.compare.match_by_structure import Pair
from gstore.history.compare.match_nodes import MatchedNodes, pair_nodes
from gstore.tf.signatures import DEFAULT
from gstore.tf.state import State

Start = tuple[EntryPoint, EntryPoint]  # in the old state and in the new


class MatchedComputation(NamedTuple):
    old: Computation
    new: Computation
    nodes: MatchedNodes
    caller: "Caller | None"  # of a branch or a loop's body


class Caller(NamedTuple):
    """The node of an outermost run under which a body runs."""

    run: int  # its place among the runs
    node: int  # in the new computation


class Callees(NamedTuple):
    """The functions that two paired nodes have in one place."""

    old: str
    new: str


def paired_signatures(old: State, new: State) -> dict[str, str]:
    """The old key of each new signature that has one. A renamed signature is known by its inputs and outputs."""
    keys = {key: key for key in _default_first(new) if key in old.signatures}
    gone = [key for key in _default_first(old) if key not in new.signatures]
    for key in [key for key in _default_first(new) if key not in keys]:
        fitting = [each for each in gone if _interface(old, each) == _interface(new, key)]
        if fitting:
            keys[key] = fitting[0]
            gone.remove(fitting[0])
    return keys


def _default_first(state: State) -> list[str]:
    return sorted(state.signatures.served, key=lambda key: key != DEFAULT)


def _interface(state: State, key: str) -> Hashable:
    signature = state.signatures[key]
    return frozenset(signature.inputs), frozenset(signature.outputs)


def entries(old: State, new: State) -> list[Start]:
    """Where the two models are to be compared. If they share no signature, that is at the first of each."""
    found = [
        (EntryPoint(signature=before), EntryPoint(signature=key)) for key, before in paired_signatures(old, new).items()
    ]
    if not found:
        before, after = (EntryPoint(signature=next(iter(_default_first(state)), None)) for state in (old, new))
        found.append((before, after))
    old_init, new_init = init_entry(old), init_entry(new)
    if old_init and new_init:
        found.append((old_init, new_init))
    return found


def pair_runs(old: State, new: State, starts: list[Start]) -> list[MatchedComputation]:
    runs: list[MatchedComputation] = []
    resources: dict[str, str] = {}  # the old name of each shared node, as the first run that has it finds
    pending = list(starts)
    callers: dict[Start, Caller | None] = dict.fromkeys(starts)
    for number, (old_entry, new_entry) in enumerate(pending):
        before, after = _computations(old, old_entry, new, new_entry)
        run = MatchedComputation(before, after, _pair(before, after, resources), callers[old_entry, new_entry])
        runs.append(run)
        _note_resources(run, resources)
        for old_node, new_node in calling_pairs(run):
            for old_name, new_name in callees(run, old_node, new_node):
                inner = EntryPoint(old_name), EntryPoint(new_name)
                if old_name in old.library and new_name in new.library and inner not in callers:
                    callers[inner] = run.caller or Caller(number, new_node)
                    pending.append(inner)
    return runs


def _computations(
    old: State, old_entry: EntryPoint, new: State, new_entry: EntryPoint
) -> tuple[Computation, Computation]:
    before, after = inlined(old, old_entry), inlined(new, new_entry)
    if before is None or after is None:  # calls are then compared as branches are
        before, after = as_stored(old, old_entry), as_stored(new, new_entry)
    return Computation(before, old_entry), Computation(after, new_entry)


def _pair(old: Computation, new: Computation, resources: dict[str, str]) -> MatchedNodes:
    is_one_graph = old.flat.stored.identity.graph == new.flat.stored.identity.graph
    old_keys, new_keys = (_identities(each) if is_one_graph else each.columns.names for each in (old, new))
    shared = [name for name in new.resources if resources.get(name) in old.resources]
    known = {new.resources[name]: old.resources[resources[name]] for name in shared}
    outputs: list[Pair] = []
    for key in new.outputs.keys() & old.outputs.keys():
        tensors = zip(old.outputs[key], new.outputs[key], strict=False)
        outputs += [(before.node, after.node) for before, after in tensors]
    return pair_nodes(old.traits, new.traits, namesakes(old_keys, new_keys), known, sorted(outputs))


def _identities(computation: Computation) -> list[Hashable]:
    """What each node is known by in every revision of its graph."""
    storage_names = computation.flat.stored.reader.storage_names()
    if computation.flat.inlined_nodes is None:
        storage_name = storage_names.old(computation.entry.body)
        return [((storage_name, number),) for number in computation.columns.ids.tolist()]
    paths = map(computation.call_path, range(len(computation.columns)))
    return [tuple((storage_names.old(body), row.id) for body, row in path) for path in paths]


def _note_resources(run: MatchedComputation, resources: dict[str, str]) -> None:
    taken = set(resources.values())
    old_names = {node: name for name, node in run.old.resources.items() if name not in taken}
    for name, node in run.new.resources.items():
        partner = run.nodes.counterparts.item(node)
        if partner in old_names:
            resources.setdefault(name, old_names[partner])


def calling_pairs(run: MatchedComputation) -> list[Pair]:
    """The pairs whose new node names a function."""
    if not run.new.flat.stored.library:
        return []
    return [(old, new) for old, new in run.nodes.pairs() if run.new.traits.meaning(new).functions]


def callees(run: MatchedComputation, old_node: int, new_node: int) -> list[Callees]:
    before = run.old.traits.meaning(old_node).functions
    after = run.new.traits.meaning(new_node).functions
    return [Callees(before[place], name) for place, name in after.items() if place in before]
