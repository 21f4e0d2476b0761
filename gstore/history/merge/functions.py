"""Merging the names, headers and node orders of functions, and keeping a model's interface in one piece.

A function's header, its arguments and its callers must agree, and so must a signature, its wrapper and its object.
Where the sides collide in one of those, all of them come from the preferred side.
"""

from collections.abc import Iterator

from gstore import proto
from gstore.core import wire
from gstore.core.blobs import digest_of
from gstore.core.delta import Delta, PartWrites
from gstore.core.errors import Conflict
from gstore.core.fields import DIGITS_SHOWN
from gstore.core.reader import renaming_between
from gstore.core.rows import MAIN
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import between
from gstore.history.merge.canonical_names import touched
from gstore.history.merge.parts import Digests
from gstore.history.merge.sides import MergeConflict, Side, Three
from gstore.tf import wrappers
from gstore.tf.library import functions_called
from gstore.tf.parts import STORAGE_NAMES, Part, PartKind
from gstore.tf.references import can_hold_names

_OF_THE_INTERFACE = (PartKind.SIGNATURE, PartKind.OBJECT_GRAPH)


def is_of_the_interface(part: Part, sides: Three[Workspace]) -> bool:
    return part.kind in _OF_THE_INTERFACE and any(side.state.meta_graph.has_object_graph for side in sides)


def goes_with_the_interface(part: Part, sides: Three[Workspace]) -> bool:
    """In TensorFlow 2 the main graph does, and with it all that names its nodes."""
    is_version_2 = any(side.state.meta_graph.has_object_graph for side in sides)
    return part.kind is PartKind.LIBRARY or (is_version_2 and can_hold_names(part.key))


class FunctionMerge:
    """`whole_bodies` are the homes of those that must come from the preferred side."""

    def __init__(self, sides: Three[Workspace], prefer: Side, interface_collides: bool) -> None:
        self._sides = sides
        self._prefer = prefer
        self._names = names = sides.map(_names_by_home)
        storage_names = sorted({*names.base, *names.ours, *names.theirs})
        self._headers = {
            storage_name: Three(*map(_header, sides, (side.get(storage_name) for side in names)))
            for storage_name in storage_names
        }
        self.conflicts = [
            self._collision(storage_name, "header") for storage_name, each in self._headers.items() if each.collides
        ]

        self.conflicts += [
            self._collision(storage_name, "arguments") for storage_name in sorted(self._called_the_old_way())
        ]

        everywhere = [storage_name for storage_name in storage_names if all(storage_name in side for side in names)]
        numberings = names.map(lambda side: [side[storage_name] for storage_name in everywhere])
        if numberings.collides or _would_misname(sides, numberings.winner(prefer)):
            texts = names.map(lambda side: f"#{_digest(repr(sorted(side.items())).encode())}")
            self.conflicts.append(MergeConflict(Conflict("", None, "names of the functions", *texts)))

        self.whole_interface = interface_collides or bool(self.conflicts)
        self.whole_bodies = _bodies_of_the_interface(sides, names, self._headers) if self.whole_interface else set()
        for storage_name in sorted(self._removed_and_edited() - self.whole_bodies):
            self.conflicts.append(self._collision(storage_name, "function"))
            self.whole_bodies.add(storage_name)
        self._naming = sides.of(prefer if self.whole_interface else numberings.winner(prefer)).overlay
        self.renaming = renaming_between(sides.ours.overlay, self._naming)  # from our names

    def _removed_and_edited(self) -> set[str]:
        base, ours, theirs = self._sides
        found = set()
        for editor, remover_names in ((ours, self._names.theirs), (theirs, self._names.ours)):
            if removed := self._names.base.keys() - remover_names.keys():
                edited = {key.storage_name for key in touched(between(base, editor), editor)}
                found |= removed & edited & _names_by_home(editor).keys()
        return found

    def _called_the_old_way(self) -> set[str]:
        """The homes of the functions that have a new call on one side, and new arguments on the other."""
        base, ours, theirs = self._sides
        found = set()
        callers: dict[Side, Workspace] = {"ours": theirs, "theirs": ours}
        for changer, caller in callers.items():
            changed = {
                storage_name for storage_name, each in self._headers.items() if _has_other_arguments(each, changer)
            }
            if changed:
                found |= changed & set(map(caller.overlay.storage_names().old, _newly_called(base, caller)))
        return found

    def _collision(self, storage_name: str, field: str) -> MergeConflict:
        name = self._names.ours.get(storage_name) or self._names.theirs[storage_name]
        return MergeConflict(Conflict(name, None, field, *self._headers[storage_name].map(_described)))

    def parts(self, pinned: set[str]) -> Digests:
        """The headers, orders and homes. `pinned` has the homes of the bodies that come from the preferred side."""
        parts: Digests = {STORAGE_NAMES.key: self._naming.digest(STORAGE_NAMES.key)}
        for name in self._names.ours.values():
            parts[Part(PartKind.FUNCTION, name).key] = parts[Part(PartKind.ORDER, name).key] = None
        parts[Part(PartKind.ORDER, MAIN).key] = self._order(MAIN)
        for storage_name, headers in self._headers.items():
            header = headers.of(self._prefer) if storage_name in pinned else headers.merged(self._prefer)
            if header is not None:
                name = self._naming.storage_names().new(storage_name)
                parts[Part(PartKind.FUNCTION, name).key] = self._naming.blobs.add(_named(header, name))
                parts[Part(PartKind.ORDER, name).key] = self._order(storage_name)
        return parts

    def _order(self, storage_name: str) -> str | None:
        """It changes no result, so it never collides."""
        digests = self._sides.map(
            lambda side: side.overlay.order_digest(side.overlay.storage_names().new(storage_name))
        )
        return digests.merged(self._prefer)


