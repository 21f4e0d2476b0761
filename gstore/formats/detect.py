"""Telling from its content what a file holds. Nearly any bytes parse as any message, so a parse proves little."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError

from gstore import proto
from gstore.core import wire
from gstore.formats import messages, text
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL, TFJS, Form
from gstore.formats.messages import MESSAGES

_FIELDS_SAMPLED = 200
_OP_NAME = re.compile(rb"[A-Za-z_][ -~]*")
_FIRST_FIELD = re.compile(r"(?:\s|#[^\r\n]*)*+(?P<name>\w+)\s*[:{<\[]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_MAIN_JSON_KEYS = {
    "node": GRAPH_DEF,
    "graph_def": META_GRAPH_DEF,
    "graphDef": META_GRAPH_DEF,
    "meta_graphs": SAVED_MODEL,
    "metaGraphs": SAVED_MODEL,
}


def as_text(head: bytes) -> str | None:
    """Return the start of a file as text, or None if the file is binary."""
    decoded = head.decode(text.encoding_of(head), errors="ignore")
    if not decoded or _CONTROL_CHARACTER.search(decoded):
        return None
    if binary_kind(head):  # a message whose first field is empty starts as UTF-16 does
        return None
    return decoded


def form_of(head: bytes) -> Form:
    """Return whether a file is binary, text or JSON, judging by its start."""
    start = as_text(head)
    if start is None:
        return Form.BINARY
    return Form.JSON if start.lstrip().startswith("{") else Form.TEXT


def text_kind(head: bytes) -> str | None:
    """Return the kind of message that a text file holds, or None.

    The three messages share no field name, so the first field decides.
    """
    first = _FIRST_FIELD.match(as_text(head) or "")
    for kind, message_type in MESSAGES.items():
        if first and first["name"] in message_type.DESCRIPTOR.fields_by_name:
            return kind
    return None


def json_kind(document: Any) -> str | None:
    """Return the kind of message or model that a JSON document holds, or None.

    An object is a message if it has that message's main field, or nothing but its other fields.
    """
    if not isinstance(document, dict) or not document:
        return None
    topology = document.get("modelTopology")
    if isinstance(topology, dict) and "node" in topology:
        return TFJS
    for key, kind in _MAIN_JSON_KEYS.items():
        if key in document:
            return kind
    for kind, message_type in MESSAGES.items():
        descriptor = message_type.DESCRIPTOR
        field_names = {*descriptor.fields_by_name, *descriptor.fields_by_camelcase_name}
        if document.keys() <= field_names:
            return kind
    return None


def binary_kind(data: bytes) -> str | None:
    """Return the kind of message that these bytes hold, or None.

    The start of a message is enough, so that an error can say that the file is cut off.
    """
    if _has_nodes(data):
        return GRAPH_DEF
    if _is_meta_graph(data):
        return META_GRAPH_DEF
    if any(map(_is_meta_graph, _payloads(data, messages.SAVED_MODEL_META_GRAPHS))):
        return SAVED_MODEL
    if _is_graph_without_nodes(data):
        return GRAPH_DEF
    return None


def _payloads(message: wire.Buffer, number: int) -> Iterator[memoryview]:
    """Yield the payloads of one field among a message's first fields, stopping quietly at any damage."""
    try:
        for field in islice(wire.fields(message, cut_off_ok=True), _FIELDS_SAMPLED):
            if field.number == number and field.payload is not None:
                yield field.payload
    except DecodeError:
        return


def _is_node(data: wire.Buffer) -> bool:
    """Return whether the bytes look like a NodeDef: they have a name and a plausible op."""
    name = next(_payloads(data, messages.NODE_NAME), None)
    return bool(name) and any(map(_OP_NAME.fullmatch, _payloads(data, messages.NODE_OP)))


def _has_nodes(graph: wire.Buffer) -> bool:
    """Return whether the bytes look like a GraphDef that has a node."""
    return any(map(_is_node, _payloads(graph, messages.GRAPH_NODES)))


def _is_meta_graph(data: wire.Buffer) -> bool:
    """Return whether the bytes look like a MetaGraphDef that has a graph."""
    graphs = _payloads(data, messages.META_GRAPH_GRAPH)
    return any(_has_nodes(graph) or _is_graph_without_nodes(graph) for graph in graphs)


def _is_graph_without_nodes(data: wire.Buffer) -> bool:
    """Return whether the bytes are a GraphDef that has no nodes.

    With no nodes to go by, every field must be a known one, and there must be a version or a function.
    """
    if next(_payloads(data, messages.GRAPH_NODES), None) is not None:
        return False
    try:
        graph = proto.GraphDef.FromString(bytes(data))
    except wire.PARSE_ERRORS:
        return False
    graph.DiscardUnknownFields()
    all_known = graph.ByteSize() == len(data)
    has_function = any(function.signature.name.isidentifier() for function in graph.library.function)
    return all_known and (graph.HasField("versions") or has_function)
