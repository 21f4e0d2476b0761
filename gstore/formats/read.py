"""From a path, bytes or a message to a Model."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import Message

from gstore import proto
from gstore.core import parts, wire
from gstore.errors import FormatError, InvalidGraphError, did_you_mean
from gstore.formats import detect, lookalikes, sources, text, tfjs
from gstore.formats.assemble import GRAPH_DEF, MESSAGES, META_GRAPH_DEF, SAVED_MODEL, Contents
from gstore.formats.export import FORMATS as WRITTEN_FORMATS
from gstore.formats.folders import SAVED_MODEL_FILES, Folder
from gstore.formats.model import Model
from gstore.formats.sources import Opened, Source
from gstore.system.collector import collector_paused

TFJS = "tfjs"
FORMATS = [*WRITTEN_FORMATS, TFJS]


def read_model(
    source: Source,
    *,
    format: str | None = None,
    meta_graph: str | Collection[str] | None = None,
    repair: bool = False,
    follow_links: bool = False,
) -> Model:
    if format is not None and format not in FORMATS:
        raise FormatError.of("bad_format", f"gstore does not read {format!r}{did_you_mean(format, FORMATS)}")
    tags = meta_graph.split(",") if isinstance(meta_graph, str) else meta_graph
    path, model = sources.path_of(source), Model()
    with sources.blaming(path), collector_paused():
        folder = Folder(path if path.is_dir() else path.parent, follow_links) if path else None
        file = folder.main_file() if folder and folder.root == path else path
        with sources.opened(file or source) as opened:
            found = _parse(model, opened, format or _format_of_message(source), tags, folder, file.name if file else "")
        if folder and file and found.startswith(SAVED_MODEL) and file.name.removesuffix(".gz") in SAVED_MODEL_FILES:
            model.add_files(folder.side_files(everything=file != path))
    if model.faults and not repair:
        raise InvalidGraphError(*model.faults)
    if parts.FINGERPRINT in model.parts and all(fault.kind == "missing_fanin" for fault in model.faults):
        contents = Contents.of(model)
        model.add_part(parts.FINGERPRINTED, contents.content_digest(contents.message(SAVED_MODEL)))
    model.origin = {"format": found}
    if path:
        model.origin["file"] = str(path).encode(errors="backslashreplace").decode()  # the log holds only Unicode
    return model


def _format_of_message(source: Source) -> str | None:
    if not isinstance(source, Message):
        return None
    for kind, message_type in MESSAGES.items():
        if source.DESCRIPTOR.name == message_type.DESCRIPTOR.name:
            return kind
    raise FormatError.of("not_a_graph", f"a {source.DESCRIPTOR.name} is not a GraphDef, MetaGraphDef or SavedModel")


def _parse(
    model: Model, opened: Opened, format: str | None, tags: Collection[str] | None, folder: Folder | None, name: str
) -> str:
    """Fill `model`, and return the format that the file turned out to have."""
    start = text.as_text(opened.head)
    if format == TFJS or (format is None and start is not None and start.lstrip().startswith("{")):
        document = _json(opened)
        if tfjs.topology_of(document) is None:
            raise lookalikes.refusal(name, opened.head, b"", start)
        tfjs.add_to(model, document, folder)
        return TFJS

    is_text = format.endswith("_text") if format else start is not None
    data = b"" if is_text else opened.read()
    kind = format.removesuffix("_text") if format else detect.text_kind(start) if start else detect.binary_kind(data)
    if kind is None:
        raise lookalikes.refusal(name, opened.head, data[-8:], start)
    if tags is not None and kind != SAVED_MODEL:
        raise FormatError.of("no_meta_graph", f"only a SavedModel has meta graphs to choose from, and this is a {kind}")
    if is_text:
        data = text.to_binary(opened.stream, opened.head, opened.size, MESSAGES[kind])
        sources.check_size(len(data))
    try:
        if kind == GRAPH_DEF:
            model.add_graph(data)
        elif kind == META_GRAPH_DEF:
            model.add_meta_graph(data)
        else:
            model.add_saved_model(data, tags)
    except wire.PARSE_ERRORS:
        problem = "nests messages too deeply" if is_text else "is cut off or damaged; fetch or write it again"
        raise FormatError.of("bad_file", f"this {MESSAGES[kind].DESCRIPTOR.name} {problem}") from None
    return kind + "_text" * is_text


def _json(opened: Opened) -> dict[str, object]:
    try:
        document: dict[str, object] = json.loads(opened.read().decode(text.encoding_of(opened.head)))
    except json.JSONDecodeError as error:
        raise text.not_json("bad_text", error) from None
    except (ValueError, RecursionError) as error:
        raise FormatError.of("bad_text", f"the JSON cannot be read: {error}") from None
    return document


def read_ops(given: Source | list[Source] | None) -> dict[str, bytes]:
    """Op definitions from one OpList or several, binary or text."""
    several = given if isinstance(given, list) else [] if given is None else [given]
    return {op.name: op.SerializeToString() for source in several for op in _op_list(source).op}


def _op_list(source: Source) -> proto.OpList:
    path: Path | None = sources.path_of(source)
    with sources.blaming(path), sources.opened(source) as opened:
        is_text = text.as_text(opened.head) is not None
        data = text.to_binary(opened.stream, opened.head, opened.size, proto.OpList) if is_text else opened.read()
        with suppress(*wire.PARSE_ERRORS):
            ops = proto.OpList.FromString(data)
            if ops.op and all(op.name for op in ops.op) and detect.binary_kind(data) is None:
                return ops
        raise FormatError.of("bad_file", "this is not an OpList")
