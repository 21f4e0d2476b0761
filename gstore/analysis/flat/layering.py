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
from gstore.analysis.reach import Closure
from gstore.analysis.shapes.products import COUNTERS
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask, adjacency, inverse
from gstore.core.columns import Columns
from gstore.core.rows import MAIN, StandIn
from gstore.core.values import DType
from gstore.tf.ops import families
from gstore.tf.state import State

_DOMINANT_SHARE = 0.8  # of the computing nodes, above which a scope is taken for the model and not for a layer
_SETUP = "(setup)"
_SORTED_SHARE = 0.95  # of the edges. Loops, and gradients through branches, add a few that lead back
_FEEDS = families.PLACEHOLDER - {"PlaceholderWithDefault"} | {
    "_Arg",
    "IteratorGetNext",
    "IteratorGetNextSync",
    "QueueDequeueManyV2",
    "QueueDequeueUpToV2",
    "QueueDequeueV2",
}
# What TensorFlow's own inlining leaves: the names of calls in front, and nodes that no author wrote.
_INLINED_CALLS = re.compile(r"((Stateful)?PartitionedCall(_\d+)?/)+")
_UNAUTHORED = re.compile(r"Func/|(Identity|NoOp)(_\d+)?$")


class Layering(NamedTuple):
    """Each field has an entry for every node of a flat body. They are shared with later callers."""

    layers: DictionaryColumn[str]
    is_input: Mask
    computes: Mask  # whether it is an input or depends on the value of one
    is_used: Mask  # whether it computes, or its value reaches a node that does


def layering_of(state: FlatState, depth: int | None = None) -> Layering:
    """Each node's layer. The layers are listed in the order in which they run.

    A layer is the first `depth` levels of a name, or by default the first level below the model's own scope. What
    no input reaches, such as a weight, goes to the first layer that uses it, unless its own scope is a layer.
    """
    return state.cached(("layering", depth), partial(_layering, state, depth))


def _layering(state: FlatState, depth: int | None) -> Layering:
    columns = state.body(MAIN).columns()
    order = topological_order(columns, ignore_cycles=True)
    names = list(map(_without_inlined_calls, _scoped_names(state, columns)))
    is_variable = columns.is_op(families.VARIABLE) | handed_resources(state, columns)
    is_input = columns.is_op(_FEEDS) & ~is_variable
    is_read = columns.with_consumer(~columns.edges.is_control)
    if state.signature is None and (is_input & is_read).any():
        is_input &= is_read  # TensorFlow's freezing leaves placeholders that nothing reads
    is_unauthored = _unauthored(columns, names)
    computes = _reached_from(columns, is_input)
    if depth is None:
        working = [names[node] for node in np.flatnonzero(computes & ~is_input & ~is_unauthored).tolist()]
        # TensorFlow 2 puts a model in one scope. Version 1 code often nests several.
        models = _model_scopes(working, just_one=state.stored.meta_graph.has_object_graph)
        scopes = DictionaryColumn.of(_scope_below(name, models) for name in names)
    else:
        scopes = DictionaryColumn.of("/".join(name.split("/", depth)[:depth]) for name in names)
    codes = _with_sources_followed(columns, order, scopes.codes, is_unauthored & computes)
    codes, is_used = _with_weights_moved(columns, order, codes, computes, is_variable)
    codes = _with_sources_followed(columns, order, codes, is_unauthored & ~is_used)
    layers = DictionaryColumn(scopes.values, codes)
    if depth is None and state.signature is None:
        layers = _with_setup_joined(layers, is_used | is_variable | columns.is_op(COUNTERS))
    layers = _in_running_order(layers, columns, order, computes)
    return Layering(layers, is_input, computes, is_used)


def handed_resources(state: State, columns: Columns) -> Mask:
    """The arguments and placeholders that stand for variables, as in a function or the graph of one."""
    is_resource = np.zeros(len(columns), bool)
    for node in np.flatnonzero(columns.is_op({"_Arg", "Placeholder"})).tolist():
        attrs = state.ops.attrs(columns.ops[node], columns.attrs[node])
        is_resource[node] = any(key in attrs and attrs[key].type == DType.RESOURCE for key in ("T", "dtype"))
    return is_resource


def _with_setup_joined(scopes: DictionaryColumn[str], is_of_model: Mask) -> DictionaryColumn[str]:
    """Initializers and the like can have hundreds of scopes, which no author would call layers."""
    is_layer = np.zeros(len(scopes.values), bool)
    is_layer[scopes.codes[is_of_model]] = True
    codes = np.where(is_layer[scopes.codes], scopes.codes, len(scopes.values)).astype(np.int32)
    return DictionaryColumn([*scopes.values, _SETUP], codes)


def _without_inlined_calls(name: str) -> str:
    calls = _INLINED_CALLS.match(name)
    return name[calls.end() :] if calls else name


