"""Writing a graph in the format that was asked for."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple, cast

from gstore.core import parts
from gstore.core.blobs import CHUNK_BYTES, digest_of
from gstore.core.delta import PartWrites
from gstore.core.errors import Advice, Error, Fault, FormatError, listed
from gstore.core.reader import GraphReader
from gstore.core.reporting import warn
from gstore.core.system import descriptors
from gstore.core.system.staging import clear_leftovers
from gstore.formats import checkpoints, endings, folders, kinds, losses, targets, text
from gstore.formats.assemble import Contents
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL, Form, Format
from gstore.formats.messages import MESSAGES
from gstore.formats.model_folder import replacing_model
from gstore.formats.paths import checked_path
from gstore.tf import saved_model
from gstore.tf.absent_weights import refuse_absent_weights
from gstore.tf.checkpoint import layout, writer
from gstore.tf.state import State

Destination = str | os.PathLike[str] | IO[bytes]


class Promotion(NamedTuple):
    """The parts that make a graph a SavedModel for one export, and what to warn of once that is written."""

    writes: PartWrites
    warnings: list[Fault]


def export(state: State, destination: Destination, format: str | None, promote: Callable[[], Promotion]) -> None:
    """Write a graph to a path or a stream. `promote` is called if a SavedModel is wanted of a graph that is none."""
    asked = None if format is None else kinds.to_write(format)
    state.reader.require_values()
    refuse_absent_weights(state)
    if hasattr(destination, "write") and not isinstance(destination, os.PathLike):
        warnings = _export_to_stream(state, cast("IO[bytes]", destination), asked)
    else:
        path = checked_path(destination)
        if not targets.is_stream(path):
            targets.check_destination(path)
        ends_in_slash = str(destination).endswith(("/", os.sep))
        chosen = asked or _implied_format(state, path, ends_in_slash)
        if chosen.kind == SAVED_MODEL:
            warnings = _export_to_folder(state, path, chosen, promote)
        else:
            warnings = _export_to_file(state, path, chosen, is_asked_for=asked is not None)
    for fault in warnings:
        warn(fault)


def _implied_format(state: State, path: Path, ends_in_slash: bool) -> Format:
    """Return the format that a path implies: a SavedModel for a folder, or else what its ending stands for."""
    own_kind = kinds.kind_holding(state.reader.parts())
    is_folder = os.path.isdir(path)  # noqa: PTH112  (never raises)
    if ends_in_slash or (is_folder and own_kind != SAVED_MODEL and state.signatures.served):
        return Format(SAVED_MODEL, Form.BINARY)
    return endings.format_named_by(path, own_kind)


def _export_to_stream(state: State, stream: IO[bytes], asked: Format | None) -> list[Fault]:
    """Write the graph as one message to an open stream, and return the warnings to issue."""
    contents = Contents.of(state.reader)
    format = asked or Format(contents.kind, Form.BINARY)
    _check_streamable(format)
    warnings = losses.check_single_file(state, format.kind, "the stream", is_asked_for=asked is not None)
    message = contents.message(format.kind)
    targets.write_stream(stream, _encoded(contents.stream(message), format))
    return warnings


def _export_to_file(state: State, path: Path, format: Format, is_asked_for: bool) -> list[Fault]:
    """Write a GraphDef, or a MetaGraphDef with any checkpoint, to a path, and return the warnings to issue."""
    contents = Contents.of(state.reader)
    is_regular_file = not targets.is_stream(path)  # so a write that fails half way can be undone
    if is_regular_file and _writes_checkpoint(contents, format):
        message_with_checkpoint = contents.message(format.kind)
        _write_with_checkpoint(state.reader, path, _encoded(contents.stream(message_with_checkpoint), format))
        return []
    warnings = losses.check_single_file(state, format.kind, repr(path.name), is_asked_for)
    may_write_lazily = is_regular_file and format.kind == GRAPH_DEF
    message = contents.lazy_graph_def() if may_write_lazily else contents.message(format.kind)
    targets.write_file(path, _encoded(contents.stream(message), format))
    return warnings


def _export_to_folder(state: State, path: Path, format: Format, promote: Callable[[], Promotion]) -> list[Fault]:
    """Write the graph as a SavedModel folder, and return the warnings to issue."""
    if targets.is_stream(path):
        _check_streamable(format)
    contents = Contents.of(state.reader)
    promotion = Promotion({}, []) if contents.kind == SAVED_MODEL else promote()
    contents = contents.with_parts(promotion.writes)
    _refuse_to_delete_weights(state, path)
    message = contents.message(SAVED_MODEL)
    keep_fingerprint = contents.fingerprint(message) is not None
    main_file = folders.SAVED_MODEL_TEXT if format.form is Form.TEXT else folders.SAVED_MODEL_BINARY
    with replacing_model(path, partial(_is_stored, state.stored.reader)) as folder:
        targets.write_new_file(folder / main_file, _encoded(contents.stream(message), format))
        for relative, chunks in _side_files(state.reader).items():
            is_fingerprint = parts.FILE + relative == parts.FINGERPRINT
            if keep_fingerprint or not is_fingerprint:
                _write_side_file(folder, relative, chunks)
    return promotion.warnings


def _refuse_to_delete_weights(state: State, folder: Path) -> None:
    """Raise if a model that was loaded without its checkpoint would replace a model that has one."""
    would_delete = checkpoints.has_index(folder / layout.PREFIX) and not saved_model.has_checkpoint(state)
    if would_delete and losses.needs_checkpoint(state):
        problem = f"the graph has variables and no checkpoint, and would delete the checkpoint in {str(folder)!r}"
        raise FormatError.of("unwritable", problem, advice=Advice("load the model's folder, or name another one"))


def _is_stored(graph: GraphReader, file: Path) -> bool:
    """Return whether the store has a file's content, in any revision of any graph."""
    try:
        for _ in graph.chunks(_digest_of_file(file)):  # its size is known even once it has expired
            pass
    except Error:
        return False
    return True


