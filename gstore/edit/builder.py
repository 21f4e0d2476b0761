"""Building a node from its op's definition, as TensorFlow's NodeBuilder does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gstore import proto
from gstore.core import attr_values, inputs, tensor_values, wire
from gstore.core.inputs import Input
from gstore.core.rows import NodeRow
from gstore.core.summaries import summarise
from gstore.errors import BuildError, Fault
from gstore.tf.ops import rules
from gstore.tf.ops.arguments import is_list
from gstore.tf.state import State
from gstore.values import DType, Forward

Tensor = str | Forward
_PRECEDENCE = ["unknown_op", "wrong_input_count", "bad_output_index", "type_mismatch", "bad_attr", "deprecated_op"]


class Builder:
    """Collects every problem of one node. `holder` finds the node that an input's name will mean."""

    def __init__(self, state: State, body: str, name: str, op: str, holder: Callable[[str], NodeRow | None]) -> None:
        self._state = state
        self._ops, self._body, self._name, self._op, self._holder = state.ops, body, name, op, holder
        self._faults: list[Fault] = []
        self.inputs: list[Input] = []
        self.attrs: dict[str, proto.AttrValue] = {}

    def build(self, arguments: Sequence[Tensor | list[Tensor]], attrs: Mapping[str, Any]) -> None:
        definition = self._ops.get(self._op)
        if definition is None:
            self._fault("unknown_op", rules.unknown_op(self._op).message)
        else:
            self._take_inputs(definition, arguments)
            try:
                attrs = with_constant_type(self._op, attrs)
            except (ValueError, TypeError) as error:
                self._fault("bad_attr", f"attribute 'value' does not fit: {error}")
            else:
                self._take_attrs(definition, attrs)
            for withdrawn in rules.deprecation_problems(definition, self._state.meta_graph.producer):
                self._fault("deprecated_op", withdrawn.message)
        if self._faults:
            raise BuildError(*sorted(self._faults, key=lambda fault: _PRECEDENCE.index(fault.kind)))

    def _fault(self, kind: str, problem: str) -> None:
        self._faults.append(Fault(kind, f"cannot build {self._name!r}: {problem}", (self._name,), self._body))

    def _take_inputs(self, definition: proto.OpDef, arguments: Sequence[Tensor | list[Tensor]]) -> None:
        if len(arguments) != len(definition.input_arg):
            wanted = ", ".join(f"[{each.name}...]" if is_list(each) else each.name for each in definition.input_arg)
            self._fault("wrong_input_count", f"{self._op} takes ({wanted}), and was given {len(arguments)} inputs")
            return
        for argument, given in zip(definition.input_arg, arguments, strict=True):
            if is_list(argument) != isinstance(given, list):
                shape = "a list of tensors" if is_list(argument) else "one tensor, not a list"
                self._fault("wrong_input_count", f"input {argument.name!r} takes {shape}")
                continue
            types = [self._take_tensor(argument, tensor) for tensor in (given if isinstance(given, list) else [given])]
            if argument.number_attr and self._infer(argument.number_attr, i=len(types)).i != len(types):
                length = self.attrs[argument.number_attr].i
                self._fault(
                    "wrong_input_count", f"input {argument.name!r} has {len(types)} tensors, and must have {length}"
                )
            if argument.type_list_attr and None not in types:
                bases = [dtype.base for dtype in types if dtype is not None]
                if list(self._infer(argument.type_list_attr, list={"type": bases}).list.type) != bases:
                    self._fault("type_mismatch", f"input {argument.name!r} must have the types of an earlier list")

    def _infer(self, key: str, **value: Any) -> proto.AttrValue:
        return self.attrs.setdefault(key, proto.AttrValue(**value))

    def _take_tensor(self, argument: proto.OpDef.ArgDef, tensor: Tensor) -> DType | None:
        text = tensor.name if isinstance(tensor, Forward) else tensor
        self.inputs.append(read := inputs.normalised(text, bool(self._body)))
        dtype = tensor.dtype if isinstance(tensor, Forward) else self._type_of(text, read)
        if dtype is None:
            return None
        wanted = DType(self._infer(argument.type_attr, type=dtype.base).type if argument.type_attr else argument.type)
        if wanted and wanted != dtype.base:
            self._fault("type_mismatch", f"{text!r} is {dtype}, but input {argument.name!r} must be {wanted}")
        elif argument.is_ref and not dtype.is_ref:
            self._fault(
                "type_mismatch", f"input {argument.name!r} needs a reference, such as a variable, unlike {text!r}"
            )
        return dtype

    def _type_of(self, text: str, read: Input) -> DType | None:
        source = self._holder(read.src)
        if read.is_control:
            self._fault("bad_output_index", f"{text!r} is a control input, and belongs in controls=")
        elif source is None:
            self._fault("bad_output_index", f"there is no node {read.src!r}; for one built later, use gstore.Forward")
        elif outputs := self._ops.outputs(source.op, source.attrs):
            port = self._state.ports(self._body).port(source, read)
            if port is not None and port < outputs.count:
                return outputs.dtype(port)
            self._fault("bad_output_index", f"there is no {text!r}: that {source.op} has {outputs.count} outputs")
        return None

    def _take_attrs(self, definition: proto.OpDef, given: Mapping[str, Any]) -> None:
        inputs_failed, unfit = bool(self._faults), set()
        for key, value in given.items():
            try:
                message = attr_values.from_python(value, self._ops.declared_kind(self._op, key))
            except (ValueError, TypeError, OverflowError) as error:
                self._fault("bad_attr", f"attribute {key!r} does not fit: {error}")
                unfit.add(key)
                continue
            if self.attrs.setdefault(key, message) != message:
                inferred, asked = (summarise(each.SerializeToString())[1] for each in (self.attrs[key], message))
                self._fault("bad_attr", f"attribute {key!r} is given as {asked}, but the inputs make it {inferred}")
        self.attrs = self._ops.defaults(self._op) | self.attrs
        if inputs_failed:  # what they would have told is not missing by the user's fault
            unfit |= {
                key for each in definition.input_arg for key in (each.type_attr, each.number_attr, each.type_list_attr)
            }
        for problem in rules.attr_problems(definition, self.attrs, excused=unfit):
            self._fault("bad_attr", problem.message)


