"""Merging the names, headers and node orders of functions, and keeping a model's interface in one piece.

A function's header, its arguments and its callers must agree, and so must a signature, its wrapper and its object.
Where the sides conflict in one of those, all of them come from the preferred side.
"""

from collections.abc import Iterator
from functools import lru_cache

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
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.parts import Digests
from gstore.history.merge.sides import MergeConflict, Side, Three
from gstore.history.node_keys import body_name, nodes_changed_by
from gstore.tf import wrappers
from gstore.tf.library import functions_called
from gstore.tf.parts import STORAGE_NAMES, Part, PartKind
from gstore.tf.references import can_hold_names

_OF_THE_INTERFACE = (PartKind.SIGNATURE, PartKind.OBJECT_GRAPH)


def is_of_the_interface(part: Part, sides: Three[Workspace]) -> bool:
    """Return whether a part is a signature or the object graph of a TensorFlow 2 model."""
    return part.kind in _OF_THE_INTERFACE and any(side.state.meta_graph.has_object_graph for side in sides)


def goes_with_the_interface(part: Part, sides: Three[Workspace]) -> bool:
    """Return whether a part must come from the preferred side when the whole interface does.

    The library must. In TensorFlow 2 the main graph does too, and with it every part that names its nodes.
    """
    is_version_2 = any(side.state.meta_graph.has_object_graph for side in sides)
    return part.kind is PartKind.LIBRARY or (is_version_2 and can_hold_names(part.key))


class FunctionMerge:
    """The merge of the functions' names, headers and node orders.

    `whole_interface` says whether the whole interface comes from the preferred side. `whole_bodies` has the storage
    names of the bodies that must come from there.
    """

    def __init__(self, sides: Three[Workspace], prefer: Side, interface_conflicts: bool) -> None:
        self._sides = sides
        self._prefer = prefer
        self._names = names = sides.map(_function_names)
        storage_names = sorted({*names.base, *names.ours, *names.theirs})
        self._headers = {storage_name: self._headers_of(storage_name) for storage_name in storage_names}

        self.conflicts: list[MergeConflict] = []
        for storage_name, headers in self._headers.items():
            if headers.is_conflict:
                self.conflicts.append(self._conflict(storage_name, "header"))
        for storage_name in sorted(self._called_with_old_arguments()):
            self.conflicts.append(self._conflict(storage_name, "arguments"))

        everywhere = [storage_name for storage_name in storage_names if all(storage_name in side for side in names)]
        numberings = names.map(lambda side: [side[storage_name] for storage_name in everywhere])
        if numberings.is_conflict or _would_misname(sides, numberings.winner(prefer)):
            texts = names.map(lambda side: f"#{_short_digest(repr(sorted(side.items())).encode())}")
            self.conflicts.append(MergeConflict(Conflict("", None, "names of the functions", *texts)))

        self.whole_interface = interface_conflicts or bool(self.conflicts)
        self.whole_bodies = _bodies_of_the_interface(sides, names, self._headers) if self.whole_interface else set()
        for storage_name in sorted(self._removed_and_edited() - self.whole_bodies):
            self.conflicts.append(self._conflict(storage_name, "function"))
            self.whole_bodies.add(storage_name)
        self._naming = sides.of(prefer if self.whole_interface else numberings.winner(prefer)).overlay
        self.renaming = renaming_between(sides.ours.overlay, self._naming)  # from our names

    def _headers_of(self, storage_name: str) -> Three[bytes | None]:
        """Return a function's header on each side, or None where the function is absent."""
        names = self._names.map(lambda side: side.get(storage_name))
        return Three(*map(_header, self._sides, names))

    def _removed_and_edited(self) -> set[str]:
        """Return the storage names of the functions that one side has removed and the other has edited."""
        base, ours, theirs = self._sides
        found = set()
        for editor, remover_names in ((ours, self._names.theirs), (theirs, self._names.ours)):
            if removed := self._names.base.keys() - remover_names.keys():
                edited = {key.storage_name for key in nodes_changed_by(branch_delta(base, editor), editor.overlay)}
                found |= removed & edited & _function_names(editor).keys()
        return found

    def _called_with_old_arguments(self) -> set[str]:
        """Return the storage names of the functions with a new call on one side and new arguments on the other."""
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

    def _conflict(self, storage_name: str, field: str) -> MergeConflict:
        """Return a conflict about a function, which shows its header on each side."""
        name = self._names.ours.get(storage_name) or self._names.theirs[storage_name]
        return MergeConflict(Conflict(name, None, field, *self._headers[storage_name].map(_described)))

    def parts(self, pinned: set[str]) -> Digests:
        """Return the merged parts for the headers, node orders and storage names.

        `pinned` has the storage names of the bodies that come from the preferred side.
        """
        parts: Digests = {STORAGE_NAMES.key: self._naming.digest(STORAGE_NAMES.key)}
        for name in self._names.ours.values():
            parts[Part(PartKind.FUNCTION, name).key] = None
            parts[Part(PartKind.ORDER, name).key] = None
        parts[Part(PartKind.ORDER, MAIN).key] = self._order(MAIN)
        for storage_name, headers in self._headers.items():
            header = headers.of(self._prefer) if storage_name in pinned else headers.merged(self._prefer)
            if header is not None:
                name = self._naming.storage_names().new(storage_name)
                parts[Part(PartKind.FUNCTION, name).key] = self._naming.blobs.add(_with_name(header, name))
                parts[Part(PartKind.ORDER, name).key] = self._order(storage_name)
        return parts

    def _order(self, storage_name: str) -> str | None:
        """Return the digest of a body's merged node order. An order changes no result, so no conflict is reported."""
        digests = self._sides.map(lambda side: side.overlay.order_digest(body_name(side.overlay, storage_name)))
        return digests.merged(self._prefer)


