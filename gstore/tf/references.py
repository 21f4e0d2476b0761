"""Where a file holds node names outside of inputs, and how to rewrite them there.

Checkpoint keys, shared names, frame names and signature keys only look like node names, and are not listed.
"""

import re
from collections.abc import Callable, Collection, Mapping, Set
from enum import Enum
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_sets, limits, parts, wire
from gstore.core.attr_sets import ReadBlob
from gstore.core.columns import Columns
from gstore.core.delta import PartWrites
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, Reference
from gstore.core.system.lazy import np
from gstore.tf import collections
from gstore.tf.collections import CollectionRecord
from gstore.tf.parts import Part, PartKind


class Role(Enum):
    """How much a record depends on a node that it names. Each value says what happens if the node is removed."""

    NEEDED = "the record is broken"
    LISTED = "it loses a member that means something"
    NOTED = "nothing is lost"


class NameOccurrence(NamedTuple):
    """One place where a part names a node or a tensor."""

    part: Part
    body: str
    name: str
    suffix: str  # ":1", or nothing
    role: Role
    is_fetched: bool  # like a consumer, it wants the tensor's value: a signature's output, or one of the losses

    @property
    def text(self) -> str:
        """The name with its suffix, as the part writes it."""
        return self.name + self.suffix

    @property
    def port(self) -> int | None:
        """The output that is named, or None if the text names the node itself."""
        digits = self.suffix.removeprefix(":")
        return int(digits) if digits.isdecimal() else None


class BodyReference(NamedTuple):
    """A reference, with the body whose node it names."""

    body: str
    reference: Reference


Visit = Callable[[NameOccurrence], str | None]  # gives the new text, or None if the node is gone
Names = Set[str] | None  # None stands for all

_TENSOR = re.compile(r"(?P<name>.*?)(?P<suffix>(?::\d{1,10})?)", re.DOTALL)
_FUNCTION_TENSOR = re.compile(r"(?P<name>[^:]*)(?P<suffix>.*)", re.DOTALL)
_DEBUG_FILE = re.compile(r"debug/saved_model_debug_info\.pb|(?!assets(\.extra)?/).*\.debug")
# For each message, the fields that hold names, or that hold messages which do.
_FIELDS = {
    "MetaGraphDef": ("signature_def", "saver_def", "asset_file_def"),
    "SignatureDef": ("inputs", "outputs"),
    "TensorInfo": ("name", "coo_sparse", "composite_tensor"),
    "CooSparse": ("values_tensor_name", "indices_tensor_name", "dense_shape_tensor_name"),
    "CompositeTensor": ("components",),
    "SaverDef": ("filename_tensor_name", "save_tensor_name", "restore_op_name"),
    "AssetFileDef": ("tensor_info",),
    "NodeList": ("value",),
    "VariableDef": ("variable_name", "initial_value_name", "initializer_name", "snapshot_name"),
    "QueueRunnerDef": ("queue_name", "enqueue_op_name", "close_op_name", "cancel_op_name"),
    "ControlFlowContextDef": ("cond_ctxt", "while_ctxt"),
    "CondContextDef": ("pred_name", "pivot_name", "values_def", "nested_contexts"),
    "WhileContextDef": (
        "pivot_name",
        "pivot_for_pred_name",
        "pivot_for_body_name",
        "loop_enter_names",
        "loop_exit_names",
        "maximum_iterations_name",
        "values_def",
        "nested_contexts",
    ),
    "ValuesDef": ("values", "external_values"),
    "SavedConstant": ("operation",),
}


class References:
    """Finds and rewrites the node names that a graph's parts hold."""

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader
        self._rows: dict[tuple[str, str], set[BodyReference]] = {}  # by a part's key and digest
        self._occurrences: dict[tuple[str, str | None], list[NameOccurrence]] = {}  # likewise

    def occurrences(self, body: str) -> list[NameOccurrence]:
        """Return every place where a part, other than debug info, names a node of this body."""
        found = []
        for key in sorted(filter(parts.is_fragment, self._reader.parts())):
            version = key, self._reader.digest(key)
            if version not in self._occurrences:
                self._occurrences[version] = _occurrences_in(Part.of(key), self._reader.part(key) or b"")
            found += self._occurrences[version]
        return [occurrence for occurrence in found if occurrence.body == body]

    def rewritten(self, body: str, references: Collection[Reference], visit: Visit, among: Names = None) -> PartWrites:
        """Return the part writes that replace the body's names by what `visit` returns, in the parts that `references`
        name.

        A record that needs a removed node is dropped, and so is a part in which nothing is left. If `visit` changes
        only a few names, pass them as `among`, so that it is not called for the rest of a long list.
        """

        def visit_ours(occurrence: NameOccurrence) -> str | None:
            """Visit a name of this body, and leave those of other bodies as they are."""
            return visit(occurrence) if occurrence.body == body else occurrence.text

        keys = sorted({reference.part for reference in references if reference.part})
        rewriters = {key: _Rewriter(Part.of(key), visit_ours, among) for key in keys}
        return {key: rewriter.rewrite(self._reader.part(key) or b"") for key, rewriter in rewriters.items()}

    def rows(self, key: str, digest: str | None) -> set[BodyReference]:
        """Return the reference rows for the names that one version of a part holds. An absent part has none."""
        if digest is None or not can_hold_names(key):
            return set()
        if (key, digest) not in self._rows:
            self._rows[key, digest] = _references_in(key, self._reader.blob(digest))
        return self._rows[key, digest]


