"""A flat body as a state of its own, so that all that reads a graph reads it too."""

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

_ABOUT_THE_WHOLE = (PartKind.GRAPH, PartKind.LIBRARY, PartKind.META_GRAPH)
_ABOUT_A_FUNCTION = (PartKind.FUNCTION, PartKind.ORDER)


class FlatState(State):
    """Its main graph is the flat body, and its functions are those that the If, Case and While nodes there run."""

    def __init__(self, stored: State, source: str, signature: str | None, flat: FlatBody | None = None) -> None:
        flat = flat or flat_body(stored, source, signature)
        identity = _identity(stored, source, signature)
        super().__init__(_FlatReader(stored, source, flat, signature), stored.custom_ops, identity, stored)
        self.source = source  # the body that was flattened
        self.signature = signature
        self.inlined_nodes: list[InlinedNode] | None = flat.copies

    def __reduce__(self) -> tuple[Any, ...]:
        return flattened, (self.stored, self.source, self.signature)

    def origin(self, body: str, row: NodeRow) -> StoredNode:
        if body != MAIN:
            return StoredNode(body, row)
        if self.inlined_nodes is None:
            return StoredNode(self.source, row)
        copy = self.inlined_nodes[row.id]
        return StoredNode(copy.instance.function, copy.row)


def flattened(state: State, body: str, signature: str | None) -> FlatState:
    """The flat state of a signature, or of a function's body. It is kept until the state changes."""
    if body != MAIN and signature is not None:
        raise NotFoundError.of("no_signature", "a function has no signatures; flatten the graph's own view")
    key = state.signatures.choose(signature) if body == MAIN else None
    if isinstance(state, FlatState) and body == MAIN:
        return state
    with collector_paused():
        return state.stored.cached(("flat", body, key), partial(FlatState, state.stored, body, key))


def _identity(stored: State, source: str, signature: str | None) -> Identity:
    """A node's id is its position, which holds for no other state. So each is a graph of its own."""
    token = stored.identity.token, stored.reader.generation
    return stored.identity._replace(graph=(stored.identity.graph, token, source, signature), token=token)


class _FlatReader(GraphInMemory):
    """It holds its bodies, and reads the blobs that they name from the stored state."""

    def __init__(self, stored: State, source: str, flat: FlatBody, signature: str | None) -> None:
        library = stored.library
        functions = library.reached_from(library.named_by_nodes(flat.columns))
        bodies = {MAIN: flat.columns} | {name: stored.body(name).columns() for name in functions}
        kept = [*map(Part, _ABOUT_THE_WHOLE), *(Part(kind, name) for name in functions for kind in _ABOUT_A_FUNCTION)]
        digests = {part.key: digest for part in kept if (digest := stored.reader.digest(part.key))}
        writes = dict(library.listing_only(functions)) if source != MAIN or library else {}
        if signature is not None:
            writes |= _flat_signature(stored, flat, signature)
        digests |= {key: flat.blobs.add(data) for key, data in writes.items() if data is not None}
        all_references = cache(partial(references.index, bodies, digests, self.blob))
        super().__init__(bodies, digests, flat.blobs, lambda body: all_references().get(body, ()))
        self._stored = stored.reader

    def chunks(self, digest: str) -> Iterator[bytes]:
        return super().chunks(digest) if digest in self._blobs else self._stored.chunks(digest)


def _flat_signature(stored: State, flat: FlatBody, key: str) -> PartWrites:
    def renamed(occurrence: NameOccurrence) -> str | None:
        if flat.copies is None or not occurrence.text:
            return occurrence.text
        read = flat.tensor(inputs.parse(occurrence.text))
        return None if read is None else f"{read.src}:{read.output_index}"

    holder = Reference("", part=Part(PartKind.SIGNATURE, key).key)
    return stored.references.rewritten(MAIN, [holder], renamed)
