"""Replacing every call of the main graph by its function's body."""

from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedOutput
from gstore.analysis.flat.pass_through import PassThroughs
from gstore.analysis.flat.wiring import Wiring
from gstore.core import inputs
from gstore.core.columns import Columns
from gstore.core.errors import Advice, listed
from gstore.core.rows import MAIN, StandIn
from gstore.edit.context import EditContext
from gstore.edit.transforms.functions import drop_dead_functions
from gstore.edit.verbs.declare import verb
from gstore.tf import calls, function_names
from gstore.tf.effects import Effects

_COMPILED = "_XlaMustCompile"
# These have no CPU kernel. TensorFlow runs XLA's other ops by compiling each alone.
_ONLY_IN_XLA = frozenset(
    {
        *("XlaAllReduce", "XlaReduceScatter", "XlaCustomCall", "XlaCustomCallV2", "XlaSpmdFullToShardShape"),
        *("XlaSetBound", "XlaSetDynamicDimensionSize", "XlaRemoveDynamicDimensionSize"),
    }
)


@verb()
def inline(context: EditContext) -> None:
    """Replace every call in the main graph by the nodes of its function."""
    if context.is_function:
        raise context.refusal("only the main graph's calls can be inlined")
    if calls.may_be_call(context.state, context.body.columns()).any():
        inline_calls(context)


def inline_calls(context: EditContext) -> None:
    """Inline as a part of another verb, with no entry of its own in the log."""
    with context.trusted_edit():
        builder = context.new_delta()
        wiring = expanded(context, context.body.columns())
        _serve_from_loaded_variables(wiring)
        for node in wiring.nodes:
            if node.is_pass_through and node.is_from_stored_body() and node.row.stand_in == StandIn.NO:
                wiring.keep_as_node(node)
        pass_through = PassThroughs(wiring.nodes, Effects(context.state), keeps_every_wait=True)
        nodes = [node for node in wiring.nodes if not node.is_pass_through]
        for node in nodes:
            pass_through.bypass(node)
        builder.replace_body(naming.to_columns(nodes, naming.full_names(nodes)))
        builder.apply()
        drop_dead_functions(context)


def expanded(context: EditContext, columns: Columns) -> Wiring:
    """Return these nodes of the main graph with their calls expanded, and warn where that changes how they run."""
    context.note_inlining()
    wiring = Wiring(context.state, Expansion(context.state, MAIN, columns), context.new_delta().blobs)
    wiring.inherit_devices()
    saver = context.state.meta_graph.saver
    of_saver = {inputs.parse(name).src for name in (saver.restore_op_name, saver.save_tensor_name) if name}
    dangling = wiring.wait_for_dangling_effects()
    strays = [node.row.name for node in dangling if node.instance.callers()[0].row.name not in of_saver]
    if strays:
        problem = f"nothing waited for {listed(strays, 3)}, which a session runs and tf.saved_model.load skips"
        context.warn("stray_effect", f"{problem}; the inlined graph runs them")
    compiled = [node.row.name for node in wiring.nodes if node.is_pass_through and wiring.attr(node, _COMPILED).b]
    if compiled:
        problem = f"the calls {listed(compiled, 3)} were compiled with XLA, and no longer are"
        stranded = sorted({node.op for node in wiring.nodes} & _ONLY_IN_XLA)
        if stranded:
            advice = Advice("serve the model without inlining or freezing it")
            context.refuse_if_checked("not_compiled", f"{problem}, and only XLA runs {listed(stranded)}", advice=advice)
        else:
            context.warn("not_compiled", problem)
    return wiring


def _serve_from_loaded_variables(wiring: Wiring) -> None:
    """Make signatures read each weight from the variable that `tf.saved_model.load` reads.

    Keras before 3.16 stores each weight twice, and only a signature's call tells which two are one. Once that call has
    gone, `set_variable` finds only the variable that `tf.saved_model.load` reads.
    """
    state = wiring.state
    handles = wiring.root.nodes
    replacements: dict[InlinedOutput, InlinedOutput] = {}
    for variable in state.variables.values():
        first = [claim.node for claim in variable.claims if claim.node and claim.key == variable.key]
        others = [claim.node for claim in variable.claims if claim.node and claim.key != variable.key]
        if first:
            replacements |= {InlinedOutput(handles[name], 0): InlinedOutput(handles[first[0]], 0) for name in others}
    if not replacements:
        return
    served = {row.name for key in state.signatures.served for row in function_names.signature_calls(state, key)}
    for node in wiring.nodes:
        instance = node.instance
        if instance.call is not None and instance.depth == 1 and instance.call.row.name in served:
            node.inputs = [replacements.get(output, output) for output in node.inputs]
