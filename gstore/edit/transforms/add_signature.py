"""Naming tensors of the main graph as a signature, which makes the graph a SavedModel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gstore import proto
from gstore.analysis.checks import promotion, servable
from gstore.analysis.checks.interface import complete_signature
from gstore.analysis.checks.serving import needed_by, unfed_placeholders
from gstore.core.errors import Advice, MutationError, listed
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.endpoints import check_can_be_served, check_outside_loops
from gstore.edit.transforms.fed_outputs import separating_fed_outputs
from gstore.edit.transforms.signatures.from_flat_view import add_signature_from_flat_view
from gstore.edit.transforms.signatures.opened import OpenSignature, check_signature_key
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE, Parameter, text, texts
from gstore.tf import saved_model, signatures
from gstore.tf.node_refs import NodeBase

_FILL_FROM_CONSTANTS = Advice("first give each table an initializer that reads only constants")


def _tensors(what: str) -> Parameter:
    """Return the parameter for a new signature's inputs or outputs."""

    def take(call: Call, given: Any) -> Any:
        """Convert a user's mapping. A node of a flat view is not the graph's own, so only its name counts."""
        if isinstance(given, Mapping) and call.context.state.meta_graph.has_object_graph:
            given = {key: each.name if isinstance(each, NodeBase) else each for key, each in given.items()}
        return plain.take and plain.take(call, given)

    plain = texts(what)
    return replace(
        plain, take=take, translate=lambda names, given: {key: names.endpoint(each) for key, each in given.items()}
    )


@verb(key=text("key"), inputs=_tensors("inputs"), outputs=_tensors("outputs"), signature=SIGNATURE)
def add_signature(
    context: EditContext, key: str, inputs: dict[str, str], outputs: dict[str, str], signature: str | None
) -> None:
    """Add a signature whose inputs and outputs are tensors of the main graph, and make the graph a SavedModel.

    In a TensorFlow 2 model they are tensors of the flat view of `signature`.
    """
    _check_graph_and_key(context, key)
    if not outputs:
        raise context.refusal("a signature needs an output")
    if context.state.meta_graph.has_object_graph:
        add_signature_from_flat_view(context, key, inputs, outputs, signature)
        return
    context.refresh_annotations()
    opened = OpenSignature(context, key, proto.SignatureDef(method_name=signatures.PREDICT), wrapper=None)
    for name, tensor in inputs.items():
        opened.check_new_input(name)
        opened.definition.inputs[name].name = _servable_tensor(context, tensor)
    for name, tensor in outputs.items():
        opened.add_output(name, proto.TensorInfo(name=_servable_tensor(context, tensor)))
    _check_feeds(context, opened.definition)
    complete_signature(context.state, opened.definition)
    with separating_fed_outputs(context):
        opened.write()
    if not context.state.meta_graph.is_saved_model:
        _make_saved_model(context, opened.definition)


def run_at_load(context: EditContext, nodes: list[str]) -> None:
    """Give the model a new init op, which runs these nodes."""
    name = promotion.unused_init_name(context.state)
    builder = context.new_delta()
    builder.add([NewNode(name, "NoOp", [Input(each, CONTROL) for each in dict.fromkeys(nodes)])])
    builder.write(saved_model.with_init_op(name))
    builder.apply()


def _check_graph_and_key(context: EditContext, key: str) -> None:
    """Refuse a function, and a key that is reserved or taken."""
    if context.name != MAIN:
        raise context.refusal("a signature names tensors of the main graph, and not of a function")
    check_signature_key(context, key)
    if key in context.state.signatures:
        raise context.refusal(f"there is already a signature {key!r}", advice=Advice("remove or rename that one first"))


def _servable_tensor(context: EditContext, tensor: str) -> str:
    """Return the tensor's name as `node:port`. Refuse a tensor that no client could feed or fetch."""
    output = context.output(tensor)
    check_can_be_served(context, tensor, output.dtype)
    columns = context.body.columns()
    check_outside_loops(context, columns, columns.positions([output.row.name]))
    return f"{output.row.name}:{output.port}"


def _check_feeds(context: EditContext, definition: proto.SignatureDef) -> None:
    """Refuse a signature that feeds a tensor twice, or leaves a needed placeholder unfed.

    Either makes `tf.saved_model.load` give up on the whole model.
    """
    keys: dict[str, str] = {}
    for key, info in sorted(definition.inputs.items()):
        if info.name in keys:
            raise context.refusal(f"the inputs {keys[info.name]!r} and {key!r} are both {info.name!r}")
        keys[info.name] = key
    unfed = [row.name for row in unfed_placeholders(context.state, definition)]
    if unfed:
        problem = f"the outputs need the placeholders {listed(unfed)}, which are not among the inputs"
        raise context.refusal(problem, *unfed)


def _make_saved_model(context: EditContext, definition: proto.SignatureDef) -> None:
    """Make the graph a SavedModel whose init op fills its tables, and note what would keep it from being served.

    Faults that the nodes had before only warn.
    """
    state = context.state
    problem = servable.lost_variables_fault(state)
    if problem:
        raise MutationError(problem)
    builder = context.new_delta()
    builder.write(promotion.as_saved_model(state))
    builder.apply()
    initializers = [] if saved_model.init_op(state) else servable.table_initializers(state)
    if initializers:
        run_at_load(context, initializers)
    unfilled = state.body(MAIN).columns().positions(servable.unfilled_tables(state, servable.initializers_of(state)))
    is_needed = needed_by(state, definition)
    for fault in servable.table_obstacles(state, [name for name, at in unfilled.items() if is_needed[at]]):
        context.refuse_if_checked(fault.kind, fault.message, *fault.nodes, advice=_FILL_FROM_CONSTANTS)
    for fault in servable.node_obstacles(state):
        context.within(fault.function).warn(fault.kind, fault.message, *fault.nodes, advice=fault.advice)
