"""Replacing what is the same in every run by constants."""

from collections.abc import Iterator

import numpy as np

from gstore.analysis.patterns.search import bodies_under
from gstore.core.arrays import pick
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.edit.context import Site
from gstore.edit.delta_builder import NewNode
from gstore.edit.review.commit_warnings import is_inlined
from gstore.edit.transforms.folding.conditions import Decided, call_live_branches, wait_for
from gstore.edit.transforms.folding.switches import cut_dead_branches
from gstore.edit.transforms.folding.values import FOLDED_OPS, Values
from gstore.edit.transforms.functions import drop_functions, live_functions
from gstore.edit.transforms.inline import inline_calls
from gstore.edit.transforms.needs import is_pinned
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.rewriting.control_dependencies import Anchors
from gstore.edit.transforms.rewriting.unused import remove_unused_above
from gstore.edit.verbs.declare import verb
from gstore.tf import calls
from gstore.tf.absent_weights import refuse_absent_weights
from gstore.tf.annotations import OUTPUT_SHAPES

_TOO_LARGE = "its value would be much larger than the constants that it comes from"


@verb()
def fold_constants(site: Site) -> Report:
    refuse_absent_weights(site.state)
    decided = Decided()
    used_before = _functions_in_use(site)
    with site.vouching():
        for body in folded_bodies(site):
            while _fold_once(body, decided):
                pass
        dead = drop_functions(site, used_before - _functions_in_use(site))
    return Report(tuple(decided.removed), tuple(dead), kept=decided.kept, folded=tuple(decided.folded))


def folded_bodies(site: Site) -> Iterator[Site]:
    """The main graph of a TensorFlow 2 model is only plumbing, until it is inlined."""
    is_plumbing = site.state.meta_graph.has_object_graph and not is_inlined(site.state)
    return (site.within(body) for body in bodies_under(site.state, site.name) if body != MAIN or not is_plumbing)


def _functions_in_use(site: Site) -> set[str]:
    return live_functions(site.state) if site.state.library else set()


def _fold_once(site: Site, decided: Decided) -> bool:
    """Returns whether a branch was decided, which may have made more constant."""
    _replace_by_constants(site, Values(site), decided)
    before = len(decided.folded)
    is_flat = site.name == MAIN and not calls.may_be_call(site.state, site.body.columns()).any()
    call_live_branches(site, Values(site), decided)
    if is_flat and len(decided.folded) > before:
        inline_calls(site)
    cut_dead_branches(site, Values(site), decided)
    if decided.loosened:
        decided.removed += remove_unused_above(site, decided.loosened)
    decided.loosened.clear()
    return len(decided.folded) > before


def _replace_by_constants(site: Site, values: Values, decided: Decided) -> None:
    """Only a node that something else still needs becomes a Const. The others go."""
    columns = values.columns
    edges = columns.edges
    candidates = columns.is_op(FOLDED_OPS) & ~columns.attrs.where(is_pinned)
    is_folded = np.zeros(len(columns), bool)
    for node in np.flatnonzero(candidates).tolist():
        is_folded[node] = values.of(node) is not None
    is_needed = columns.with_consumer(edges.is_control | ~is_folded[edges.dst])
    is_needed |= ~columns.with_consumer(np.ones(len(edges), bool))
    held = {each.name for each in site.body.references(pick(columns.names, np.flatnonzero(is_folded)))}
    is_needed[list(columns.positions(held).values())] = True

    anchors = Anchors(site)
    constants = []
    for node in np.flatnonzero(is_folded & is_needed).tolist():
        row, known = columns.row(node), values.of(node)
        assert known
        kept = {key: value for key, value in site.state.ops.attrs(row.op, row.attrs).items() if key == OUTPUT_SHAPES}
        attrs = known.as_attrs() | kept
        constants.append(NewNode(row.name, "Const", wait_for(anchors, known), attrs, row.device, in_place_of=row))
    anchors.add_all()
    step = site.step()
    if site.is_function:  # where an input names the output of its source's op
        readers = site.body.fanouts([each.name for each in constants], control=False)
        replaced = {each.in_place_of.id for each in constants if each.in_place_of}
        step.redirect({edge: Input(edge.src, 0, ":output:0") for edge, _ in readers if edge.dst not in replaced})
    step.add(constants)
    step.apply()
    decided.folded += [each.name for each in constants]
    decided.loosened |= set(pick(columns.names, edges.src[is_folded[edges.dst]]))
    decided.kept |= {columns.names[node]: _TOO_LARGE for node in values.too_large if columns.ops[node] != "Const"}
