"""Variables inside the functions of If, Case and While. Each such function is cloned, to take values for handles."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import Plumbing, reached
from gstore.analysis.flat.wiring import Use, Wiring
from gstore.core import attr_sets, inputs
from gstore.core.blobs import Blobs
from gstore.core.errors import InvalidGraphError
from gstore.core.rows import StandIn
from gstore.edit.transforms.freezing.handles import Uses, Weight
from gstore.tf.annotations import INPUT_SHAPES
from gstore.tf.effects import Effects
from gstore.tf.library import RESULT_PREFIX
from gstore.tf.ops import families
from gstore.tf.state import State

_FUNCTION_ATTRS = ("then_branch", "else_branch", "branches", "cond", "body")
_OF_THE_GRADIENT = ("backward_function_name", "forward_function_name")


class _Entry(NamedTuple):
    """A handle on its way into a function. The body of a loop must give it back as the result of the same index."""

    function: str
    argument: int
    is_loop_body: bool


class _Variant(NamedTuple):
    function: str
    weights: tuple[tuple[int, Weight], ...]  # by argument
    is_loop_body: bool


class FrozenBodies:
    def __init__(self, state: State, blobs: Blobs) -> None:
        self._state = state
        self._blobs = blobs
        self._inspected: dict[str, Uses] = {}
        self._names: dict[_Variant, str] = {}
        self._unwritten: list[_Variant] = []

    def why_it_must_stay(self, uses: Uses, handle: InlinedNode, is_reference: bool) -> str | None:
        """None if the variable is only read, here and in every function that it is given to."""
        seen: set[_Entry] = set()
        pending: list[tuple[Uses, InlinedNode, _Entry | None]] = [(uses, handle, None)]
        while pending:
            uses, start, entry = pending.pop()
            returned = []
            for use in uses.of(InlinedOutput(start, 0), is_reference):
                if use.consumer.row.stand_in == StandIn.RESULT:
                    returned.append(uses.wiring.attr(use.consumer, "index").i)
                elif not uses.can_take_a_value(use, is_reference):
                    return f"the {use.consumer.op} {use.consumer.row.name!r} {_does(self._state, use.consumer)}"
                elif use.consumer.op in families.FUNCTIONAL and not is_reference:
                    for inner in set(_entries(uses.wiring, use)) - seen:
                        seen.add(inner)
                        inner_uses = self._inspect(inner.function)
                        argument = inner_uses and self._argument(inner_uses.wiring, inner.argument)
                        if not inner_uses or not argument:
                            return f"the function {inner.function!r}, which is given it, cannot be rewritten"
                        pending.append((inner_uses, argument, inner))
            if entry and returned != ([entry.argument] if entry.is_loop_body else []):
                return f"the function {entry.function!r} hands it on in a way that cannot be followed"
        return None

    def _inspect(self, function: str) -> Uses | None:
        signature = self._state.library.signature(function)
        if signature is None or signature.attr:
            return None
        if function not in self._inspected:
            try:
                self._inspected[function] = Uses(self._expanded(function))
            except InvalidGraphError:
                return None
        return self._inspected[function]

    def _expanded(self, function: str) -> Wiring:
        expansion = Expansion(self._state, function, self._state.body(function).columns())
        return Wiring(self._state, expansion, self._blobs)

    def _argument(self, wiring: Wiring, index: int) -> InlinedNode | None:
        arguments = (copy for copy in wiring.root.nodes.values() if copy.row.stand_in == StandIn.ARGUMENT)
        return next((copy for copy in arguments if wiring.attr(copy, "index").i == index), None)

    def give_values(self, wiring: Wiring, weights: dict[InlinedNode, Weight]) -> None:
        """Make all that uses these handles take values. The functions that this calls for come from `definitions`."""
        uses = Uses(wiring)
        given: dict[InlinedNode, dict[int, Weight]] = {}
        for handle, weight in weights.items():
            for copy, slot in uses.give_value(InlinedOutput(handle, 0), weight):
                given.setdefault(copy, {})[_argument_index(copy, slot)] = weight
        for copy, by_argument in given.items():
            for key, value in _function_attrs(wiring, copy).items():
                for function in value.list.func or [value.func]:
                    function.name = self._name(
                        _Variant(function.name, tuple(sorted(by_argument.items())), key == "body")
                    )
                wiring.set_attrs(copy, {key: value})

    def _name(self, variant: _Variant) -> str:
        if variant not in self._names:
            taken = {*self._state.library, *self._names.values()}
            self._names[variant] = naming.unused(f"frozen_{variant.function}", taken)
            self._unwritten.append(variant)
        return self._names[variant]

    def definitions(self) -> Iterator[proto.FunctionDef]:
        while self._unwritten:
            yield self._definition(self._unwritten.pop())

    def _definition(self, variant: _Variant) -> proto.FunctionDef:
        wiring = self._expanded(variant.function)
        wiring.inherit_devices()
        wiring.adopt_stray_effects()
        arguments = {self._argument(wiring, index): weight for index, weight in variant.weights}
        self.give_values(wiring, {argument: weight for argument, weight in arguments.items() if argument})

        function = self._state.library.header(variant.function)
        function.signature.name = self._names[variant]
        for key in (INPUT_SHAPES, *_OF_THE_GRADIENT):
            function.attr.pop(key, None)
        for index, weight in variant.weights:
            function.arg_attr.pop(index, None)
            function.resource_arg_unique_id.pop(index, None)
            _retype(function.signature.input_arg[index], weight)
            if variant.is_loop_body:
                _retype(function.signature.output_arg[index], weight)
        write_body(function, wiring, naming.short_names)
        return function


def _does(state: State, consumer: InlinedNode) -> str:
    may_write = state.ops.get(consumer.op) is not None and Effects(state).of(consumer.op, consumer.attrs)
    return "writes to it" if may_write else "needs its handle"


def _function_attrs(wiring: Wiring, copy: InlinedNode) -> dict[str, proto.AttrValue]:
    return {key: wiring.attr(copy, key) for key in _FUNCTION_ATTRS if key in attr_sets.values_of(copy.attrs)}


def _argument_index(copy: InlinedNode, slot: int) -> int:
    """The first input of an If or a Case chooses the branch, and is no argument."""
    return slot if copy.op in families.WHILE else slot - 1


def _entries(wiring: Wiring, use: Use) -> Iterator[_Entry]:
    for key, value in _function_attrs(wiring, use.consumer).items():
        for function in value.list.func or [value.func]:
            yield _Entry(function.name, _argument_index(*use), is_loop_body=key == "body")


def _retype(argument: proto.OpDef.ArgDef, weight: Weight) -> None:
    argument.type = weight.dtype
    argument.ClearField("handle_data")
    argument.ClearField("experimental_full_type")


def write_body(
    function: proto.FunctionDef, wiring: Wiring, name_all: Callable[[list[InlinedNode]], dict[InlinedNode, str]]
) -> None:
    """Give a header its nodes and results. Each effect becomes a control result, and no NoOp has to gather them."""
    copies = wiring.all_copies()
    for copy in copies:
        copy.is_pass_through |= copy.op == "NoOp" and not copy.row.stand_in
    plumbing = Plumbing(copies, Effects(wiring.state))
    real = [copy for copy in copies if not copy.is_pass_through]
    for copy in real:
        plumbing.bypass(copy)
    results = {each.name: wiring.root.nodes[RESULT_PREFIX + each.name] for each in function.signature.output_arg}
    needed = reached([*results.values(), *plumbing.effects], InlinedNode.sources)
    kept = [copy for copy in real if copy in needed or copy.row.stand_in == StandIn.ARGUMENT]
    names = name_all(kept)

    def spelled(output: InlinedOutput) -> str:
        row = naming.to_row(0, output.node, names)
        read = wiring.state.ports(wiring.root.function).reading(row, output.port)
        return inputs.spell(*read, in_function=True)

    for copy in kept:
        row = naming.to_row(0, copy, names)
        if not row.stand_in:
            node = function.node_def.add(name=row.name, op=row.op, device=row.device)
            node.MergeFromString(attr_sets.to_wire(row.attrs, wiring.blob))
            node.input.extend(map(spelled, copy.inputs))
            node.input.extend(inputs.spell(names[each], inputs.CONTROL, in_function=True) for each in copy.controls)
    function.ret.update({name: spelled(result.inputs[0]) for name, result in results.items()})
    function.signature.control_output[:] = [names[copy] for copy in plumbing.effects]
    function.control_ret.update({name: name for name in function.signature.control_output})