def relist(merged: Workspace) -> None:
    """Make the library's own list agree with the functions that are there."""
    library = merged.state.library
    present, listed = set(library), set(library.listed())
    if present - listed:
        _write(merged, library.listing(sorted(present - listed)))
    if listed - present:
        _write(merged, library.unlisting(listed - present))


def _write(branch: Workspace, writes: PartWrites) -> None:
    delta = Delta()
    DeltaBuilder(branch, MAIN, delta).write(writes)
    branch.apply_unchecked(delta)


def _names_by_home(side: Workspace) -> dict[str, str]:
    storage_names = side.overlay.storage_names()
    return {storage_names.old(name): name for name in side.state.library}


def _header(side: Workspace, name: str | None) -> bytes | None:
    """Without the function's name."""
    data = None if name is None else side.overlay.part(Part(PartKind.FUNCTION, name).key)
    return None if data is None else _named(data, "")


def _named(data: bytes, name: str) -> bytes:
    header = proto.FunctionDef.FromString(data)
    header.signature.name = name
    return wire.canonical(header)


def _has_other_arguments(headers: Three[bytes | None], side: Side) -> bool:
    """Whether that side alone has changed what the function takes or gives."""
    changed = headers.of(side)
    if headers.base is None or changed is None or headers.ours == headers.theirs or headers.collides:
        return False
    before, after = (proto.FunctionDef.FromString(data).signature for data in (headers.base, changed))
    return before.input_arg != after.input_arg or before.output_arg != after.output_arg


def _digest(data: bytes) -> str:
    return digest_of([data])[:DIGITS_SHOWN]


def _described(header: bytes | None) -> str | None:
    if header is None:
        return None
    signature = proto.FunctionDef.FromString(header).signature
    return f"{len(signature.input_arg)} in, {len(signature.output_arg)} out #{_digest(header)}"


def _would_misname(sides: Three[Workspace], naming_side: Side) -> bool:
    """Whether the other side has added a function, or a call, under a name that is to mean something else."""
    other = sides.ours if naming_side == "theirs" else sides.theirs
    moved = renaming_between(other.overlay, sides.of(naming_side).overlay).moves.keys() & set(other.state.library)
    if not moved:
        return False
    names_at_base = renaming_between(other.overlay, sides.base.overlay)
    is_added = any(names_at_base.new(name) not in sides.base.state.library for name in moved)
    return is_added or not moved.isdisjoint(_newly_called(sides.base, other))


def _newly_called(base: Workspace, side: Workspace) -> Iterator[str]:
    read_blob = side.overlay.blob
    for changes in between(base, side).bodies.values():
        for old, new in changes.nodes.values():
            if new:
                called_before = functions_called(old.op, old.attrs, read_blob) if old else set()
                yield from functions_called(new.op, new.attrs, read_blob) - called_before


def _bodies_of_the_interface(
    sides: Three[Workspace], names: Three[dict[str, str]], headers: dict[str, Three[bytes | None]]
) -> set[str]:
    differing = {storage_name for storage_name, each in headers.items() if each.ours != each.theirs}
    found = differing | {
        storage_name for storage_name in headers if names.ours.get(storage_name) != names.theirs.get(storage_name)
    }
    for side in (sides.ours, sides.theirs):
        if side.state.meta_graph.has_object_graph:
            objects = wrappers.signature_objects(side.state.meta_graph.object_graph).values()
            found |= {MAIN, *(side.overlay.storage_names().old(each.concrete_function_name) for each in objects)}
    return found
