"""Everything that would stop TensorFlow from importing or running a graph, found without TensorFlow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from gstore.analysis.frames import frames
from gstore.analysis.order import topological_order
from gstore.core import attr_sets, inputs
from gstore.core.columns import Columns, pick
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.errors import Fault, FrameError, SortError, listed
from gstore.reporting import report, warning
from gstore.tf import references
from gstore.tf.ops import rules
from gstore.tf.ops.arguments import Arguments, accepts
from gstore.tf.state import State


def check(state: State, body: str) -> list[Fault]:
    """Errors first. The main graph's findings include those of its functions."""
    found: list[Fault] = []
    bodies = [MAIN, *state.library] if body == MAIN else [body]
    for done, name in enumerate(bodies):
        report("Checking", done, len(bodies))
        table = state.body(name).columns()
        faults = [*_structure(table, name), *_nodes(state, table, name), *_edges(state, table, name)]
        found += [replace(fault, function=name) for fault in faults]
    if body == MAIN:
        found += [*_stale_colocations(state.body(MAIN).columns()), *_stale_references(state)]
    return sorted(found, key=lambda fault: fault.severity)


def _structure(table: Columns, body: str) -> Iterator[Fault]:
    for at in np.unique(table.edges.src[table.stand_ins[table.edges.src] == StandIn.MISSING]).tolist():
        readers = pick(table.names, np.unique(table.edges.dst[table.edges.src == at]))
        problem = f"there is no node {table.names[at]!r}, which is an input of {listed(readers)}"
        yield Fault("missing_fanin", problem, (*readers, table.names[at]))
    for analysis in (topological_order, frames):
        try:
            analysis(table)
        except (SortError, FrameError) as error:
            yield from error.faults
    for name in pick(table.names, np.flatnonzero(table.stand_ins == StandIn.NO)) if body == MAIN else ():
        yield from rules.name_warnings(name, body)


def _nodes(state: State, table: Columns, body: str) -> Iterator[Fault]:
    """Nodes that agree in op, device, attributes and number of inputs are checked once."""
    counts = np.bincount(table.edges.dst[~table.edges.is_control], minlength=len(table))
    real = np.flatnonzero(table.stand_ins == StandIn.NO)
    columns = [column[real].tolist() for column in (table.ops.codes, table.devices.codes, table.attrs.codes, counts)]
    alike: dict[tuple[int, ...], list[int]] = {}
    for at, *key in zip(real.tolist(), *columns, strict=True):
        alike.setdefault(tuple(key), []).append(at)

    producer, shared = state.meta_graph.producer, dict[tuple[str, str], list[str]]()
    for members in alike.values():
        row = table.row(members[0])
        for found in rules.node_warnings(state.ops, row.op, row.device, row.attrs):
            shared.setdefault((found.kind, found.message), []).extend(table.names[at] for at in members)
        for kind, problem in _node_problems(state, row, int(counts[members[0]]), producer):
            for name in (table.names[at] for at in members):
                yield Fault(kind, f"{row.op} {name!r}: {problem}", (name,))
    for (kind, problem), names in shared.items():
        yield warning(kind, f"{listed(names, 3)}: {problem}", *names)


def _node_problems(state: State, row: NodeRow, input_count: int, producer: int) -> Iterator[tuple[str, str]]:
    definition = state.ops.get(row.op)
    if definition is None:
        return
    attrs = state.ops.attrs(row.op, row.attrs)
    yield from ((problem.kind, problem.message) for problem in rules.attr_problems(definition, attrs))
    for problem in (*rules.constant_problems(row.op, row.attrs), *rules.deprecation_problems(definition, producer)):
        yield problem.kind, problem.message
    wanted = Arguments.of(definition.input_arg, attrs)
    if wanted and wanted.count != input_count:
        yield "wrong_input_count", f"it has {input_count} regular inputs, and takes {wanted.count}"
    for call in (call for value in attrs.values() for call in (value.func, *value.list.func)):
        if call.name and state.ops.get(call.name) is None:
            yield "missing_function", f"it calls {call.name!r}, which is not in the library"


def _edges(state: State, table: Columns, body: str) -> Iterator[Fault]:
    @cache
    def input_types(op: str, attrs: bytes) -> Arguments | None:
        definition = state.ops.get(op)
        return Arguments.of(definition.input_arg, state.ops.attrs(op, attrs)) if definition else None

    def problem(src: NodeRow, dst: NodeRow, index: int, read: inputs.Input) -> tuple[str, str] | None:
        outputs = state.ops.outputs(src.op, src.attrs)
        if outputs is None or src.stand_in == StandIn.MISSING:
            return None
        port = state.ports(body).port(src, read)
        if body and not src.stand_in and not read.names_an_output:
            return "bad_output_index", "but inside a function a node's output is spelled node:output:index"
        if port is None or (port >= outputs.count and not src.stand_in):
            return "bad_output_index", f"but that {src.op} has no such output"
        wanted = input_types(dst.op, dst.attrs)
        if wanted and not accepts(wanted.dtype(index), outputs.dtype(port)):
            return "type_mismatch", f"which is {outputs.dtype(port)} where {dst.op} takes {wanted.dtype(index)}"
        return None

    edges = table.edges.take(~table.edges.is_control)
    sorts = (table.ops.codes.astype(np.int64) << 34 | table.attrs.codes.astype(np.int64) << 2) | table.stand_ins
    keys = zip(
        *(
            c.tolist()
            for c in (sorts[edges.src], sorts[edges.dst], edges.pos, edges.output_index, edges.spelling.codes)
        ),
        strict=True,
    )
    known: dict[tuple[int, ...], tuple[str, str] | None] = {}
    for at, key in enumerate(keys):
        if key in known and known[key] is None:
            continue
        src, dst = table.row(edges.src.item(at)), table.row(edges.dst.item(at))
        read = inputs.Input(src.name, key[3], edges.spelling[at])
        known[key] = found = problem(src, dst, key[2], read)
        if found:
            message = f"input {key[2]} of {dst.name!r} reads {inputs.spell(*read, bool(body))!r}, {found[1]}"
            yield Fault(found[0], message, (dst.name, src.name))


def _stale_colocations(table: Columns) -> Iterator[Fault]:
    """Only for the main graph: inside a function TensorFlow ignores stale ones, and writes many itself."""
    holders = table.rows(np.flatnonzero(table.attrs.where(attr_sets.colocations)))
    present = table.positions({name for row in holders for name in attr_sets.colocations(row.attrs)})
    for row in holders:
        for name in sorted(attr_sets.colocations(row.attrs) - present.keys()):
            yield Fault(
                "stale_reference", f"{row.name!r} is colocated with {name!r}, which is not there", (row.name, name)
            )


def _stale_references(state: State) -> Iterator[Fault]:
    mentions = state.references.mentions(MAIN)
    present = state.body(MAIN).columns().positions({mention.name for mention in mentions})
    stale = {(m.part, m.name): m.role for m in mentions if m.name not in present}
    for (part, name), role in stale.items():
        problem = f"{part} names {name!r}, which is not there"
        yield Fault(
            "stale_reference", problem, (name,), severity="warning" if role is references.Role.NOTED else "error"
        )
