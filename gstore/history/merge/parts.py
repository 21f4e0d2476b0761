"""Merging what is no node and no variable. Each signature, collection and file is one thing."""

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
from gstore.tf import signatures
from gstore.tf.checkpoint import layout
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.parts import FINGERPRINT, Part, PartKind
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
    """Those that differ between ours and theirs, apart from the checkpoint's and those that go with one function."""
    ours, theirs = sides.ours.overlay.parts(), sides.theirs.overlay.parts()
    keys = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
    parts = [Part.of(key) for key in keys if not layout.is_of_checkpoint(key)]
    return [part for part in parts if part.kind not in _OF_FUNCTIONS]


def merged_parts(sides: Three[Workspace], prefer: Side) -> tuple[Digests, list[Part]]:
    """The result, and the parts in which `prefer` decided."""
    merged: Digests = {}
    colliding = []
    for part in differing_parts(sides):
        digests = Three(*(side.overlay.digest(part.key) for side in sides))
        merged[part.key] = digests.merged(prefer)
        if digests.collides and not _decides_nothing(part):
            try:
                merged[part.key] = sides.ours.overlay.blobs.add(_merged_list(sides, part))
            except Unmergeable:
                colliding.append(part)
    return merged, colliding


def _decides_nothing(part: Part) -> bool:
    return is_debug_info(part) or part == FINGERPRINT or part.kind is PartKind.FINGERPRINTED


def _merged_list(sides: Three[Workspace], part: Part) -> bytes:
    contents = [side.overlay.part(part.key) for side in sides]
    if part.kind not in _LISTS or None in contents[1:]:
        raise Unmergeable
    numberings = {tensor_digest(side.state, OBJECT_GRAPH_KEY) for side in sides}
    if part.kind is PartKind.OBJECT_GRAPH and len(numberings) > 1:  # an export has given the objects other places
        raise Unmergeable
    return wire.canonical(merged_message(Three(*(_LISTS[part.kind].FromString(data or b"") for data in contents))))


def part_collision(sides: Three[State], part: Part) -> MergeConflict:
    return MergeConflict(Conflict("", None, part.label, *(_described(state, part) for state in sides)))


def signatures_parted(sides: Three[State]) -> Iterator[MergeConflict]:
    """A signature that both sides have lost may live on under a new key, whose object and wrapper are the old ones."""
    base, ours, theirs = (set(state.signatures.served) for state in sides)
    new_on_one_side = (ours ^ theirs) - base
    if new_on_one_side and sides.base.meta_graph.has_object_graph:
        for key in sorted(base - ours - theirs):
            conflict = part_collision(sides, Part(PartKind.SIGNATURE, key)).conflict
            yield MergeConflict(
                conflict, problem=f"each side has renamed or removed the signature {key!r} in its own way"
            )


def _described(state: State, part: Part) -> str | None:
    digest = state.reader.digest(part.key)
    if digest is None or part.kind is not PartKind.SIGNATURE:
        return digest and f"#{digest[:DIGITS_SHOWN]}"
    signature = state.signatures[part.name]
    return " -> ".join(", ".join(_keys(infos)) for infos in (signature.inputs, signature.outputs))


def _keys(infos: Any) -> Iterator[str]:
    return (f"{key}={signatures.describe_tensor(infos[key])}" for key in sorted(infos))
