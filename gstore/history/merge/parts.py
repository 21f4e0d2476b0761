"""Merging what is neither a node nor a variable. Each signature, collection and file is merged as a whole."""

from collections.abc import Iterator
from typing import Any

from gstore import proto
from gstore.core import wire
from gstore.core.errors import Conflict
from gstore.core.fields import DIGITS_SHOWN
from gstore.edit.workspace import Workspace
from gstore.history.compare.checkpoint_digests import tensor_digest
from gstore.history.merge.messages import Unmergeable, merged_message
from gstore.history.merge.sides import MergeConflict, Side, Three
from gstore.tf import signatures, warmup
from gstore.tf.checkpoint import layout
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.parts import FINGERPRINT, KERAS_METADATA, WARMUP_REQUESTS, Part, PartKind
from gstore.tf.references import is_debug_info
from gstore.tf.state import State

Digests = dict[str, str | None]  # of the merged parts, by key

_OF_FUNCTIONS = (PartKind.FUNCTION, PartKind.ORDER, PartKind.STORAGE_NAMES)
_LISTS: dict[PartKind, Any] = {
    PartKind.LIBRARY: proto.FunctionDefLibrary,
    PartKind.META_GRAPH: proto.MetaGraphDef,
    PartKind.OBJECT_GRAPH: proto.MetaGraphDef,
}


def differing_parts(sides: Three[Workspace]) -> list[Part]:
    """Return the parts that differ between ours and theirs, apart from the checkpoint's and the functions' own."""
    ours, theirs = sides.ours.overlay.parts(), sides.theirs.overlay.parts()
    keys = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
    parts = [Part.of(key) for key in keys if not layout.is_of_checkpoint(key)]
    return [part for part in parts if part.kind not in _OF_FUNCTIONS]


def merged_parts(sides: Three[Workspace], prefer: Side) -> tuple[Digests, list[Part]]:
    """Return the digests of the merged parts, and the parts in conflict, for which `prefer` decided."""
    merged: Digests = {}
    conflicting = []
    for part in differing_parts(sides):
        digests = Three(*(side.overlay.digest(part.key) for side in sides))
        merged[part.key] = digests.merged(prefer)
        if digests.is_conflict and not never_conflicts(part):
            try:
                data = _merged_list(sides, part)
                is_gone = part == WARMUP_REQUESTS and not data
                merged[part.key] = None if is_gone else sides.ours.overlay.blobs.add(data)
            except Unmergeable:
                conflicting.append(part)
    return merged, conflicting


def never_conflicts(part: Part) -> bool:
    """Return whether a part only describes the model, so that either side's will do for as long as it fits."""
    return is_debug_info(part) or part in (FINGERPRINT, KERAS_METADATA) or part.kind is PartKind.FINGERPRINTED


def _merged_list(sides: Three[Workspace], part: Part) -> bytes:
    """Merge a part that lists separate things, such as the library, member by member, or raise Unmergeable."""
    contents = sides.map(lambda side: side.overlay.part(part.key))
    if part == WARMUP_REQUESTS:
        return _merged_requests(contents)
    if part.kind not in _LISTS or contents.ours is None or contents.theirs is None:
        raise Unmergeable
    numberings = {tensor_digest(side.state, OBJECT_GRAPH_KEY) for side in sides}
    if part.kind is PartKind.OBJECT_GRAPH and len(numberings) > 1:  # an export has given the objects other places
        raise Unmergeable
    messages = contents.map(lambda data: _LISTS[part.kind].FromString(data or b""))
    return wire.canonical(merged_message(messages))


def _merged_requests(files: Three[bytes | None]) -> bytes:
    """Merge the warm-up requests one by one. Raise Unmergeable if a file is damaged, or the result is too long."""
    base, ours, theirs = (warmup.framed_records(data or b"") for data in files)
    if base is None or ours is None or theirs is None:
        raise Unmergeable
    removed, known = set(base) - set(theirs), {*base, *ours}
    merged = [each for each in ours if each not in removed] + [each for each in theirs if each not in known]
    if len(merged) > warmup.MOST_REQUESTS:
        raise Unmergeable
    return b"".join(merged)


def part_conflict(sides: Three[State], part: Part) -> MergeConflict:
    """Return the conflict for a part that both sides have changed."""
    return MergeConflict(Conflict("", None, part.label, *(_described(state, part) for state in sides)))


def diverged_signatures(sides: Three[State]) -> Iterator[MergeConflict]:
    """Yield a conflict for each signature that both sides have lost, if only one side has some new signature.

    The lost one may live on under the new key, whose object and wrapper are then the old ones.
    """
    base, ours, theirs = (set(state.signatures.served) for state in sides)
    new_on_one_side = (ours ^ theirs) - base
    if new_on_one_side and sides.base.meta_graph.has_object_graph:
        for key in sorted(base - ours - theirs):
            conflict = part_conflict(sides, Part(PartKind.SIGNATURE, key)).conflict
            problem = f"each side has renamed or removed the signature {key!r} in its own way"
            yield MergeConflict(conflict, problem=problem)


def _described(state: State, part: Part) -> str | None:
    """Return a part's text for a conflict: a signature's inputs and outputs, or else a short digest. None if absent."""
    digest = state.reader.digest(part.key)
    if digest is None or part.kind is not PartKind.SIGNATURE:
        return digest and f"#{digest[:DIGITS_SHOWN]}"
    signature = state.signatures[part.name]
    return " -> ".join(", ".join(_keys(infos)) for infos in (signature.inputs, signature.outputs))


def _keys(infos: Any) -> Iterator[str]:
    """Yield "key=tensor" for each of a signature's inputs, or outputs, sorted by key."""
    return (f"{key}={signatures.describe_tensor(infos[key])}" for key in sorted(infos))
