"""Where a file holds node names outside of inputs, and how to rewrite them there.

Checkpoint keys, shared names, frame names and signature keys only look like node names, and are not listed.
"""

import re
from collections.abc import Callable, Collection, Mapping, Set
from enum import Enum
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gstore import proto
from gstore.core import attr_sets, limits, parts, wire
from gstore.core.attr_sets import ReadBlob
from gstore.core.columns import Columns
from gstore.core.delta import PartWrites
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, Reference
from gstore.tf import collections
from gstore.tf.collections import CollectionRecord
from gstore.tf.parts import Part, PartKind


class Role(Enum):
    """What becomes of a record when a node that it names goes away."""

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
        return self.name + self.suffix

    @property
    def port(self) -> int | None:
        """None if it names a node, and not one of its outputs."""
        digits = self.suffix.removeprefix(":")
        return int(digits) if digits.isdecimal() else None


class BodyReference(NamedTuple):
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
    """The names that a graph's parts hold."""

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader
        self._rows: dict[tuple[str, str], set[BodyReference]] = {}  # by a part's key and digest

    def occurrences(self, body: str) -> list[NameOccurrence]:
        """Every name of one body that a part holds, debug info aside."""
        found = []
        for key in sorted(filter(parts.is_fragment, self._reader.parts())):
            found += _mentions(Part.of(key), self._reader.part(key) or b"")
        return [occurrence for occurrence in found if occurrence.body == body]

    def rewritten(self, body: str, holders: Collection[Reference], visit: Visit, among: Names = None) -> PartWrites:
        """The parts among `holders`, with each of the body's names as `visit` gives it.

        A record that needs a node that is gone is dropped, and so is a part in which nothing is left.
        If `visit` leaves all but some names alone, giving them as `among` spares it the rest of a long list.
        """

        def visit_ours(occurrence: NameOccurrence) -> str | None:
            return visit(occurrence) if occurrence.body == body else occurrence.text

        keys = sorted({holder.part for holder in holders if holder.part})
        rewriters = {key: _Rewriter(Part.of(key), visit_ours, among) for key in keys}
        return {key: rewriter.rewrite(self._reader.part(key) or b"") for key, rewriter in rewriters.items()}

    def rows(self, key: str, digest: str | None) -> set[BodyReference]:
        """The rows that index one version of a part."""
        if digest is None or not can_hold_names(key):
            return set()
        if (key, digest) not in self._rows:
            self._rows[key, digest] = _references_in(key, self._reader.blob(digest))
        return self._rows[key, digest]


def is_debug_info(part: Part) -> bool:
    is_side_file = part.kind is PartKind.FILE and bool(_DEBUG_FILE.fullmatch(part.name))
    return is_side_file or part.kind is PartKind.DEBUG_INFO


def can_hold_names(key: str) -> bool:
    return parts.is_fragment(key) or is_debug_info(Part.of(key))


def index(bodies: Mapping[str, Columns], digests: Mapping[str, str], read_blob: ReadBlob) -> dict[str, list[Reference]]:
    """Every name that a colocation or a part holds, by its body. A colocation's holder is the node's position."""
    found: dict[str, list[Reference]] = {}
    for body, columns in bodies.items():
        holders = np.flatnonzero(columns.attrs.where(attr_sets.colocations)).tolist()
        found[body] = [Reference(name, at) for at in holders for name in attr_sets.colocations(columns.attrs[at])]
    for key in filter(can_hold_names, digests):
        for body, reference in _references_in(key, read_blob(digests[key])):
            found.setdefault(body, []).append(reference)
    return found


def _references_in(key: str, data: bytes) -> set[BodyReference]:
    """The rows that index a part. Text that could never name a node needs none."""
    if texts := _listed_texts(Part.of(key), data):
        return set(filter(None, map(_row_of_listed, repeat(key), texts)))
    names = {(occurrence.body, occurrence.name) for occurrence in _mentions(Part.of(key), data)}
    return {BodyReference(body, Reference(name, part=key)) for body, name in names if not limits.text_problem(name)}


def _listed_texts(part: Part, data: bytes) -> list[str]:
    """The members of a collection that is a plain list of nodes."""
    if part.kind is not PartKind.COLLECTION:
        return []
    held = proto.MetaGraphDef.FromString(data).collection_def.values()
    return [text for collection in held for text in collection.node_list.value]


@lru_cache(maxsize=1 << 14)  # each rename of a member indexes the whole list again
def _row_of_listed(key: str, text: str) -> BodyReference | None:
    tensor = _TENSOR.fullmatch(text)
    assert tensor
    return None if limits.text_problem(tensor["name"]) else BodyReference(MAIN, Reference(tensor["name"], part=key))


