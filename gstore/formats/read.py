"""Reading a path, a URL, bytes, a stream or a message into a Model, and reading op definitions."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf.message import Message

from gstore import proto
from gstore.core import parts, wire
from gstore.core.errors import Advice, Fault, FormatError, InvalidGraphError, listed
from gstore.core.reporting import warning
from gstore.core.system.collector import collector_paused
from gstore.formats import (
    checkpoints,
    detect,
    downloads,
    folders,
    kinds,
    losses,
    sources,
    text,
    tfjs,
    versions,
    wrong_file_types,
)
from gstore.formats.archives.contents import model_in
from gstore.formats.archives.members import is_archive
from gstore.formats.archives.unpack import unpack
from gstore.formats.assemble import Contents
from gstore.formats.checkpoints import CheckpointPath
from gstore.formats.folders import Folder
from gstore.formats.kinds import GRAPH_DEF, KINDS, META_GRAPH_DEF, SAVED_MODEL, TFJS, TFJS_MODEL, Form, Format
from gstore.formats.lazy_tensors import read_with_stubs
from gstore.formats.messages import MESSAGES, message_name
from gstore.formats.model import MetaGraphChoice, Model
from gstore.formats.remote_paths import RemotePath, place_of
from gstore.formats.repairs import Repair
from gstore.formats.sources import Opened, Source
from gstore.tf.checkpoint import layout

_FETCH_OR_REPAIR = Advice(
    "fetch or write the checkpoint again, or to store it as it is pass repair=True",
    "fetch or write the checkpoint again, or to store it as it is use `gstore load --repair`",
)


class _Request(NamedTuple):
    """What the user said about a source, and where it lies if it is a file."""

    format: Format | None
    meta_graph: MetaGraphChoice
    file: Path | None
    folder: Folder | None


class _Found(NamedTuple):
    """The message of a model, where it lies if it is a file, and whether that is in an archive."""

    stream: IO[bytes]
    file: Path | None
    folder: Folder | None
    was_packed: bool = False


def read_model(
    source: Source,
    *,
    format: str | None = None,
    meta_graph: str | Collection[str] | None = None,
    repair: bool = False,
    follow_links: bool = False,
    checkpoint: CheckpointPath | None = None,
    preferred_tags: Collection[str] = (),
    wants_checkpoint: bool = False,
) -> Model:
    """Read a source into a Model. The options are those of `Store.load`.

    Without `meta_graph`, the meta graph with `preferred_tags` is taken if the source has it. With
    `wants_checkpoint`, a .meta file brings the checkpoint beside it, unless `checkpoint` names another. One in an
    archive always does.

    What was fetched or unpacked stays until `Model.copies` is closed, or nothing needs it any more.
    """
    asked = _format_of_message(source) if format is None else kinds.to_read(format)
    tags = meta_graph.split(",") if isinstance(meta_graph, str) else meta_graph
    model = Model(may_repair=repair)
    with model.copies.removed_on_failure():
        place = sources.place_of(source)
        local = place or source
        if isinstance(local, RemotePath):
            local = downloads.fetch_model(local, model.copies, wants_checkpoint and checkpoint is None)
        with sources.reporting_read_errors(place), collector_paused(), ExitStack() as stack:
            stream, file, folder, was_packed = _find(model, local, follow_links, stack)
            with sources.decompressed(stream) as opened:
                found = _fill_model(model, opened, _Request(asked, MetaGraphChoice(tags, preferred_tags), file, folder))
            came_alone = isinstance(place, RemotePath) and place.is_web and not was_packed
            if found.kind == SAVED_MODEL and not came_alone:
                _add_side_files(model, file, folder)
            if checkpoint is None and (wants_checkpoint or was_packed):
                checkpoint = _checkpoint_beside(found.kind, file)
        if model.faults and not repair:
            raise InvalidGraphError(*model.faults)
        _record_fingerprinted_content(model)
        model.origin["format"] = found.name
        if place:
            model.origin["file"] = _for_log(str(place))
        if checkpoint is not None:
            _add_checkpoint(model, found.kind, checkpoint, file, follow_links)
        elif model.folder:
            with sources.reporting_read_errors(place):
                _check_checkpoint(model, layout.PREFIX)
                _check_version_is_whole(model)
        else:
            model.file_warnings += map(model.copies.reworded, _unloaded_file_warnings(model, found.kind, file))
    return model


def _add_side_files(model: Model, file: Path | None, folder: Folder | None) -> None:
    """Add the files around a SavedModel's message, if that lies in its folder under its usual name."""
    if folder and file and folders.is_saved_model_file(file):
        model.add_side_files(folder)
        model.left_out = list(map(_for_log, folder.left_out(file)))