def _unauthored(columns: Columns, names: list[str]) -> Mask:
    is_unauthored: Mask = (columns.stand_ins != StandIn.NO) & (columns.stand_ins != StandIn.ARGUMENT)
    for node in np.flatnonzero(columns.is_op({"Identity", "IdentityN", "NoOp"})).tolist():
        is_unauthored[node] |= bool(_UNAUTHORED.match(names[node]))
    return is_unauthored


def _with_sources_followed(columns: Columns, order: Ints, codes: Ints, follows: Mask) -> Ints:
    """Put each of some nodes in the layer of its first input, or if it has none, in the last layer of the others."""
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
    """Each node's name with the calls that lead to it, except the outer ones that only wrap the model."""
    if state.inlined_nodes is None:
        return columns.names
    paths = Paths()
    wrappers = _wrappers(state.inlined_nodes)
    return [paths.of(copy.instance).removeprefix(wrappers) + own_name(copy) for copy in state.inlined_nodes]


def _wrappers(copies: list[InlinedNode]) -> str:
    """The call path that all inlined nodes share, as far as those calls are in no scope themselves."""
    runs = {copy.instance for copy in copies if copy.instance.call is not None}
    shared = []
    for calls in zip(*(run.callers() for run in runs), strict=False):
        if len(set(calls)) > 1 or "/" in calls[0].row.name:
            break
        shared.append(calls[0].row.name + "/")
    return "".join(shared)


def _reached_from(columns: Columns, is_input: Mask) -> Mask:
    """The inputs and what depends on their values. In a graph without inputs, all but the constants and variables."""
    if not is_input.any():
        return ~columns.is_op(families.VARIABLE | {"Const"})
    closure = Closure(columns, upstream=False, followed=~columns.edges.is_control)
    closure.add(np.flatnonzero(is_input).tolist())
    return closure.mask


def _model_scopes(names: list[str], just_one: bool) -> list[str]:
    """The scopes, each with its slash, that hold nearly the whole model and have scopes inside. Innermost first."""
    scopes: list[str] = []
    prefix = ""
    while names and not (just_one and scopes):
        counts = Counter(name.partition("/")[0] for name in names)
        [(scope, count)] = counts.most_common(1)
        inner = [name.removeprefix(scope + "/") for name in names if name.startswith(scope + "/")]
        if count < _DOMINANT_SHARE * len(names) or not any("/" in name for name in inner):
            break
        prefix += scope + "/"
        scopes.insert(0, prefix)
        names = inner
    return scopes


def _scope_below(name: str, models: list[str]) -> str:
    prefix = next((model for model in models if name.startswith(model)), "")
    scope, _, _ = name.removeprefix(prefix).partition("/")
    return prefix + scope


def _with_weights_moved(
    columns: Columns, order: Ints, codes: Ints, computes: Mask, is_variable: Mask
) -> tuple[Ints, Mask]:
    """Give each node that only serves a layer to that layer. Also tell which nodes serve any."""
    is_layer = np.zeros(codes.max(initial=0) + 1, bool)
    is_layer[codes[computes]] = True
    # A variable's scope says nothing: the kernel of Keras's layer "dense_1" may be named "dense/kernel".
    is_settled = computes | (is_layer[codes] & ~is_variable)
    rank = inverse(order, len(columns))
    edges = columns.edges.take(~columns.edges.is_control)
    starts, consumers = adjacency(len(columns), edges.src, edges.dst, rank[edges.dst])

    result = codes.copy()
    # For each node, the first computing node that its value reaches, as its rank.
    first_use: list[int] = np.where(computes, rank, ABSENT).tolist()
    for node in order[~computes[order]][::-1].tolist():
        consumer = _first_to_use(consumers[starts[node] : starts[node + 1]], first_use)
        if consumer is not None:
            first_use[node] = first_use[consumer]
            if not is_settled[node]:
                result[node] = result[consumer]
    return result, np.array(first_use) != ABSENT


def _first_to_use(consumers: Sequence[int], first_use: list[int]) -> int | None:
    using = [consumer for consumer in consumers if first_use[consumer] != ABSENT]
    return min(using, key=first_use.__getitem__, default=None)


def _in_running_order(
    layers: DictionaryColumn[str], columns: Columns, order: Ints, computes: Mask
) -> DictionaryColumn[str]:
    """List the layers by their first computing node. The stored order is the author's, if it is nearly topological."""
    forward_count = np.count_nonzero(columns.edges.src < columns.edges.dst)
    is_sorted = forward_count >= _SORTED_SHARE * len(columns.edges)
    nodes = np.arange(len(columns), dtype=np.int32) if is_sorted else order
    computing_first = np.concatenate((nodes[computes[nodes]], nodes[~computes[nodes]]))
    listed = DictionaryColumn.of(layers.codes[computing_first].tolist()).values
    new_codes = inverse(np.array(listed, np.int32), len(layers.values))
    return DictionaryColumn([layers.values[code] for code in listed], new_codes[layers.codes])
