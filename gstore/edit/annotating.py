"""Updating shape annotations after an edit.

Shapes are annotated on nodes, in function headers, in signatures and in the object graph.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from gstore import proto
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.kinds import Kind
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, ShapeInfo
from gstore.core import inputs
from gstore.core.arrays import ints
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_to_proto
from gstore.core.values import DType, Shape
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.inferring import common_outputs, infer_all
from gstore.edit.optional_inputs import update_signature_defaults
from gstore.edit.retyping import update_signature_types
from gstore.edit.shape_edits import may_change_shapes
from gstore.edit.workspace import Workspace
from gstore.tf import annotations, signatures, specs
from gstore.tf.annotations import BRANCH_SHAPES, OUTPUT_SHAPES
from gstore.tf.ops import families
from gstore.tf.state import State


def annotate(workspace: Workspace) -> None:
    """Update all shape annotations, and the types and defaults in signatures."""
    has_signatures = bool(workspace.state.signatures)
    if may_change_shapes(workspace.overlay.delta):
        if has_signatures:
            update_signature_types(workspace)
            update_signature_defaults(workspace)
        update_annotations(workspace)
    if has_signatures:
        _update_moved_outputs(workspace)


def update_annotations(workspace: Workspace) -> None:
    """Rewrite the shape annotations that the mutation may have made stale."""
    state = workspace.state
    if workspace.shapes_before and workspace.shapes_before.follow():
        workspace.shapes_before = None
    edited = state.shape_edits()
    if not edited:
        return
    workspace.dirty_nodes.keep_dirty(edited)
    main, functions, fed_by_loader = infer_all(state, edited)

    builder = DeltaBuilder(workspace, MAIN)
    objects = proto.SavedObjectGraph()
    objects.CopyFrom(state.meta_graph.object_graph)
    _annotate_nodes(builder, [main])
    _annotate_signatures(builder, state, main)
    for function, passes in functions.items():
        if any(each.dirty for each in passes):
            _annotate_nodes(builder.within(function), passes)
            _annotate_header(builder, state, function, passes)
            if function in objects.concrete_functions:
                _annotate_specs(objects.concrete_functions[function], passes, function in fed_by_loader)
    if objects != state.meta_graph.object_graph:
        builder.write(state.meta_graph.with_object_graph(objects))
    with workspace.dirty_nodes.trusted_edit():
        builder.apply()


def _dirty_positions(passes: Sequence[Pass]) -> set[int]:
    """Return the positions of the nodes whose annotations may be stale in any of the passes."""
    return set().union(*(each.dirty for each in passes))


def _annotate_nodes(builder: DeltaBuilder, passes: Sequence[Pass]) -> None:
    """Write the inferred shapes into the existing annotations of one body's dirty nodes."""
    plan = passes[0].plan
    alike: dict[tuple[Kind, tuple[Dims, ...]], list[int]] = defaultdict(list)
    for node in sorted(_dirty_positions(passes)):
        kind = plan.kinds[node]
        if OUTPUT_SHAPES in kind.attrs or kind.annotation:
            shapes = tuple(info.dims for info in common_outputs(passes, node))
            alike[kind, shapes].append(node)
    for (kind, shapes), nodes in alike.items():
        value = proto.AttrValue(list={"shape": map(_to_proto, shapes)})
        keys = [OUTPUT_SHAPES, BRANCH_SHAPES] if kind.op in families.FUNCTIONAL else [OUTPUT_SHAPES]
        updates = {key: value for key in keys if key in kind.attrs and kind.attrs[key].list.shape}
        builder.set_attrs(plan.columns.rows(ints(nodes)), updates)


def _to_proto(dims: Dims) -> proto.TensorShapeProto:
    """Return dimensions as a TensorShapeProto."""
    return shape_to_proto(Shape(dims))


def _write_shape(messages: Sequence[proto.TensorShapeProto], dims: Dims) -> None:
    """Set shape messages to `dims`. A message that is already right keeps its bytes."""
    for message in messages:
        if shape_info.from_proto(message) != dims:
            message.CopyFrom(_to_proto(dims))


