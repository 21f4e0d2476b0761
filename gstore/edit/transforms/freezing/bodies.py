"""Freezing variables inside the functions of If, Case and While. Each is cloned to take values in place of handles."""

from collections.abc import Iterator
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.wiring import Use, Wiring
from gstore.core import attr_sets
from gstore.core.blobs import Blobs
from gstore.core.errors import InvalidGraphError
from gstore.core.rows import StandIn
from gstore.edit.transforms.freezing.handles import Uses, Weight
from gstore.edit.transforms.functions import write_body
from gstore.tf.annotations import INPUT_SHAPES
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.state import State

_FUNCTION_ATTRS = ("then_branch", "else_branch", "branches", "cond", "body")
_GRADIENT_ATTRS = ("backward_function_name", "forward_function_name")


class _Entry(NamedTuple):
    """A handle that is passed to a function. A loop's body must return it as the result of the same index."""

    function: str
    argument: int
    is_loop_body: bool


class _Variant(NamedTuple):
    """A clone of a function, in which some arguments take weights in place of handles."""

    function: str
    weights: tuple[tuple[int, Weight], ...]  # by argument
    is_loop_body: bool


class FrozenBodies:
    """Follows variables into the functions of If, Case and While, and makes the clones that take their values."""

    def __init__(self, state: State, blobs: Blobs) -> None:
        self._state = state
        self._blobs = blobs
        self._inspected: dict[str, Uses] = {}
        self._names: dict[_Variant, str] = {}
        self._unwritten: list[_Variant] = []

    def why_it_must_stay(self, uses: Uses, handle: InlinedNode, is_reference: bool) -> str | None:
        """Return why a variable cannot be frozen, or None if it is only read, also by the functions that get it."""
        seen: set[_Entry] = set()
        pending: list[tuple[Uses, InlinedNode, _Entry | None]] = [(uses, handle, None)]
        while pending:
            uses, start, entry = pending.pop()
            returned = []
            for use in uses.of(InlinedOutput(start, 0), is_reference):
                if use.consumer.row.stand_in == StandIn.RESULT:
                    returned.append(uses.wiring.attr(use.consumer, "index").i)
                elif not uses.can_take_a_value(use, is_reference):
                    return f"the {use.consumer.op} {use.consumer.row.name!r} {_objection(self._state, use.consumer)}"
                elif use.consumer.op in families.FUNCTIONAL and not is_reference:
                    for inner in sorted(set(_entries(uses.wiring, use)) - seen):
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
        """Return the uses of the tensors in a function, or None if the function cannot be rewritten."""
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
        """Return a fresh expansion of a function, with its calls inlined."""
        expansion = Expansion(self._state, function, self._state.body(function).columns())
        return Wiring(self._state, expansion, self._blobs)

    def _argument(self, wiring: Wiring, index: int) -> InlinedNode | None:
        """Return the node of an expanded function's argument at `index`, or None."""
        arguments = (inlined for inlined in wiring.root.nodes.values() if inlined.row.stand_in == StandIn.ARGUMENT)
        return next((inlined for inlined in arguments if wiring.attr(inlined, "index").i == index), None)

    def give_values(self, wiring: Wiring, weights: dict[InlinedNode, Weight]) -> None:
        """Make every use of these handles take the value. `definitions` then yields the clones that this needs."""
        uses = Uses(wiring)
        given: dict[InlinedNode, dict[int, Weight]] = {}
        for handle, weight in weights.items():
            for inlined, slot in uses.give_value(InlinedOutput(handle, 0), weight):
                given.setdefault(inlined, {})[_argument_index(inlined, slot)] = weight
        for inlined, by_argument in given.items():
            sorted_weights = tuple(sorted(by_argument.items()))
            for key, value in _function_attrs(wiring, inlined).items():
                for function in _functions_in(value):
                    variant = _Variant(function.name, sorted_weights, is_loop_body=key == "body")
                    function.name = self._name(variant)
                wiring.set_attrs(inlined, {key: value})

    def _name(self, variant: _Variant) -> str:
        """Return the name of a clone, and queue the clone to be made if it is new."""
        if variant not in self._names:
            taken = {*self._state.library, *self._names.values()}
            self._names[variant] = naming.unused_name(f"frozen_{variant.function}", taken)
            self._unwritten.append(variant)
        return self._names[variant]

    def definitions(self) -> Iterator[proto.FunctionDef]:
        """Yield the clones that are queued, and any more that making them calls for."""
        while self._unwritten:
            yield self._definition(self._unwritten.pop())

    def _definition(self, variant: _Variant) -> proto.FunctionDef:
        """Make the clone of a function that takes the variant's weights as values."""
        wiring = self._expanded(variant.function)
        wiring.inherit_devices()
        wiring.wait_for_dangling_effects()
        arguments = {self._argument(wiring, index): weight for index, weight in variant.weights}
        self.give_values(wiring, {argument: weight for argument, weight in arguments.items() if argument})

        function = self._state.library.header(variant.function)
        function.signature.name = self._names[variant]
        for key in (INPUT_SHAPES, *_GRADIENT_ATTRS):
            function.attr.pop(key, None)
        for index, weight in variant.weights:
            function.arg_attr.pop(index, None)
            function.resource_arg_unique_id.pop(index, None)
            _retype(function.signature.input_arg[index], weight)
            if variant.is_loop_body:
                _retype(function.signature.output_arg[index], weight)
        write_body(function, wiring, naming.short_names)
        return function


def _objection(state: State, consumer: InlinedNode) -> str:
    """Return a phrase that says why a consumer cannot take a variable's value."""
    may_write = state.ops.get(consumer.op) is not None and Effects(state).of(consumer.op, consumer.attrs)
    return "writes to it" if may_write else "needs its handle"


def _function_attrs(wiring: Wiring, inlined: InlinedNode) -> dict[str, proto.AttrValue]:
    """Return the attributes in which an If, a Case or a While names its functions."""
    return {key: wiring.attr(inlined, key) for key in _FUNCTION_ATTRS if key in attr_sets.values_of(inlined.attrs)}


def _functions_in(value: proto.AttrValue) -> list[proto.NameAttrList]:
    """Return the function references in an attribute. An attribute with none gives one empty reference."""
    return list(value.list.func) or [value.func]


def _argument_index(inlined: InlinedNode, slot: int) -> int:
    """Return the index of the function argument that an input of an If, a Case or a While feeds.

    The first input of an If or a Case chooses the branch, and is no argument.
    """
    return slot if inlined.op in families.WHILE else slot - 1


def _entries(wiring: Wiring, use: Use) -> Iterator[_Entry]:
    """Yield an entry for each function to which an If, a Case or a While passes the handle."""
    for key, value in _function_attrs(wiring, use.consumer).items():
        for function in _functions_in(value):
            yield _Entry(function.name, _argument_index(*use), is_loop_body=key == "body")


def _retype(argument: proto.OpDef.ArgDef, weight: Weight) -> None:
    """Change a function's argument or result from a handle to the weight's type."""
    argument.type = weight.dtype
    argument.ClearField("handle_data")
    argument.ClearField("experimental_full_type")
