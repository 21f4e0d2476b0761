"""The verb, which works on the expanded graph in memory and then writes it down."""

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.flatten import upstream_columns
from gstore.analysis.flat.inlined import InlinedNode
from gstore.analysis.flat.pass_through import Plumbing, reached
from gstore.analysis.flat.wiring import Wiring
from gstore.core import limits
from gstore.core.errors import Advice, listed
from gstore.core.values import DType, Shape
from gstore.edit.context import EditContext
from gstore.edit.transforms.freezing import contents, init_op, keys
from gstore.edit.transforms.freezing.bodies import FrozenBodies
from gstore.edit.transforms.freezing.ends import find_ends
from gstore.edit.transforms.freezing.handles import Uses, Weight, constant_attrs
from gstore.edit.transforms.freezing.remains import Frozen, write_frozen
from gstore.edit.transforms.inline import expanded
from gstore.edit.transforms.report import Report
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE
from gstore.tf.effects import Effects
from gstore.tf.ops import families


@verb(signature=SIGNATURE)
def freeze(context: EditContext, signature: str | None) -> Report:
    if context.is_function:
        raise context.refusal("a function cannot be frozen by itself; freeze the model")
    key = context.state.signatures.choose(signature)
    if key is None and context.state.meta_graph.has_object_graph:
        raise context.refusal("this model has no signature, so there is nothing that a frozen graph could serve")
    with context.trusted_edit():
        return write_frozen(context, _frozen(context, key))


def _frozen(context: EditContext, key: str | None) -> Frozen:
    columns = context.body.columns()
    ends = find_ends(context.state, columns, key)
    if not ends.serving:
        raise context.refusal("the graph computes nothing that could be frozen")
    wiring = expanded(context, upstream_columns(columns, [*ends.serving, *ends.initializing]))
    signature = None if key is None else context.state.signatures[key]
    keyed = keys.add_keyed_nodes(wiring, signature or proto.SignatureDef())
    last = list(keyed.fetched.values()) if signature else [wiring.root.nodes[name] for name in ends.serving]
    serving = reached([*last, *keyed.fed.values()], InlinedNode.sources)
    initializing = reached([wiring.root.nodes[name] for name in ends.initializing], InlinedNode.sources)
    wiring.copies = [copy for copy in wiring.copies if copy in serving or copy in initializing]

    _mark_leftovers_of_calls(wiring)
    init_op.skip_path_variables(wiring, serving)
    bodies = FrozenBodies(context.state, wiring.blobs)
    reasons = _reasons_to_stay(context, wiring, bodies)
    constants = [handle for handle, reason in reasons.items() if reason is None]
    _turn_into_constants(context, wiring, bodies, constants)
    for copy in last:
        if copy.is_pass_through:
            wiring.keep_as_node(copy)

    copies = wiring.all_copies()
    plumbing = Plumbing(copies, Effects(context.state))
    real = [copy for copy in copies if not copy.is_pass_through]
    for copy in real:
        plumbing.bypass(copy)
    needed = _needed_to_serve(last, [*keyed.fed.values()], [copy for copy in plumbing.effects if copy in serving])
    for_serving = set(needed)
    old = init_op.still_needed([copy for copy in plumbing.effects if copy not in serving], needed)
    nodes = [copy for copy in real if copy in needed]

    staying = {handle: reason for handle, reason in reasons.items() if reason and handle in needed}
    restoring = _restoring(context, wiring, nodes, staying)
    initializer = None
    if restoring or old:
        initializer = init_op.init_op(wiring, restoring, old, [copy for copy in nodes if copy not in for_serving])
        nodes += [*restoring, initializer]
    if key is None and staying:
        _warn_of_training(context, [handle.row.name for handle in staying])
    return Frozen(
        nodes,
        names=naming.short_names(nodes, given=keyed.names),
        functions=list(bodies.definitions()),
        key=key,
        signature=signature and keys.renamed(signature, keyed),
        init_op=initializer,
        constants=[handle for handle in constants if handle in needed],
        staying=staying,
    )


