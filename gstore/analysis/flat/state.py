"""A flat body as a state of its own, so that any code that reads a graph can read a flat view."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from gstore.analysis.flat.flatten import FlatBody, flat_body
from gstore.analysis.flat.inlined import InlinedNode
from gstore.core import inputs
from gstore.core.delta import PartWrites
from gstore.core.errors import NotFoundError
from gstore.core.in_memory import GraphInMemory
from gstore.core.rows import MAIN, NodeRow, Reference
from gstore.core.system.collector import collector_paused
from gstore.tf import references
from gstore.tf.parts import Part, PartKind
from gstore.tf.references import NameOccurrence
from gstore.tf.state import Identity, State, StoredNode

_GRAPH_PARTS = (PartKind.GRAPH, PartKind.LIBRARY, PartKind.META_GRAPH)
_FUNCTION_PARTS = (PartKind.FUNCTION, PartKind.ORDER)


class FlatState(State):
    """A state whose main graph is a flat body, and whose functions are those that its If, Case and While nodes run."""

    def __init__(self, stored: State, source: str, signature: str | None, flat: FlatBody | None = None) -> None:
        flat = flat or flat_body(stored, source, signature)
        identity = _identity(stored, source, signature)
        super().__init__(_FlatReader(stored, source, flat, signature), stored.custom_ops, identity, stored)
        self.source = source  # the body that was flattened
        self.signature = signature
        self.inlined_nodes: list[InlinedNode] | None = flat.inlined_nodes

    def __reduce__(self) -> tuple[Any, ...]:
        return flattened, (self.stored, self.source, self.signature)

    def origin(self, body: str, row: NodeRow) -> StoredNode:
        """Return the stored node that a node of the flat view comes from."""
        if body != MAIN:
            return StoredNode(body, row)
        if self.inlined_nodes is None:
            return StoredNode(self.source, row)
        node = self.inlined_nodes[row.id]
        return StoredNode(node.instance.function, node.row)


def flattened(state: State, body: str, signature: str | None) -> FlatState:
    """Return the flat state of a signature, or of a function's body. It is cached until the state changes."""
    if body != MAIN and signature is not None:
        raise NotFoundError.of("no_signature", "a function has no signatures; flatten the graph's own view")
    key = state.signatures.choose(signature) if body == MAIN else None
    if isinstance(state, FlatState) and body == MAIN:
        return state
    with collector_paused():
        return state.stored.cached(("flat", body, key), partial(FlatState, state.stored, body, key))


def _identity(stored: State, source: str, signature: str | None) -> Identity:
    """Return an identity that makes a flat state a graph of its own.

    A flat node's id is its position, which means nothing in any other state.
    """
    token = stored.identity.token, stored.reader.generation
    return stored.identity._replace(graph=(stored.identity.graph, token, source, signature), token=token)


class _FlatReader(GraphInMemory):
    """The reader of a flat state. It holds its bodies in memory, and reads the stored state's blobs on demand."""

    def __init__(self, stored: State, source: str, flat: FlatBody, signature: str | None) -> None:
        library = stored.library
        functions = library.reached_from(library.named_by_nodes(flat.columns))
        bodies = {MAIN: flat.columns} | {name: stored.body(name).columns() for name in functions}
        kept = [Part(kind) for kind in _GRAPH_PARTS]
        kept += [Part(kind, name) for name in functions for kind in _FUNCTION_PARTS]
        digests = {part.key: digest for part in kept if (digest := stored.reader.digest(part.key))}
        writes = dict(library.with_only_listed(functions)) if source != MAIN or library else {}
        if signature is not None:
            writes |= _flat_signature(stored, flat, signature)
        digests |= {key: flat.blobs.add(data) for key, data in writes.items() if data is not None}
        all_references = cache(partial(references.index, bodies, digests, self.blob))
        super().__init__(bodies, digests, flat.blobs, lambda body: all_references().get(body, ()))
        self._stored = stored.reader

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Yield a blob's bytes, from memory if flattening made it, or else from the stored state."""
        return super().chunks(digest) if digest in self._blobs else self._stored.chunks(digest)

    def require_values(self) -> None:
        """Raise NotFoundError if the stored state has expired."""
        self._stored.require_values()


def _flat_signature(stored: State, flat: FlatBody, key: str) -> PartWrites:
    """Return the part of the signature `key`, rewritten to name the tensors of the flat body."""

    def renamed(occurrence: NameOccurrence) -> str | None:
        """Return the flat name of a tensor that the signature names, or None if it has none."""
        if flat.inlined_nodes is None or not occurrence.text:
            return occurrence.text
        read = flat.tensor(inputs.parse(occurrence.text))
        return None if read is None else read.tensor_name

    reference = Reference("", part=Part(PartKind.SIGNATURE, key).key)
    return stored.references.rewritten(MAIN, [reference], renamed)
