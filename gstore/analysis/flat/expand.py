"""Replacing each call by its function's body. The arguments, results and call stay, as pass-through nodes."""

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
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import MAIN, StandIn
from gstore.tf import calls
from gstore.tf.calls import Callee
from gstore.tf.library import CONTROL_RESULT_PREFIX, RESULT_PREFIX
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Arguments
from gstore.tf.state import State

_GIVE_OPS = Advice("give its definition to gstore.open(ops=...)", "give its definition with --ops")


class Expansion:
    """A body with all its calls inlined, as nodes that point at each other.

    `nodes` are in graph order, with a function's nodes ahead of its call. `root` is the instance of the outermost body.
    `blobs` holds the large attributes that binding a caller's values made.
    """

    def __init__(self, state: State, body: str, columns: Columns) -> None:
        """Inline the calls in `columns`, which must hold all nodes of the body that its nodes depend on."""
        size.check_expansion(state, columns)
        self._state = state
        self._call_ops = families.CALL | set(state.library)
        self._inlined_count = 0
        self.blobs = Blobs()
        self.root = CallInstance(body)
        self.nodes: list[InlinedNode] = []

        self._copy_nodes(self.root, columns)
        self._connect(self.root, columns)
        self._expand_all_calls()

    def _expand_all_calls(self) -> None:
        """Inline the calls depth first, and list every node in graph order."""
        unfinished: list[Iterator[InlinedNode]] = [iter(self.root.nodes.values())]
        while unfinished:
            node = next(unfinished[-1], None)
            if node is None:
                unfinished.pop()
                continue
            callee = self._callee(node)
            if callee:
                unfinished.append(iter([*self._expand(node, callee), node]))
            else:
                self.nodes.append(node)

    def _callee(self, node: InlinedNode) -> Callee | None:
        """Return the function that a node calls, or None if it is no call or is already inlined."""
        if node.is_pass_through or node.op not in self._call_ops:
            return None
        return calls.callee(self._state, node.op, node.attrs)

    def _expand(self, call: InlinedNode, callee: Callee) -> list[InlinedNode]:
        """Inline one call, and return the new nodes. The call then only passes the function's results on."""
        declared = self._state.library.signature(callee.name)
        if declared is None:
            raise call.refusal("missing_function", f"calls {callee.name!r}, which is not in the library")
        columns = self._state.body(callee.name).columns()
        caller = call.instance
        instance = CallInstance(callee.name, call, callee.bindings, caller.depth + 1, caller.is_under_control_flow)
        self._check_limits(instance, len(columns))
        self._copy_nodes(instance, columns)
        arguments = [node for node in instance.nodes.values() if node.row.stand_in == StandIn.ARGUMENT]
        arguments.sort(key=_argument_index)  # an edit may have left their rows in another order
        self._pass_inputs(call, arguments, Arguments.of(declared.input_arg, callee.bindings))
        self._connect(instance, columns)
        self._mark_pass_throughs(instance, columns)
        gates = _forward_control_inputs(call, instance, arguments)
        self._pass_results(call, instance, declared)
        body_nodes = [node for node in instance.nodes.values() if node.row.stand_in != StandIn.RESULT]
        return gates + body_nodes

    def _check_limits(self, instance: CallInstance, node_count: int) -> None:
        """Count a call instance's nodes, and raise if the expansion has grown too large or too deep.

        A callee that the caller's attribute names is known only now, so the check beforehand may have missed it.
        """
        self._inlined_count += node_count
        size.check_count(self._inlined_count)
        if instance.depth > limits.CALL_DEPTH:
            raise size.too_large(f"calls are nested more than {limits.CALL_DEPTH:,} deep")

    def _copy_nodes(self, instance: CallInstance, columns: Columns) -> None:
        """Give a call instance an inlined node for each node of its body, with the caller's attributes bound."""
        for row in columns.rows(np.arange(len(columns))):
            attrs = calls.bound(self._state, row.attrs, instance.bindings, self.blobs)
            instance.nodes[row.name] = InlinedNode(instance, row, row.op, attrs)
        instance.is_under_control_flow |= bool(columns.is_op(families.CONTROL_FLOW).any())

    def _connect(self, instance: CallInstance, columns: Columns) -> None:
        """Give the nodes of a call instance the inputs and control inputs that they have in their body."""
        nodes = list(instance.nodes.values())
        edges = columns.edges
        ends = pick(nodes, edges.dst), pick(nodes, edges.src)
        reads = edges.output_index.tolist(), edges.suffix.tolist()
        for consumer, source, index, suffix in zip(*ends, *reads, strict=True):
            if index == CONTROL:
                consumer.controls.append(source)
            elif instance.function == MAIN:
                consumer.inputs.append(InlinedOutput(source, index))
            else:
                ports = self._ports(source, Input(source.row.name, index, suffix))
                consumer.inputs += [InlinedOutput(source, port) for port in ports]

    def _ports(self, source: InlinedNode, read: Input) -> range:
        """Return the ports of `source` that an input in a function reads. One without an index reads a whole list."""
        output, _, index = read.suffix.removeprefix(":").partition(":")
        is_whole_argument = source.row.stand_in == StandIn.ARGUMENT and source.instance.call and not read.suffix
        if is_whole_argument:
            return range(len(source.inputs))
        if source.row.stand_in or not read.names_an_output:
            return range(read.output_index, read.output_index + 1)
        outputs = self._state.ops.outputs(source.op, source.attrs)
        if outputs is None:
            raise source.refusal("unknown_op", f"has the op {source.op!r}, whose outputs are not known", _GIVE_OPS)
        ports = outputs.ports(output)
        if ports is None or (index and read.output_index >= len(ports)):
            raise source.refusal("bad_output_index", f"has no output {read.suffix.removeprefix(':')!r}")
        size.check_count(len(ports))
        return ports[read.output_index : read.output_index + 1] if index else ports

    def _pass_inputs(self, call: InlinedNode, arguments: list[InlinedNode], layout: Arguments | None) -> None:
        """Connect a call's inputs to its function's arguments. Raise if their number is wrong."""
        if layout is None or layout.count != len(call.inputs):
            raise call.refusal("wrong_input_count", f"has {len(call.inputs)} inputs, which do not fit its function")
        for node, argument in zip(arguments, layout.arguments, strict=True):
            node.inputs = call.inputs[argument.first_port : argument.first_port + argument.length]
            node.is_pass_through = not node.is_branch_pivot()
            if not node.is_pass_through:
                self._make_identity(node)

    def _make_identity(self, argument: InlinedNode) -> None:
        """Turn an argument that reads a Switch into an Identity of the Switch's type."""
        [(switch, port)] = argument.inputs
        outputs = self._state.ops.outputs(switch.op, switch.attrs)
        dtype = outputs.dtype(port) if outputs else None
        message = proto.NodeDef()
        if dtype is not None:
            message.attr["T"].type = dtype.base
        argument.op = "Identity"
        argument.attrs = message.SerializeToString()

    def _mark_pass_throughs(self, instance: CallInstance, columns: Columns) -> None:
        """Mark as pass-through a function's NoOps, and the Identity nodes that only feed its results.

        TensorFlow ends a function with an Identity for each result, and a NoOp that gathers its control edges.
        """
        edges = columns.edges
        into_result = columns.stand_ins[edges.dst] == StandIn.RESULT
        is_returned = columns.with_consumer(into_result & ~edges.is_control)
        is_used = columns.with_consumer(~into_result & ~edges.is_control)
        is_pass_through = columns.is_op({"NoOp"}) | (columns.is_op({"Identity"}) & is_returned & ~is_used)
        for name in pick(columns.names, np.flatnonzero(is_pass_through)):
            node = instance.nodes[name]
            node.is_pass_through = not node.is_branch_pivot()

    def _pass_results(self, call: InlinedNode, instance: CallInstance, declared: proto.OpDef) -> None:
        """Turn a call into a pass-through node that reads its function's results and waits for its control results."""
        call.is_pass_through = True
        call.inputs = []
        for result in declared.output_arg:
            returned = instance.nodes[RESULT_PREFIX + result.name]
            is_list = result.number_attr or result.type_list_attr
            if not returned.inputs and not is_list:
                raise call.refusal("missing_fanin", f"calls a function that does not return its {result.name!r}")
            call.inputs += returned.inputs
        for name, node in instance.nodes.items():
            if node.row.stand_in == StandIn.RESULT and name.startswith(CONTROL_RESULT_PREFIX):
                call.controls += node.controls


def _argument_index(argument: InlinedNode) -> int:
    """Return an argument's place in its function's signature."""
    return attr_sets.peek_at(argument.row.attrs, "index").i


def _forward_control_inputs(
    call: InlinedNode, instance: CallInstance, arguments: list[InlinedNode]
) -> list[InlinedNode]:
    """Make a function's nodes wait for the call's control inputs, and return the two NoOps that this adds."""
    gate = InlinedNode(call.instance, call.row, "NoOp", b"", controls=call.controls, is_pass_through=True)
    call.controls = [gate]
    # A constant is in a branch or a loop only if it waits for something there.
    awaited_arguments = arguments if instance.is_under_control_flow else []
    start = InlinedNode(call.instance, call.row, "NoOp", b"", controls=[gate, *awaited_arguments], is_pass_through=True)
    for node in instance.nodes.values():
        if node.row.stand_in == StandIn.ARGUMENT:
            node.controls.append(gate)
        elif not (node.row.stand_in or node.inputs or node.controls):
            node.controls.append(start)
    return [gate, start]