def _digest_of_file(file: Path) -> str:
    """Return the digest that a file's content would have as a blob."""
    return digest_of(descriptors.read_chunks(file, CHUNK_BYTES))


def _check_streamable(format: Format) -> None:
    """Raise if the format is a SavedModel, which is a folder and cannot go to a stream."""
    if format.kind == SAVED_MODEL:
        advice = Advice(
            f"name a folder, or pass format={META_GRAPH_DEF!r} or format={GRAPH_DEF!r}",
            f"name a folder, or give --format {META_GRAPH_DEF} or --format {GRAPH_DEF}",
        )
        raise FormatError.of("unwritable", "a SavedModel is a folder, which a stream cannot hold", advice=advice)


def _encoded(message: Iterable[bytes], format: Format) -> Iterable[bytes]:
    """Return a binary message's chunks as they are, or printed as text if the format asks for that."""
    if format.form is Form.BINARY:
        return message
    parsed = MESSAGES[format.kind].FromString(b"".join(message))
    return [text.to_text(parsed).encode()]


def _writes_checkpoint(contents: Contents, format: Format) -> bool:
    """Return whether the export includes a checkpoint: a meta graph that has one is written as a meta graph."""
    return contents.kind == format.kind == META_GRAPH_DEF and any(map(layout.is_of_checkpoint, contents.parts))


def _write_with_checkpoint(graph: GraphReader, path: Path, data: Iterable[bytes]) -> None:
    """Write a meta graph's file and its checkpoint together, replacing any checkpoint with that prefix."""
    targets.check_file(path)
    prefix = checkpoints.prefix_beside(path)
    with targets.reporting_write_errors(path):
        clear_leftovers(path.parent)  # this may bring back the files of an export that was killed
        old = [file for file in path.parent.iterdir() if _is_of_checkpoint(file, prefix)]
        if not path.exists():
            _refuse_other_checkpoint(graph, old)
    checkpoint_files = {Path(f"{prefix}{suffix}"): file.chunks for suffix, file in writer.exported_files(graph).items()}
    targets.write_files({path: data, **checkpoint_files}, outdated=old)


def _is_of_checkpoint(file: Path, prefix: Path) -> bool:
    """Return whether a file is the index or a shard of the checkpoint with this prefix."""
    return file.stem == prefix.name and layout.SUFFIX.fullmatch(file.suffix) is not None


def _refuse_other_checkpoint(graph: GraphReader, files: list[Path]) -> None:
    """Raise if a new meta graph's checkpoint would replace files that the user did not name and cannot get back."""
    not_stored = [file for file in files if file.is_file() and not _is_stored(graph, file)]
    exported_digests = {file.digest() for file in writer.exported_files(graph).values()} if not_stored else set()
    lost = sorted(file.name for file in not_stored if _digest_of_file(file) not in exported_digests)
    if lost:
        raise OSError(f"its checkpoint would replace {listed(lost)}, of which the store has no copy")


def write_side_files(graph: GraphReader, folder: Path) -> None:
    """Write a model's checkpoint, assets and other files into an empty folder, as a SavedModel has them."""
    for relative, chunks in _side_files(graph).items():
        _write_side_file(folder, relative, chunks)


def _side_files(graph: GraphReader) -> dict[str, Iterable[bytes]]:
    """Return the chunks of each file that goes beside saved_model.pb, by relative path."""
    files: dict[str, Iterable[bytes]] = {}
    for key, digest in graph.parts().items():
        if key.startswith(parts.FILE) and not layout.is_file(key):
            files[key.removeprefix(parts.FILE)] = graph.chunks(digest)
    for suffix, file in writer.exported_files(graph).items():
        files[layout.PREFIX + suffix] = file.chunks
    return files


def _write_side_file(folder: Path, relative: str, chunks: Iterable[bytes]) -> None:
    """Write one file or empty folder inside a SavedModel's folder. Raises if its path leads outside."""
    # A store may have been filled on another system.
    if folders.leads_out(PurePosixPath(relative)) or folders.leads_out(PureWindowsPath(relative)):
        raise FormatError.of("outside_path", f"the stored file {relative!r} would lie outside the export")
    path = folder / relative
    is_empty_folder = relative.endswith("/")
    if is_empty_folder:
        path.mkdir(parents=True, exist_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        targets.write_new_file(path, chunks)
