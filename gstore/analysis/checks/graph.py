"""The check of a whole graph, which gathers the findings of the other modules.

A finding's `nodes` lead with the node that has the problem, and its `subject` says where on that node it is. Neither
the subject nor the order of the nodes depends on names, so a finding can be recognised after an edit.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from gstore.analysis.checks.call_scopes import inlined_name_findings
from gstore.analysis.checks.nans import nan_findings
from gstore.analysis.checks.nodes import local_findings
from gstore.analysis.checks.references import stale_reference_findings
from gstore.analysis.checks.serving import file_findings, signature_findings
from gstore.analysis.checks.shapes import shape_findings
from gstore.analysis.checks.unrestored import unrestored_variable_findings
from gstore.analysis.checks.variables import variable_findings
from gstore.analysis.cycles import cycles
from gstore.analysis.frames import frames
from gstore.core.arrays import ints, pick
from gstore.core.columns import Columns
from gstore.core.errors import Fault, FrameError
from gstore.core.reporting import report
from gstore.core.rows import MAIN
from gstore.tf.library import RESULT_PREFIX
from gstore.tf.state import State

_FEW_NODES = 5000


def check(state: State, body: str, *, read_values: bool = True) -> list[Fault]:
    """Return every finding in a body, errors before warnings. The main graph's include those of its functions."""
    found: list[Fault] = []
    bodies = [MAIN, *state.library] if body == MAIN else [body]
    for done, name in enumerate(bodies):
        report("Checking", done, len(bodies))
        found += body_findings(state, name)
    if body == MAIN:  # inside a function TensorFlow ignores stale names, and writes many itself
        found += stale_reference_findings(state)
        found += inlined_name_findings(state)
        found += signature_findings(state)
        found += unrestored_variable_findings(state)
        found += file_findings(state.stored)
        found += variable_findings(state.stored, read_values=read_values)
        found += nan_findings(state) if read_values else []
    found += shape_findings(state, body)
    errors = [fault for fault in found if fault.severity == "error"]
    warnings = [fault for fault in found if fault.severity == "warning"]
    return errors + warnings


def body_findings(state: State, body: str) -> Iterator[Fault]:
    """Yield the findings about one body's cycles, frames, edges, names and nodes."""
    columns = state.body(body).columns()
    found = [*cycle_findings(state, body), *frame_findings(state, body)]
    found += local_findings(state, body, columns, np.ones(len(columns), bool))
    if body != MAIN:
        found += _missing_results(state, body, columns)
    return (replace(fault, function=body) for fault in found)


def findings_at(state: State, body: str, ids: Collection[int], with_controls: Collection[int]) -> Iterator[Fault]:
    """Yield the findings about these nodes that need only their own fields and the nodes that they read.

    A node may have very many control inputs, so only those of the nodes `with_controls` have to be looked at.
    """
    reader = state.body(body)
    is_much_of_the_body = len(ids) > _FEW_NODES and len(ids) > reader.next_id() // 4
    if is_much_of_the_body:
        columns = reader.columns()
        is_wanted = np.isin(columns.ids, ints(ids))
    else:
        rows = reader.numbered(ids)
        edges = reader.fanins([row.id for row in rows], control=False) + reader.fanins(with_controls, control=True)
        sources = reader.named({edge.src for edge in edges} - {row.name for row in rows})
        columns = Columns.of(rows + sources, edges)
        is_wanted = np.arange(len(columns)) < len(rows)
    return (replace(fault, function=body) for fault in local_findings(state, body, columns, is_wanted))


def cycle_findings(state: State, body: str) -> Iterator[Fault]:
    """Yield a finding for each set of cycles that share nodes."""
    for cycle in cycles(state.body(body).columns()):
        yield replace(cycle.fault, nodes=cycle.fault.nodes + cycle.others)


def frame_findings(state: State, body: str) -> Iterator[Fault]:
    """Yield the contradictions among the frames of a body's while loops."""
    try:
        frames(state.body(body).columns())
    except FrameError as error:
        yield from error.faults


def _missing_results(state: State, function: str, columns: Columns) -> Iterator[Fault]:
    """Yield a finding for each result that a function declares and no node gives."""
    signature = state.library.signature(function)
    declared = [result.name for result in signature.output_arg] if signature else []
    with_inputs = set(pick(columns.names, np.unique(columns.edges.dst)))
    for name in declared:
        if RESULT_PREFIX + name not in with_inputs:
            yield Fault("missing_fanin", f"no node gives the result {name!r}", subject=f"result {name!r}")
