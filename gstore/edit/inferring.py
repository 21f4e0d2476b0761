"""Inferring the shapes in every body of an open mutation, for each way in which a loader can run it."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.inference import Edited, Inference
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo
from gstore.core import inputs
from gstore.core.rows import MAIN
from gstore.tf import calls, function_names, wrappers
from gstore.tf.calls import Callee
from gstore.tf.library import GRADIENT_ATTR
from gstore.tf.ops import families
from gstore.tf.state import State
from gstore.tf.variables.slots import variables_of_objects


class Inferred(NamedTuple):
    """The pass through the main graph, and those through each function.

    `fed_by_loader` names the functions whose arguments follow the model: signatures' wrappers and custom gradients.
    """

    main: Pass
    functions: dict[str, list[Pass]]
    fed_by_loader: set[str]


def infer_all(state: State, edited: Edited) -> Inferred:
    """Infer the main graph and every function. `edited` has the nodes whose annotations may be stale."""
    inference = Inference(state, edited)
    main = inference.of_columns(MAIN, state.body(MAIN).columns())
    resized = _resized_objects(state, main)
    wrapper_names = _called_wrappers(state) | _infer_inlined_wrappers(inference, main, resized)
    gradients = state.library.custom_gradients() if resized else {}
    _infer_offered(inference, state.library.named_by_parts() - wrapper_names - set(gradients.values()), resized)
    followed = _infer_custom_gradients(inference, gradients, resized)
    _infer_offered(inference, set(gradients.values()) - followed, resized)
    for function in state.library:
        if not inference.passes[function]:  # no node calls it
            inference.of_function(Callee(function, {}))
    return Inferred(main, inference.passes, wrapper_names | followed)


def _resized_objects(state: State, main: Pass) -> dict[int, ShapeInfo]:
    """Return what each variable whose handle is dirty now holds, by its object's id."""
    columns = main.plan.columns
    dirty = {columns.names[node] for node in main.dirty if columns.ops[node] in families.VARIABLE}
    if not dirty or not state.meta_graph.has_object_graph:
        return {}
    objects = state.meta_graph.object_graph.nodes
    found = {}
    for number, variable in variables_of_objects(state).items():
        if not dirty.isdisjoint(variable.nodes):
            found[number] = ShapeInfo((), element=shape_info.from_proto(objects[number].variable.shape))
    return found


def _infer_function(
    inference: Inference, function: str, fed: list[ShapeInfo], changed: list[bool], resized: dict[int, ShapeInfo]
) -> None:
    """Infer a function whose first arguments are `fed`. The others are as declared, unless they are resized."""
    offered = inference.state.meta_graph.object_graph.concrete_functions
    bound = list(offered[function].bound_inputs) if function in offered else []
    count = len(inference.declared(function))
    arguments = fed + [UNKNOWN] * (count - len(fed))
    changed = changed + [False] * (count - len(fed))
    for index, number in zip(reversed(range(count)), reversed(bound), strict=False):
        if number in resized:
            arguments[index], changed[index] = resized[number], True
    inference.of_function(Callee(function, {}), tuple(arguments), tuple(changed))


def _called_wrappers(state: State) -> set[str]:
    """Return the functions that signatures call. `tf.saved_model.load` serves them in the signatures' place."""
    rows = [row for key in state.signatures.served for row in function_names.signature_calls(state, key)]
    callees = [calls.callee(state, row.op, row.attrs) for row in rows]
    return {callee.name for callee in callees if callee}


def _infer_inlined_wrappers(inference: Inference, main: Pass, resized: dict[int, ShapeInfo]) -> set[str]:
    """Infer shapes in the wrapper functions that the main graph no longer calls, and return their names.

    Each wrapper's arguments get the shapes of the nodes that its signature feeds.
    """
    state = inference.state
    found = set()
    for key, saved in wrappers.signature_objects(state.meta_graph.object_graph).items():
        function = saved.concrete_function_name
        fed = wrappers.fed_nodes(state, key)
        positions = main.plan.columns.positions(fed.values())
        nodes = [positions.get(fed.get(name, "")) for name in saved.argument_keywords]
        if function not in state.library or inference.passes[function] or None in nodes:
            continue
        given = [node for node in nodes if node is not None]
        fed_infos = [ShapeInfo((main.outputs[node] or (UNKNOWN,))[0].dims) for node in given]
        _infer_function(inference, function, fed_infos, [node in main.changed for node in given], resized)
        found.add(function)
    return found


def _infer_offered(inference: Inference, functions: set[str], resized: dict[int, ShapeInfo]) -> None:
    """Infer shapes, from their declared arguments, in functions that a loader offers.

    Such a function must go on accepting all that it declares.
    """
    for function in sorted(functions):
        if function in inference.state.library:
            _infer_function(inference, function, [], [], resized)


def _infer_custom_gradients(inference: Inference, gradients: dict[str, str], resized: dict[int, ShapeInfo]) -> set[str]:
    """Infer shapes in the custom gradients of the bodies that are inferred so far, and return those functions' names.

    Such a function takes a gradient for each output of its IdentityN, and then the tensors that it has captured.
    """
    if not gradients:
        return set()
    state = inference.state
    bound = resized | _captured_tensors(inference)
    found = set()
    for passes in [list(each) for each in inference.passes.values() if each]:
        plan = passes[0].plan
        for node in np.flatnonzero(plan.columns.is_op({"IdentityN"})).tolist():
            name = plan.kinds[node].attrs.get(GRADIENT_ATTR)
            function = gradients.get(name.s.decode(errors="replace"), "") if name else ""
            if function in state.library:
                fed = [ShapeInfo(info.dims) for info in common_outputs(passes, node)]
                is_changed = any(node in each.dirty for each in passes)
                _infer_function(inference, function, fed, [is_changed] * len(fed), bound)
                found.add(function)
    return found


def _captured_tensors(inference: Inference) -> dict[int, ShapeInfo]:
    """Return the shape of each dirty tensor that a custom gradient has captured from a function, by its object's id."""
    found = {}
    for number, saved in enumerate(inference.state.meta_graph.object_graph.nodes):
        passes = inference.passes.get(saved.captured_tensor.concrete_function)
        if not passes:
            continue
        read = inputs.parse(saved.captured_tensor.name)
        node = passes[0].plan.columns.positions([read.src]).get(read.src)
        if node is not None and any(node in each.dirty for each in passes):
            info = dict(enumerate(common_outputs(passes, node))).get(read.output_index, UNKNOWN)
            found[number] = ShapeInfo(info.dims, element=info.element)
    return found


def common_outputs(passes: Sequence[Pass], node: int) -> ShapeInfos:
    """Return what is known of a node's outputs in all the passes through its body."""
    by_port = zip(*(each.outputs[node] or () for each in passes), strict=False)
    return tuple(reduce(shape_info.either, port) for port in by_port)
