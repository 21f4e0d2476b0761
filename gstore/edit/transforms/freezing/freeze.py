"""The verb, which works on the expanded graph in memory and then writes it down."""

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.flatten import upstream_columns
from gstore.analysis.flat.inlined import Copy
from gstore.analysis.flat.pass_through import Plumbing, reached
from gstore.analysis.flat.wiring import Wiring
from gstore.core import limits
from gstore.core.errors import Advice, listed
from gstore.core.values import DType, Shape
from gstore.edit.context import Site
from gstore.edit.transforms.freezing import contents, init_op, keys
from gstore.edit.transforms.freezing.bodies import Bodies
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
def freeze(site: Site, signature: str | None) -> Report:
    if site.is_function:
        raise site.refusal("a function cannot be frozen by itself; freeze the model")
    key = site.state.signatures.choose(signature)
    if key is None and site.state.meta_graph.has_object_graph:
        raise site.refusal("this model has no signature, so there is nothing that a frozen graph could serve")
    with site.vouching():
        return write_frozen(site, _frozen(site, key))


def _frozen(site: Site, key: str | None) -> Frozen:
    columns = site.body.columns()
    ends = find_ends(site.state, columns, key)
    if not ends.serving:
        raise site.refusal("the graph computes nothing that could be frozen")
    wiring = expanded(site, upstream_columns(columns, [*ends.serving, *ends.initializing]))
    signature = None if key is None else site.state.signatures[key]
    keyed = keys.add_keyed_nodes(wiring, signature or proto.SignatureDef())
    last = list(keyed.fetched.values()) if signature else [wiring.root.copies[name] for name in ends.serving]
    serving = reached([*last, *keyed.fed.values()], Copy.sources)
    initializing = reached([wiring.root.copies[name] for name in ends.initializing], Copy.sources)
    wiring.copies = [copy for copy in wiring.copies if copy in serving or copy in initializing]

    _mark_leftovers_of_calls(wiring)
    init_op.skip_path_variables(wiring, serving)
    bodies = Bodies(site.state, wiring.blobs)
    reasons = _reasons_to_stay(site, wiring, bodies)
    constants = [handle for handle, reason in reasons.items() if reason is None]
    _turn_into_constants(site, wiring, bodies, constants)
    for copy in last:
        if copy.is_plumbing:
            wiring.keep_as_node(copy)

    copies = wiring.all_copies()
    plumbing = Plumbing(copies, Effects(site.state))
    real = [copy for copy in copies if not copy.is_plumbing]
    for copy in real:
        plumbing.bypass(copy)
    needed = _needed_to_serve(last, [*keyed.fed.values()], [copy for copy in plumbing.effects if copy in serving])
    for_serving = set(needed)
    old = init_op.still_needed([copy for copy in plumbing.effects if copy not in serving], needed)
    nodes = [copy for copy in real if copy in needed]

    staying = {handle: reason for handle, reason in reasons.items() if reason and handle in needed}
    restoring = _restoring(site, wiring, nodes, staying)
    initializer = None
    if restoring or old:
        initializer = init_op.init_op(wiring, restoring, old, [copy for copy in nodes if copy not in for_serving])
        nodes += [*restoring, initializer]
    if key is None and staying:
        _warn_of_training(site, [handle.row.name for handle in staying])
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
        copy.is_plumbing |= copy.op in ("NoOp", "IdentityN")
    for (source, _), uses in wiring.uses().items():
        source.is_plumbing |= source.op == "Identity" and all(use.consumer.op == "IdentityN" for use in uses)


def _reasons_to_stay(site: Site, wiring: Wiring, bodies: Bodies) -> dict[Copy, str | None]:
    """For each variable's handle, why it cannot become a constant, or None."""
    handles = [copy for copy in wiring.copies if copy.op in families.VARIABLE]
    shared_names = {handle: wiring.attr(handle, "shared_name").s for handle in handles}
    uses = Uses(wiring)
    reasons = {handle: bodies.why_it_must_stay(uses, handle, handle.op != "VarHandleOp") for handle in handles}
    written = {shared_names[handle] for handle in handles if reasons[handle]}
    for handle, name in shared_names.items():
        if reasons[handle] is None and name and name in written:
            reasons[handle] = "another handle to it stays"
        elif reasons[handle] is None and not contents.is_saved(site, handle):
            reasons[handle] = "no checkpoint holds it"
    return reasons


def _turn_into_constants(site: Site, wiring: Wiring, bodies: Bodies, handles: list[Copy]) -> None:
    _check_size(site, handles)
    weights = {}
    for handle in handles:
        value = contents.value_of(site, wiring, handle)
        dtype = DType(wiring.attr(handle, "dtype").type).base
        weights[handle] = Weight(dtype, Shape(value.shape), is_reference=handle.op != "VarHandleOp")
        wiring.turn_into(handle, "Const", constant_attrs(value, dtype))
    bodies.give_values(wiring, weights)


def _check_size(site: Site, handles: list[Copy]) -> None:
    variables = [site.state.variables.of_handle(handle.row.name) for handle in handles]
    checkpoint = site.state.checkpoint
    size = sum(checkpoint[key].size for key in {each.key for each in variables if each} if key and key in checkpoint)
    if size > limits.MESSAGE_BYTES:
        problem = f"the weights take {size:,} bytes, and a frozen graph holds at most {limits.MESSAGE_BYTES:,}"
        raise limits.exceeded(problem)


def _needed_to_serve(last: list[Copy], fed: list[Copy], effects: list[Copy]) -> set[Copy]:
    """An effect that only plumbing led to is made something that the outputs wait for."""
    needed = reached([*last, *fed], Copy.sources)
    unreached = [copy for copy in effects if copy not in needed]
    behind_them = reached(unreached, Copy.sources)
    for copy in last:
        if copy not in behind_them:
            copy.controls += unreached
    return needed | behind_them


def _restoring(site: Site, wiring: Wiring, nodes: list[Copy], staying: dict[Copy, str]) -> list[Copy]:
    """The nodes that do the saver's work for the state that stays."""
    restoring = []
    for handle in staying:
        if contents.is_saved(site, handle):
            restoring += contents.setting_variable(wiring, handle, contents.value_of(site, wiring, handle))
    others = [copy for copy in nodes if copy.run.call is None and copy not in staying and _holds_state(site, copy)]
    return restoring + contents.filling_tables(site, wiring, others)


def _holds_state(site: Site, copy: Copy) -> bool:
    return copy.op in families.TABLE or (not copy.inputs and site.state.ops.may_have_effect(copy.op))


def _warn_of_training(site: Site, names: list[str]) -> None:
    advice = Advice(
        "to freeze what serving needs, first use extract() or add_signature()",
        "to freeze what serving needs, first use `gstore extract` or `gstore signature GRAPH add`",
    )
    problem = f"the graph has no signature, so all of it was kept, and {listed(names, 3)} stay variables"
    site.warn("not_frozen", problem, *names, advice=advice)
