"""Replacing each call by a copy of its function's body. Arguments, results and the call itself stay, as plumbing."""

from collections.abc import Iterator

import numpy as np

from gstore import proto
from gstore.analysis.flat import size
from gstore.analysis.flat.inlined import CallInstance, InlinedNode, InlinedOutput
from gstore.core import attr_sets, limits
from gstore.core.arrays import pick
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.errors import Advice
from gstore.core.rows import MAIN, Edge, StandIn
from gstore.tf import calls
from gstore.tf.calls import Callee
from gstore.tf.library import CONTROL_RESULT_PREFIX, RESULT_PREFIX
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Arguments
from gstore.tf.state import State

_GIVE_OPS = Advice("give its definition to gstore.open(ops=...)", "give its definition with --ops")


class Expansion:
    """`copies` are in graph order, with a body's nodes ahead of its call. `blobs` has the large bound attributes."""

    def __init__(self, state: State, body: str, columns: Columns) -> None:
        """Expand `columns`, which are some nodes of a body with all that they depend on."""
        size.check_expansion(state, columns)
        self._state = state
        self._call_ops = families.CALL | set(state.library)
        self._copied_count = 0
        self.blobs = Blobs()
        self.root = CallInstance(body)
        self.copies: list[InlinedNode] = []

        self._copy(self.root, columns)
        self._connect(self.root, columns)
        unfinished: list[Iterator[InlinedNode]] = [iter(self.root.nodes.values())]
        while unfinished:
            copy = next(unfinished[-1], None)
            if copy is None:
                unfinished.pop()
                continue
            callee = self._callee(copy)
            if callee:
                unfinished.append(iter([*self._expand(copy, callee), copy]))
            else:
                self.copies.append(copy)

    def _callee(self, copy: InlinedNode) -> Callee | None:
        if copy.is_pass_through or copy.op not in self._call_ops:
            return None
        return calls.callee(self._state, copy.op, copy.attrs)

    def _expand(self, call: InlinedNode, callee: Callee) -> list[InlinedNode]:
        """Put a copy of the body between a call's inputs and the call, which then only passes the results on."""
        declared = self._state.library.signature(callee.name)
        if declared is None:
            raise call.refusal("missing_function", f"calls {callee.name!r}, which is not in the library")
        columns = self._state.body(callee.name).columns()
        run = CallInstance(
            callee.name, call, callee.bindings, call.instance.depth + 1, call.instance.is_under_control_flow
        )
        self._count(run, len(columns))
        self._copy(run, columns)
        arguments = [copy for copy in run.nodes.values() if copy.row.stand_in == StandIn.ARGUMENT]
        arguments.sort(key=_index)  # an edit may have left their rows in another order
        self._pass_inputs(call, arguments, Arguments.of(declared.input_arg, callee.bindings))
        self._connect(run, columns)
        self._mark_plumbing(run, columns)
        gates = _hold_back(call, run, arguments)
        self._take_results(call, run, declared)
        return [*gates, *(copy for copy in run.nodes.values() if copy.row.stand_in != StandIn.RESULT)]

    def _count(self, run: CallInstance, nodes: int) -> None:
        """A callee that an attribute names is known only now, so the check beforehand may have missed it."""
        self._copied_count += nodes
        size.check_count(self._copied_count)
        if run.depth > limits.CALL_DEPTH:
            raise size.too_large(f"calls are nested more than {limits.CALL_DEPTH:,} deep")

    def _copy(self, run: CallInstance, columns: Columns) -> None:
        for row in columns.rows(np.arange(len(columns))):
            attrs = calls.bound(self._state, row.attrs, run.bindings, self.blobs)
            run.nodes[row.name] = InlinedNode(run, row, row.op, attrs)
        run.is_under_control_flow |= bool(columns.is_op(families.CONTROL_FLOW).any())

    def _connect(self, run: CallInstance, columns: Columns) -> None:
        consumers = pick(columns.names, columns.edges.dst)
        for name, edge in zip(consumers, columns.edge_rows(np.arange(len(consumers))), strict=True):
            consumer = run.nodes[name]
            source = run.nodes[edge.src]
            if edge.is_control:
                consumer.controls.append(source)
            else:
                consumer.inputs += [InlinedOutput(source, port) for port in self._ports(source, edge)]

    def _ports(self, source: InlinedNode, edge: Edge) -> range:
        """The ports that an input reads. In a function, one without an index reads a whole list."""
        output, _, index = edge.suffix.removeprefix(":").partition(":")
        is_whole_argument = source.row.stand_in == StandIn.ARGUMENT and source.instance.call and not edge.suffix
        if is_whole_argument:
            return range(len(source.inputs))
        if source.instance.function == MAIN or source.row.stand_in or not edge.input.names_an_output:
            return range(edge.output_index, edge.output_index + 1)
        outputs = self._state.ops.outputs(source.op, source.attrs)
        if outputs is None:
            raise source.refusal("unknown_op", f"has the op {source.op!r}, whose outputs are not known", _GIVE_OPS)
        ports = outputs.ports(output)
        if ports is None or (index and edge.output_index >= len(ports)):
            raise source.refusal("bad_output_index", f"has no output {edge.suffix.removeprefix(':')!r}")
        size.check_count(len(ports))
        return ports[edge.output_index : edge.output_index + 1] if index else ports

    def _pass_inputs(self, call: InlinedNode, arguments: list[InlinedNode], layout: Arguments | None) -> None:
        if layout is None or layout.count != len(call.inputs):
            raise call.refusal("wrong_input_count", f"has {len(call.inputs)} inputs, which do not fit its function")
        for copy, argument in zip(arguments, layout.arguments, strict=True):
            copy.inputs = call.inputs[argument.first_port : argument.first_port + argument.length]
            copy.is_pass_through = not copy.marks_a_branch()
            if not copy.is_pass_through:
                self._make_identity(copy)

    def _make_identity(self, argument: InlinedNode) -> None:
        [(switch, port)] = argument.inputs
        outputs = self._state.ops.outputs(switch.op, switch.attrs)
        dtype = outputs.dtype(port) if outputs else None
        node = proto.NodeDef()
        if dtype is not None:
            node.attr["T"].type = dtype.base
        argument.op = "Identity"
        argument.attrs = node.SerializeToString()

    def _mark_plumbing(self, run: CallInstance, columns: Columns) -> None:
        """TensorFlow ends a function with an Identity for each result, and a NoOp that gathers its control edges."""
        edges = columns.edges
        into_result = columns.stand_ins[edges.dst] == StandIn.RESULT
        is_returned = columns.with_consumer(into_result & ~edges.is_control)
        is_used = columns.with_consumer(~into_result & ~edges.is_control)
        is_pass_through = columns.is_op({"NoOp"}) | (columns.is_op({"Identity"}) & is_returned & ~is_used)
        for name in pick(columns.names, np.flatnonzero(is_pass_through)):
            copy = run.nodes[name]
            copy.is_pass_through = not copy.marks_a_branch()

    def _take_results(self, call: InlinedNode, run: CallInstance, declared: proto.OpDef) -> None:
        call.is_pass_through = True
        call.inputs = []
        for result in declared.output_arg:
            returned = run.nodes[RESULT_PREFIX + result.name]
            if not returned.inputs and not (result.number_attr or result.type_list_attr):
                raise call.refusal("missing_fanin", f"calls a function that does not return its {result.name!r}")
            call.inputs += returned.inputs
        for name, copy in run.nodes.items():
            if copy.row.stand_in == StandIn.RESULT and name.startswith(CONTROL_RESULT_PREFIX):
                call.controls += copy.controls


def _index(argument: InlinedNode) -> int:
    return attr_sets.peek(attr_sets.values_of(argument.row.attrs).get("index")).i


def _hold_back(call: InlinedNode, run: CallInstance, arguments: list[InlinedNode]) -> list[InlinedNode]:
    """Make a body wait for what its call waited for. Returns the plumbing that this takes."""
    gate = InlinedNode(call.instance, call.row, "NoOp", b"", controls=call.controls, is_pass_through=True)
    call.controls = [gate]
    # A constant is in a branch or a loop only if it waits for something there.
    anchors = arguments if run.is_under_control_flow else []
    start = InlinedNode(call.instance, call.row, "NoOp", b"", controls=[gate, *anchors], is_pass_through=True)
    for copy in run.nodes.values():
        if copy.row.stand_in == StandIn.ARGUMENT:
            copy.controls.append(gate)
        elif not (copy.row.stand_in or copy.inputs or copy.controls):
            copy.controls.append(start)
    return [gate, start]
