"""Keeping every noted shape true after an edit: on nodes, in functions' headers, and in what both loaders advertise."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gstore import proto
from gstore.analysis.checks.shapes import misfit_fault, misfits_of, one_for_each_node
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import Misfit
from gstore.analysis.shapes.inference import Inference
from gstore.analysis.shapes.kinds import Facts, Kind
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, ShapeInfo
from gstore.core import inputs
from gstore.core.arrays import ints
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_to_proto
from gstore.core.values import DType, Shape
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.retyping import cast_retyped_inputs
from gstore.edit.shape_edits import added_misfits, added_or_altered, may_change_shapes
from gstore.edit.workspace import Workspace
from gstore.tf import annotations, calls, function_names, signatures, specs, wrappers
from gstore.tf.annotations import BRANCH_SHAPES, OUTPUT_SHAPES
from gstore.tf.calls import Callee
from gstore.tf.ops import families
from gstore.tf.state import State


def annotate(workspace: Workspace) -> None:
    """Bring all that is noted of shapes and types up to date, and warn of the shapes that no longer fit."""
    if not may_change_shapes(workspace.overlay.delta):
        return
    keep_types_true(workspace)
    misfits = keep_annotations_true(workspace)
    misfits += added_misfits(workspace.state, workspace.overlay.delta, workspace.dirty_nodes.trusted)
    faults = map(misfit_fault, one_for_each_node(misfits))
    workspace.warnings += [replace(fault, severity="warning") for fault in faults]


def keep_annotations_true(workspace: Workspace) -> list[Misfit]:
    """Rewrite the notes that the mutation has put in doubt so far. Returns the misfits that it has caused."""
    state = workspace.state
    edited = state.shape_edits()
    if not edited:
        return []
    workspace.dirty_nodes.keep(edited)
    inference = Inference(state, edited)
    main = inference.of_columns(MAIN, state.body(MAIN).columns())
    served = _called_wrappers(state) | _infer_inlined_wrappers(inference, main)
    _add_other_callers(inference, served)

    builder = DeltaBuilder(workspace, MAIN)
    objects = proto.SavedObjectGraph()
    objects.CopyFrom(state.meta_graph.object_graph)
    _annotate_nodes(builder, [main])
    _annotate_signatures(builder, state, main)
    for function, passes in inference.passes.items():
        if any(each.doubted for each in passes):
            _annotate_nodes(builder.within(function), passes)
            _annotate_header(builder, state, function, passes)
            if function in objects.concrete_functions:
                _annotate_specs(objects.concrete_functions[function], passes, function in served)
    if objects != state.meta_graph.object_graph:
        builder.write(state.meta_graph.with_object_graph(objects))
    with workspace.dirty_nodes.trusted_edit():
        builder.apply()
    return _new_misfits(misfits_of(main), workspace.head_state)


def _called_wrappers(state: State) -> set[str]:
    """The functions that signatures call. `tf.saved_model.load` serves them in the signatures' place."""
    rows = [row for key in state.signatures.served for row in function_names.signature_calls(state, key)]
    return {callee.name for row in rows if (callee := calls.callee(state, row.op, row.attrs))}


def _infer_inlined_wrappers(inference: Inference, main: Pass) -> set[str]:
    """Give the wrappers that the main graph no longer calls what their signatures are fed. Returns their names."""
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
        bound = len(inference.declared(function)) - len(given)
        arguments = [ShapeInfo((main.facts[node] or (UNKNOWN,))[0].dims) for node in given] + [UNKNOWN] * bound
        changed = [node in main.changed for node in given] + [False] * bound
        inference.of_function(Callee(function, {}), tuple(arguments), tuple(changed))
        found.add(function)
    return found


def _add_other_callers(inference: Inference, served: set[str]) -> None:
    """A function that a loader offers, or that no node calls, must go on taking the arguments that it declares."""
    state = inference.state
    for function in sorted(state.library.named_by_parts() - served):
        if function in state.library:
            inference.of_function(Callee(function, {}))
    for function in state.library:
        if not inference.passes[function]:
            inference.of_function(Callee(function, {}))


def _in_all(passes: Sequence[Pass], node: int) -> Facts:
    """What holds for a node in all the passes through its body."""
    by_port = zip(*(each.facts[node] or () for each in passes), strict=False)
    return tuple(reduce(shape_info.either, port) for port in by_port)


def _doubted(passes: Sequence[Pass]) -> set[int]:
    return set().union(*(each.doubted for each in passes))


