"""Replacing every call of the main graph by its function's body."""

from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import Output
from gstore.analysis.flat.pass_through import Plumbing
from gstore.analysis.flat.wiring import Wiring
from gstore.core.columns import Columns
from gstore.core.errors import Advice, listed
from gstore.core.rows import MAIN, StandIn
from gstore.edit.context import Site
from gstore.edit.transforms.functions import drop_dead_functions
from gstore.edit.verbs.declare import verb
from gstore.tf import calls, function_names
from gstore.tf.effects import Effects

_COMPILED = "_XlaMustCompile"


@verb()
def inline(site: Site) -> None:
    if site.is_function:
        raise site.refusal("only the main graph's calls can be inlined")
    if calls.may_be_call(site.state, site.body.columns()).any():
        inline_calls(site)


def inline_calls(site: Site) -> None:
    """Inline as a part of another verb, with no entry of its own in the log."""
    with site.vouching():
        step = site.step()
        wiring = expanded(site, site.body.columns())
        _read_the_copy_that_both_loaders_can(wiring)
        for copy in wiring.copies:
            if copy.is_plumbing and copy.is_of_its_body() and copy.row.stand_in == StandIn.NO:
                wiring.keep_as_node(copy)
        plumbing = Plumbing(wiring.copies, Effects(site.state), keeps_every_wait=True)
        nodes = [copy for copy in wiring.copies if not copy.is_plumbing]
        for copy in nodes:
            plumbing.bypass(copy)
        step.replace_body(naming.to_columns(nodes, naming.full_names(nodes)))
        step.apply()
        drop_dead_functions(site)


def expanded(site: Site, columns: Columns) -> Wiring:
    """Some nodes of the main graph with their calls expanded. Warns of what that changes about how they run."""
    wiring = Wiring(site.state, Expansion(site.state, MAIN, columns), site.step().blobs)
    wiring.inherit_devices()
    strays = [copy.row.name for copy in wiring.adopt_stray_effects()]
    if strays:
        problem = f"nothing waited for {listed(strays, 3)}, which a session runs and tf.saved_model.load skips"
        site.warn("stray_effect", f"{problem}; the inlined graph runs them")
    compiled = [copy.row.name for copy in wiring.copies if copy.is_plumbing and wiring.attr(copy, _COMPILED).b]
    if compiled:
        advice = Advice("ops that only XLA has will not run")
        site.warn(
            "not_compiled", f"the calls {listed(compiled, 3)} were compiled with XLA, and no longer are", advice=advice
        )
    return wiring


def _read_the_copy_that_both_loaders_can(wiring: Wiring) -> None:
    """Keras before 3.16 stores each weight twice, and only a signature's call tells which two are one.

    Once that call has gone, `set_variable` finds just the copy that tf.saved_model.load reads. So serve from that one.
    """
    state = wiring.state
    handles = wiring.root.copies
    replacements: dict[Output, Output] = {}
    for variable in state.variables.values():
        first = [claim.node for claim in variable.claims if claim.node and claim.key == variable.key]
        others = [claim.node for claim in variable.claims if claim.node and claim.key != variable.key]
        if first:
            replacements |= {Output(handles[name], 0): Output(handles[first[0]], 0) for name in others}
    if not replacements:
        return
    served = {row.name for key in state.signatures.served for row in function_names.signature_calls(state, key)}
    for copy in wiring.copies:
        if copy.run.call is not None and copy.run.depth == 1 and copy.run.call.row.name in served:
            copy.inputs = [replacements.get(output, output) for output in copy.inputs]