def _checkpoint_beside(kind: str, file: Path | None) -> Path | None:
    """Return the prefix of the checkpoint that lies beside a meta graph's file, or None."""
    if kind != META_GRAPH_DEF or file is None:
        return None
    prefix = checkpoints.prefix_beside(file)
    return prefix if checkpoints.has_index(prefix) else None


def _find(model: Model, source: Source, follow_links: bool, stack: ExitStack) -> _Found:
    """Open the message of a local source, unpacking the source first if it is an archive. `stack` closes it."""
    path = source if isinstance(source, Path) else None
    file, folder = _file_and_folder(model, path, follow_links)
    stream = stack.enter_context(sources.seekable(file or source))
    if not is_archive(stream):
        return _Found(stream, file, folder)
    unpacked = model.copies.new_folder()
    model.copies.name(unpacked, sources.name_of(source))
    unpack(stream, unpacked)
    inside = model_in(unpacked)
    if inside is None:
        raise wrong_file_types.no_model_in_archive_error(sources.head_of(stream))
    file, folder = _file_and_folder(model, inside, follow_links)
    return _Found(stack.enter_context(sources.seekable(file or inside)), file, folder, was_packed=True)


def _for_log(path: Path | str) -> str:
    """Return a path as text that the log can hold, with undecodable bytes escaped."""
    return str(path).encode(errors="backslashreplace").decode()  # the log holds only Unicode


def read_checkpoint(given: CheckpointPath) -> Model:
    """Read a bare checkpoint as a model without nodes."""
    model = Model()
    model.add_graph(b"")
    with model.copies.removed_on_failure():
        _add_checkpoint(model, META_GRAPH_DEF, given, None, follow_links=True)
    return model


def _add_checkpoint(model: Model, kind: str, given: CheckpointPath, file: Path | None, follow_links: bool) -> None:
    """Add the checkpoint that the user named to a meta graph's model, and check it for damage."""
    if kind != META_GRAPH_DEF:
        advice = Advice("load the checkpoint's .meta file, or a SavedModel's folder, which brings its own")
        raise FormatError.of("bad_format", f"a checkpoint goes with a metagraph, and this is a {kind}", advice=advice)
    place = place_of(given)
    with sources.reporting_read_errors(None):
        if isinstance(place, RemotePath):
            prefix = downloads.fetch_checkpoint(place, model.copies, file)
        else:
            prefix = checkpoints.find_prefix(place, file)
        if not checkpoints.has_index(prefix) and not model.may_repair:
            raise checkpoints.missing_index_error(prefix, _FETCH_OR_REPAIR)
        model.add_checkpoint(checkpoints.files_of(prefix, follow_links))
    model.origin["checkpoint"] = _for_log(model.copies.with_original_names(str(prefix)))
    _check_checkpoint(model, model.origin["checkpoint"])


def _check_checkpoint(model: Model, prefix: str) -> None:
    """Refuse a damaged checkpoint, or log its damage if a repair was asked for."""
    faults = model.checkpoint_damage(prefix)
    if faults and not model.may_repair:
        first, *others = faults
        raise FormatError(replace(first, advice=_FETCH_OR_REPAIR), *others)
    model.repairs += [Repair(fault, "kept the checkpoint's files as they are") for fault in faults]


