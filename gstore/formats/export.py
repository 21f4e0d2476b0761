"""Writing a graph in the format that was asked for."""

import os
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, cast

from gstore.core import parts
from gstore.core.reader import GraphReader
from gstore.errors import FormatError, did_you_mean
from gstore.formats import targets, text
from gstore.formats.assemble import GRAPH_DEF, MESSAGES, META_GRAPH_DEF, SAVED_MODEL, Contents, Pieces
from gstore.formats.folders import SAVED_MODEL_FILES
from gstore.formats.paths import checked_path
from gstore.reporting import warn, warning

Destination = str | os.PathLike[str] | IO[bytes]

FORMATS = [kind + suffix for kind in MESSAGES for suffix in ("", "_text")]
_TEXT_SUFFIXES = {".pbtxt", ".txt", ".prototxt", ".textproto", ".txtpb"}
_FOREIGN_SUFFIXES = {".json", ".tflite", ".onnx", ".h5", ".keras", ".zip", ".tar"}
_RICHNESS = list(MESSAGES)


def export(graph: GraphReader, destination: Destination, format: str | None) -> None:
    if format is not None and format not in FORMATS:
        raise FormatError.of("bad_format", f"gstore does not write {format!r}{did_you_mean(format, FORMATS)}")
    if hasattr(destination, "write") and not isinstance(destination, os.PathLike):
        _export_to_stream(graph, cast("IO[bytes]", destination), format)
    else:
        _export_to_path(graph, checked_path(destination), format)


def _export_to_stream(graph: GraphReader, stream: IO[bytes], format: str | None) -> None:
    contents = Contents.of(graph)
    kind, as_text = _kind_and_form(format or contents.kind, contents, to_stream=True)
    targets.write_stream(stream, _encoded(contents.message(kind), kind, as_text))


def _export_to_path(graph: GraphReader, path: Path, format: str | None) -> None:
    contents = Contents.of(graph)
    kind, as_text = _kind_and_form(format or _format_for(path, contents.kind), contents, targets.is_stream(path))
    message = contents.message(kind)
    data = _encoded(message, kind, as_text)
    if kind == SAVED_MODEL:
        _write_saved_model(graph, path, SAVED_MODEL_FILES[as_text], data, contents.fingerprint(message))
    else:
        targets.write_file(path, data)
    if format is None and _RICHNESS.index(kind) < _RICHNESS.index(contents.kind):
        problem = f"{path.name!r} names a {kind} file, so it holds only that much of this {contents.kind}"
        warn(warning("partial_export", f"{problem}; ask for the format {contents.kind!r} to keep everything"))


def _kind_and_form(format: str, contents: Contents, to_stream: bool) -> tuple[str, bool]:
    """The message that `format` stands for, and whether it is text. Refuses what cannot be written."""
    kind = format.removesuffix("_text")
    if kind == SAVED_MODEL and contents.kind != SAVED_MODEL:
        raise FormatError.of("bad_format", "only a graph that was loaded from a SavedModel can be written as one")
    if kind == SAVED_MODEL and to_stream:
        advice = f"name a folder, or ask for the format {META_GRAPH_DEF!r} or {GRAPH_DEF!r}"
        raise FormatError.of("unwritable", f"a SavedModel is a folder, which a stream cannot hold; {advice}")
    return kind, format.endswith("_text")


def _encoded(message: Pieces, kind: str, as_text: bool) -> Pieces:
    if not as_text:
        return message
    return [text.to_text(MESSAGES[kind].FromString(b"".join(message))).encode()]


def _format_for(path: Path, own_kind: str) -> str:
    """The kind that a file's name stands for, or else the kind that was loaded."""
    name = Path(path.name.removesuffix(".gz"))
    as_text = name.suffix in _TEXT_SUFFIXES
    if path.name in SAVED_MODEL_FILES and own_kind == SAVED_MODEL:
        raise FormatError.of("bad_format", f"a SavedModel is a folder; export to {str(path.parent)!r} instead")
    if name.suffix in _FOREIGN_SUFFIXES:
        raise FormatError.of("bad_format", f"gstore does not write {name.suffix} files; name it .pb, .pbtxt or .meta")
    if ".meta" in name.suffixes:
        return META_GRAPH_DEF + "_text" * as_text
    return (GRAPH_DEF if as_text or name.suffix == ".pb" else own_kind) + "_text" * as_text


def _write_saved_model(graph: GraphReader, target: Path, name: str, data: Pieces, fingerprint: str | None) -> None:
    targets.check_folder(target)
    with targets.replacing(target) as folder:
        folder.mkdir()
        targets.write_new_file(folder / name, data)
        for relative in graph.keys_under(parts.FILE):
            if any(
                spelled(relative).anchor or ".." in spelled(relative).parts
                for spelled in (PurePosixPath, PureWindowsPath)
            ):
                raise FormatError.of("outside_path", f"the stored file {relative!r} would lie outside the export")
            if relative.endswith("/"):
                (folder / relative).mkdir(parents=True, exist_ok=True)
            elif fingerprint or parts.FILE + relative != parts.FINGERPRINT:
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                targets.write_new_file(folder / relative, graph.chunks(graph.parts()[parts.FILE + relative]))
