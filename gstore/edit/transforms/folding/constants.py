"""Replacing what is the same in every run by constants."""

from collections.abc import Iterator

import numpy as np

from gstore.analysis.patterns.search import bodies_under
from gstore.core.arrays import pick
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.review.loaders import is_inlined
from gstore.edit.transforms.folding.conditions import call_live_branches
from gstore.edit.transforms.folding.progress import FoldProgress
from gstore.edit.transforms.folding.switches import cut_dead_branches
from gstore.edit.transforms.folding.values import FOLDED_OPS, KnownValues, controls_for
from gstore.edit.transforms.functions import drop_functions, live_functions
from gstore.edit.transforms.inline import inline_calls
from gstore.edit.transforms.needs import is_pinned
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.edit.transforms.rewriting.unused import remove_unused_upstream
from gstore.edit.verbs.declare import verb
from gstore.tf import calls
from gstore.tf.annotations import OUTPUT_SHAPES

_TOO_LARGE = "its value would be much larger than the constants that it comes from"


@verb()
def fold_constants(context: EditContext) -> Report:
    """Replace each node that has the same value in every run by a constant, and keep only live branches."""
    progress = FoldProgress()
    used_before = _functions_in_use(context)
    with context.trusted_edit():
        for body in folded_bodies(context):
            while _fold_once(body, progress):
                pass
        dead = drop_functions(context, used_before - _functions_in_use(context))
    return Report(tuple(progress.removed), tuple(dead), kept=progress.kept, folded=tuple(progress.folded))


def folded_bodies(context: EditContext) -> Iterator[EditContext]:
    """Return a context for each body to fold.

    The main graph of a TensorFlow 2 model only calls functions, so it is left out until it is inlined.
    """
    is_pass_through = context.state.meta_graph.has_object_graph and not is_inlined(context.state)
    return (
        context.within(body)
        for body in bodies_under(context.state, context.name)
        if body != MAIN or not is_pass_through
    )


def _functions_in_use(context: EditContext) -> set[str]:
    """Return the functions that the main graph or a loader can reach. Without a library, this reads no node."""
    return live_functions(context.state) if context.state.library else set()


def _fold_once(context: EditContext, progress: FoldProgress) -> bool:
    """Fold a body's constants, and then its branches. Return whether a branch was decided, so that more may fold."""
    _replace_by_constants(context, KnownValues(context), progress)
    before = len(progress.folded)
    is_flat = context.name == MAIN and not calls.may_be_call(context.state, context.body.columns()).any()
    call_live_branches(context, KnownValues(context), progress)
    if is_flat and len(progress.folded) > before:
        inline_calls(context)
    cut_dead_branches(context, KnownValues(context), progress)
    if progress.maybe_unused:
        progress.removed += remove_unused_upstream(context, progress.maybe_unused)
    progress.maybe_unused.clear()
    return len(progress.folded) > before


def _replace_by_constants(context: EditContext, values: KnownValues, progress: FoldProgress) -> None:
    """Turn each node with a known value into a Const, if something else still needs it.

    The other such nodes are noted as unused.
    """
    columns = values.columns
    edges = columns.edges
    candidates = columns.is_op(FOLDED_OPS) & ~columns.attrs.where(is_pinned)
    if not candidates.any():
        return
    is_needed = columns.with_consumer(edges.is_control | ~candidates[edges.dst])
    is_needed |= ~columns.with_consumer(np.ones(len(edges), bool))
    referenced = {each.name for each in context.body.references(pick(columns.names, np.flatnonzero(candidates)))}
    is_needed[list(columns.positions(referenced).values())] = True
    values.keep(is_needed)
    is_folded = np.zeros(len(columns), bool)
    for node in np.flatnonzero(candidates).tolist():
        is_folded[node] = values.is_known(node)
    progress.kept |= {columns.names[node]: _TOO_LARGE for node in values.too_large if columns.ops[node] != "Const"}
    if not is_folded.any():
        return
    is_needed |= columns.with_consumer(~is_folded[edges.dst])

    dependencies = ControlDependencies(context)
    constants = []
    for node in np.flatnonzero(is_folded & is_needed).tolist():
        row = columns.row(node)
        known = values.of(node)
        assert known
        kept = {key: value for key, value in context.state.ops.attrs(row.op, row.attrs).items() if key == OUTPUT_SHAPES}
        attrs = known.as_attrs() | kept
        constants.append(
            NewNode(row.name, "Const", controls_for(dependencies, known), attrs, row.device, in_place_of=row)
        )
    dependencies.add_all()
    builder = context.new_delta()
    if context.is_function:  # an input there names an output of its source's op, which is now Const
        readers = context.body.fanouts([each.name for each in constants], control=False)
        replaced = {each.in_place_of.id for each in constants if each.in_place_of}
        builder.redirect({edge: Input(edge.src, 0, ":output:0") for edge, _ in readers if edge.dst not in replaced})
    builder.add(constants)
    builder.apply()
    progress.folded += [each.name for each in constants]
    progress.maybe_unused |= set(pick(columns.names, edges.src[is_folded[edges.dst]]))