def _annotate_nodes(builder: DeltaBuilder, passes: Sequence[Pass]) -> None:
    plan = passes[0].plan
    alike: dict[tuple[Kind, tuple[Dims, ...]], list[int]] = defaultdict(list)
    for node in sorted(_doubted(passes)):
        kind = plan.kinds[node]
        if OUTPUT_SHAPES in kind.attrs or kind.annotation:
            alike[kind, tuple(fact.dims for fact in _in_all(passes, node))].append(node)
    for (kind, shapes), nodes in alike.items():
        value = proto.AttrValue(list={"shape": map(_to_proto, shapes)})
        keys = [OUTPUT_SHAPES, BRANCH_SHAPES] if kind.op in families.FUNCTIONAL else [OUTPUT_SHAPES]
        noted = {key: value for key in keys if key in kind.attrs and kind.attrs[key].list.shape}
        builder.set_attrs(plan.columns.rows(ints(nodes)), noted)


def _to_proto(dims: Dims) -> proto.TensorShapeProto:
    return shape_to_proto(Shape(dims))


def _note_shape(places: Sequence[proto.TensorShapeProto], dims: Dims) -> None:
    """A note that is already true keeps its bytes."""
    for place in places:
        if shape_info.from_proto(place) != dims:
            place.CopyFrom(_to_proto(dims))


def _doubted_arguments(passes: Sequence[Pass]) -> dict[int, ShapeInfo]:
    """By index."""
    doubted = _doubted(passes)
    return {index: _in_all(passes, node)[0] for index, node in enumerate(passes[0].plan.arguments) if node in doubted}


def _doubted_results(passes: Sequence[Pass]) -> dict[int, ShapeInfo]:
    doubted = _doubted(passes)
    results = [each.answer().results or () for each in passes]
    return {
        index: reduce(shape_info.either, [each[index] for each in results])
        for index, node in enumerate(passes[0].plan.results)
        if node in doubted
    }


def _annotate_header(builder: DeltaBuilder, state: State, function: str, passes: Sequence[Pass]) -> None:
    header = state.library.header(function)
    for index, fact in _doubted_arguments(passes).items():
        argument = header.signature.input_arg[index]
        _note_shape(annotations.element_shapes(argument), fact.element)
        if argument.type != DType.RESOURCE:
            _note_shape(annotations.argument_shapes(header, index), fact.dims)
    for index, fact in _doubted_results(passes).items():
        _note_shape(annotations.element_shapes(header.signature.output_arg[index]), fact.element)
    if header != state.library.header(function):
        builder.write(state.library.with_header(header))


def _annotate_specs(saved: proto.SavedConcreteFunction, passes: Sequence[Pass], is_wrapper: bool) -> None:
    sides = [(saved.output_signature, _doubted_results(passes))]
    if is_wrapper:
        sides.append((saved.canonicalized_input_signature, _doubted_arguments(passes)))
    for structure, doubted in sides:
        for index, spec in enumerate(specs.tensor_specs(structure) or ()):
            if index in doubted:
                _note_shape([spec.shape], doubted[index].dims)


def _annotate_signatures(builder: DeltaBuilder, state: State, main: Pass) -> None:
    columns = main.plan.columns
    doubted = np.fromiter(main.doubted, np.int64)
    positions = {row.name: node for row, node in zip(columns.rows(doubted), doubted.tolist(), strict=True)}
    for key in state.signatures.served:
        signature = state.signatures[key]
        for info in signatures.named_infos(signature):
            read = inputs.parse(info.name)
            if read.src in positions:
                outputs = dict(enumerate(main.facts[positions[read.src]] or ()))
                _note_shape([info.tensor_shape], outputs.get(read.output_index, UNKNOWN).dims)
        if signature != state.signatures[key]:
            builder.write(state.signatures.with_signature(key, signature))


def _new_misfits(misfits: list[Misfit], head: State) -> list[Misfit]:
    known = {(each.body, each.node) for each in misfits_of(shapes_of(head).of_main())} if misfits else set()
    return [misfit for misfit in misfits if (misfit.body, misfit.node) not in known]


def keep_types_true(workspace: Workspace) -> None:
    """Give each input and output of a signature the type of its tensor, if the mutation has changed that."""
    cast_retyped_inputs(workspace)
    state = workspace.state
    changes = workspace.overlay.delta.bodies[MAIN]
    reworked = {row.name: row for row in added_or_altered(changes)}
    if not reworked:
        return
    builder = DeltaBuilder(workspace, MAIN)
    for key in state.signatures.served:
        signature = state.signatures[key]
        for info in signatures.named_infos(signature):
            read = inputs.parse(info.name)
            dtype = state.ports(MAIN).dtype(reworked[read.src], read) if read.src in reworked else None
            if dtype is not None and info.dtype and dtype.base != DType(info.dtype).base:
                info.dtype = dtype.base
        if signature != state.signatures[key]:
            builder.write(state.signatures.with_signature(key, signature))
    if builder:
        builder.apply()