def is_debug_info(part: Part) -> bool:
    """Return whether a part is a GraphDebugInfo, either in the GraphDef or as a file beside the model."""
    is_side_file = part.kind is PartKind.FILE and bool(_DEBUG_FILE.fullmatch(part.name))
    return is_side_file or part.kind is PartKind.DEBUG_INFO


def can_hold_names(key: str) -> bool:
    """Return whether the part with this key is of a kind that can name nodes."""
    return parts.is_fragment(key) or is_debug_info(Part.of(key))


def index(bodies: Mapping[str, Columns], digests: Mapping[str, str], read_blob: ReadBlob) -> dict[str, list[Reference]]:
    """Return the references that all colocations and parts make, by body.

    A colocation's referrer is a node's position.
    """
    found: dict[str, list[Reference]] = {}
    for body, columns in bodies.items():
        referrers = np.flatnonzero(columns.attrs.where(attr_sets.colocations)).tolist()
        found[body] = [Reference(name, at) for at in referrers for name in attr_sets.colocations(columns.attrs[at])]
    for key in filter(can_hold_names, digests):
        for body, reference in _references_in(key, read_blob(digests[key])):
            found.setdefault(body, []).append(reference)
    return found


def _references_in(key: str, data: bytes) -> set[BodyReference]:
    """Return the reference rows for the names in a part's bytes. Text that could never name a node is skipped."""
    if texts := _listed_texts(Part.of(key), data):
        rows = map(_row_of_listed, repeat(key), texts)
        return set(filter(None, rows))
    names = {(occurrence.body, occurrence.name) for occurrence in _occurrences_in(Part.of(key), data)}
    return {BodyReference(body, Reference(name, part=key)) for body, name in names if not limits.text_problem(name)}


def _listed_texts(part: Part, data: bytes) -> list[str]:
    """Return the members of a part that is a collection of nodes. Any other part has none."""
    if part.kind is not PartKind.COLLECTION:
        return []
    held = proto.MetaGraphDef.FromString(data).collection_def.values()
    return [text for collection in held for text in collection.node_list.value]


@lru_cache(maxsize=1 << 14)  # each rename of a member indexes the whole list again
def _row_of_listed(key: str, text: str) -> BodyReference | None:
    """Return the reference row for one member of a collection of nodes, or None if it could never name a node."""
    tensor = _TENSOR.fullmatch(text)
    assert tensor
    return None if limits.text_problem(tensor["name"]) else BodyReference(MAIN, Reference(tensor["name"], part=key))


def names_in(record: CollectionRecord) -> list[str]:
    """Return the names of the nodes that a collection's record refers to.

    A variable's or a queue's own name is first.
    """
    found: list[NameOccurrence] = []
    if record.message is not None:
        _Rewriter(Part(PartKind.COLLECTION), _recorder(found)).walk(record.message)
    return [occurrence.name for occurrence in found]


def _occurrences_in(part: Part, data: bytes) -> list[NameOccurrence]:
    """Return every occurrence of a node's name in a part's bytes."""
    found: list[NameOccurrence] = []
    _Rewriter(part, _recorder(found)).rewrite(data)
    return found


def _recorder(found: list[NameOccurrence]) -> Visit:
    """Return a visitor that appends each occurrence to `found`, and changes nothing."""

    def record(occurrence: NameOccurrence) -> str:
        """Record an occurrence, and keep its text."""
        found.append(occurrence)
        return occurrence.text

    return record


