"""Making `tf.saved_model.load` serve what is left of the signatures after the main graph was cut down."""

from collections.abc import Mapping

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.wiring import Wiring
from gstore.core import inputs
from gstore.core.errors import MutationError
from gstore.core.inputs import Input
from gstore.core.rows import NO_NODE, NodeRow, StandIn
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.edit.transforms.functions import remove_arguments, write_body
from gstore.edit.transforms.signatures import counterparts
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.transforms.signatures.whole import drop_objects
from gstore.edit.transforms.signatures.wrapper import Wrapper
from gstore.tf import wrappers
from gstore.tf.effects import Effects


def update_wrappers(context: EditContext, before: Mapping[str, proto.SignatureDef], cuts: Mapping[str, Input]) -> None:
    """Change each signature's wrapper to match what is left of the signature, or refuse.

    `before` has the definitions as they were, and `cuts` the tensor that each new placeholder stands for.
    """
    state = context.state
    keys = sorted(before.keys() & wrappers.signature_objects(state.meta_graph.object_graph).keys())
    drop_objects(context, [key for key in keys if key not in state.signatures])
    for key in keys:
        if key not in state.signatures:
            continue
        try:
            _drop_outputs(context, key, before[key])
            _cut_wrapper(context, key, before[key], cuts)
        except MutationError as error:
            problem = f"tf.saved_model.load would still serve all of signature {key!r}: {error.faults[0].message}"
            raise context.refusal(problem, advice=FREEZE_FIRST) from None


def _drop_outputs(context: EditContext, key: str, before: proto.SignatureDef) -> None:
    """Remove from a signature's wrapper the results that the signature has lost."""
    lost = set(before.outputs) - set(context.state.signatures[key].outputs)
    if lost:
        opened = open_signature(context, key)
        assert opened.wrapper
        for output in lost:
            opened.wrapper.results.pop(output, None)
        opened.write()


def _cut_wrapper(context: EditContext, key: str, before: proto.SignatureDef, cuts: Mapping[str, Input]) -> None:
    """Give a wrapper its signature's inputs.

    If the main graph is inlined, the wrapper also loses what that has lost.
    """
    now = context.state.signatures[key].inputs
    lost = set(before.inputs) - set(now)
    gained = sorted(set(now) - set(before.inputs))
    saved = wrappers.signature_objects(context.state.meta_graph.object_graph)[key]
    is_inlined = not wrappers.top_level_calls(context.state, saved.concrete_function_name)
    if not lost and not gained and not is_inlined:
        return
    is_changed = bool(lost or gained) or set(before.outputs) != set(context.state.signatures[key].outputs)
    opened = open_signature(context, key)
    wrapper = opened.wrapper
    assert wrapper
    name = wrapper.function.signature.name
    expansion = Expansion(context.state, name, context.state.body(name).columns())
    by_path = counterparts.by_call_path(expansion)
    wiring = Wiring(context.state, expansion, context.new_delta().blobs)
    wiring.inherit_devices()
    unread = {wrapper.arguments.pop(each).declared.name for each in lost & wrapper.arguments.keys()}
    for each in gained:
        cut = cuts[inputs.parse(now[each].name).src]
        counterpart = by_path.get(counterparts.call_path(cut.src))
        if counterpart is None or wrapper.calls:
            raise context.refusal(f"its functions have no node like {cut.src!r}")
        _feed(opened, wrapper, wiring, each, InlinedOutput(counterpart, cut.output_index))
    if is_changed:
        _drop_lost_effects(context, wiring, by_path)

    function = wrapper.function
    for field in ("node_def", "ret", "control_ret"):
        function.ClearField(field)
    write_body(function, wiring, naming.full_names)
    reads = [*function.ret.values(), *(text for node in function.node_def for text in node.input)]
    read = {text.removeprefix("^").partition(":")[0] for text in reads}
    if read & unread:
        raise context.refusal("its functions still read an input that has gone")
    has_lost_objects = is_inlined and _unbind_unread(wrapper, read)
    if is_changed or has_lost_objects:
        opened.write()


def _unbind_unread(wrapper: Wrapper, read: set[str]) -> bool:
    """Stop giving a wrapper the variables, tables and constants that it does not read. Return whether it had any."""
    signature = wrapper.function.signature
    bound = wrapper.objects.concrete_functions[signature.name].bound_inputs
    arguments = dict(enumerate(signature.input_arg[wrapper.first_bound :], wrapper.first_bound))
    unread = {index for index, argument in arguments.items() if argument.name not in read}
    staying = [number for index, number in zip(arguments, bound, strict=True) if index not in unread]
    unbound = set(bound) - set(staying)
    bound[:] = staying
    remove_arguments(wrapper.function, unread)
    for saved in wrapper.objects.nodes:
        if signature.name in wrappers.functions_of(saved):
            for links in (saved.children, saved.dependencies):
                kept = [link for link in links if link.node_id not in unbound]
                del links[:]
                links.extend(kept)
    return bool(unread)


def _feed(opened: OpenSignature, wrapper: Wrapper, wiring: Wiring, key: str, cut: InlinedOutput) -> None:
    """Give the wrapper an argument, which its nodes read in place of a tensor."""
    info = opened.definition.inputs[key]
    opened.check_parameter(key, in_place_of=key)
    name = wrapper.add_argument(key, info, inputs.parse(info.name))
    argument = InlinedNode(wiring.root, NodeRow(NO_NODE, name, "_Arg", "", b"", StandIn.ARGUMENT), "_Arg", b"")
    for inlined in wiring.nodes:
        inlined.inputs = [InlinedOutput(argument, 0) if output == cut else output for output in inlined.inputs]
        inlined.controls = [control for control in inlined.controls if control is not cut.node]
    wiring.nodes.insert(0, argument)


def _drop_lost_effects(context: EditContext, wiring: Wiring, by_path: Mapping[str, InlinedNode]) -> None:
    """Remove from a wrapper the writes and checks that have gone from the main graph."""
    effects = Effects(context.state)
    left = set(map(counterparts.call_path, context.body.columns().names))
    absent = [inlined for path, inlined in by_path.items() if path not in left and not inlined.is_pass_through]
    lost = {inlined for inlined in absent if effects.of(inlined.op, inlined.attrs)}
    if any(output.node in lost for path in left & by_path.keys() for output in by_path[path].inputs):
        raise context.refusal("its functions differ from the inlined nodes")
    wiring.nodes = [inlined for inlined in wiring.nodes if inlined not in lost]
    for inlined in wiring.nodes:
        inlined.controls = [control for control in inlined.controls if control not in lost]