def _dirty_arguments(passes: Sequence[Pass]) -> dict[int, ShapeInfo]:
    """Return the inferred shape of each dirty argument of a function, by index."""
    dirty = _dirty_positions(passes)
    arguments = passes[0].plan.arguments
    return {index: common_outputs(passes, node)[0] for index, node in enumerate(arguments) if node in dirty}


def _dirty_results(passes: Sequence[Pass]) -> dict[int, ShapeInfo]:
    """Return the inferred shape of each dirty result of a function, by index."""
    dirty = _dirty_positions(passes)
    results = [each.answer().results or () for each in passes]
    return {
        index: reduce(shape_info.either, [each[index] for each in results])
        for index, node in enumerate(passes[0].plan.results)
        if node in dirty
    }


def _annotate_header(builder: DeltaBuilder, state: State, function: str, passes: Sequence[Pass]) -> None:
    """Update the shapes that a function's header declares for its dirty arguments and results."""
    header = state.library.header(function)
    for index, info in _dirty_arguments(passes).items():
        argument = header.signature.input_arg[index]
        _write_shape(annotations.element_shapes(argument), info.element)
        if argument.type != DType.RESOURCE:
            _write_shape(annotations.argument_shapes(header, index), info.dims)
    for index, info in _dirty_results(passes).items():
        _write_shape(annotations.element_shapes(header.signature.output_arg[index]), info.element)
    if header != state.library.header(function):
        builder.write(state.library.with_header(header))


def _annotate_specs(saved: proto.SavedConcreteFunction, passes: Sequence[Pass], is_fed_by_loader: bool) -> None:
    """Update a function's tensor specs in the object graph: its results, and its arguments if a loader feeds them."""
    sides = [(saved.output_signature, _dirty_results(passes))]
    if is_fed_by_loader:
        sides.append((saved.canonicalized_input_signature, _dirty_arguments(passes)))
    for structure, dirty in sides:
        for index, spec in enumerate(specs.tensor_specs(structure) or ()):
            if index in dirty:
                _write_shape([spec.shape], dirty[index].dims)


def _annotate_signatures(builder: DeltaBuilder, state: State, main: Pass) -> None:
    """Update the shape of each signature input and output whose node is dirty."""
    columns = main.plan.columns
    dirty = np.fromiter(main.dirty, np.int64)
    positions = {row.name: node for row, node in zip(columns.rows(dirty), dirty.tolist(), strict=True)}
    for key in state.signatures.served:
        signature = state.signatures[key]
        for tensor_info in signatures.named_infos(signature):
            read = inputs.parse(tensor_info.name)
            if read.src in positions:
                outputs = dict(enumerate(main.outputs[positions[read.src]] or ()))
                _write_shape([tensor_info.tensor_shape], outputs.get(read.output_index, UNKNOWN).dims)
        if signature != state.signatures[key]:
            builder.write(state.signatures.with_signature(key, signature))


def _update_moved_outputs(workspace: Workspace) -> None:
    """Correct the shape of each signature output that now names another tensor, if that tensor contradicts it."""
    state, before = workspace.state, workspace.head_state.signatures
    for key in signatures.changed_keys(workspace.overlay.delta):
        if key not in state.signatures.served:
            continue
        old_names = {info.name for info in signatures.named_infos(before[key])} if key in before else set()
        signature = state.signatures[key]
        for tensor_info in signatures.named_infos(signature):
            if tensor_info.name not in old_names and tensor_info.HasField("tensor_shape"):
                dims = _inferred_dims(state, tensor_info.name)
                if not shape_info.compatible(dims, shape_info.from_proto(tensor_info.tensor_shape)):
                    _write_shape([tensor_info.tensor_shape], dims)
        if signature != state.signatures[key]:
            builder = DeltaBuilder(workspace, MAIN)
            builder.write(state.signatures.with_signature(key, signature))
            builder.apply()


def _inferred_dims(state: State, tensor: str) -> Dims:
    """Return what is known of the shape of a tensor in the main graph."""
    read = inputs.parse(tensor)
    row = state.body(MAIN).node(read.src)
    return shapes_of(state).dims(MAIN, row, read.output_index) if row else None
