"""Which layer each node of a flat view is in. A layer is a name scope."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.inlined import InlinedNode
from gstore.analysis.flat.naming import Paths, own_name
from gstore.analysis.flat.state import FlatState
from gstore.analysis.order import topological_order
from gstore.analysis.reach import reached_mask
from gstore.analysis.shapes.products import COST_RULES
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask, adjacency, inverse
from gstore.core.columns import Columns
from gstore.core.rows import MAIN, StandIn
from gstore.core.values import DType
from gstore.tf.ops import families
from gstore.tf.state import State

# A scope with this share of the computing nodes is taken for the whole model, and not for a layer.
_DOMINANT_SHARE = 0.8
# A body counts as sorted if this share of its edges lead forward. Loops, and gradients of branches, lead back.
_SORTED_SHARE = 0.95
_SETUP = "(setup)"
_INPUT_OPS = families.PLACEHOLDER - {"PlaceholderWithDefault"} | {
    "_Arg",
    "IteratorGetNext",
    "IteratorGetNextSync",
    "QueueDequeueManyV2",
    "QueueDequeueUpToV2",
    "QueueDequeueV2",
}
# What TensorFlow's own inlining leaves: the names of calls in front, and nodes that no author wrote.
_INLINED_CALLS = re.compile(r"((Stateful)?PartitionedCall(_\d+)?/)+")
_GENERATED_NAME = re.compile(r"Func/|(Identity|NoOp)(_\d+)?$")


class Layering(NamedTuple):
    """The layer and role of each node of a flat body, by position. It is cached, so do not change its arrays."""

    layers: DictionaryColumn[str]
    is_input: Mask
    computes: Mask  # the computing nodes: the inputs, and the nodes that depend on an input's value
    is_used: Mask  # the computing nodes, and the nodes whose values reach one


def layering_of(state: FlatState, depth: int | None = None) -> Layering:
    """Return each node's layer, with the layers listed in the order in which they run.

    A layer is the first `depth` levels of a name, or by default the first level below the model's own scope. A node
    that no input reaches, such as a weight, goes to the first layer that uses it, unless its own scope is a layer.
    """
    return state.cached(("layering", depth), partial(_compute_layering, state, depth))


def _compute_layering(state: FlatState, depth: int | None) -> Layering:
    """Compute what `layering_of` returns, without the cache."""
    columns = state.body(MAIN).columns()
    order = topological_order(columns, ignore_cycles=True)
    names = list(map(_without_inlined_calls, _scoped_names(state, columns)))
    is_variable = columns.is_op(families.VARIABLE) | resource_inputs(state, columns)
    is_input = columns.is_op(_INPUT_OPS) & ~is_variable
    is_read = columns.with_consumer(~columns.edges.is_control)
    if state.signature is None and (is_input & is_read).any():
        is_input &= is_read  # TensorFlow's freezing leaves placeholders that nothing reads
    is_generated = _generated_nodes(columns, names)
    computes = _computing_nodes(columns, is_input)
    if depth is None:
        working = [names[node] for node in np.flatnonzero(computes & ~is_input & ~is_generated).tolist()]
        # TensorFlow 2 puts a model in one scope. Version 1 code often nests several.
        model_scopes = _model_scopes(working, just_one=state.stored.meta_graph.has_object_graph)
        scopes = DictionaryColumn.of(_scope_below(name, model_scopes) for name in names)
    else:
        scopes = DictionaryColumn.of("/".join(name.split("/", depth)[:depth]) for name in names)
    codes = _with_layers_of_inputs(columns, order, scopes.codes, is_generated & computes)
    codes, is_used = _with_weights_moved(columns, order, codes, computes, is_variable)
    codes = _with_layers_of_inputs(columns, order, codes, is_generated & ~is_used)
    layers = DictionaryColumn(scopes.values, codes)
    if depth is None and state.signature is None:
        layers = _with_setup_joined(layers, is_used | is_variable | columns.is_op(COST_RULES))
    layers = _in_running_order(layers, columns, order, computes)
    return Layering(layers, is_input, computes, is_used)


def resource_inputs(state: State, columns: Columns) -> Mask:
    """Mark the arguments and placeholders of type resource, which stand for variables in a function or its dump."""
    is_resource = np.zeros(len(columns), bool)
    for node in np.flatnonzero(columns.is_op({"_Arg", "Placeholder"})).tolist():
        attrs = state.ops.attrs(columns.ops[node], columns.attrs[node])
        is_resource[node] = any(key in attrs and attrs[key].type == DType.RESOURCE for key in ("T", "dtype"))
    return is_resource


def _with_setup_joined(scopes: DictionaryColumn[str], is_of_model: Mask) -> DictionaryColumn[str]:
    """Join the scopes that hold no node of the model into one layer, "(setup)".

    Initializers and the like can have hundreds of scopes, which no author would call layers.
    """
    is_layer = np.zeros(len(scopes.values), bool)
    is_layer[scopes.codes[is_of_model]] = True
    codes = np.where(is_layer[scopes.codes], scopes.codes, len(scopes.values)).astype(np.int32)
    return DictionaryColumn([*scopes.values, _SETUP], codes)


def _without_inlined_calls(name: str) -> str:
    """Remove the names of calls that TensorFlow's own inlining put in front of a name."""
    calls = _INLINED_CALLS.match(name)
    return name[calls.end() :] if calls else name


def _generated_nodes(columns: Columns, names: list[str]) -> Mask:
    """Mark the nodes that no author wrote: stand-ins other than arguments, and leftovers of TensorFlow's inlining."""
    is_generated: Mask = (columns.stand_ins != StandIn.NO) & (columns.stand_ins != StandIn.ARGUMENT)
    for node in np.flatnonzero(columns.is_op({"Identity", "IdentityN", "NoOp"})).tolist():
        is_generated[node] |= bool(_GENERATED_NAME.match(names[node]))
    return is_generated


