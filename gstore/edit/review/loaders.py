"""Finding the edits of a TensorFlow 2 model that do not reach all of its loaders.

A session runs the main graph, `tf.saved_model.load` runs each signature's wrapper, and Keras runs an endpoint.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping

import numpy as np

from gstore.core.errors import Advice, Fault, listed
from gstore.core.rows import MAIN, NodeRow
from gstore.core.traversal import reachable
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.optional_inputs import default_constants
from gstore.edit.result_edits import ResultEdits, attrs_that_compute, endpoints
from gstore.edit.review.results import changing_function, changing_results, origin_of
from gstore.edit.workspace import Workspace
from gstore.tf import calls, function_names, saved_model, wrappers
from gstore.tf.library import functions_called
from gstore.tf.state import State

EditedFunctions = Mapping[str, Collection[int]]  # the ids of the edited nodes, by function

_PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")
_EDIT_A_FUNCTION = Advice(
    "make it inside a function, with m.function(NAME), or freeze the model first",
    "make it inside a function, with -f NAME, or run `gstore freeze` first",
)
_EDIT_BEFORE_INLINING = Advice(
    "make it before inlining, or freeze the model and make it in the main graph",
    "make it before inlining, or run `gstore freeze` and make it in the main graph",
)


def loader_faults(workspace: Workspace) -> Iterator[Fault]:
    """Yield an error for each way in which the mutation's edits miss a loader."""
    before, after = workspace.head_state, workspace.state
    if not after.meta_graph.has_object_graph:
        return
    yield from top_level_faults(before, after, workspace.result_edits)
    yield from _folded_constant_faults(before, after, workspace.result_edits.nodes[MAIN])
    edited = edited_functions(after, workspace.result_edits)
    if edited:
        yield from inlined_faults(before, after, edited)
        yield from clone_faults(before, after, edited, after.library)
        yield from _endpoint_faults(before, after, edited)
        yield from _initializer_faults(before, after, edited)


def edited_functions(state: State, edits: ResultEdits) -> EditedFunctions:
    """Return the edited nodes of the functions that are still in the library."""
    return {body: ids for body, ids in edits.nodes.items() if ids and body in state.library}


def is_inlined(state: State) -> bool:
    """Return whether a TensorFlow 2 model has a signature for which the main graph calls no function."""
    keys = state.signatures.served if state.meta_graph.has_object_graph else []
    return not all(function_names.signature_calls(state, key) for key in keys)


def top_level_faults(before: State, after: State, edits: ResultEdits) -> Iterator[Fault]:
    """Yield an error if a signature now runs other top-level nodes, which `tf.saved_model.load` ignores."""
    if not after.meta_graph.has_object_graph:
        return
    names = sorted(row.name for row in _unseen_top_level_nodes(before, after, edits.nodes[MAIN]))
    keys = [key for key in after.signatures.served if key in edits.signatures]
    moved = [key for key in keys if _endpoint_origins(before, key) != _endpoint_origins(after, key)]
    if names or moved:
        edited = listed(names, 3) if names else f"the tensors of signature {listed(moved, 3)}"
        problem = (
            "tf.saved_model.load runs this model's functions, not its top-level nodes,"
            f" and will not see the edit to {edited}"
        )
        advice = FREEZE_FIRST if is_inlined(before) else _EDIT_A_FUNCTION
        yield Fault("top_level_only", problem, tuple(names), advice=advice)


def _unseen_top_level_nodes(before: State, after: State, ids: Collection[int]) -> Iterator[NodeRow]:
    """Yield the edited top-level nodes that change a signature's results in a session only."""
    if not ids:
        return
    roots = [read.src for signature in after.signatures.values() for read in endpoints(signature)]
    # `tf.saved_model.load` does read the value of each Const that a function has captured.
    captured = wrappers.captured_constants(after)
    mirrored = wrappers.mirrored_placeholders(after)
    defaults = default_constants(after, mirrored)  # that loader uses no defaults, and needs every input
    old_ops = {row.id: row.op for row in before.body(MAIN).numbered(ids)}
    for row in changing_results(before, after, MAIN, ids, roots):
        is_captured = row.op == "Const" and row.name in captured
        is_mirrored = row.op in _PLACEHOLDERS and old_ops.get(row.id, row.op) == row.op and row.name in mirrored
        if not is_captured and not is_mirrored and row.name not in defaults:
            yield row


def _folded_constant_faults(before: State, after: State, ids: Collection[int]) -> Iterator[Fault]:
    """Yield an error if a captured constant has changed that a wrapper reads, and an inlined signature does not."""
    if not ids or not is_inlined(after):
        return
    objects = after.meta_graph.object_graph
    for key, wrapper in _wrapper_names(after).items():
        bound = set(objects.concrete_functions[wrapper].bound_inputs)
        constants = [saved.constant.operation for number, saved in enumerate(objects.nodes) if number in bound]
        roots = [read.src for read in endpoints(after.signatures[key])] if key in after.signatures else []
        in_wrapper = changing_results(before, after, MAIN, ids, [name for name in constants if name])
        missed = sorted(row.name for row in set(in_wrapper) - set(changing_results(before, after, MAIN, ids, roots)))
        if missed:
            problem = (
                f"the inlined signature {key!r} does not read {listed(missed, 3)},"
                " so only tf.saved_model.load will see the edit"
            )
            yield Fault("function_only", problem, tuple(missed), advice=_EDIT_BEFORE_INLINING)


