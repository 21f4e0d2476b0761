"""What each part of a graph is, for code that should not know how parts are keyed."""

from enum import Enum
from typing import NamedTuple

from gstore.core import parts


class PartKind(Enum):
    """Each value is a part's key, or for a kind with named members, the start of their keys."""

    GRAPH = parts.GRAPH
    LIBRARY = parts.LIBRARY
    DEBUG_INFO = parts.DEBUG_INFO
    FUNCTION = parts.FUNCTION
    ORDER = parts.ORDER
    STORAGE_NAMES = parts.HOMES
    RULES = parts.RULES
    META_GRAPH = parts.META_GRAPH
    SIGNATURE = parts.SIGNATURE
    COLLECTION = parts.COLLECTION
    SAVER = parts.SAVER
    ASSETS = parts.ASSETS
    OBJECT_GRAPH = parts.OBJECT_GRAPH
    SAVED_MODEL = parts.SAVED_MODEL
    FILE = parts.FILE
    ABSENT_SHARDS = parts.ABSENT_SHARDS
    FINGERPRINTED = parts.FINGERPRINTED
    TENSOR = parts.TENSOR


class Part(NamedTuple):
    """Something in a graph that is not a node. `str()` gives it in the words of a message.

    >>> print(Part.of("signature/a/b"), "and", Part.of("object_graph"))
    signature 'a/b' and the object graph
    """

    kind: PartKind
    name: str = ""

    @classmethod
    def of(cls, key: str) -> "Part":
        start, slash, name = key.partition("/")
        return cls(PartKind(start + slash), name)

    @property
    def key(self) -> str:
        return f"{self.kind.value}{self.name}"

    @property
    def label(self) -> str:
        """As in a message, without the article."""
        words = self.kind.name.lower().replace("_", " ")
        return f"{words} {self.name!r}" if self._has_name else words

    @property
    def is_of_one_graph(self) -> bool:
        """Whether it holds a graph's ids, or the names that its rows are stored under, and so cannot be copied."""
        return self.kind in (PartKind.ORDER, PartKind.STORAGE_NAMES)

    @property
    def _has_name(self) -> bool:
        return bool(self.kind.value.endswith("/"))

    def __str__(self) -> str:
        return self.label if self._has_name else f"the {self.label}"


FINGERPRINT = Part.of(parts.FINGERPRINT)
STORAGE_NAMES = Part.of(parts.HOMES)
RULES = Part.of(parts.RULES)
