"""Writing a graph in the format that was asked for."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from gstore.core import parts
from gstore.core.blobs import digest_of_file
from gstore.core.delta import PartWrites
from gstore.core.errors import Advice, Error, Fault, FormatError, StoreError, listed
from gstore.core.reader import GraphReader
from gstore.core.reporting import warn
from gstore.formats import endings, folders, kinds, losses, model_folder, remote_models, targets, text, versions
from gstore.formats.archives.pack import packed
from gstore.formats.assemble import Contents
from gstore.formats.checkpoint_export import write_with_checkpoint
from gstore.formats.copies import Copies
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL, Form, Format
from gstore.formats.messages import MESSAGES
from gstore.formats.remote_paths import Place, RemotePath
from gstore.tf.absent_weights import refuse_absent_weights
from gstore.tf.checkpoint import layout, writer
from gstore.tf.state import State

Destination = str | os.PathLike[str] | IO[bytes]

_SAVED_MODEL = Format(SAVED_MODEL, Form.BINARY)
_NAMES_IN_ARCHIVE = {
    Format(GRAPH_DEF, Form.BINARY): "model.pb",
    Format(GRAPH_DEF, Form.TEXT): "model.pbtxt",
    Format(META_GRAPH_DEF, Form.BINARY): "model.meta",
    Format(META_GRAPH_DEF, Form.TEXT): "model.meta.txt",
}


class Promotion(NamedTuple):
    """The parts that make a graph a SavedModel for one export, and what to warn of once that is written."""

    writes: PartWrites
    warnings: list[Fault]


class _SavedModel(NamedTuple):
    """A graph that is ready to be written as a SavedModel."""

    write_into: Callable[[Path], None]  # which takes an empty folder
    warnings: list[Fault]


def export(state: State, destination: Destination, format: str | None, promote: Callable[[], Promotion]) -> None:
    """Write a graph to a path, a URL or a stream. `promote` is called if a SavedModel is wanted of one that is none."""
    asked = _checked_request(state, format)
    if _is_open_stream(destination):
        warnings = _export_to_stream(state, cast("IO[bytes]", destination), asked)
    else:
        warnings = _export_to_place(state, destination, asked, promote)
    for fault in warnings:
        warn(fault)


def export_next_version(state: State, base: Destination, format: str | None, promote: Callable[[], Promotion]) -> int:
    """Write a graph as the next of the numbered SavedModels in a folder, and return its number."""
    asked = _checked_request(state, format) or _SAVED_MODEL
    place = None if _is_open_stream(base) else _checked_place(base)
    if place is None or asked.kind != SAVED_MODEL or targets.is_stream(place) or endings.names_archive(place.name):
        problem = "the next version is a SavedModel in a folder of versions, and cannot be a file or go to a stream"
        raise FormatError.of("bad_format", problem)
    model = _as_saved_model(state, asked, promote)
    _refuse_incomplete_version(state)
    adding = remote_models.adding_version(place) if isinstance(place, RemotePath) else versions.adding_version(place)
    with adding as version:
        model.write_into(version.folder)
    for fault in model.warnings:
        warn(fault)
    return version.number


def _export_to_place(
    state: State, destination: Destination, asked: Format | None, promote: Callable[[], Promotion]
) -> list[Fault]:
    """Write the graph to a path or a URL, as an archive, a folder or a file. Return the warnings to issue."""
    place = _checked_place(destination)
    names_folder = str(destination).endswith(("/", os.sep))
    if endings.names_archive(place.name) and not names_folder:
        if not _is_folder(place):
            return _export_to_archive(state, place, asked, promote)
        names_folder = True
    chosen = asked or _implied_format(state, place, names_folder)
    if chosen.kind == SAVED_MODEL:
        return _export_to_folder(state, place, chosen, promote)
    if names_folder:
        problem = f"cannot write {str(place)!r}: that names a folder, and a {chosen.kind} is a file"
        raise FormatError.of("unwritable", problem)
    return _export_to_file(state, place, chosen, asked is not None, repr(place.name))


def _checked_request(state: State, format: str | None) -> Format | None:
    """Return the format that was asked for, if any. Raises if it is unknown, or the graph lacks values."""
    asked = None if format is None else kinds.to_write(format)
    state.reader.require_values()
    refuse_absent_weights(state)
    return asked


def _is_open_stream(destination: Destination) -> bool:
    """Return whether a destination is a stream, and not a name."""
    return hasattr(destination, "write") and not isinstance(destination, os.PathLike)


def _checked_place(destination: Destination) -> Place:
    """Return the path or URL of a destination. Raises if nothing may be written there."""
    place = targets.destination_of(cast("str", destination))
    if not targets.is_stream(place):
        targets.check_destination(place)
    return place


def _is_folder(place: Place) -> bool:
    """Return whether a destination is a folder that exists."""
    with targets.reporting_write_errors(place):
        return place.is_dir()


def _implied_format(state: State, place: Place, names_folder: bool) -> Format:
    """Return the format that a path implies: a SavedModel for a folder, or else what its ending stands for."""
    own_kind = kinds.kind_holding(state.reader.parts())
    if names_folder or (own_kind != SAVED_MODEL and state.signatures.served and _is_folder(place)):
        return _SAVED_MODEL
    return endings.format_named_by(Path(place.name), own_kind)


def _export_to_stream(state: State, stream: IO[bytes], asked: Format | None) -> list[Fault]:
    """Write the graph as one message to an open stream, and return the warnings to issue."""
    contents = Contents.of(state.reader)
    format = asked or Format(contents.kind, Form.BINARY)
    _check_streamable(format)
    warnings = losses.check_single_file(state, format.kind, "the stream", is_asked_for=asked is not None)
    message = contents.message(format.kind)
    targets.write_stream(stream, _encoded(contents.stream(message), format))
    return warnings


def _export_to_archive(
    state: State, place: Place, asked: Format | None, promote: Callable[[], Promotion]
) -> list[Fault]:
    """Write the graph's files at the top of an archive, and return the warnings to issue."""
    format = asked or Format(kinds.kind_holding(state.reader.parts()), Form.BINARY)
    with targets.reporting_write_errors(place), Copies() as copies:
        folder = copies.new_folder()
        if format.kind == SAVED_MODEL:
            write_into, warnings = _as_saved_model(state, format, promote)
            write_into(folder)
        else:
            file = folder / _NAMES_IN_ARCHIVE[format]
            warnings = _export_to_file(state, file, format, asked is not None, repr(place.name))
        targets.write_as_is(place, packed(folder, place.name))
    return warnings


