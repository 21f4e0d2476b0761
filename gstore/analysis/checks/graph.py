"""The check of a whole graph, and its findings about nodes and edges.

A finding's `nodes` lead with the node that has the problem, and its `subject` says where on that node it is. Neither
the subject nor the order of the nodes depends on names, so a finding can be recognised after an edit.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gstore.analysis.checks.call_scopes import inlined_name_findings
from gstore.analysis.checks.call_types import call_problems
from gstore.analysis.checks.nans import nan_findings
from gstore.analysis.checks.serving import file_findings, signature_findings
from gstore.analysis.checks.shapes import shape_findings
from gstore.analysis.checks.unrestored import unrestored_variable_findings
from gstore.analysis.checks.variables import variable_findings
from gstore.analysis.cycles import cycles
from gstore.analysis.frames import frames
from gstore.core import attr_sets, inputs
from gstore.core.arrays import DictionaryColumn, Index, Mask, adjacency, ints, pick
from gstore.core.columns import Columns
from gstore.core.errors import Fault, FrameError
from gstore.core.inputs import CONTROL, Input
from gstore.core.reporting import report, warning
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.tf.library import RESULT_PREFIX
from gstore.tf.ops import rules
from gstore.tf.ops.arguments import Arguments, Attrs, accepts
from gstore.tf.ops.rules import Problem
from gstore.tf.references import Role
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
    found += _local_findings(state, body, columns, np.ones(len(columns), bool))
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
    return (replace(fault, function=body) for fault in _local_findings(state, body, columns, is_wanted))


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


def stale_reference_findings(state: State) -> Iterator[Fault]:
    """Yield a finding for each absent node of the main graph that a colocation or a part names."""
    columns = state.body(MAIN).columns()
    yield from _stale_colocations(columns)
    yield from _stale_occurrences(state, columns)


def _local_findings(state: State, body: str, columns: Columns, is_wanted: Mask) -> Iterator[Fault]:
    """Yield the findings about the name, fields and inputs of each wanted node."""
    into_wanted = is_wanted[columns.edges.dst]
    real = np.flatnonzero(is_wanted & (columns.stand_ins == StandIn.NO))
    yield from _missing_fanins(columns, into_wanted)
    yield from _bad_names(columns, real)
    yield from _node_findings(state, columns, real)
    yield from _InputCheck(state, body).findings(columns, into_wanted)


def _missing_fanins(columns: Columns, among: Mask) -> Iterator[Fault]:
    """Yield a finding for each of these edges that names an absent node."""
    edges = columns.edges.take(among & (columns.stand_ins[columns.edges.src] == StandIn.MISSING))
    for edge in range(len(edges)):
        consumer = columns.names[edges.dst[edge]]
        missing = columns.names[edges.src[edge]]
        subject = "a control input" if edges.output_index[edge] == CONTROL else f"input {edges.pos[edge]}"
        message = f"there is no node {missing!r}, which is {subject} of {consumer!r}"
        yield Fault("missing_fanin", message, (consumer, missing), subject=subject)


def _missing_results(state: State, function: str, columns: Columns) -> Iterator[Fault]:
    """Yield a finding for each result that a function declares and no node gives."""
    signature = state.library.signature(function)
    declared = [result.name for result in signature.output_arg] if signature else []
    with_inputs = set(pick(columns.names, np.unique(columns.edges.dst)))
    for name in declared:
        if RESULT_PREFIX + name not in with_inputs:
            yield Fault("missing_fanin", f"no node gives the result {name!r}", subject=f"result {name!r}")


def _bad_names(columns: Columns, nodes: Index) -> Iterator[Fault]:
    """Yield a finding for each of these nodes whose name TensorFlow would object to."""
    for name in pick(columns.names, nodes):
        for fault in rules.name_warnings(name, MAIN):
            yield replace(fault, subject="name")


def _combine_features(*features: Index) -> DictionaryColumn[tuple[int, ...]]:
    """Combine several columns into one, in which rows have the same code when they agree in every feature."""
    values = [feature.tolist() for feature in features]
    return DictionaryColumn.of(zip(*values, strict=True))


def _group_by_features(rows: Index, *features: Index) -> Iterator[Sequence[int]]:
    """Yield the groups of rows that agree in every feature. A large graph has few, and each is checked once."""
    combined = _combine_features(*(feature[rows] for feature in features))
    starts, members = adjacency(len(combined.values), combined.codes, rows)
    for group in range(len(combined.values)):
        yield members[starts[group] : starts[group + 1]]


def _node_findings(state: State, columns: Columns, real: Index) -> Iterator[Fault]:
    """Yield an error for each problem of each of the `real` nodes, and one warning for all that share its cause."""
    input_counts = np.bincount(columns.edges.dst[~columns.edges.is_control], minlength=len(columns))
    producer = state.meta_graph.producer
    warned: dict[Problem, list[int]] = defaultdict(list)
    for members in _group_by_features(
        real, columns.ops.codes, columns.devices.codes, columns.attrs.codes, input_counts
    ):
        sample = columns.row(members[0])
        for problem in rules.node_warnings(state.ops, sample.op, sample.device, sample.attrs):
            warned[problem] += members
        for problem in _node_problems(state, sample, input_counts.item(members[0]), producer):
            for node in members:
                name = columns.names[node]
                message = f"{sample.op} {name!r}: {problem.message}"
                yield Fault(problem.kind, message, (name,), advice=problem.advice, subject=problem.subject)
    for problem, nodes in warned.items():
        names = [columns.names[node] for node in sorted(nodes, key=columns.ids.item)]
        yield rules.warning_for(problem, names)


def _node_problems(state: State, row: NodeRow, input_count: int, producer: int) -> Iterator[Problem]:
    """Yield the ways in which a node disagrees with its op's definition. An unknown op gives none."""
    definition = state.ops.get(row.op)
    if definition is None:
        return
    attrs = state.ops.attrs(row.op, row.attrs)
    yield from rules.attr_problems(definition, attrs)
    yield from rules.constant_problems(row.op, row.attrs)
    yield from rules.deprecation_problems(definition, producer)
    wanted = Arguments.of(definition.input_arg, attrs)
    if wanted is not None and wanted.count != input_count:
        message = f"it has {input_count} regular inputs, and takes {wanted.count}"
        yield Problem("wrong_input_count", message, subject="inputs")
    yield from _missing_functions(state, attrs)
    yield from call_problems(state, row.op, attrs)


