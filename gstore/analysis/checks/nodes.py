"""The findings about single nodes: their names, their fields, and the outputs that they read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gstore.analysis.checks.call_types import call_problems
from gstore.core import attr_sets, inputs
from gstore.core.arrays import DictionaryColumn, Index, Mask, adjacency, pick
from gstore.core.columns import Columns
from gstore.core.errors import Fault
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.tf.ops import rules
from gstore.tf.ops.arguments import Arguments, Attrs, accepts
from gstore.tf.ops.rules import Problem
from gstore.tf.state import State


def local_findings(state: State, body: str, columns: Columns, is_wanted: Mask) -> Iterator[Fault]:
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
