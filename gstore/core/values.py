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
    """Return whether a type's number is that of a reference type."""
    return _REF_OFFSET < number < 2 * _REF_OFFSET


class DType(IntEnum):
    """The type of a tensor's elements, as an integer enum with TensorFlow's numbers.

    `str()` gives its name in lower case. The reference type of `t` is `t.ref`. A number that gstore does not know, such
    as one from a newer TensorFlow, is a DType too.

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
        """Whether this is a reference type, such as the output of a TensorFlow 1 variable has."""
        return _is_ref(self)

    @property
    def base(self) -> "DType":
        """The type that a reference type refers to. Any other type is its own base."""
        return DType(self - _REF_OFFSET) if self.is_ref else self

    @property
    def ref(self) -> "DType":
        """The reference type for this type. A reference type gives itself."""
        return DType(self.base + _REF_OFFSET)

    @property
    def is_floating(self) -> bool:
        """Whether the base type is a real floating-point type, of any width."""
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
    """The shape of a tensor.

    `dims` is a tuple of sizes with None for each unknown size, or is itself None when the rank is unknown. A size that
    is given as -1 becomes None.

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
    """The value of an attribute that names a function of the graph's library.

    `name` is the function's name, and `attrs` holds the attributes that it is called with.
    """

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)


class Fanin(NamedTuple):
    """A regular input of a node: it reads output `port` of the node named `node`.

    In a function body, `output` is the text after the node's name, such as "idx:0", and `port` is None if the op of
    `node` is unknown.
    """

    node: str
    port: int | None
    output: str | None = None


class Fanout(NamedTuple):
    """A regular consumer of a node: the node named `node` reads output `port` as its input number `index`.

    In a function body, `port` is None if the op of the node that is read is unknown.
    """

    port: int | None
    node: str
    index: int  # type: ignore[assignment]  # hides tuple.index


class Origin(NamedTuple):
    """Where a node is stored.

    `function` is the function whose body holds the node, or "" for the main graph. `name` is the node's name there.
    """

    function: str
    name: str


class Place(NamedTuple):
    """What a box in a drawing stands for: one node, or a group of nodes.

    For one node, `node` is its name, and `layer` is set too if the node is all that a layer does. Otherwise `node` is
    None, and `scope`, `layer` and `part` are the arguments with which `View.outline` draws the inside of the group.

    A diff's drawing spans several views, so its places also say where they are: on the old side if `is_old`, in the
    body `function`, and for a layer in the flat view of `signature`.
    """

    node: str | None = None
    scope: str | None = None
    layer: str | None = None
    part: range | None = None
    function: str = ""
    signature: str | None = None
    is_old: bool = False


@dataclass(frozen=True)
class Forward:
    """An input for `Mutation.build` whose node is built later, such as a loop's back edge.

    `name` names that node. `dtype` is the type that the input will have, which is checked when the edits are applied.
    """

    name: str
    dtype: DType


@dataclass(frozen=True)
class Frame:
    """A control-flow frame, in which the nodes of one TensorFlow 1 loop run.

    Frames are equal if their `name` is. `parent` is the enclosing frame. The root frame is named "" and has no parent.
    """

    name: str
    parent: "Frame | None" = field(default=None, compare=False, repr=False)  # loops nest deeper than Python recurses


MetadataValue = str | int | float | bool


@dataclass(frozen=True)
class Revision:
    """One entry of a graph's log.

    `number` counts from 1, which is the load. `time` is when the revision was committed, in UTC. `author` and `message`
    are as the writer gave them, and `program` is the name of the program that wrote it. `digest` is a hash that
    identifies the revision, and is the same on every database engine.

    `blame` and a filtered `log` give work that came from another graph with its own author and message. `source` then
    names the revision in which it was done, as GRAPH@REV, and the other fields are of the revision that brought it in.

    `metadata` holds what was given at the commit or by `Graph.annotate`. If the revision has lost the values of its
    tensors, `expired` and `expired_by` say when and by whom.
    """

    number: int
    time: datetime
    author: str
    message: str
    program: str
    digest: str
    _edits: str = field(repr=False)
    source: str | None = None
    metadata: dict[str, MetadataValue] = field(default_factory=dict, compare=False)
    expired: datetime | None = field(default=None, compare=False)
    expired_by: str | None = field(default=None, compare=False)

    @property
    def edits(self) -> list[dict[str, Any]]:
        """The edits as they were asked for, in their JSON form."""
        edits: list[dict[str, Any]] = json.loads(self._edits)
        return edits

    @property
    def merged(self) -> str | None:
        """The second parent of a merge or a rebase, as GRAPH@REV, or None for any other revision.

        GRAPH is the name that the other graph had at the time.
        """
        if not self._edits.startswith(('[{"do":"merge"', '[{"do":"rebase"')):  # a long script need not be parsed
            return None
        [edit] = self.edits
        return f"{edit['graph']}@{edit['revision']}"
