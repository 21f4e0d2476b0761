"""Building a node from its op's definition, as TensorFlow's NodeBuilder does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_values, inputs
from gstore.core.errors import Advice, BuildError, Fault
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow
from gstore.core.summaries import summarise
from gstore.core.values import DType, Forward
from gstore.edit.constants import with_constant_type
from gstore.edit.context import EditContext
from gstore.tf.ops import rules
from gstore.tf.ops.arguments import is_list
from gstore.tf.state import State

Operand = str | Forward  # a tensor's name, or a tensor that is still to be built
Argument = Operand | list[Operand]  # what is given for one of an op's input arguments

_PRECEDENCE = ["unknown_op", "wrong_input_count", "bad_output_index", "type_mismatch", "bad_attr", "deprecated_op"]
_BUILT_LATER = Advice(
    "for one that is built later, use gstore.Forward",
    'for one that is built later, write {"forward": NAME, "dtype": TYPE}',
)


class BuiltNode(NamedTuple):
    """The regular inputs and the complete attributes of a built node."""

    inputs: list[Input]
    attrs: dict[str, proto.AttrValue]


def operands(argument: Argument) -> list[Operand]:
    """Return the tensors that are given for one input argument, as a list."""
    return argument if isinstance(argument, list) else [argument]


class NodeBuilder:
    """Checks one new node against its op, infers its attributes, and collects all its problems.

    `find_node` returns the node that a name will mean once the staged edits are applied.
    """

    def __init__(self, context: EditContext, name: str, op: str, find_node: Callable[[str], NodeRow | None]) -> None:
        self._context = context
        self._ops = context.state.ops
        self._name = name
        self._op = op
        self._find_node = find_node
        self._faults: list[Fault] = []
        self._inputs: list[Input] = []
        self._attrs: dict[str, proto.AttrValue] = {}

    def build(self, arguments: Sequence[Argument], attrs: Mapping[str, Any]) -> BuiltNode:
        """Return the node's inputs and attributes, or raise BuildError with all its problems."""
        definition = self._ops.get(self._op)
        if definition is None:
            unknown = rules.unknown_op(self._op)
            self._fault("unknown_op", unknown.message, unknown.advice)
        else:
            self._take_arguments(definition, arguments)
            self._take_attrs(definition, attrs)
            for deprecation in rules.deprecation_problems(definition, self._context.state.meta_graph.producer):
                self._fault("deprecated_op", deprecation.message)
        if self._faults:
            raise BuildError(*sorted(self._faults, key=lambda fault: _PRECEDENCE.index(fault.kind)))
        return BuiltNode(self._inputs, self._attrs)

    def _fault(self, kind: str, problem: str, advice: Advice | None = None) -> None:
        """Record one problem of the node."""
        message = f"cannot build {self._name!r}: {problem}"
        self._faults.append(Fault(kind, message, (self._name,), self._context.name, advice=advice))

    def _take_arguments(self, definition: proto.OpDef, arguments: Sequence[Argument]) -> None:
        """Check and record the inputs that are given for each of the op's arguments."""
        if len(arguments) != len(definition.input_arg):
            wanted = ", ".join(f"[{each.name}...]" if is_list(each) else each.name for each in definition.input_arg)
            self._fault("wrong_input_count", f"{self._op} takes ({wanted}), and was given {len(arguments)} inputs")
            return
        for declared, given in zip(definition.input_arg, arguments, strict=True):
            if is_list(declared) == isinstance(given, list):
                types = [self._take_operand(declared, operand) for operand in operands(given)]
                self._infer_list_attrs(declared, types)
            else:
                wanted = "a list of tensors" if is_list(declared) else "one tensor, not a list"
                self._fault("wrong_input_count", f"input {declared.name!r} takes {wanted}")

    def _infer(self, key: str, value: proto.AttrValue) -> proto.AttrValue:
        """Set an attribute unless it is set already, and return the value that it then has."""
        return self._attrs.setdefault(key, value)

    def _infer_list_attrs(self, declared: proto.OpDef.ArgDef, types: list[DType | None]) -> None:
        """Infer the length or the types of a list argument, and check them against earlier lists."""
        if declared.number_attr:
            length = self._infer(declared.number_attr, proto.AttrValue(i=len(types))).i
            if length != len(types):
                problem = f"input {declared.name!r} has {len(types)} tensors, and must have {length}"
                self._fault("wrong_input_count", problem)
        if declared.type_list_attr and None not in types:
            given = [dtype.base for dtype in types if dtype is not None]
            wanted = self._infer(declared.type_list_attr, proto.AttrValue(list={"type": given})).list.type
            if list(wanted) != given:
                self._fault("type_mismatch", f"input {declared.name!r} must have the types of an earlier list")

    def _take_operand(self, declared: proto.OpDef.ArgDef, operand: Operand) -> DType | None:
        """Record one input tensor and check its type against the argument. Return the type, or None if unknown."""
        tensor = operand.name if isinstance(operand, Forward) else operand
        read = inputs.normalised(tensor, self._context.is_function)
        self._inputs.append(read)
        dtype = operand.dtype if isinstance(operand, Forward) else self._type_of(tensor, read)
        if dtype is None:
            return None
        wanted = DType(declared.type)
        if declared.type_attr:
            wanted = DType(self._infer(declared.type_attr, proto.AttrValue(type=dtype.base)).type)
        if wanted and wanted != dtype.base:
            self._fault("type_mismatch", f"{tensor!r} is {dtype}, but input {declared.name!r} must be {wanted}")
        elif declared.is_ref and not dtype.is_ref:
            problem = f"input {declared.name!r} needs a reference, such as a variable, unlike {tensor!r}"
            self._fault("type_mismatch", problem)
        return dtype

    def _type_of(self, tensor: str, read: Input) -> DType | None:
        """Return the type of an input, or None if it is unknown. Record a fault if there is no such tensor."""
        if read.is_control:
            advice = Advice("give it in controls=", 'give it in "controls"')
            self._fault("bad_output_index", f"{tensor!r} is a control input", advice)
            return None
        source = self._find_node(read.src)
        if source is None:
            self._fault("bad_output_index", f"there is no node {read.src!r}", _BUILT_LATER)
            return None
        outputs = self._ops.outputs(source.op, source.attrs)
        if outputs is None:
            return None
        port = self._context.ports.port(source, read)
        if port is None or port >= outputs.count:
            self._fault("bad_output_index", f"there is no {tensor!r}: that {source.op} has {outputs.count} outputs")
            return None
        return outputs.dtype(port)

    def _take_attrs(self, definition: proto.OpDef, given: Mapping[str, Any]) -> None:
        """Add the given attributes and the op's defaults to the inferred ones, and check them all."""
        # An attribute that a bad input or a bad value would have set is not reported as missing too.
        excused = _inferable_attrs(definition) if self._faults else set()
        try:
            given = with_constant_type(self._op, given)
        except (ValueError, TypeError) as error:
            self._fault("bad_attr", f"attribute 'value' does not fit: {error}")
            return
        for key, value in given.items():
            try:
                self._take_attr(key, attr_values.from_python(value, self._ops.declared_kind(self._op, key)))
            except (ValueError, TypeError, OverflowError) as error:
                self._fault("bad_attr", f"attribute {key!r} does not fit: {error}")
                excused.add(key)
        self._attrs = self._ops.defaults(self._op) | self._attrs
        for problem in rules.attr_problems(definition, self._attrs, excused):
            self._fault("bad_attr", problem.message)

    def _take_attr(self, key: str, given: proto.AttrValue) -> None:
        """Set a given attribute, and record a fault if the inputs imply another value."""
        inferred = self._infer(key, given)
        if inferred != given:
            problem = f"attribute {key!r} is given as {_text(given)}, but the inputs make it {_text(inferred)}"
            self._fault("bad_attr", problem)


def _text(value: proto.AttrValue) -> str:
    """Return an attribute's value as one line of text, for a message."""
    return summarise(value.SerializeToString()).text


def _inferable_attrs(definition: proto.OpDef) -> set[str]:
    """Return the names of the attributes that an op's inputs determine."""
    return {key for each in definition.input_arg for key in (each.type_attr, each.number_attr, each.type_list_attr)}


def check_forward(state: State, body: str, consumer: str, forward: Forward) -> None:
    """Raise BuildError if the tensor of a forward reference exists with another type than was declared."""
    read = inputs.normalised(forward.name, body != MAIN)
    source = state.body(body).node(read.src)
    actual = state.ports(body).dtype(source, read) if source else None
    if actual is not None and actual.base != forward.dtype.base:
        problem = f"{consumer!r} was built for a {forward.dtype} from {forward.name!r}, which turned out {actual}"
        raise BuildError(Fault("type_mismatch", problem, (consumer, read.src), body))