def _mark_leftovers_of_calls(wiring: Wiring) -> None:
    """Such as `inline` leaves. Among version 1 branches and loops, these nodes can mean more."""
    if any(copy.op in families.CONTROL_FLOW for copy in wiring.copies):
        return
    for copy in wiring.copies:
        copy.is_pass_through |= copy.op in ("NoOp", "IdentityN")
    for (source, _), uses in wiring.uses().items():
        source.is_pass_through |= source.op == "Identity" and all(use.consumer.op == "IdentityN" for use in uses)


def _reasons_to_stay(context: EditContext, wiring: Wiring, bodies: FrozenBodies) -> dict[InlinedNode, str | None]:
    """For each variable's handle, why it cannot become a constant, or None."""
    handles = [copy for copy in wiring.copies if copy.op in families.VARIABLE]
    shared_names = {handle: wiring.attr(handle, "shared_name").s for handle in handles}
    uses = Uses(wiring)
    reasons = {handle: bodies.why_it_must_stay(uses, handle, handle.op != "VarHandleOp") for handle in handles}
    written = {shared_names[handle] for handle in handles if reasons[handle]}
    for handle, name in shared_names.items():
        if reasons[handle] is None and name and name in written:
            reasons[handle] = "another handle to it stays"
        elif reasons[handle] is None and not contents.is_saved(context, handle):
            reasons[handle] = "no checkpoint holds it"
    return reasons


def _turn_into_constants(
    context: EditContext, wiring: Wiring, bodies: FrozenBodies, handles: list[InlinedNode]
) -> None:
    _check_size(context, handles)
    weights = {}
    for handle in handles:
        value = contents.value_of(context, wiring, handle)
        dtype = DType(wiring.attr(handle, "dtype").type).base
        weights[handle] = Weight(dtype, Shape(value.shape), is_reference=handle.op != "VarHandleOp")
        wiring.turn_into(handle, "Const", constant_attrs(value, dtype))
    bodies.give_values(wiring, weights)


def _check_size(context: EditContext, handles: list[InlinedNode]) -> None:
    variables = [context.state.variables.of_handle(handle.row.name) for handle in handles]
    checkpoint = context.state.checkpoint
    size = sum(checkpoint[key].size for key in {each.key for each in variables if each} if key and key in checkpoint)
    if size > limits.MESSAGE_BYTES:
        problem = f"the weights take {size:,} bytes, and a frozen graph holds at most {limits.MESSAGE_BYTES:,}"
        raise limits.exceeded(problem)


def _needed_to_serve(last: list[InlinedNode], fed: list[InlinedNode], effects: list[InlinedNode]) -> set[InlinedNode]:
    """An effect that only plumbing led to is made something that the outputs wait for."""
    needed = reached([*last, *fed], InlinedNode.sources)
    unreached = [copy for copy in effects if copy not in needed]
    behind_them = reached(unreached, InlinedNode.sources)
    for copy in last:
        if copy not in behind_them:
            copy.controls += unreached
    return needed | behind_them


def _restoring(
    context: EditContext, wiring: Wiring, nodes: list[InlinedNode], staying: dict[InlinedNode, str]
) -> list[InlinedNode]:
    """The nodes that do the saver's work for the state that stays."""
    restoring = []
    for handle in staying:
        if contents.is_saved(context, handle):
            restoring += contents.setting_variable(wiring, handle, contents.value_of(context, wiring, handle))
    others = [
        copy for copy in nodes if copy.instance.call is None and copy not in staying and _holds_state(context, copy)
    ]
    return restoring + contents.filling_tables(context, wiring, others)


def _holds_state(context: EditContext, copy: InlinedNode) -> bool:
    return copy.op in families.TABLE or (not copy.inputs and context.state.ops.may_have_effect(copy.op))


def _warn_of_training(context: EditContext, names: list[str]) -> None:
    advice = Advice(
        "to freeze what serving needs, first use extract() or add_signature()",
        "to freeze what serving needs, first use `gstore extract` or `gstore signature GRAPH add`",
    )
    problem = f"the graph has no signature, so all of it was kept, and {listed(names, 3)} stay variables"
    context.warn("not_frozen", problem, *names, advice=advice)