def update_library_listing(merged: Workspace) -> None:
    """Make the library's own list agree with the functions that are there."""
    library = merged.state.library
    present, listed = set(library), set(library.listed())
    if present - listed:
        _write(merged, library.with_listed(sorted(present - listed)))
    if listed - present:
        _write(merged, library.without_listed(listed - present))


def _write(branch: Workspace, writes: PartWrites) -> None:
    """Write parts to a branch without validation."""
    delta = Delta()
    DeltaBuilder(branch, MAIN, delta).write(writes)
    branch.apply_unchecked(delta)


def _function_names(side: Workspace) -> dict[str, str]:
    """Return the name of each function on one side, by its storage name."""
    storage_names = side.overlay.storage_names()
    return {storage_names.old(name): name for name in side.state.library}


def _header(side: Workspace, name: str | None) -> bytes | None:
    """Return a function's serialized header without its name, or None if the function is absent."""
    data = None if name is None else side.overlay.part(Part(PartKind.FUNCTION, name).key)
    return None if data is None else _with_name(data, "")


@lru_cache(maxsize=1024)  # most headers are the same on all sides
def _with_name(data: bytes, name: str) -> bytes:
    """Return a serialized header with another function name in it."""
    header = proto.FunctionDef.FromString(data)
    header.signature.name = name
    return wire.canonical(header)


def _has_other_arguments(headers: Three[bytes | None], side: Side) -> bool:
    """Return whether one side alone has changed what a function takes or gives."""
    changed = headers.of(side)
    if headers.base is None or changed is None or headers.ours == headers.theirs or headers.is_conflict:
        return False
    before, after = (proto.FunctionDef.FromString(data).signature for data in (headers.base, changed))
    return before.input_arg != after.input_arg or before.output_arg != after.output_arg


def _short_digest(data: bytes) -> str:
    """Return the first digits of a digest, as messages show it."""
    return digest_of([data])[:DIGITS_SHOWN]


def _described(header: bytes | None) -> str | None:
    """Return a header's text for a conflict: its numbers of inputs and outputs, and a short digest."""
    if header is None:
        return None
    signature = proto.FunctionDef.FromString(header).signature
    return f"{len(signature.input_arg)} in, {len(signature.output_arg)} out #{_short_digest(header)}"


def _would_misname(sides: Three[Workspace], naming_side: Side) -> bool:
    """Return whether the other side has added a function, or a call, under a name that `naming_side` changes."""
    other = sides.ours if naming_side == "theirs" else sides.theirs
    renaming = renaming_between(other.overlay, sides.of(naming_side).overlay)
    moved = renaming.moves.keys() & set(other.state.library)
    if not moved:
        return False
    names_at_base = renaming_between(other.overlay, sides.base.overlay)
    is_added = any(names_at_base.new(name) not in sides.base.state.library for name in moved)
    return is_added or not moved.isdisjoint(_newly_called(sides.base, other))


def _newly_called(base: Workspace, side: Workspace) -> Iterator[str]:
    """Yield the functions that a side's nodes call, and that those nodes did not call in the base."""
    read_blob = side.overlay.blob
    for changes in branch_delta(base, side).bodies.values():
        for old, new in changes.nodes.values():
            if new:
                called_before = functions_called(old.op, old.attrs, read_blob) if old else set()
                yield from functions_called(new.op, new.attrs, read_blob) - called_before


def _bodies_of_the_interface(
    sides: Three[Workspace], names: Three[dict[str, str]], headers: dict[str, Three[bytes | None]]
) -> set[str]:
    """Return the storage names of the bodies that make up a model's interface.

    Those are the functions whose header or name differs between the sides, and in TensorFlow 2 also the main graph and
    the signatures' wrappers.
    """
    found = set()
    for storage_name, header in headers.items():
        is_named_differently = names.ours.get(storage_name) != names.theirs.get(storage_name)
        if header.ours != header.theirs or is_named_differently:
            found.add(storage_name)
    for side in (sides.ours, sides.theirs):
        if side.state.meta_graph.has_object_graph:
            objects = wrappers.signature_objects(side.state.meta_graph.object_graph).values()
            found |= {MAIN, *(side.overlay.storage_names().old(each.concrete_function_name) for each in objects)}
    return found