def _with_layers_of_inputs(columns: Columns, order: Ints, codes: Ints, follows: Mask) -> Ints:
    """Return the layer codes with each node in `follows` moved to the layer of its first input.

    A node without inputs goes to the layer of the last node in `order` that is not in `follows`.
    """
    result = codes.copy()
    starts = columns.fanin_starts
    others = order[~follows[order]]
    for node in order[follows[order]].tolist():
        if starts[node] < starts[node + 1]:
            result[node] = result[columns.edges.src[starts[node]]]
        elif len(others):
            result[node] = result[others[-1]]
    return result


def _scoped_names(state: FlatState, columns: Columns) -> list[str]:
    """Return each node's name with its call path, less the outer calls that only wrap the model."""
    if state.inlined_nodes is None:
        return columns.names
    paths = Paths()
    wrapper_path = _wrapper_path(state.inlined_nodes)
    return [paths.of(node.instance).removeprefix(wrapper_path) + own_name(node) for node in state.inlined_nodes]


def _wrapper_path(nodes: list[InlinedNode]) -> str:
    """Return the call path that all nodes from functions share, as far as those calls are in no scope themselves."""
    instances = {node.instance for node in nodes if node.instance.call is not None}
    shared = []
    for calls in zip(*(instance.callers() for instance in instances), strict=False):
        if len(set(calls)) > 1 or "/" in calls[0].row.name:
            break
        shared.append(calls[0].row.name + "/")
    return "".join(shared)


def _computing_nodes(columns: Columns, is_input: Mask) -> Mask:
    """Mark the inputs and what depends on their values. Without inputs, mark all but the constants and variables."""
    if not is_input.any():
        return ~columns.is_op(families.VARIABLE | {"Const"})
    inputs = np.flatnonzero(is_input).tolist()
    return reached_mask(columns, inputs, upstream=False, followed=~columns.edges.is_control)


def _model_scopes(names: list[str], just_one: bool) -> list[str]:
    """Return the scopes that hold nearly the whole model and have scopes inside, innermost first.

    Each ends in a slash. With `just_one`, only the outermost is returned.
    """
    scopes: list[str] = []
    prefix = ""
    while names and not (just_one and scopes):
        counts = Counter(name.partition("/")[0] for name in names)
        [(scope, count)] = counts.most_common(1)
        inner = [name.removeprefix(scope + "/") for name in names if name.startswith(scope + "/")]
        is_dominant = count >= _DOMINANT_SHARE * len(names)
        if not is_dominant or not any("/" in name for name in inner):
            break
        prefix += scope + "/"
        scopes.insert(0, prefix)
        names = inner
    return scopes


def _scope_below(name: str, model_scopes: list[str]) -> str:
    """Cut a name off one level below the innermost model scope that holds it."""
    prefix = next((model for model in model_scopes if name.startswith(model)), "")
    scope, _, _ = name.removeprefix(prefix).partition("/")
    return prefix + scope


def _with_weights_moved(
    columns: Columns, order: Ints, codes: Ints, computes: Mask, is_variable: Mask
) -> tuple[Ints, Mask]:
    """Move weights and other non-computing nodes to the first layer that uses them.

    Return the new layer codes, and a mask of the nodes that compute or whose values reach a computing node.
    """
    is_layer = np.zeros(codes.max(initial=0) + 1, bool)
    is_layer[codes[computes]] = True
    # A variable's scope says nothing: the kernel of Keras's layer "dense_1" may be named "dense/kernel".
    keeps_its_scope = computes | (is_layer[codes] & ~is_variable)
    rank = inverse(order, len(columns))
    edges = columns.edges.take(~columns.edges.is_control)
    starts, consumers = adjacency(len(columns), edges.src, edges.dst, rank[edges.dst])

    result = codes.copy()
    # For each node, the rank of the first computing node that its value reaches.
    first_use: list[int] = np.where(computes, rank, ABSENT).tolist()
    for node in order[~computes[order]][::-1].tolist():
        consumer = _first_to_use(consumers[starts[node] : starts[node + 1]], first_use)
        if consumer is not None:
            first_use[node] = first_use[consumer]
            if not keeps_its_scope[node]:
                result[node] = result[consumer]
    return result, np.array(first_use) != ABSENT


def _first_to_use(consumers: Sequence[int], first_use: list[int]) -> int | None:
    """Return the consumer whose value reaches a computing node earliest, or None if no consumer's does."""
    using = [consumer for consumer in consumers if first_use[consumer] != ABSENT]
    return min(using, key=first_use.__getitem__, default=None)


def _in_running_order(
    layers: DictionaryColumn[str], columns: Columns, order: Ints, computes: Mask
) -> DictionaryColumn[str]:
    """Sort the layers by their first computing node.

    If the stored order of the nodes is nearly topological, it is the author's, and is used instead of `order`.
    """
    forward_count = np.count_nonzero(columns.edges.src < columns.edges.dst)
    is_sorted = forward_count >= _SORTED_SHARE * len(columns.edges)
    nodes = np.arange(len(columns), dtype=np.int32) if is_sorted else order
    computing_first = np.concatenate((nodes[computes[nodes]], nodes[~computes[nodes]]))
    listed = DictionaryColumn.of(layers.codes[computing_first].tolist()).values
    new_codes = inverse(np.array(listed, np.int32), len(layers.values))
    return DictionaryColumn([layers.values[code] for code in listed], new_codes[layers.codes])
