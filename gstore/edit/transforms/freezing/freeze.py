"""The `freeze` verb, which works on the expanded graph in memory and then stores the result."""

from dataclasses import dataclass, replace

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.flatten import upstream_columns
from gstore.analysis.flat.inlined import InlinedNode
from gstore.analysis.flat.pass_through import PassThroughs, reached
from gstore.analysis.flat.wiring import Wiring
from gstore.core import limits
from gstore.core.errors import Advice, listed
from gstore.core.values import DType, Shape
from gstore.edit.constants import constant_attrs
from gstore.edit.context import EditContext
from gstore.edit.transforms.freezing import contents, init_op, keys, signatures
from gstore.edit.transforms.freezing.bodies import FrozenBodies
from gstore.edit.transforms.freezing.bounds import find_bounds
from gstore.edit.transforms.freezing.handles import Uses, Weight
from gstore.edit.transforms.freezing.writing import Frozen, write_frozen
from gstore.edit.transforms.inline import expanded
from gstore.edit.transforms.report import Report
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import FLAG, SIGNATURE
from gstore.tf.effects import Effects
from gstore.tf.library import GRADIENT_ATTR
from gstore.tf.ops import families


@dataclass
class _KeepAliases:
    """Whether to keep the signatures that the frozen one can serve. The verb clears it if there are none.

    So the log has it only where it mattered, and a freeze that kept one signature always replays as that.
    """

    is_set: bool


_KEEP_ALIASES = replace(
    FLAG, take=lambda call, given: _KeepAliases(bool(given)), log=lambda keep: FLAG.log(keep.is_set)
)


@verb(signature=SIGNATURE, keep_aliases=_KEEP_ALIASES)
def freeze(context: EditContext, signature: str | None, keep_aliases: _KeepAliases) -> Report:
    """Replace the model by the inlined graph of one signature, with its variables turned into constants."""
    if context.is_function:
        raise context.refusal("a function cannot be frozen by itself; freeze the model")
    key = context.state.signatures.choose(signature)
    if key is None and context.state.meta_graph.has_object_graph:
        raise context.refusal("this model has no signature, so there is nothing that a frozen graph could serve")
    with context.trusted_edit():
        aliases = signatures.aliases_to_keep(context, key) if key is not None and signature is None else {}
        if aliases and not keep_aliases.is_set:
            context.warn("signature_dropped", f"only {key!r} was kept, and not {listed(aliases)}")
            aliases = {}
        keep_aliases.is_set = bool(aliases)
        return write_frozen(context, _frozen(context, key, aliases))


def _frozen(context: EditContext, key: str | None, aliases: dict[str, proto.SignatureDef]) -> Frozen:
    """Build the frozen graph of the signature `key` in memory, or that of the whole graph if `key` is None.

    `aliases` are further signatures to keep, which name only tensors of that one.
    """
    columns = context.body.columns()
    bounds = find_bounds(context.state, columns, key)
    if not bounds.serving:
        raise context.refusal("the graph computes nothing that could be frozen")
    wiring = expanded(context, upstream_columns(columns, [*bounds.serving, *bounds.initializing]))
    signature = None if key is None else context.state.signatures[key]
    keyed = keys.add_keyed_nodes(wiring, signature or proto.SignatureDef())
    last = list(keyed.fetched.values()) if signature else [wiring.root.nodes[name] for name in bounds.serving]
    serving = reached([*last, *keyed.fed.values()], InlinedNode.sources)
    initializing = reached([wiring.root.nodes[name] for name in bounds.initializing], InlinedNode.sources)
    wiring.nodes = [node for node in wiring.nodes if node in serving or node in initializing]

    # Turn each variable that is only read into a constant.
    wiring.mark_leftovers_of_calls()
    init_op.skip_path_variables(wiring, serving)
    bodies = FrozenBodies(context.state, wiring.blobs)
    reasons = _reasons_to_stay(context, wiring, bodies)
    constants = [handle for handle, reason in reasons.items() if reason is None]
    _turn_into_constants(context, wiring, bodies, constants)
    for node in last:
        if node.is_pass_through:
            wiring.keep_as_node(node)

    _warn_of_custom_gradients(context, wiring, serving)

    # Bypass the pass-through nodes, and keep what serving and the init op need.
    all_nodes = wiring.all_nodes()
    pass_through = PassThroughs(all_nodes, Effects(context.state))
    real = [node for node in all_nodes if not node.is_pass_through]
    for node in real:
        pass_through.bypass(node)
    serving_effects = [node for node in pass_through.effects if node in serving]
    init_effects = [node for node in pass_through.effects if node not in serving]
    needed = _needed_to_serve(last, list(keyed.fed.values()), serving_effects)
    for_serving = set(needed)
    old = init_op.still_needed(init_effects, needed)
    nodes = [node for node in real if node in needed]

    # Have a new init op restore the state that stays.
    staying = {handle: reason for handle, reason in reasons.items() if reason and handle in needed}
    restoring = _restoring_nodes(context, wiring, nodes, staying)
    initializer = None
    if restoring:
        nodes += init_op.copies_for_init(context, nodes, old, for_serving)
    if restoring or old:
        only_for_init = [node for node in nodes if node not in for_serving]
        initializer = init_op.new_init_op(wiring, restoring, old, only_for_init)
        nodes += [*restoring, initializer]
    if key is None and staying:
        _warn_of_unfrozen(context, [handle.row.name for handle in staying])
    return Frozen(
        nodes,
        names=naming.short_names(nodes, given=keyed.names),
        functions=list(bodies.definitions()),
        key=key,
        signature=signature and keys.renamed(signature, keyed),
        aliases={name: keys.renamed_alias(alias, keyed) for name, alias in aliases.items()},
        init_op=initializer,
        constants=[handle for handle in constants if handle in needed],
        staying=staying,
    )


