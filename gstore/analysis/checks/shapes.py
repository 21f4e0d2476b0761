"""Shapes that cannot fit, and annotations that contradict the graph."""

from collections.abc import Iterable, Iterator

import numpy as np

from gstore.analysis.reach import Closure
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import Misfit
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.passes import Pass
from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families
from gstore.tf.state import State

_REMOVE_IT = Advice(f"remove its attribute {OUTPUT_SHAPES}, or correct it")


def shape_findings(state: State, body: str) -> Iterator[Fault]:
    """Those of a function, or of the main graph with all that it runs."""
    shapes = shapes_of(state)
    outermost = shapes.of_main() if body == MAIN else shapes.of_function(body)
    if outermost is None:
        return
    yield from map(misfit_fault, misfits_of(outermost))
    yield from _stale_annotations(outermost)
    for function in state.library if body == MAIN else ():
        its_pass = shapes.of_function(function)
        if its_pass is not None:
            yield from _stale_annotations(its_pass)


def misfits_of(done: Pass) -> list[Misfit]:
    """One for each node. A version 1 branch is told by its Switch."""
    if not done.misfits:
        return []
    columns = done.plan.columns
    branching = Closure(columns, upstream=False)
    branching.add(np.flatnonzero(columns.is_op(families.SWITCH)).tolist())
    found = [
        misfit._replace(is_in_branch=True) if branching.mask[node] else misfit
        for node, misfits in done.misfits.items()
        for misfit in misfits
    ]
    return one_for_each_node(found)


def one_for_each_node(misfits: Iterable[Misfit]) -> list[Misfit]:
    by_node: dict[tuple[str, str], Misfit] = {}
    for misfit in sorted(misfits, key=lambda misfit: (misfit.is_in_branch, misfit)):
        by_node.setdefault((misfit.body, misfit.node), misfit)
    return list(by_node.values())


def misfit_fault(misfit: Misfit) -> Fault:
    message = f"{misfit.op} {misfit.node!r}: {misfit.problem}"
    if misfit.is_in_branch:
        return Fault("shape_mismatch", f"{message}, if its branch runs", (misfit.node,), misfit.body, "warning")
    return Fault("shape_mismatch", message, (misfit.node,), misfit.body)


def _stale_annotations(done: Pass) -> Iterator[Fault]:
    """In an open mutation, those that are in doubt are about to be mended."""
    plan = done.plan
    for node, kind in enumerate(plan.kinds):
        if kind.annotation is None or node in done.doubted:
            continue
        for port, (fact, noted) in enumerate(zip(done.facts[node] or (), kind.annotation, strict=False)):
            if not shape_info.fit(fact.dims, noted):
                name = plan.columns.names[node]
                message = (
                    f"{kind.op} {name!r} gives {fact} at port {port}, but is annotated with {shape_info.text(noted)}"
                )
                yield Fault("stale_shape", message, (name,), plan.body, advice=_REMOVE_IT, subject=f"port {port}")
