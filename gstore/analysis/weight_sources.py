"""Following a node's inputs back to the variables and constants whose values they carry."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gstore.core import attr_sets
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.traversal import reachable
from gstore.core.values import DType
from gstore.tf import calls
from gstore.tf.ops import families
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.slots import variables_of_objects

_READS = families.IDENTITY | families.ENTER | families.SWITCH | {"ReadVariableOp", "Snapshot", "StopGradient"}
_CASTS = {"Cast", "Dequantize", "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"}
_RESHAPES = {"EnsureShape", "ExpandDims", "Reshape", "Squeeze", "Transpose"}
PASSES_A_WEIGHT_ON = _READS | _CASTS | _RESHAPES


class Output(NamedTuple):
    """One output of a node, with the state and the body that hold the node."""

    state: State
    body: str
    row: NodeRow
    port: int = 0

    def inputs(self) -> list["Output"]:
        """Return what the node's regular inputs read, in order."""
        reader = self.state.body(self.body)
        ports = self.state.ports(self.body)
        edges = sorted(reader.fanins([self.row.id], control=False))
        rows = {row.name: row for row in reader.named({edge.src for edge in edges})}
        return [self._replace(row=rows[edge.src], port=ports.port(rows[edge.src], edge.input) or 0) for edge in edges]


# A variable, or else the output of a Const or of a handle that belongs to no known variable.
Source = ModelVariable | Output


def weights_read_by(state: State, body: str, row: NodeRow) -> list[Source]:
    """Return the variables and constants that a node reads, each once, in the order of its inputs."""
    inputs = Output(state, body, row).inputs()
    return list(dict.fromkeys(source for each in inputs for source in weights_behind(each)))


def weights_behind(output: Output) -> list[Source]:
    """Return the variables and constants whose values an output carries.

    Answers are kept, so that asking about each node of a long chain does not walk the chain each time.
    """
    known: dict[Source, list[Source]] = output.state.cached("weight sources", dict)

    def earlier(step: Source) -> list[Source]:
        """Return the next steps, reversed so that the walk takes the first one first."""
        if step in known:
            return known[step][::-1]
        return _carried_by(step)[::-1] if isinstance(step, Output) else []

    start: Source = output
    known[output] = list(filter(_is_source, reachable([start], earlier)))
    return known[output]


def _is_source(step: Source) -> bool:
    """Return whether a step of the walk holds values of its own."""
    if isinstance(step, ModelVariable):
        return True
    return step.row.op == "Const" or (step.row.op in families.VARIABLE and _variable_of(step) is None)


def _variable_of(handle: Output) -> ModelVariable | None:
    """Return the variable that a node is a handle of, or None if the model lists none."""
    body, row = handle.state.origin(handle.body, handle.row)
    return handle.state.variables.of_handle(row.name) if body == MAIN else None


def _carried_by(output: Output) -> list[Source]:
    """Return what an output takes its values from, unless it computes them."""
    op = output.row.op
    if op in families.VARIABLE:
        variable = _variable_of(output)
        return [variable] if variable else []
    if op == "_Arg":
        return list(_passed_for(output))
    if op in PASSES_A_WEIGHT_ON:
        return list(_passed_on_by(output))
    if op == "Mul":
        factors = output.inputs()
        return list(factors) if _is_scaled_int8(factors) else []
    return []


def _passed_on_by(output: Output) -> list[Output]:
    """Return the input that a read, a cast or a reshape passes on. The list is empty if the node lacks it."""
    slot = output.port if output.row.op == "IdentityN" else 0
    return output.inputs()[slot : slot + 1]


def _is_scaled_int8(factors: list[Output]) -> bool:
    """Return whether two factors are a weight as `quantize` leaves it: a constant cast from int8, and its scales."""
    if [factor.row.op for factor in factors] != ["Cast", "Const"]:
        return False
    cast = factors[0]
    is_from_int8 = attr_sets.peek_at(cast.row.attrs, "SrcT").type == DType.INT8
    return is_from_int8 and [each.row.op for each in cast.inputs()] == ["Const"]


def _passed_for(argument: Output) -> Iterator[Source]:
    """Yield what the callers of a function pass for one of its arguments, and what a loader binds to it."""
    state, function = argument.state, argument.body
    if function == MAIN:
        if state.stored is not state:  # the flat view of a function
            yield Output(state.stored, *state.origin(MAIN, argument.row))
        return
    index = _index_of(argument)
    for caller in state.cached("callers", partial(_callers, state)).get(function, ()):
        if caller.row.op in families.WHILE and not _is_loop_invariant(caller, index):
            continue
        slot = index + 1 if caller.row.op in families.IF | families.CASE else index  # input 0 selects the branch
        yield from caller.inputs()[slot : slot + 1]
    yield from _bound_to(state, function, index)


def _callers(state: State) -> dict[str, list[Output]]:
    """Return the nodes that run each function: calls, If, Case and While."""
    found = defaultdict(list)
    for body in [MAIN, *state.library]:
        columns = state.body(body).columns()
        may_run_one = calls.may_be_call(state, columns) | columns.is_op(families.FUNCTIONAL)
        for row in columns.rows(np.flatnonzero(may_run_one)):
            for function in _functions_run_by(state, row):
                found[function].append(Output(state, body, row))
    return found


def _functions_run_by(state: State, row: NodeRow) -> list[str]:
    """Return the function of a call, the branches of an If or a Case, or the condition and the body of a While."""
    if row.op in families.FUNCTIONAL:
        return [each.name for each in calls.callees(state, row.op, state.ops.attrs(row.op, row.attrs))]
    callee = calls.callee(state, row.op, row.attrs)
    return [callee.name] if callee else []


def _is_loop_invariant(loop: Output, index: int) -> bool:
    """Return whether a While's body returns a loop variable as it got it. Any other input is only a first value."""
    state = loop.state
    _, body = _functions_run_by(state, loop.row)
    if body not in state.library:
        return False
    results = [Output(state, body, row) for row in state.body(body).search("", ["_Retval"])]
    returned = [read for result in results if _index_of(result) == index for read in result.inputs()]
    copied = reachable(returned, lambda each: _passed_on_by(each) if each.row.op in families.IDENTITY else [])
    return any(each.row.stand_in == StandIn.ARGUMENT and _index_of(each) == index for each in copied)


def _index_of(stand_in: Output) -> int:
    """Return the place of an argument or a result in its function's signature."""
    return attr_sets.peek_at(stand_in.row.attrs, "index").i


def _bound_to(state: State, function: str, index: int) -> Iterator[ModelVariable]:
    """Yield the variable that `tf.saved_model.load` passes for an argument. It passes a function's last arguments."""
    stored = state.stored
    offered = stored.meta_graph.object_graph.concrete_functions
    signature = stored.library.signature(function)
    if function not in offered or signature is None:
        return
    bound = dict(zip(reversed(range(len(signature.input_arg))), reversed(offered[function].bound_inputs), strict=False))
    if index in bound:
        variables = stored.cached("variables of objects", partial(variables_of_objects, stored))
        if bound[index] in variables:
            yield variables[bound[index]]
