"""An op's input or output arguments, laid out as the flat ports of one node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gstore import proto
from gstore.core import limits
from gstore.core.values import DType

Attrs = Mapping[str, proto.AttrValue]


class _Argument(NamedTuple):
    name: str
    first_port: int
    length: int
    types: tuple[DType | None, ...]  # one for each tensor, or one for all; None is not known


class ArgumentSlot(NamedTuple):
    """A port as a function body spells it: an argument's name, and a position within that argument."""

    argument: str
    output_index: int


@dataclass(frozen=True)
class Arguments:
    """The inputs or the outputs of one node. `count` is the number of tensors in all of them."""

    arguments: tuple[_Argument, ...]
    count: int

    @classmethod
    def of(cls, definitions: Iterable[proto.OpDef.ArgDef], attrs: Attrs) -> "Arguments | None":
        """Lay out an op's arguments for a node with these attributes.

        Returns None if a list's length is not known, as when its attribute is absent or left to a function's caller.
        """
        arguments = []
        count = 0
        for definition in definitions:
            length = _length(definition, attrs)
            if length is None:
                return None
            arguments.append(_Argument(definition.name, count, length, _types(definition, attrs)))
            count += length
        return cls(tuple(arguments), count)

    def dtype(self, port: int) -> DType | None:
        """The type of a port, or None if it is not known or there is no such port."""
        argument = self._holding(port)
        if argument is None:
            return None
        has_one_type = len(argument.types) == 1
        return argument.types[0 if has_one_type else port - argument.first_port]

    def dtypes(self) -> tuple[DType | None, ...]:
        """The type of every port."""
        if self.count > limits.OUTPUTS:
            problem = f"a node's attributes give it {self.count:,} outputs, and the limit is {limits.OUTPUTS:,}"
            raise limits.exceeded(problem)
        return tuple(map(self.dtype, range(self.count)))

    def port(self, name: str, index: int) -> int | None:
        """The port of one tensor of the named argument, or None if there is no such tensor."""
        for argument in self.arguments:
            if argument.name == name and index < argument.length:
                return argument.first_port + index
        return None

    def ports(self, name: str) -> range | None:
        """The ports of all the tensors of the named argument, or None if there is no such argument."""
        for argument in self.arguments:
            if argument.name == name:
                return range(argument.first_port, argument.first_port + argument.length)
        return None

    def locate(self, port: int) -> ArgumentSlot | None:
        """The inverse of `port`."""
        argument = self._holding(port)
        if argument is None:
            return None
        return ArgumentSlot(argument.name, port - argument.first_port)

    def _holding(self, port: int) -> _Argument | None:
        for argument in self.arguments:
            if argument.first_port <= port < argument.first_port + argument.length:
                return argument
        return None


def _holds(attrs: Attrs, key: str, field: str) -> bool:
    """Whether an attribute is there, with its value in this field of AttrValue."""
    return key in attrs and attrs[key].WhichOneof("value") == field


def _length(definition: proto.OpDef.ArgDef, attrs: Attrs) -> int | None:
    """The number of tensors in an argument, or None if the attributes do not say."""
    if not is_list(definition):
        return 1
    if definition.type_list_attr:
        key = definition.type_list_attr
        return len(attrs[key].list.type) if _holds(attrs, key, "list") else None
    key = definition.number_attr
    is_known = _holds(attrs, key, "i") and attrs[key].i >= 0
    return attrs[key].i if is_known else None


def _types(definition: proto.OpDef.ArgDef, attrs: Attrs) -> tuple[DType | None, ...]:
    numbers: Iterable[int]
    if definition.type_list_attr:
        numbers = attrs[definition.type_list_attr].list.type
    elif _holds(attrs, definition.type_attr, "type"):
        numbers = [attrs[definition.type_attr].type]
    else:
        numbers = [definition.type]
    return tuple(_dtype(number, definition.is_ref) for number in numbers)


def _dtype(number: int, is_ref: bool) -> DType | None:
    if number == DType.INVALID:
        return None
    return DType(number).ref if is_ref else DType(number)


def is_list(argument: proto.OpDef.ArgDef) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def accepts(wanted: DType | None, given: DType | None) -> bool:
    """Whether an input of one type may read a tensor of another. An unknown type goes with any."""
    if wanted is None or given is None:
        return True
    return wanted in (given, given.base)