def _missing_functions(state: State, attrs: Attrs) -> Iterator[Problem]:
    """Yield a problem for each function that the attributes name and the library lacks."""
    for key, value in attrs.items():
        for call in attr_sets.named_functions(value):
            if call.name and state.ops.get(call.name) is None:
                message = f"it calls {call.name!r}, which is not in the library"
                yield Problem("missing_function", message, subject=f"{call.name!r} in attribute {key!r}")


class _InputEdge(NamedTuple):
    """A regular edge, with the nodes at both its ends."""

    source: NodeRow
    read: Input
    consumer: NodeRow
    position: int

    @classmethod
    def of(cls, columns: Columns, edge: int) -> "_InputEdge":
        """Return the edge at this index of the columns."""
        edges = columns.edges
        source = columns.row(edges.src.item(edge))
        read = Input(source.name, edges.output_index.item(edge), edges.suffix[edge])
        return cls(source, read, columns.row(edges.dst.item(edge)), edges.pos.item(edge))


class _InputCheck:
    """The search for regular inputs of one body that read no output, or an output of the wrong type."""

    def __init__(self, state: State, body: str) -> None:
        self._in_function = body != MAIN
        self._ports = state.ports(body)
        self._outputs_of = state.ops.outputs
        self._inputs_of = cache(state.ops.inputs)

    def findings(self, columns: Columns, among: Mask) -> Iterator[Fault]:
        """Yield a finding for each bad input among these edges, in their order."""
        edges = columns.edges
        node_codes = _combine_features(columns.ops.codes, columns.attrs.codes, columns.stand_ins).codes
        features = (node_codes[edges.src], node_codes[edges.dst], edges.pos, edges.output_index, edges.suffix.codes)
        problems: dict[int, Problem] = {}
        for members in _group_by_features(np.flatnonzero(among & ~edges.is_control), *features):
            problem = self._problem(_InputEdge.of(columns, members[0]))
            if problem is not None:
                problems.update(dict.fromkeys(members, problem))
        for edge, problem in sorted(problems.items()):
            source, read, consumer, position = _InputEdge.of(columns, edge)
            subject = f"input {position}"
            input_text = inputs.spell(read.src, read.output_index, read.suffix, self._in_function)
            message = f"{subject} of {consumer.name!r} reads {input_text!r}, {problem.message}"
            yield Fault(problem.kind, message, (consumer.name, source.name), subject=subject)

    def _problem(self, edge: _InputEdge) -> Problem | None:
        """Return what is wrong with the output that an edge reads, or None if nothing is known to be."""
        source, read, consumer, position = edge
        outputs = self._outputs_of(source.op, source.attrs)
        if outputs is None or source.stand_in == StandIn.MISSING:
            return None
        is_real = source.stand_in == StandIn.NO
        if self._in_function and is_real and not read.names_an_output:
            return Problem("bad_output_index", "but inside a function a node's output is spelled node:output:index")
        port = self._ports.port(source, read)
        is_one_argument = source.stand_in == StandIn.ARGUMENT and outputs.dtype(0) is not None  # a list has no type
        if port is None or ((is_real or is_one_argument) and port >= outputs.count):
            return Problem("bad_output_index", f"but that {source.op} has no such output")
        arguments = self._inputs_of(consumer.op, consumer.attrs)
        if arguments is None:
            return None
        wanted = arguments.dtype(position)
        given = outputs.dtype(port)
        if not accepts(wanted, given):
            return Problem("type_mismatch", f"which is {given} where {consumer.op} takes {wanted}")
        return None


def _stale_colocations(columns: Columns) -> Iterator[Fault]:
    """Yield a finding for each colocation with an absent node."""
    referrers = columns.rows(np.flatnonzero(columns.attrs.where(attr_sets.colocations)))
    targets = {row.name: attr_sets.colocations(row.attrs) for row in referrers}
    present = columns.positions(set().union(*targets.values()))
    for referrer, names in targets.items():
        for name in sorted(names):
            if name not in present:
                message = f"{referrer!r} is colocated with {name!r}, which is not there"
                yield Fault("stale_reference", message, (referrer, name), subject="colocation")


def _stale_occurrences(state: State, columns: Columns) -> Iterator[Fault]:
    """Yield a finding for each absent node that a part names. It is a warning if the part only notes the name."""
    occurrences = state.references.occurrences(MAIN)
    present = columns.positions({occurrence.name for occurrence in occurrences})
    roles = defaultdict(set)
    for occurrence in occurrences:
        if occurrence.name not in present:
            roles[occurrence.part, occurrence.name].add(occurrence.role)
    for part, name in roles:
        message = f"{part} names {name!r}, which is not there"
        if roles[part, name] == {Role.NOTED}:
            yield warning("stale_reference", message, name, subject=part.label)
        else:
            yield Fault("stale_reference", message, (name,), subject=part.label)
