"""One state of a graph: its reader, joined with the helpers that interpret its ops, functions and parts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from gstore import tf
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, NodeRow

T = TypeVar("T")

NODES_QUICK_TO_READ = 50_000


class Identity(NamedTuple):
    """Says which graph and revision a state shows. It is equal for two objects that show the same state."""

    graph: Hashable  # equal for all states of one graph, in which a node has one id
    graph_name: str
    revision: int | None  # None unless it is committed
    token: Hashable  # a revision's digest, or an object that sets any other state apart

    @classmethod
    def unique(cls, name: str) -> Identity:
        """Return an identity that equals no other, for a state that is in no store."""
        return cls(graph=object(), graph_name=name, revision=None, token=object())


class StoredNode(NamedTuple):
    """A node's row, with the name of the body that stores it."""

    body: str
    row: NodeRow


class ValueRead(NamedTuple):
    """A variable whose values a user has read, or a node of the body `function` whose tensor they have read."""

    name: str
    function: str | None = None


class State:
    """A graph as a revision, a file or an open mutation has it. What is cached here is renewed when a mutation changes.

    A state can be derived from a `stored` one, as a flat view is. It then has that state's variables and checkpoint.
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
        self._stored = stored
        # An open mutation sets this. It gives the ids, by body, of the nodes whose shapes it may have changed.
        self.shape_edits: Callable[[], Mapping[str, set[int]]] = dict
        # An open mutation sets this too. It logs the values that its user reads, since edits may be computed from them.
        self.note_read: Callable[[ValueRead], None] | None = None
        self._cache: dict[Hashable, Any] = {}
        self._cached_generation = reader.generation
        self._checkpoint: tf.checkpoint.tensors.Checkpoint | None = None
        self._part_changes = reader.part_changes

    @property
    def stored(self) -> State:
        """The state that this one is derived from, or else itself."""
        return self._stored or self

    @cached_property
    def ops(self) -> tf.ops.registry.Ops:
        """The definitions of the ops that the graph can use."""
        return tf.ops.registry.Ops(self.reader, self.custom_ops)

    @cached_property
    def library(self) -> tf.library.Library:
        """The graph's functions."""
        return tf.library.Library(self.reader)

    @cached_property
    def signatures(self) -> tf.signatures.Signatures:
        """The graph's signatures, by key."""
        return tf.signatures.Signatures(self.reader)

    @cached_property
    def collections(self) -> tf.collections.Collections:
        """The meta graph's collections."""
        return tf.collections.Collections(self.reader)

    @cached_property
    def references(self) -> tf.references.References:
        """The node names that the graph's parts hold."""
        return tf.references.References(self.reader)

    @cached_property
    def meta_graph(self) -> tf.meta_graph.MetaGraph:
        """The graph's version, tags, saver and object graph."""
        return tf.meta_graph.MetaGraph(self.reader)

    @cached_property
    def variables(self) -> tf.variables.lookup.ModelVariables:
        """The model's variables, by name."""
        if self.stored is not self:
            return self.stored.variables
        return tf.variables.lookup.ModelVariables(self.reader, lambda: self.checkpoint)

    @property
    def checkpoint(self) -> tf.checkpoint.tensors.Checkpoint:
        """The checkpoint's tensors. The object is replaced after any part changes."""
        if self.stored is not self:
            return self.stored.checkpoint
        if self._checkpoint is None or self._part_changes != self.reader.part_changes:
            files = None if self._checkpoint is None else self._checkpoint.files
            if files is not None and files.is_outdated():
                files = None
            self._checkpoint = tf.checkpoint.tensors.Checkpoint(self.reader, files)
            self._part_changes = self.reader.part_changes
        return self._checkpoint

    @property
    def is_large(self) -> bool:
        """Whether the main graph is so large that a job about a few nodes must not read all of it."""
        return self.body(MAIN).next_id() > NODES_QUICK_TO_READ

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.reader, self.custom_ops, self.identity)

    def body(self, name: str) -> BodyReader:
        """Return the reader of a function's body, or of the main graph for MAIN."""
        return self.reader.body(name)

    def ports(self, body: str) -> tf.ports.Ports:
        """Return the converter between inputs and ports for one body."""
        return tf.ports.Ports(self.ops, body)

    def origin(self, body: str, row: NodeRow) -> StoredNode:
        """Return the body and the row that a node of this state has in `stored`."""
        return StoredNode(body, row)

    def forget(self) -> None:
        """Drop all that `cached` has kept."""
        self._cache = {}

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which is kept under `key` until the state changes."""
        if self._cached_generation != self.reader.generation:
            self._cache = {}
            self._cached_generation = self.reader.generation
        if key not in self._cache:
            self._cache[key] = compute()
        result: T = self._cache[key]
        return result