def names_in(record: CollectionRecord) -> list[str]:
    """The nodes that a record of a collection names. A variable or a queue comes first in its own."""
    found: list[NameOccurrence] = []
    if record.message is not None:
        _Rewriter(Part(PartKind.COLLECTION), _noting(found)).walk(record.message)
    return [occurrence.name for occurrence in found]


def _mentions(part: Part, data: bytes) -> list[NameOccurrence]:
    found: list[NameOccurrence] = []
    _Rewriter(part, _noting(found)).rewrite(data)
    return found


def _noting(found: list[NameOccurrence]) -> Visit:
    def note(occurrence: NameOccurrence) -> str:
        found.append(occurrence)
        return occurrence.text

    return note


class _Rewriter:
    """Shows `visit` each name in one part, and puts what it gives in that name's place."""

    def __init__(self, part: Part, visit: Visit, among: Names = None) -> None:
        self._part = part
        self._among = among
        self._visit = visit

    def rewrite(self, data: bytes) -> bytes | None:
        """Returns None when nothing is left, and `data` itself when nothing changes."""
        if is_debug_info(self._part):
            return self._rewrite_debug_info(data)
        fragment = proto.MetaGraphDef.FromString(data)
        is_intact = self.walk(fragment)
        for name, collection in list(fragment.collection_def.items()):
            self._rewrite_collection(name, collection)
        for saved in fragment.object_graph_def.nodes:
            self._rewrite_saved_object(saved)
        old = proto.MetaGraphDef.FromString(data)
        if not is_intact or (_has_members(old) and not _has_members(fragment)):
            return None
        return data if fragment == old else wire.canonical(fragment)

    def walk(self, message: Any, is_fetched: bool = False) -> bool:
        """Rewrite a message in place. Returns False if it needs a node that is gone."""
        wanted = _FIELDS[message.DESCRIPTOR.name]
        is_intact = True
        for field, value in message.ListFields():
            if field.name in wanted:
                is_intact &= self._walk_field(message, field, value, is_fetched or field.name == "outputs")
        return is_intact

    def _walk_field(self, message: Any, field: Any, value: Any, is_fetched: bool) -> bool:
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
        names = self._among
        texts = list(listed)
        for at, text in enumerate(texts):
            if names is None or text in names or text.rpartition(":")[0] in names:
                texts[at] = self._new_text(text, role, is_fetched)
        listed[:] = [text for text in texts if text is not None]

    def _new_text(self, text: str, role: Role, is_fetched: bool = False, body: str = MAIN) -> str | None:
        tensor = (_FUNCTION_TENSOR if body else _TENSOR).fullmatch(text)
        assert tensor
        return self._visit(NameOccurrence(self._part, body, tensor["name"], tensor["suffix"], role, is_fetched))

    def _rewrite_name_map(self, names: Any) -> None:
        pairs = [(self._new_text(key, Role.NOTED), self._new_text(text, Role.NOTED)) for key, text in names.items()]
        names.clear()
        names.update({key: text for key, text in pairs if key is not None and text is not None})

    def _rewrite_collection(self, name: str, collection: proto.CollectionDef) -> None:
        self.walk(collection.node_list, is_fetched=name != collections.ASSET_PATHS)
        is_packed = collection.HasField("any_list")
        for at, record in reversed(list(enumerate(collections.records_in(name, collection)))):
            if record.message is None:
                continue
            if not self.walk(record.message):
                del (collection.any_list if is_packed else collection.bytes_list).value[at]
            elif record.message == type(record.message).FromString(record.data):
                continue
            elif is_packed:
                collection.any_list.value[at].value = wire.canonical(record.message)
            else:
                collection.bytes_list.value[at] = wire.canonical(record.message)

    def _rewrite_saved_object(self, saved: proto.SavedObject) -> None:
        """Objects are known by position, so none is ever dropped."""
        self.walk(saved.constant)
        captured = saved.captured_tensor
        if captured.name:
            new = self._new_text(captured.name, Role.NEEDED, body=captured.concrete_function)
            captured.name = new or captured.name

    def _rewrite_debug_info(self, data: bytes) -> bytes:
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
        """Debug info is keyed by NODE@FUNCTION."""
        found = {}
        for key, trace in traces.items():
            name, at, function = key.partition("@")
            new = self._visit(NameOccurrence(self._part, function, name, "", Role.NOTED, is_fetched=False))
            if new is not None:
                found[new + at + function] = trace
        return found


def _has_members(fragment: proto.MetaGraphDef) -> bool:
    lists = [held.value for collection in fragment.collection_def.values() for _, held in collection.ListFields()]
    outputs = [signature.outputs for signature in fragment.signature_def.values()]
    return any([*lists, fragment.asset_file_def, *outputs])