def _check_version_is_whole(model: Model) -> None:
    """Refuse the highest of a folder's versions if it lacks files, as it does while another tool copies it there."""
    if "version" not in model.origin or model.may_repair:
        return
    if absent := losses.absent_files(model.state({})):
        problem = f"the highest version, {model.origin['version']}, lacks {listed(absent)}, so it may be half written"
        raise FormatError.of("not_a_graph", problem, advice=Advice("try again later, or name a version's own folder"))


def _unloaded_file_warnings(model: Model, kind: str, file: Path | None) -> list[Fault]:
    """Return a warning if the model was given without the files that hold its weights."""
    if kind == SAVED_MODEL and (parts.SAVER in model.parts or parts.ASSETS in model.parts):
        problem = "this SavedModel came without its folder, so its variables and assets were not loaded"
        return [warning("files_not_loaded", problem, advice=Advice("to load them, name the folder"))]
    prefix = _checkpoint_beside(kind, file)
    if file is None or prefix in (None, file):
        return []
    problem = f"the variables in the checkpoint beside {file.name!r} were not loaded"
    advice = Advice(
        f"to add them, call update() with checkpoint={str(prefix)!r}",
        f"to add them, repeat with --update --checkpoint {str(prefix)!r}",
    )
    return [warning("files_not_loaded", problem, advice=advice)]


def _format_of_message(source: Source) -> Format | None:
    """Return the format of a source that is a protobuf message, or None for any other source."""
    if not isinstance(source, Message):
        return None
    name = source.DESCRIPTOR.name
    for kind in KINDS:
        if name == message_name(kind):
            return Format(kind, Form.BINARY)
    raise FormatError.of("not_a_graph", f"a {name} is not a GraphDef, MetaGraphDef or SavedModel")


def _file_and_folder(model: Model, path: Path | None, follow_links: bool) -> tuple[Path | None, Folder | None]:
    """Return the file to read and the folder that holds it, for a path that names either.

    Of a folder of numbered versions that is the highest, which is noted in the model's origin.
    """
    if path is None:
        return None, None
    if not path.is_dir():
        return path, Folder(path.parent, follow_links, was_named=False)
    folder = Folder(path, follow_links, was_named=True)
    if version := versions.highest_in(path):
        model.origin["version"] = int(version)
        folder = Folder(folder.checked_path(version), follow_links, was_named=True)
    return folder.main_file(), folder


def _record_fingerprinted_content(model: Model) -> None:
    """Record the digest of the content that fingerprint.pb describes, unless a repair has changed that content.

    Adding a stand-in changes nothing, since a stand-in is never exported.
    """
    exports_as_loaded = all(fault.kind == "missing_fanin" for fault in model.faults)
    if parts.FINGERPRINT in model.parts and exports_as_loaded:
        contents = Contents.of(model)
        digest = contents.content_digest(contents.message(SAVED_MODEL))
        model.add_part(parts.FINGERPRINTED, digest)


def _fill_model(model: Model, opened: Opened, request: _Request) -> Format:
    """Read the source into `model`, and return the format that the source turned out to have.

    Text and JSON are made binary first, so that nothing later can depend on how a message was encoded.
    """
    form = request.format.form if request.format else detect.form_of(opened.head)
    if form is Form.BINARY:
        data, kind = _read_binary(model, opened, request)
    elif form is Form.TEXT:
        kind = _checked_kind(request, opened, detect.text_kind(opened.head))
        data = text.to_binary(opened.stream, opened.head, opened.size, MESSAGES[kind])
    else:
        document = text.parse_json(opened.read())
        kind = _checked_kind(request, opened, detect.json_kind(document))
        if kind == TFJS:
            tfjs.add_to(model, document, request.folder)
            return TFJS_MODEL
        data = _json_to_binary(document, kind)
    sources.check_size(len(data))
    format = Format(kind, form)
    _add_message(model, data, format, request.meta_graph)
    return format


