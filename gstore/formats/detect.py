"""Telling from its content what a file holds. Nearly any bytes parse as any message, so a parse proves little."""

import re
from collections.abc import Iterator
from itertools import islice

from google.protobuf.message import DecodeError

from gstore import proto
from gstore.core import wire
from gstore.formats.assemble import GRAPH_DEF, MESSAGES, META_GRAPH_DEF, SAVED_MODEL

_FIELDS_SAMPLED = 200
_OP = re.compile(rb"[A-Za-z_][ -~]*")
_FIRST_WORD = re.compile(r"(?:\s|#[^\r\n]*)*+(\w+)\s*[:{<\[]")


def text_kind(head: str) -> str | None:
    """The three messages share no field name, so the first one decides."""
    word = _FIRST_WORD.match(head)
    return next((kind for kind, type_ in MESSAGES.items() if word and word[1] in type_.DESCRIPTOR.fields_by_name), None)


def binary_kind(data: bytes) -> str | None:
    """Also answers for a file that is cut off, so that the error can say so."""
    if _has_nodes(data):
        return GRAPH_DEF
    if _is_meta_graph(data):
        return META_GRAPH_DEF
    if any(map(_is_meta_graph, _payloads(data, 2))):
        return SAVED_MODEL
    return GRAPH_DEF if _is_graph_without_nodes(data) else None


def _payloads(message: wire.Buffer, number: int) -> Iterator[memoryview]:
    try:
        for field in islice(wire.fields(message, cut_off_ok=True), _FIELDS_SAMPLED):
            if field.number == number and field.payload is not None:
                yield field.payload
    except DecodeError:
        return


def _has_nodes(graph: wire.Buffer) -> bool:
    return any(
        next(_payloads(node, 1), None) and any(map(_OP.fullmatch, _payloads(node, 2))) for node in _payloads(graph, 1)
    )


def _is_meta_graph(data: wire.Buffer) -> bool:
    return any(_has_nodes(graph) or _is_graph_without_nodes(graph) for graph in _payloads(data, 2))


def _is_graph_without_nodes(data: wire.Buffer) -> bool:
    """With no nodes to go by, every field must be a known one, and there must be a version or a function."""
    if next(_payloads(data, 1), None) is not None:
        return False
    try:
        graph = proto.GraphDef.FromString(bytes(data))
    except wire.PARSE_ERRORS:
        return False
    graph.DiscardUnknownFields()
    named = any(function.signature.name.isidentifier() for function in graph.library.function)
    return graph.ByteSize() == len(data) and (graph.HasField("versions") or named)
