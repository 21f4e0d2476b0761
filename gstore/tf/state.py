"""One state of a graph, with all that it takes to understand it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from gstore import tf
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, NodeRow

T = TypeVar("T")

_NODES_QUICK_TO_READ = 50_000


class Identity(NamedTuple):
    """Equal for two objects that show the same state."""

    graph: Hashable  # equal for all states of one graph, in which a node has one id
    graph_name: str
    revision: int | None  # None unless it is committed
    token: Hashable  # a revision's digest, or an object that sets any other state apart

    @classmethod
    def apart(cls, name: str) -> Identity:
        """For a state that is in no store, and equals no other."""
        return cls(graph=object(), graph_name=name, revision=None, token=object())


class StoredNode(NamedTuple):
    """A node where it is stored."""

    body: str
    row: NodeRow


class State:
    """A revision, a file, or an open mutation as it stands. Nothing here outlives a change to the last of those.

    A state that is derived from a `stored` one has that one's variables and checkpoint.
    """

    def __init__(
        self,
        reader: GraphReader,
        custom_ops: tf.ops.registry.CustomOps,
        identity: Identity,
        stored: State | None = None,
    ) -> None:
        self.reader = reader
        self.custom_ops = custom_ops
        self.identity = identity
        self.stored: State = stored or self
        # An open mutation sets this. It gives the ids, by body, of the nodes whose shapes it may have changed.
        self.shape_edits: Callable[[], Mapping[str, set[int]]] = dict
        self._cache: dict[Hashable, Any] = {}
        self._cached_generation = reader.generation
        self._checkpoint: tf.checkpoint.tensors.Checkpoint | None = None
        self._part_changes = reader.part_changes

    @cached_property
    def ops(self) -> tf.ops.registry.Ops:
        return tf.ops.registry.Ops(self.reader, self.custom_ops)

    @cached_property
    def library(self) -> tf.library.Library:
        return tf.library.Library(self.reader)

    @cached_property
    def signatures(self) -> tf.signatures.Signatures:
        return tf.signatures.Signatures(self.reader)

    @cached_property
    def collections(self) -> tf.collections.Collections:
        return tf.collections.Collections(self.reader)

    @cached_property
    def references(self) -> tf.references.References:
        return tf.references.References(self.reader)

    @cached_property
    def meta_graph(self) -> tf.meta_graph.MetaGraph:
        return tf.meta_graph.MetaGraph(self.reader)

    @cached_property
    def variables(self) -> tf.variables.lookup.ModelVariables:
        return (
            tf.variables.lookup.ModelVariables(self.reader, lambda: self.checkpoint)
            if self.stored is self
            else self.stored.variables
        )

    @property
    def checkpoint(self) -> tf.checkpoint.tensors.Checkpoint:
        if self.stored is not self:
            return self.stored.checkpoint
        if self._checkpoint is None or self._part_changes != self.reader.part_changes:
            files = None if self._checkpoint is None else self._checkpoint.files
            self._checkpoint = tf.checkpoint.tensors.Checkpoint(
                self.reader, None if files is None or files.is_outdated() else files
            )
            self._part_changes = self.reader.part_changes
        return self._checkpoint

    @property
    def is_large(self) -> bool:
        """Whether a job about a few nodes must not read all of the main graph."""
        return self.body(MAIN).next_id() > _NODES_QUICK_TO_READ

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.reader, self.custom_ops, self.identity)

    def body(self, name: str) -> BodyReader:
        return self.reader.body(name)

    def ports(self, body: str) -> tf.ports.Ports:
        return tf.ports.Ports(self.ops, body)

    def origin(self, body: str, row: NodeRow) -> StoredNode:
        """Where `stored` has a node of this state."""
        return StoredNode(body, row)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A result that is kept until the state changes."""
        if self._cached_generation != self.reader.generation:
            self._cache = {}
            self._cached_generation = self.reader.generation
        if key not in self._cache:
            self._cache[key] = compute()
        result: T = self._cache[key]
        return result
