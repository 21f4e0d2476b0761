"""Plain, frozen values that the public interface hands out."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, NamedTuple

_REF_OFFSET = 100  # what TensorFlow adds to a type's number to number its reference type
_UNKNOWN_SIZE = -1  # as TensorFlow writes it


def _is_ref(number: int) -> bool:
    return _REF_OFFSET < number < 2 * _REF_OFFSET


class DType(IntEnum):
    """An element type, with TensorFlow's numbers. The reference type of `t` is `t.ref`.

    >>> DType.FLOAT.ref, DType(101).base, str(DType.INT32)
    (DType.FLOAT_REF, DType.FLOAT, 'int32')
    """

    INVALID = 0
    FLOAT = 1
    DOUBLE = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 5
    INT8 = 6
    STRING = 7
    COMPLEX64 = 8
    INT64 = 9
    BOOL = 10
    QINT8 = 11
    QUINT8 = 12
    QINT32 = 13
    BFLOAT16 = 14
    QINT16 = 15
    QUINT16 = 16
    UINT16 = 17
    COMPLEX128 = 18
    HALF = 19
    RESOURCE = 20
    VARIANT = 21
    UINT32 = 22
    UINT64 = 23
    FLOAT8_E5M2 = 24
    FLOAT8_E4M3FN = 25
    FLOAT8_E4M3FNUZ = 26
    FLOAT8_E4M3B11FNUZ = 27
    FLOAT8_E5M2FNUZ = 28
    INT4 = 29
    UINT4 = 30
    INT2 = 31
    UINT2 = 32
    FLOAT4_E2M1FN = 33

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        """Make reference types, and those of a newer TensorFlow, on first use."""
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._value_ = value
        if _is_ref(value):
            base = cls(value - _REF_OFFSET)
            member._name_ = f"{base.name}_REF"
        else:
            member._name_ = f"TYPE_{value}"
        cls._value2member_map_.setdefault(value, member)  # of two threads, both get the first one's member
        return cls(value)

    @property
    def is_ref(self) -> bool:
        return _is_ref(self)

    @property
    def base(self) -> "DType":
        return DType(self - _REF_OFFSET) if self.is_ref else self

    @property
    def ref(self) -> "DType":
        return DType(self.base + _REF_OFFSET)

    @property
    def is_floating(self) -> bool:
        return self.base in (DType.DOUBLE, DType.HALF, DType.BFLOAT16) or self.base.name.startswith("FLOAT")

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    def __reduce_ex__(self, protocol: object) -> tuple[type["DType"], tuple[int]]:
        return DType, (int(self),)


@dataclass(frozen=True, init=False)
class Shape:
    """A tensor shape. A dimension of unknown size is None, and so is `dims` when the rank is unknown.

    >>> print(Shape([-1, 4]), Shape([]), Shape(None))
    [?,4] [] [*]
    """

    dims: tuple[int | None, ...] | None

    def __init__(self, dims: Iterable[int | None] | None) -> None:
        if dims is not None:
            dims = tuple(None if size == _UNKNOWN_SIZE else size for size in dims)
        object.__setattr__(self, "dims", dims)

    def __str__(self) -> str:
        if self.dims is None:
            return "[*]"
        sizes = ["?" if size is None else str(size) for size in self.dims]
        return f"[{','.join(sizes)}]"


@dataclass(frozen=True)
class FunctionRef:
    """An attribute that names a function of the graph's library, with the attributes it is called with."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)


class Fanin(NamedTuple):
    """A regular input: output `port` of `node`.

    In a function body `output` is the spelling after the node's name, such as "idx:0", and `port` is None
    when the op is unknown.
    """

    node: str
    port: int | None
    output: str | None = None


class Fanout(NamedTuple):
    """A regular consumer: `node` reads our output `port` as its input `index`."""

    port: int | None
    node: str
    index: int  # type: ignore[assignment]  # hides tuple.index


class Origin(NamedTuple):
    """Where a node is stored: the function whose body holds it, or "" for the main graph, and its name there."""

    function: str
    name: str


class Place(NamedTuple):
    """What a box of a drawing stands for: a node, or else what `View.outline` shows for the other fields."""

    node: str | None = None
    scope: str | None = None
    layer: str | None = None
    part: range | None = None


@dataclass(frozen=True)
class Forward:
    """An input of `Mutation.build` whose node is built later, such as a loop's back edge."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Frame:
    """A control-flow frame. Frames are identified by name; the root frame is "" and has no parent."""

    name: str
    parent: "Frame | None" = field(default=None, compare=False, repr=False)  # loops nest deeper than Python recurses


@dataclass(frozen=True)
class Revision:
    """One entry of a graph's log."""

    number: int
    time: datetime
    author: str
    message: str
    program: str
    digest: str
    _edits: str = field(repr=False)

    @property
    def edits(self) -> list[dict[str, Any]]:
        """The edits as they were asked for, in their JSON form."""
        edits: list[dict[str, Any]] = json.loads(self._edits)
        return edits

    @property
    def merged(self) -> str | None:
        """For a merge or a rebase, its second parent as GRAPH@REV, under the name that the graph had then."""
        if not self._edits.startswith(('[{"do":"merge"', '[{"do":"rebase"')):  # a long script need not be parsed
            return None
        [edit] = self.edits
        return f"{edit['graph']}@{edit['revision']}"