def _export_to_file(state: State, path: Place, format: Format, is_asked_for: bool, label: str) -> list[Fault]:
    """Write a GraphDef, or a MetaGraphDef with any checkpoint, and return the warnings, which call it `label`."""
    contents = Contents.of(state.reader)
    is_regular_file = not targets.is_stream(path)  # so a write that fails half way can be undone
    if is_regular_file and _writes_checkpoint(contents, format):
        data = _encoded(contents.stream(contents.message(format.kind)), format)
        write_with_checkpoint(state.reader, path, data, partial(_is_stored, state.reader))
        return []
    warnings = losses.check_single_file(state, format.kind, label, is_asked_for)
    may_write_lazily = is_regular_file and format.kind == GRAPH_DEF
    message = contents.lazy_graph_def() if may_write_lazily else contents.message(format.kind)
    targets.write_file(path, _encoded(contents.stream(message), format))
    return warnings


def _export_to_folder(state: State, place: Place, format: Format, promote: Callable[[], Promotion]) -> list[Fault]:
    """Write the graph as a SavedModel folder, and return the warnings to issue."""
    if targets.is_stream(place):
        _check_streamable(format)
    model = _as_saved_model(state, format, promote)
    _refuse_to_delete_absent_files(state, place)
    is_stored = partial(_is_stored, state.stored.reader)
    if isinstance(place, RemotePath):
        replacing = remote_models.replacing_model(place, is_stored)
    else:
        replacing = model_folder.replacing_model(place, is_stored)
    with replacing as folder:
        model.write_into(folder)
    return model.warnings


def _as_saved_model(state: State, format: Format, promote: Callable[[], Promotion]) -> _SavedModel:
    """Prepare the graph as a SavedModel. Raises if it cannot be one."""
    own = Contents.of(state.reader)
    promotion = Promotion({}, []) if own.kind == SAVED_MODEL else promote()
    contents = own.with_parts(promotion.writes)
    message = contents.message(SAVED_MODEL)
    keep_fingerprint = contents.fingerprint(message) is not None
    main_file = folders.SAVED_MODEL_TEXT if format.form is Form.TEXT else folders.SAVED_MODEL_BINARY

    def write_into(folder: Path) -> None:
        """Write the model's files."""
        targets.write_new_file(folder / main_file, _encoded(contents.stream(message), format))
        for relative, chunks in _side_files(state.reader).items():
            is_fingerprint = parts.FILE + relative == parts.FINGERPRINT
            if keep_fingerprint or not is_fingerprint:
                _write_side_file(folder, relative, chunks)

    return _SavedModel(write_into, promotion.warnings)


def _refuse_to_delete_absent_files(state: State, folder: Place) -> None:
    """Raise if a model that was loaded without its checkpoint or its assets would replace a model that has them."""
    for relative in losses.absent_files(state):
        file = folder / relative
        with targets.reporting_write_errors(folder):
            would_delete = file.exists() if isinstance(file, RemotePath) else os.path.lexists(file)
        if would_delete:
            what = "the checkpoint" if relative == losses.INDEX_FILE else "the asset"
            problem = f"the graph lacks {relative!r}, and would delete {what} in {str(folder)!r}"
            raise FormatError.of("unwritable", problem, advice=Advice("load the model's folder, or name another one"))


def _refuse_incomplete_version(state: State) -> None:
    """Raise if a model lacks its checkpoint or its assets, since Serving would take it for the one to serve."""
    if absent := losses.absent_files(state):
        kind = "missing_checkpoint" if losses.INDEX_FILE in absent else "missing_asset"
        problem = f"the graph lacks {listed(absent)}, so it cannot be served as the next version"
        raise FormatError.of(kind, problem, advice=Advice("load the model's whole folder"))


def _is_stored(graph: GraphReader, file: Path) -> bool:
    """Return whether the store has a file's content, in any revision of any graph."""
    try:
        for _ in graph.chunks(digest_of_file(file)):  # its size is known even once it has expired
            pass
    except Error as error:
        if isinstance(error, StoreError) and error.kind != "damaged":  # the store could not tell
            raise
        return False
    return True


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
    if folders.leads_out_anywhere(relative):
        raise FormatError.of("outside_path", f"the stored file {relative!r} would lie outside the export")
    path = folder / relative
    is_empty_folder = relative.endswith("/")
    if is_empty_folder:
        path.mkdir(parents=True, exist_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        targets.write_new_file(path, chunks)
