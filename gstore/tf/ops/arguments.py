"""An op's input or output arguments, laid out as the flat ports of one node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gstore import proto
from gstore.core import limits
from gstore.core.values import DType

Attrs = Mapping[str, proto.AttrValue]


class _Argument(NamedTuple):
    """One input or output argument of a node, which takes `length` consecutive ports."""

    name: str
    first_port: int
    length: int
    types: tuple[DType | None, ...]  # one for each tensor, or one for all; None is not known


class ArgumentSlot(NamedTuple):
    """A port as a function body writes it: an argument's name, and a position within that argument."""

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
        """Return the type of a port, or None if it is not known or there is no such port."""
        argument = self._argument_at(port)
        if argument is None:
            return None
        has_one_type = len(argument.types) == 1
        return argument.types[0 if has_one_type else port - argument.first_port]

    def dtypes(self) -> tuple[DType | None, ...]:
        """Return the type of every port. Raises if there are more ports than the limit."""
        if self.count > limits.OUTPUTS:
            problem = f"a node's attributes give it {self.count:,} outputs, and the limit is {limits.OUTPUTS:,}"
            raise limits.exceeded(problem)
        return tuple(map(self.dtype, range(self.count)))

    def port(self, name: str, index: int) -> int | None:
        """Return the port of one tensor of the named argument, or None if there is no such tensor."""
        for argument in self.arguments:
            if argument.name == name and index < argument.length:
                return argument.first_port + index
        return None

    def ports(self, name: str) -> range | None:
        """Return the ports of all the tensors of the named argument, or None if there is no such argument."""
        for argument in self.arguments:
            if argument.name == name:
                return range(argument.first_port, argument.first_port + argument.length)
        return None

    def locate(self, port: int) -> ArgumentSlot | None:
        """Return a port's argument and its position in that argument, or None if there is no such port."""
        argument = self._argument_at(port)
        if argument is None:
            return None
        return ArgumentSlot(argument.name, port - argument.first_port)

    def label(self, port: int) -> str:
        """Return a port's argument, with its position if the argument has several, or "" if there is no such port."""
        argument = self._argument_at(port)
        if argument is None:
            return ""
        return argument.name if argument.length == 1 else f"{argument.name}[{port - argument.first_port}]"

    def _argument_at(self, port: int) -> _Argument | None:
        """Return the argument that a port belongs to, or None."""
        for argument in self.arguments:
            if argument.first_port <= port < argument.first_port + argument.length:
                return argument
        return None


def _holds(attrs: Attrs, key: str, field: str) -> bool:
    """Return whether an attribute is present, with its value in this field of AttrValue."""
    return key in attrs and attrs[key].WhichOneof("value") == field


def _length(definition: proto.OpDef.ArgDef, attrs: Attrs) -> int | None:
    """Return the number of tensors in an argument, or None if the attributes do not say."""
    if not is_list(definition):
        return 1
    if definition.type_list_attr:
        key = definition.type_list_attr
        return len(attrs[key].list.type) if _holds(attrs, key, "list") else None
    key = definition.number_attr
    is_known = _holds(attrs, key, "i") and attrs[key].i >= 0
    return attrs[key].i if is_known else None


def _types(definition: proto.OpDef.ArgDef, attrs: Attrs) -> tuple[DType | None, ...]:
    """Return an argument's types: one for each tensor if it has a list of types, and otherwise one for all."""
    numbers: Iterable[int]
    if definition.type_list_attr:
        numbers = attrs[definition.type_list_attr].list.type
    elif _holds(attrs, definition.type_attr, "type"):
        numbers = [attrs[definition.type_attr].type]
    else:
        numbers = [definition.type]
    return tuple(_dtype(number, definition.is_ref) for number in numbers)


@lru_cache(maxsize=256)
def _dtype(number: int, is_ref: bool) -> DType | None:
    """Return the type with this number, as a reference type if `is_ref`, or None if the number is unset."""
    if number == DType.INVALID:
        return None
    return DType(number).ref if is_ref else DType(number)


def is_list(argument: proto.OpDef.ArgDef) -> bool:
    """Return whether an argument is a list of tensors, whose length an attribute sets."""
    return bool(argument.number_attr or argument.type_list_attr)


def accepts(wanted: DType | None, given: DType | None) -> bool:
    """Return whether an input of the type `wanted` may read a tensor of the type `given`. An unknown type fits any."""
    if wanted is None or given is None:
        return True
    return wanted in (given, given.base)
