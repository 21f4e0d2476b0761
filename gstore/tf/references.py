"""Where a file holds node names outside of inputs, and how to rewrite them there.

Checkpoint keys, shared names, frame names and signature keys only look like node names, and are not listed.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple

from gstore import limits, proto
from gstore.core import parts, wire
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, Reference


class Role(Enum):
    """What becomes of a record when a node that it names goes away."""

    NEEDED = "the record is broken"
    LISTED = "it loses a member that means something"
    NOTED = "nothing is lost"


class Mention(NamedTuple):
    body: str
    name: str
    suffix: str  # ":1", or nothing
    role: Role
    field: str

    @property
    def text(self) -> str:
        return self.name + self.suffix


Visit = Callable[[Mention], str | None]  # gives the new text, or None if the node is gone

_TENSOR = re.compile(r"(.*?)((?::\d+)?)", re.DOTALL)
_FUNCTION_TENSOR = re.compile(r"([^:]*)(.*)", re.DOTALL)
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
        *("pivot_name", "pivot_for_pred_name", "pivot_for_body_name", "loop_enter_names", "loop_exit_names"),
        *("maximum_iterations_name", "values_def", "nested_contexts"),
    ),
    "ValuesDef": ("values", "external_values"),
    "SavedConstant": ("operation",),
}
VARIABLE_COLLECTIONS = (
    *("variables", "trainable_variables", "local_variables", "model_variables"),
    *("moving_average_variables", "metric_variables", "global_step"),
)
_RECORD_TYPES = dict.fromkeys(VARIABLE_COLLECTIONS, "VariableDef") | {
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
    "queue_runners": "QueueRunnerDef",
    "savers": "SaverDef",
}
_DEBUG_FILE = re.compile(r"file/(debug/saved_model_debug_info\.pb|.*\.debug)")


def is_debug_info(key: str) -> bool:
    return key == parts.DEBUG_INFO or bool(_DEBUG_FILE.fullmatch(key))


def can_hold_names(key: str) -> bool:
    return parts.is_fragment(key) or is_debug_info(key)


def describe(key: str) -> str:
    """A part's key in the words of an error message."""
    kind, slash, name = key.partition("/")
    return f"{kind} {name!r}" if slash else f"the {key.replace('_', ' ')}"


def _noting(found: list[Mention]) -> Visit:
    def note(mention: Mention) -> str:
        found.append(mention)
        return mention.text

    return note


def mentions(key: str, data: bytes) -> list[Mention]:
    found: list[Mention] = []
    rewrite(key, data, _noting(found))
    return found


def all_mentions(graph: GraphReader, body: str) -> Iterator[tuple[str, Mention]]:
    """Every name of a body that a part holds, debug info aside, with the part's key."""
    for key in sorted(graph.parts()):
        if can_hold_names(key) and not is_debug_info(key):
            yield from ((key, each) for each in mentions(key, graph.part(key) or b"") if each.body == body)


def references_in(key: str, data: bytes | None) -> set[tuple[str, Reference]]:
    """The rows that index a part, each with its body. Text that could never name a node needs none."""
    found = {(mention.body, mention.name) for mention in mentions(key, data)} if data else set()
    return {(body, Reference(name, part=key)) for body, name in found if not limits.text_problem(name)}


def rewrite(key: str, data: bytes, visit: Visit) -> bytes | None:
    """A part with each name as `visit` gives it. Records that need a node that is gone are dropped.

    Returns None when nothing is left, and `data` itself when nothing changes.
    """
    if is_debug_info(key):
        return _rewrite_debug_info(data, visit)
    message = proto.MetaGraphDef.FromString(data)
    intact = _walk(message, visit)
    for name, collection in list(message.collection_def.items()):
        _rewrite_collection(name, collection, visit)
    for saved in message.object_graph_def.nodes:
        _rewrite_saved_object(saved, visit)
    old = proto.MetaGraphDef.FromString(data)
    if not intact or (_has_members(old) and not _has_members(message)):
        return None
    return data if message == old else wire.canonical(message)


def _has_members(fragment: proto.MetaGraphDef) -> bool:
    lists = [held.value for collection in fragment.collection_def.values() for _, held in collection.ListFields()]
    return any([*lists, fragment.asset_file_def, *(each.outputs for each in fragment.signature_def.values())])