class _Rewriter:
    """Calls `visit` for each node name in one part, and puts the text that it returns in the name's place."""

    def __init__(self, part: Part, visit: Visit, among: Names = None) -> None:
        self._part = part
        self._among = among
        self._visit = visit

    def rewrite(self, data: bytes) -> bytes | None:
        """Return the part's new bytes: None when nothing is left, and `data` itself when nothing changes."""
        if is_debug_info(self._part):
            return self._rewrite_debug_info(data)
        fragment = proto.MetaGraphDef.FromString(data)
        is_intact = self.walk(fragment)
        for name, collection in list(fragment.collection_def.items()):
            self._rewrite_collection(name, collection)
        for saved in fragment.object_graph_def.nodes:
            self._rewrite_saved_object(saved)
        old = proto.MetaGraphDef.FromString(data)
        if not is_intact:
            return None
        lost_every_member = _has_members(old) and not _has_members(fragment)
        if lost_every_member:
            return None
        return data if fragment == old else wire.canonical(fragment)

    def walk(self, message: Any, is_fetched: bool = False) -> bool:
        """Rewrite the names in a message in place. Return False if the message needs a node that is gone."""
        wanted = _FIELDS[message.DESCRIPTOR.name]
        is_intact = True
        for field, value in message.ListFields():
            if field.name in wanted:
                is_intact &= self._walk_field(message, field, value, is_fetched or field.name == "outputs")
        return is_intact

    def _walk_field(self, message: Any, field: Any, value: Any, is_fetched: bool) -> bool:
        """Rewrite the names in one field in place, dropping broken members. Return False if `message` is now broken."""
        if isinstance(value, str):
            new = self._new_text(value, Role.NEEDED, is_fetched)
            if new is not None:
                setattr(message, field.name, new)
            return new is not None
        if hasattr(value, "ListFields"):
            return self.walk(value, is_fetched)
        if field.message_type is None:
            role = Role.NOTED if field.name == "values" else Role.LISTED
            self._rewrite_list(value, role, is_fetched)
            return True
        if field.name == "external_values":
            self._rewrite_name_map(value)
            return True
        keys = list(value) if field.message_type.GetOptions().map_entry else range(len(value))
        broken = [key for key in keys if not self.walk(value[key], is_fetched)]
        for key in reversed(broken):
            del value[key]
        needs_every_member = field.name == "components"
        return not (broken and needs_every_member)

    def _rewrite_list(self, listed: Any, role: Role, is_fetched: bool) -> None:
        """Rewrite a repeated field of names in place, dropping the names of nodes that are gone."""
        names = self._among
        texts = list(listed)
        for at, text in enumerate(texts):
            if names is None or text in names or text.rpartition(":")[0] in names:
                texts[at] = self._new_text(text, role, is_fetched)
        listed[:] = [text for text in texts if text is not None]

    def _new_text(self, text: str, role: Role, is_fetched: bool = False, body: str = MAIN) -> str | None:
        """Split text into a name and a suffix, and return what `visit` makes of that occurrence."""
        pattern = _FUNCTION_TENSOR if body else _TENSOR
        tensor = pattern.fullmatch(text)
        assert tensor
        return self._visit(NameOccurrence(self._part, body, tensor["name"], tensor["suffix"], role, is_fetched))

    def _rewrite_name_map(self, names: Any) -> None:
        """Rewrite a map from names to names in place, dropping each entry that names a node that is gone."""
        pairs = [(self._new_text(key, Role.NOTED), self._new_text(text, Role.NOTED)) for key, text in names.items()]
        names.clear()
        names.update({key: text for key, text in pairs if key is not None and text is not None})

    def _rewrite_collection(self, name: str, collection: proto.CollectionDef) -> None:
        """Rewrite a collection's nodes and records in place, dropping the records that need a node that is gone."""
        self.walk(collection.node_list, is_fetched=name != collections.ASSET_PATHS)
        is_packed = collection.HasField("any_list")
        for at, record in reversed(list(enumerate(collections.records_in(name, collection)))):
            if record.message is None:
                continue
            if not self.walk(record.message):
                members = collection.any_list if is_packed else collection.bytes_list
                del members.value[at]
            elif record.message == type(record.message).FromString(record.data):
                continue
            elif is_packed:
                collection.any_list.value[at].value = wire.canonical(record.message)
            else:
                collection.bytes_list.value[at] = wire.canonical(record.message)

    def _rewrite_saved_object(self, saved: proto.SavedObject) -> None:
        """Rewrite the names in one object of the object graph.

        Objects are known by position, so none is ever dropped.
        """
        self.walk(saved.constant)
        captured = saved.captured_tensor
        if captured.name:
            new = self._new_text(captured.name, Role.NEEDED, body=captured.concrete_function)
            captured.name = new or captured.name

    def _rewrite_debug_info(self, data: bytes) -> bytes:
        """Return debug info with its traces under the nodes' new names, or `data` itself if nothing changes."""
        try:
            old = proto.GraphDebugInfo.FromString(data)
        except wire.PARSE_ERRORS:  # some other file that ends in .debug
            return data
        new = proto.GraphDebugInfo.FromString(data)
        new.ClearField("traces")
        new.ClearField("name_to_trace_id")
        traces, trace_ids = self._rekeyed(old.traces), self._rekeyed(old.name_to_trace_id)
        new.MergeFrom(proto.GraphDebugInfo(traces=traces, name_to_trace_id=trace_ids))
        return data if new == old else wire.canonical(new)

    def _rekeyed(self, traces: Any) -> dict[str, Any]:
        """Return a map of debug info, whose keys are NODE@FUNCTION, under the new names and without removed nodes."""
        found = {}
        for key, trace in traces.items():
            name, at, function = key.partition("@")
            new = self._visit(NameOccurrence(self._part, function, name, "", Role.NOTED, is_fetched=False))
            if new is not None:
                found[new + at + function] = trace
        return found


def _has_members(fragment: proto.MetaGraphDef) -> bool:
    """Return whether a fragment has any collection member, asset or signature output."""
    lists = [held.value for collection in fragment.collection_def.values() for _, held in collection.ListFields()]
    outputs = [signature.outputs for signature in fragment.signature_def.values()]
    return any([*lists, fragment.asset_file_def, *outputs])
