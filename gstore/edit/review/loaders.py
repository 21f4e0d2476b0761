"""Finding the edits that only one of TensorFlow's loaders would see."""

from collections.abc import Collection, Iterator, Mapping

from gstore.core import attr_sets
from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault, listed
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow
from gstore.edit.review.commit_warnings import renamed_nodes
from gstore.edit.workspace import Workspace
from gstore.tf import function_names, wrappers
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.state import State


def loader_faults(workspace: Workspace) -> Iterator[Fault]:
    """Yield a fault for the mutation's edits that do not reach every loader."""
    state, delta = workspace.state, workspace.overlay.delta
    trusted = workspace.dirty_nodes.trusted
    yield from loader_warnings(state, delta, trusted[MAIN])
    yield from inlined_warnings(state, delta, trusted)


def loader_warnings(state: State, delta: Delta, trusted: Collection[int] = ()) -> Iterator[Fault]:
    """Yield a warning if top-level nodes of a TensorFlow 2 model changed, which `tf.saved_model.load` ignores."""
    if not state.meta_graph.has_object_graph:
        return
    changes = delta.bodies[MAIN]
    changed = _computing_differently(state, changes) | _reading_differently(changes)
    names = sorted(row.name for row in state.body(MAIN).numbered(changed.difference(trusted)))
    if names:
        problem = (
            "tf.saved_model.load runs this model's functions, not its top-level nodes,"
            f" and will not see the edit to {listed(names, 3)}"
        )
        advice = Advice(
            "to reach both loaders, make it inside a function, with m.function(NAME)",
            "to reach both loaders, make it inside a function, with -f NAME",
        )
        yield warning("top_level_only", problem, *names, advice=advice)


def is_inlined(state: State) -> bool:
    """Return whether a TensorFlow 2 model has a signature for which the main graph calls no function."""
    keys = state.signatures.served if state.meta_graph.has_object_graph else []
    return not all(function_names.signature_calls(state, key) for key in keys)


def inlined_warnings(state: State, delta: Delta, trusted: Mapping[str, Collection[int]]) -> Iterator[Fault]:
    """Yield a warning if functions changed after they were inlined, so that only `tf.saved_model.load` runs them."""
    functions = delta.bodies.keys() - {MAIN}
    edited = {body for body in functions if delta.bodies[body].node_ids().difference(trusted.get(body, ()))}
    if not edited or not is_inlined(state):
        return
    called_by_main = state.library.named_by_nodes(state.body(MAIN).columns())
    run_by_sessions = state.library.called_from(called_by_main)
    missed = sorted(body for body in edited - run_by_sessions if body in state.library)
    if missed:
        problem = f"the main graph was inlined, so only tf.saved_model.load will see the edit to {listed(missed, 3)}"
        yield warning("function_only", problem, advice=Advice("make it before inlining, or freeze the model first"))


def _computing_differently(state: State, changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes whose op or attributes changed in a way that `tf.saved_model.load` will miss."""
    # That loader does read the value of each Const that a function has captured.
    captured = {saved.constant.operation for saved in state.meta_graph.object_graph.nodes}
    mirrored = wrappers.mirrored_placeholders(state)
    found = set()
    for old, new in changes.nodes.values():
        if old is None or new is None:
            continue
        is_mirrored = old.op == new.op == "Placeholder" and new.name in mirrored
        is_captured = new.op == "Const" and new.name in captured
        differs = old.op != new.op or _attrs_that_compute(old) != _attrs_that_compute(new)
        if differs and not is_captured and not is_mirrored:
            found.add(new.id)
    return found


def _attrs_that_compute(row: NodeRow) -> dict[str, attr_sets.Stored]:
    """Return a node's attributes, without its colocations and its shape annotation."""
    return {key: value for key, value in attr_sets.values_of(row.attrs).items() if key not in ("_class", OUTPUT_SHAPES)}


def _reading_differently(changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes whose inputs changed by more than following a rename."""
    renamed = renamed_nodes(changes)
    found = set()
    for (node, _, _), (before, after) in changes.edges.items():
        if before and before.src in renamed:
            before = before._replace(src=renamed[before.src].name)
        if before != after:
            found.add(node)
    return found
