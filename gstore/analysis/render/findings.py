"""Marking what `check` has found on the boxes of a drawing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from gstore.analysis.flat.state import FlatState
from gstore.analysis.render.dot import Box
from gstore.core.errors import Fault
from gstore.core.reader import BodyReader
from gstore.core.reporting import counted
from gstore.tf.ops import families
from gstore.tf.state import State, StoredNode


def findings_by_node(state: State, body: BodyReader, findings: Sequence[Fault]) -> dict[str, list[Fault]]:
    """Return the findings of a stored graph by the names that their nodes have in one body, which may be flat.

    A node that runs a function also has the findings inside that function.
    """
    found: dict[str, list[Fault]] = defaultdict(list)
    as_stored: dict[tuple[str, str], list[Fault]] = defaultdict(list)
    for fault in findings:
        for name in fault.nodes:
            as_stored[fault.function, name].append(fault)
    if not as_stored:
        return {}

    columns = body.columns()
    if isinstance(state, FlatState):
        rows = columns.rows(np.arange(len(columns)))
        origins: dict[str, StoredNode] = {row.name: state.origin(body.name, row) for row in rows}
        for name, (function, row) in origins.items():
            found[name] += as_stored.get((function, row.name), [])
    else:
        found |= {name: faults for (function, name), faults in as_stored.items() if function == body.name}

    in_functions = [fault for fault in findings if fault.function and fault.function != body.name]
    if in_functions:
        library = state.stored.library
        callers = np.flatnonzero(columns.is_op({*families.CALL, *families.FUNCTIONAL, *library}))
        for node in callers.tolist():
            called = library.called_from(library.named_by_nodes(columns, np.array([node])))
            found[columns.name_column[node]] += [fault for fault in in_functions if fault.function in called]
    return {name: faults for name, faults in found.items() if faults}


def marked(box: Box, findings: Collection[Fault]) -> Box:
    """Return a box with a last line that counts some findings, and with the worst severity among them."""
    counts = Counter(fault.severity for fault in set(findings))
    if not counts:
        return box
    note = ", ".join(counted(count, severity) for severity, count in sorted(counts.items()))
    return box._replace(notes=(*box.notes, note), severity="error" if counts["error"] else "warning")
