"""An op's input or output arguments, laid out as the flat ports of one node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gstore import limits, proto
from gstore.values import DType

Attrs = Mapping[str, proto.AttrValue]


class _Argument(NamedTuple):
    name: str
    first: int
    length: int
    types: tuple[DType | None, ...]  # one for each tensor, or one for all; None is not known


@dataclass(frozen=True)
class Arguments:
    arguments: tuple[_Argument, ...]
    count: int

    @classmethod
    def of(cls, definitions: Iterable[proto.OpDef.ArgDef], attrs: Attrs) -> "Arguments | None":
        """None if a list's length is not known, as when its attribute is absent or left to a function's caller."""

        def value(key: str, kind: str) -> proto.AttrValue | None:
            return attrs[key] if key in attrs and attrs[key].WhichOneof("value") == kind else None

        arguments, count = [], 0
        for definition in definitions:
            if definition.type_list_attr:
                if not (listed := value(definition.type_list_attr, "list")):
                    return None
                numbers, length = list(listed.list.type), len(listed.list.type)
            else:
                number = value(definition.number_attr, "i") if definition.number_attr else proto.AttrValue(i=1)
                if number is None or number.i < 0:
                    return None
                named = value(definition.type_attr, "type")
                numbers, length = [named.type if named else definition.type], number.i
            types = tuple((DType(n).ref if definition.is_ref else DType(n)) if n else None for n in numbers)
            arguments.append(_Argument(definition.name, count, length, types))
            count += length
        return cls(tuple(arguments), count)

    def _holding(self, port: int) -> _Argument | None:
        return next((a for a in self.arguments if a.first <= port < a.first + a.length), None)

    def dtype(self, port: int) -> DType | None:
        argument = self._holding(port)
        return argument.types[(port - argument.first) % len(argument.types)] if argument else None

    def dtypes(self) -> tuple[DType | None, ...]:
        if self.count > limits.OUTPUTS:
            raise limits.exceeded(
                f"a node's attributes give it {self.count:,} outputs, and the limit is {limits.OUTPUTS:,}"
            )
        return tuple(map(self.dtype, range(self.count)))

    def port(self, name: str, index: int) -> int | None:
        return next((a.first + index for a in self.arguments if a.name == name and index < a.length), None)

    def locate(self, port: int) -> tuple[str, int] | None:
        """The argument that holds a port, and the port's index within it."""
        argument = self._holding(port)
        return (argument.name, port - argument.first) if argument else None


def is_list(argument: proto.OpDef.ArgDef) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def accepts(wanted: DType | None, given: DType | None) -> bool:
    """Whether an input of one type may read a tensor of another. Unknown types are given the benefit of the doubt."""
    return wanted is None or given is None or wanted in (given, given.base)