def _visit_text(text: str, role: Role, field: str, visit: Visit, body: str = MAIN) -> str | None:
    match = (_FUNCTION_TENSOR if body else _TENSOR).fullmatch(text)
    assert match
    return visit(Mention(body, match[1], match[2], role, field))


def _walk(message: Any, visit: Visit, path: str = "") -> bool:
    """Rewrite a message in place. Returns False if it needs a node that is gone."""
    intact, wanted = True, _FIELDS[message.DESCRIPTOR.name]
    for field, value in message.ListFields():
        if field.name not in wanted:
            continue
        here = f"{path}.{field.name}"
        if isinstance(value, str):
            new = _visit_text(value, Role.NEEDED, here, visit)
            intact &= new is not None
            setattr(message, field.name, value if new is None else new)
        elif hasattr(value, "ListFields"):
            intact &= _walk(value, visit, here)
        elif field.message_type is None:
            role = Role.NOTED if field.name == "values" else Role.LISTED
            value[:] = [new for text in value if (new := _visit_text(text, role, here, visit)) is not None]
        elif field.name == "external_values":
            pairs = [[_visit_text(text, Role.NOTED, here, visit) for text in pair] for pair in value.items()]
            value.clear()
            value.update({key: text for key, text in pairs if key is not None and text is not None})
        else:
            keys = list(value) if field.message_type.GetOptions().map_entry else range(len(value))
            for key in reversed([key for key in keys if not _walk(value[key], visit, here)]):
                del value[key]
                intact &= field.name != "components"
    return intact


def _records(name: str, collection: proto.CollectionDef) -> Iterator[tuple[bytes, Any]]:
    """Each entry's bytes, and the message that they hold if we know what they mean."""
    entries = [(data, _RECORD_TYPES.get(name)) for data in collection.bytes_list.value]
    for packed in collection.any_list.value:
        entries.append((packed.value, "AssetFileDef" if packed.type_url.endswith(".AssetFileDef") else None))
    for data, type_name in entries:
        try:
            yield data, getattr(proto, type_name).FromString(data) if type_name else None
        except wire.PARSE_ERRORS:
            yield data, None


def records(key: str, data: bytes | None) -> list[tuple[bytes, Any]]:
    name = key.removeprefix(parts.COLLECTION)
    return list(_records(name, proto.MetaGraphDef.FromString(data or b"").collection_def[name]))


def record_names(key: str, data: bytes | None) -> Iterator[list[str]]:
    """The nodes that each record of a collection names. A variable or a queue comes first in its own."""
    for _, record in records(key, data):
        found: list[Mention] = []
        if record:
            _walk(record, _noting(found))
        yield [mention.name for mention in found]


def _rewrite_collection(name: str, collection: proto.CollectionDef, visit: Visit) -> None:
    _walk(collection.node_list, visit, ".node_list")
    for at, (data, record) in reversed(list(enumerate(_records(name, collection)))):
        if record is None:
            continue
        packed = collection.HasField("any_list")
        if not _walk(record, visit):
            del (collection.any_list if packed else collection.bytes_list).value[at]
        elif record != type(record).FromString(data):
            if packed:
                collection.any_list.value[at].value = wire.canonical(record)
            else:
                collection.bytes_list.value[at] = wire.canonical(record)


def _rewrite_saved_object(saved: proto.SavedObject, visit: Visit) -> None:
    """Objects are known by position, so none is ever dropped."""
    _walk(saved.constant, visit)
    if captured := saved.captured_tensor.name:
        new = _visit_text(captured, Role.NEEDED, ".captured_tensor", visit, saved.captured_tensor.concrete_function)
        saved.captured_tensor.name = new or captured


def _rewrite_debug_info(data: bytes, visit: Visit) -> bytes:
    try:
        old = proto.GraphDebugInfo.FromString(data)
    except wire.PARSE_ERRORS:  # some other file that ends in .debug
        return data

    def renamed(traces: Any) -> dict[str, Any]:
        found = {}
        for key, trace in traces.items():
            name, at, function = key.partition("@")
            if (new := visit(Mention(function, name, "", Role.NOTED, ".traces"))) is not None:
                found[new + at + function] = trace
        return found

    new = proto.GraphDebugInfo.FromString(data)
    new.ClearField("traces")
    new.ClearField("name_to_trace_id")
    new.MergeFrom(proto.GraphDebugInfo(traces=renamed(old.traces), name_to_trace_id=renamed(old.name_to_trace_id)))
    return data if new == old else wire.canonical(new)
