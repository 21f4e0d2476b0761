"""What each part of a graph is, for code that should not know how parts are keyed."""

from enum import StrEnum
from typing import NamedTuple

from gstore.core import parts


class PartKind(StrEnum):
    """The kinds of part.

    Each value is the part's key, or the prefix of the keys if a graph can have many such parts.
    """

    GRAPH = parts.GRAPH
    LIBRARY = parts.LIBRARY
    DEBUG_INFO = parts.DEBUG_INFO
    FUNCTION = parts.FUNCTION
    ORDER = parts.ORDER
    STORAGE_NAMES = parts.STORAGE_NAMES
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
    """A piece of a graph that is not a node, such as a signature. `str()` words it for a message.

    >>> print(Part.of("signature/a/b"), "and", Part.of("object_graph"))
    signature 'a/b' and the object graph
    """

    kind: PartKind
    name: str = ""

    @classmethod
    def of(cls, key: str) -> "Part":
        """Parse a part's key into its kind and name."""
        start, slash, name = key.partition("/")
        return cls(PartKind(start + slash), name)

    @property
    def key(self) -> str:
        """The key that the part is stored under."""
        return self.kind + self.name

    @property
    def label(self) -> str:
        """The part as a message words it, without an article."""
        words = self.kind.name.lower().replace("_", " ")
        return f"{words} {self.name!r}" if self._has_name else words

    @property
    def is_graph_specific(self) -> bool:
        """Whether the part holds one graph's node ids or storage names, and so cannot be copied to another graph."""
        return self.kind in (PartKind.ORDER, PartKind.STORAGE_NAMES)

    @property
    def _has_name(self) -> bool:
        """Whether parts of this kind are told apart by name."""
        return bool(self.kind.value.endswith("/"))

    def __str__(self) -> str:
        return self.label if self._has_name else f"the {self.label}"


FINGERPRINT = Part.of(parts.FINGERPRINT)
KERAS_METADATA = Part.of(parts.KERAS_METADATA)
WARMUP_REQUESTS = Part.of(parts.WARMUP_REQUESTS)
STORAGE_NAMES = Part.of(parts.STORAGE_NAMES)
RULES = Part.of(parts.RULES)