def _reasons_to_stay(context: EditContext, wiring: Wiring, bodies: FrozenBodies) -> dict[InlinedNode, str | None]:
    """Return for each variable's handle why it cannot become a constant, or None if it can."""
    handles = [node for node in wiring.nodes if node.op in families.VARIABLE]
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
    """Turn each handle into a Const that holds its saved value, and make its uses take the value."""
    _check_size(context, handles)
    weights = {}
    for handle in handles:
        value = contents.value_of(context, wiring, handle)
        dtype = DType(wiring.attr(handle, "dtype").type).base
        weights[handle] = Weight(dtype, Shape(value.shape), is_reference=handle.op != "VarHandleOp")
        wiring.turn_into(handle, "Const", constant_attrs(value, dtype))
    bodies.give_values(wiring, weights)


def _check_size(context: EditContext, handles: list[InlinedNode]) -> None:
    """Refuse weights that together would not fit in one protobuf message."""
    variables = [context.state.variables.of_handle(handle.row.name) for handle in handles]
    checkpoint = context.state.checkpoint
    size = sum(checkpoint[key].size for key in {each.key for each in variables if each} if key and key in checkpoint)
    if size > limits.MESSAGE_BYTES:
        problem = f"the weights take {size:,} bytes, and a frozen graph holds at most {limits.MESSAGE_BYTES:,}"
        raise limits.exceeded(problem)


def _needed_to_serve(last: list[InlinedNode], fed: list[InlinedNode], effects: list[InlinedNode]) -> set[InlinedNode]:
    """Return the nodes that serving needs, and make the outputs wait for effects that they no longer depend on.

    Such an effect was reached only through pass-through nodes.
    """
    needed = reached([*last, *fed], InlinedNode.sources)
    unreached = [node for node in effects if node not in needed]
    behind_them = reached(unreached, InlinedNode.sources)
    for node in last:
        if node not in behind_them:
            node.controls += unreached
    return needed | behind_them


def _restoring_nodes(
    context: EditContext, wiring: Wiring, nodes: list[InlinedNode], staying: dict[InlinedNode, str]
) -> list[InlinedNode]:
    """Return new nodes that do the saver's work for the variables and tables that stay."""
    restoring = []
    for handle in staying:
        if contents.is_saved(context, handle):
            restoring += contents.nodes_to_set_variable(wiring, handle, contents.value_of(context, wiring, handle))
    others = [
        node for node in nodes if node.instance.call is None and node not in staying and _holds_state(context, node)
    ]
    return restoring + contents.nodes_to_fill_tables(context, wiring, others)


def _holds_state(context: EditContext, node: InlinedNode) -> bool:
    """Return whether a node is a table, or makes another resource."""
    return node.op in families.TABLE or (not node.inputs and context.state.ops.may_have_effect(node.op))


def _warn_of_custom_gradients(context: EditContext, wiring: Wiring, serving: set[InlinedNode]) -> None:
    """Warn if the identities and calls that are about to be bypassed carry gradients of their own."""

    def has_custom_gradient(node: InlinedNode) -> bool:
        """Return whether a pass-through node is an identity or a call with a gradient of its own."""
        if node.op in families.IDENTITY:
            return bool(wiring.attr(node, GRADIENT_ATTR).s)
        return context.state.library.has_gradient(node.op)

    bypassed = [node for node in wiring.nodes if node.is_pass_through and node in serving]
    names = [node.row.name for node in bypassed if has_custom_gradient(node)]
    if names:
        problem = f"the custom gradients of {listed(names, 3)} were dropped, which changes no output"
        context.warn("custom_gradient", problem, advice=Advice("take gradients from the model before its freeze"))


def _warn_of_unfrozen(context: EditContext, names: list[str]) -> None:
    """Warn that variables stayed, because a graph without a signature is kept whole."""
    advice = Advice(
        "to freeze what serving needs, first use extract() or add_signature()",
        "to freeze what serving needs, first use `gstore extract` or `gstore signature GRAPH add`",
    )
    problem = f"the graph has no signature, so all of it was kept, and {listed(names, 3)} stay variables"
    context.warn("not_frozen", problem, *names, advice=advice)
