"""One state of a graph, with all that it takes to understand it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, NodeRow

if TYPE_CHECKING:
    from gstore.tf.checkpoint.tensors import Checkpoint
    from gstore.tf.collections import Collections
    from gstore.tf.library import Library
    from gstore.tf.meta_graph import MetaGraph
    from gstore.tf.ops.registry import CustomOps, Ops
    from gstore.tf.ports import Ports
    from gstore.tf.references import References
    from gstore.tf.signatures import Signatures
    from gstore.tf.variables.lookup import ModelVariables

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
        self, reader: GraphReader, custom_ops: CustomOps, identity: Identity, stored: State | None = None
    ) -> None:
        self.reader = reader
        self.custom_ops = custom_ops
        self.identity = identity
        self.stored: State = stored or self
        # An open mutation sets this. It gives the ids, by body, of the nodes whose shapes it may have changed.
        self.shape_edits: Callable[[], Mapping[str, set[int]]] = dict
        self._cache: dict[Hashable, Any] = {}
        self._cached_generation = reader.generation
        self._checkpoint: Checkpoint | None = None
        self._part_changes = reader.part_changes

    @cached_property
    def ops(self) -> Ops:
        from gstore.tf.ops.registry import Ops

        return Ops(self.reader, self.custom_ops)

    @cached_property
    def library(self) -> Library:
        from gstore.tf.library import Library

        return Library(self.reader)

    @cached_property
    def signatures(self) -> Signatures:
        from gstore.tf.signatures import Signatures

        return Signatures(self.reader)

    @cached_property
    def collections(self) -> Collections:
        from gstore.tf.collections import Collections

        return Collections(self.reader)

    @cached_property
    def references(self) -> References:
        from gstore.tf.references import References

        return References(self.reader)

    @cached_property
    def meta_graph(self) -> MetaGraph:
        from gstore.tf.meta_graph import MetaGraph

        return MetaGraph(self.reader)

    @cached_property
    def variables(self) -> ModelVariables:
        from gstore.tf.variables.lookup import ModelVariables

        return ModelVariables(self.reader, lambda: self.checkpoint) if self.stored is self else self.stored.variables

    @property
    def checkpoint(self) -> Checkpoint:
        from gstore.tf.checkpoint.tensors import Checkpoint

        if self.stored is not self:
            return self.stored.checkpoint
        if self._checkpoint is None or self._part_changes != self.reader.part_changes:
            files = None if self._checkpoint is None else self._checkpoint.files
            self._checkpoint = Checkpoint(self.reader, None if files is None or files.is_outdated() else files)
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

    def ports(self, body: str) -> Ports:
        from gstore.tf.ports import Ports

        return Ports(self.ops, body)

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
