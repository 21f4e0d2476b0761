"""Findings about shapes that cannot fit together, and about annotations that contradict the graph."""

from collections.abc import Iterable, Iterator

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import ShapeMismatch
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.passes import Pass
from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN
from gstore.tf.annotations import INPUT_SHAPES, OUTPUT_SHAPES
from gstore.tf.calls import Callee
from gstore.tf.state import State

_REMOVE_IT = Advice(f"remove its attribute {OUTPUT_SHAPES}, or correct it")


def shape_findings(state: State, body: str) -> Iterator[Fault]:
    """Yield the shape mismatches and stale annotations of a function, or of the main graph and its functions."""
    shapes = shapes_of(state)
    outermost = shapes.of_main() if body == MAIN else shapes.of_function(body)
    if outermost is None:
        return
    functions = list(state.library) if body == MAIN else []
    function_passes = [each for each in map(shapes.of_function, functions) if each is not None]
    # tf.saved_model.load imports every function with the shapes that it declares, even a branch that never runs.
    at_import = [
        mismatch
        for each in function_passes
        if INPUT_SHAPES in state.library.header(each.plan.body).attr
        for mismatch in _mismatches(shapes.inference.of_function(Callee(each.plan.body, {})) or each)
        if mismatch.body == each.plan.body
    ]
    yield from pass_findings(outermost, at_import)
    for function_pass in function_passes:
        yield from _stale_annotations(function_pass)


def pass_findings(inference: Pass, more: Iterable[ShapeMismatch] = ()) -> Iterator[Fault]:
    """Yield the shape mismatches that a pass found and `more`, and the stale annotations of the pass's own body."""
    yield from map(_mismatch_fault, _one_mismatch_per_node([*_mismatches(inference), *more]))
    yield from _stale_annotations(inference)


def _mismatches(inference: Pass) -> list[ShapeMismatch]:
    """Return the shape mismatches that a pass found."""
    return [mismatch for of_node in inference.mismatches.values() for mismatch in of_node]


def _one_mismatch_per_node(mismatches: Iterable[ShapeMismatch]) -> list[ShapeMismatch]:
    """Keep one mismatch for each node, and prefer one that is not in a branch."""
    by_node: dict[tuple[str, str], ShapeMismatch] = {}
    for mismatch in sorted(mismatches, key=lambda mismatch: (mismatch.is_in_branch, mismatch)):
        by_node.setdefault((mismatch.body, mismatch.node), mismatch)
    return list(by_node.values())


def _mismatch_fault(mismatch: ShapeMismatch) -> Fault:
    """Turn a shape mismatch into a fault. It is only a warning in a branch of an If or a Case, which may never run."""
    message = f"{mismatch.op} {mismatch.node!r}: {mismatch.problem}"
    if mismatch.is_in_branch:
        return Fault("shape_mismatch", f"{message}, if its branch runs", (mismatch.node,), mismatch.body, "warning")
    return Fault("shape_mismatch", message, (mismatch.node,), mismatch.body)


def _stale_annotations(inference: Pass) -> Iterator[Fault]:
    """Yield a finding for each output whose inferred shape contradicts its annotation.

    The dirty nodes of an open mutation are skipped, since their annotations are about to be refreshed.
    """
    plan = inference.plan
    for node, kind in enumerate(plan.kinds):
        if kind.annotation is None or node in inference.dirty:
            continue
        outputs = inference.outputs[node] or ()
        for port, (info, annotated) in enumerate(zip(outputs, kind.annotation, strict=False)):
            if not shape_info.compatible(info.dims, annotated):
                name = plan.columns.names[node]
                annotation = shape_info.text(annotated)
                message = f"{kind.op} {name!r} gives {info} at port {port}, but is annotated with {annotation}"
                yield Fault("stale_shape", message, (name,), plan.body, advice=_REMOVE_IT, subject=f"port {port}")