def _endpoint_origins(state: State, key: str) -> list[Hashable]:
    """Return where each tensor of a signature comes from. The list is empty if there is no such signature."""
    reads = endpoints(state.signatures[key]) if key in state.signatures else ()
    return [origin_of(state, MAIN, read) for read in reads]


def inlined_faults(before: State, after: State, edited: EditedFunctions) -> Iterator[Fault]:
    """Yield an error if functions have changed of which the main graph holds an inlined copy."""
    if not edited or not is_inlined(after):
        return
    uncalled = [name for name in _wrapper_names(after).values() if not wrappers.top_level_calls(after, name)]
    copied = reachable(uncalled, lambda function: plain_callees(after, function))
    missed = _really_changed(before, after, edited, set(copied))
    if missed:
        problem = f"the main graph was inlined, so only tf.saved_model.load will see the edit to {listed(missed, 3)}"
        yield Fault("function_only", problem, advice=_EDIT_BEFORE_INLINING)


def _wrapper_names(state: State) -> dict[str, str]:
    """Return the name of each signature's wrapper, by the signature's key."""
    objects = wrappers.signature_objects(state.meta_graph.object_graph)
    return {key: saved.concrete_function_name for key, saved in objects.items()}


def plain_callees(state: State, function: str) -> list[str]:
    """Return the functions that inlining copies along with a function. Those of If, Case and While stay functions."""
    if function not in state.library:
        return []
    columns = state.body(function).columns()
    rows = columns.rows(np.flatnonzero(calls.may_be_call(state, columns)))
    return [callee.name for row in rows if (callee := calls.callee(state, row.op, row.attrs))]


def _really_changed(before: State, after: State, edited: EditedFunctions, among: Collection[str]) -> list[str]:
    """Return the functions in `among` whose edits change their results or side effects."""
    return sorted(name for name, ids in edited.items() if name in among and changing_function(before, after, name, ids))


def clone_faults(before: State, after: State, edited: EditedFunctions, functions: Collection[str]) -> Iterator[Fault]:
    """Yield an error for each clone among `functions` that lacks an edit to the function that it was made from."""
    for clone in functions:
        original = function_names.original_of(clone)
        if original == clone or original not in edited:
            continue
        changed = changing_function(before, after, original, edited[original])
        missed = [
            row.name for row in changed if _definition(after, original, row.name) != _definition(after, clone, row.name)
        ]
        if missed:
            problem = (
                f"since add_output, a signature runs the clone {clone!r} in place of this function,"
                f" and will not see the edit to {listed(missed, 3)}"
            )
            advice = Advice("make it in the clone too, or before adding the output")
            yield Fault("clone_not_edited", problem, tuple(missed), original, advice=advice)


def _definition(state: State, function: str, name: str) -> object:
    """Return the op, attributes and inputs of a function's node, or None if there is no such node."""
    body = state.body(function)
    row = body.node(name)
    return row and (row.op, attrs_that_compute(row), [edge.input for edge in body.inputs([row.id])])


def _endpoint_faults(before: State, after: State, edited: EditedFunctions) -> Iterator[Fault]:
    """Yield an error for each edited wrapper that Keras passes over, since the model has an endpoint for it."""
    for key, wrapper in _wrapper_names(after).items():
        has_endpoint = wrappers.endpoint_link(after.meta_graph.object_graph, key) is not None
        if has_endpoint and _really_changed(before, after, edited, [wrapper]):
            problem = f"Keras runs the model's method {key!r}, and will not see the edit to the wrapper {wrapper!r}"
            advice = Advice(f"make it in the function that both call, {function_names.SIGNATURE_PREFIX + key!r}")
            yield Fault("function_only", problem, advice=advice)


def _initializer_faults(before: State, after: State, edited: EditedFunctions) -> Iterator[Fault]:
    """Yield an error if the functions that fill tables have changed for one loader only.

    Each loader has its own in the exports of older TensorFlow versions, and once the main graph is inlined.
    """
    of_objects = after.library.called_from(wrappers.resource_initializers(after.meta_graph.object_graph))
    init_op = saved_model.init_op(after)
    if not of_objects or init_op is None:
        return
    main = after.body(MAIN)
    upstream = reachable(
        [init_op], lambda name: [edge.src for row in main.named([name]) for edge in main.inputs([row.id])]
    )
    called = [
        name for row in main.named(list(upstream)) for name in functions_called(row.op, row.attrs, after.reader.blob)
    ]
    for_objects = _really_changed(before, after, edited, of_objects)
    for_sessions = _really_changed(before, after, edited, after.library.called_from(called))
    if bool(for_objects) != bool(for_sessions):
        loader = "tf.saved_model.load" if for_objects else "a session"
        names = listed(for_objects or for_sessions, 3)
        problem = f"each loader fills tables in its own way, so only {loader} will see the edit to {names}"
        yield Fault("function_only", problem, advice=FREEZE_FIRST)