def _read_binary(model: Model, opened: Opened, request: _Request) -> tuple[bytes, str]:
    """Return a binary source's message and its kind.

    Heavy tensors stay on disk if the source is an uncompressed file whose kind is given or clear from its start.
    """
    likely = request.format.kind if request.format else detect.binary_kind(opened.head)
    if likely and opened.size is not None and request.file and request.file.is_file():
        sources.check_size(opened.size)
        data = read_with_stubs(opened.stream, request.file, opened.size, likely, model.blobs)
        if request.format or detect.binary_kind(data) == likely:
            return data, _checked_kind(request, opened, likely, data)
        opened.stream.seek(0)
    data = opened.read()
    return data, _checked_kind(request, opened, detect.binary_kind(data), data)


def _checked_kind(request: _Request, opened: Opened, detected: str | None, data: bytes = b"") -> str:
    """Return the kind to read a source as: the requested one, or else the detected one.

    The format "tfjs" takes any JSON, so it leaves the kind to the content. Raises if the source is no graph, or if tags
    were given for a kind that has no meta graphs to choose from.
    """
    kind = request.format.kind if request.format and request.format != TFJS_MODEL else detected
    if kind is None:
        raise wrong_file_types.not_a_graph_error(request.file.name if request.file else "", opened.head, data)
    if request.meta_graph.required is not None and kind in (GRAPH_DEF, META_GRAPH_DEF):
        raise FormatError.of("no_meta_graph", f"only a SavedModel has meta graphs to choose from, and this is a {kind}")
    return kind


def _json_to_binary(document: Any, kind: str) -> bytes:
    """Convert a JSON document to a serialised message of this kind."""
    try:
        message: Message = text.from_json(document, MESSAGES[kind](), byte_lists=True)
    except ValueError as error:
        raise text.unreadable_json(message_name(kind), error) from None
    return message.SerializeToString()


def _add_message(model: Model, data: bytes, format: Format, meta_graph: MetaGraphChoice) -> None:
    """Add a serialised message to the model, turning a parse error into a FormatError that gives the cause."""
    try:
        if format.kind == GRAPH_DEF:
            model.add_graph(data)
        elif format.kind == META_GRAPH_DEF:
            model.add_meta_graph(data)
        else:
            model.add_saved_model(data, meta_graph)
    except wire.PARSE_ERRORS:
        name = message_name(format.kind)
        if format.form is Form.BINARY:
            raise FormatError.of("bad_file", f"this {name} is cut off or damaged", advice=sources.FETCH_AGAIN) from None
        # Protobuf has just written these bytes, so only their depth can be at fault.
        raise FormatError.of("bad_file", f"this {name} nests messages too deeply") from None


def read_ops(given: Source | list[Source] | None) -> dict[str, bytes]:
    """Read one OpList or several, in any form, and return each serialised OpDef by its name."""
    if given is None:
        return {}
    ops = {}
    for source in given if isinstance(given, list) else [given]:
        for op in _read_op_list(source).op:
            ops[op.name] = op.SerializeToString()
    return ops


def _read_op_list(source: Source) -> proto.OpList:
    """Read one OpList. Raises if the source is empty or holds anything else."""
    with sources.reading(source) as opened:
        if not opened.head:
            raise FormatError.of("bad_file", "this is not an OpList: the file is empty")
        data = _op_list_as_binary(opened)
        with suppress(*wire.PARSE_ERRORS):
            op_list = proto.OpList.FromString(data)
            all_named = all(op.name for op in op_list.op)
            is_graph = detect.binary_kind(data) is not None  # its nodes parse as ops
            if op_list.op and all_named and not is_graph:
                return op_list
        raise FormatError.of("bad_file", "this is not an OpList")


def _op_list_as_binary(opened: Opened) -> bytes:
    """Return an OpList's file in binary form, converting it from text or JSON if need be."""
    form = detect.form_of(opened.head)
    if form is Form.BINARY:
        return opened.read()
    if form is Form.TEXT:
        return text.to_binary(opened.stream, opened.head, opened.size, proto.OpList)
    try:
        document = text.parse_json(opened.read())
        return text.from_json(document, proto.OpList()).SerializeToString()
    except ValueError as error:
        raise text.unreadable_json("OpList", error) from None