def is_constant_value(op: str, key: str, value: object) -> bool:
    """Whether `value` is still to be made into a Const's tensor."""
    return (op, key) == ("Const", "value") and not wire.is_message(value, "AttrValue")


def constant(value: Any, dtype: DType | None) -> proto.AttrValue:
    return proto.AttrValue(tensor=tensor_values.to_proto(value, dtype))


def with_constant_type(op: str, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """A Const needs only its value, and plain numbers take on its `dtype` if that is given.

    Raises ValueError or TypeError for a value that does not fit.
    """
    if "value" not in attrs or not is_constant_value(op, "value", attrs["value"]):
        return attrs
    value = constant(attrs["value"], _declared_type(attrs))
    return {"dtype": DType(value.tensor.dtype), **attrs, "value": value}


def _declared_type(attrs: Mapping[str, Any]) -> DType | None:
    try:
        return DType(attr_values.from_python(attrs.get("dtype"), "type").type).base
    except (ValueError, TypeError):
        return None  # it is absent, or is reported when it is converted


def check_forward(state: State, body: str, consumer: str, promised: Forward) -> None:
    """Once its node exists, see that a forward reference has the type that was promised."""
    read = inputs.normalised(promised.name, bool(body))
    source = state.body(body).node(read.src)
    actual = state.ports(body).dtype(source, read) if source else None
    if actual is not None and actual.base != promised.dtype.base:
        problem = f"{consumer!r} was built for a {promised.dtype} from {promised.name!r}, which turned out {actual}"
        raise BuildError(Fault("type_mismatch", problem, (consumer, read.src), body))
