"""Writing a graph in the format that was asked for."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple, cast

from gstore.core import parts
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, PartWrites
from gstore.errors import Advice, Fault, FormatError
from gstore.formats import checkpoints, folders, kinds, targets, text
from gstore.formats.assemble import Contents
from gstore.formats.kinds import GRAPH_DEF, KINDS, META_GRAPH_DEF, SAVED_MODEL, Form, Format
from gstore.formats.messages import MESSAGES
from gstore.formats.paths import checked_path
from gstore.reporting import warn, warning
from gstore.tf import saved_model
from gstore.tf.checkpoint import layout, writer
from gstore.tf.ops import families
from gstore.tf.state import State

Destination = str | os.PathLike[str] | IO[bytes]

_TEXT_SUFFIXES = {".pbtxt", ".txt", ".prototxt", ".textproto", ".txtpb"}
_FOREIGN_SUFFIXES = {".json", ".tflite", ".onnx", ".h5", ".keras", ".zip", ".tar"}
_TO_KEEP_EVERYTHING = {
    META_GRAPH_DEF: Advice(
        f"to keep everything, pass format={META_GRAPH_DEF!r}", f"to keep everything, give --format {META_GRAPH_DEF}"
    ),
    SAVED_MODEL: Advice("to keep everything, name a new folder, with no extension"),
}
_TO_FREEZE = Advice(
    "to make them constants, freeze the model first", "to make them constants, run `gstore freeze` first"
)
_TO_LOAD_AND_FREEZE = Advice(
    "to make them constants, load the model with its checkpoint, and freeze it",
    "to make them constants, load the model with its checkpoint, and run `gstore freeze`",
)
_CHECKPOINT_LEFT_OUT = warning(
    "partial_export",
    "a stream holds only the meta graph, without its checkpoint",
    advice=Advice("to keep everything, name a file that ends in .meta"),
)


class Promotion(NamedTuple):
    """The parts that make a graph a SavedModel for one export, and what to warn of once that is written."""

    writes: PartWrites
    warnings: list[Fault]


def export(state: State, destination: Destination, format: str | None, promote: Callable[[], Promotion]) -> None:
    """`promote` is called if a SavedModel is wanted of a graph that is none."""
    asked = None if format is None else kinds.to_write(format)
    if hasattr(destination, "write") and not isinstance(destination, os.PathLike):
        _export_to_stream(state, cast("IO[bytes]", destination), asked)
        return
    path = checked_path(destination)
    names_a_folder = str(destination).endswith(("/", os.sep)) or os.path.isdir(path)  # noqa: PTH112  (never raises)
    if asked is None and names_a_folder and state.signatures.served and not state.meta_graph.is_saved_model:
        asked = Format(SAVED_MODEL, Form.BINARY)
    _export_to_path(state, path, asked, promote)


def _export_to_stream(state: State, stream: IO[bytes], asked: Format | None) -> None:
    contents = Contents.of(state.reader)
    format = asked or Format(contents.kind, Form.BINARY)
    _check_streamable(format)
    targets.write_stream(stream, _in_form(contents.stream(contents.message(format.kind)), format))
    if _takes_checkpoint(contents, format):
        warn(_CHECKPOINT_LEFT_OUT)
    elif format.kind == GRAPH_DEF and saved_model.has_checkpoint(state) and _needs_a_checkpoint(state):
        warn(_weights_left_out(state, "the stream", contents.kind))


def _export_to_path(state: State, path: Path, asked: Format | None, promote: Callable[[], Promotion]) -> None:
    graph = state.reader
    contents = Contents.of(graph)
    format = asked or _format_named_by(path, contents.kind)
    if targets.is_stream(path):
        _check_streamable(format)
    is_promoted = format.kind == SAVED_MODEL and contents.kind != SAVED_MODEL
    promotion = promote() if is_promoted else Promotion({}, [])
    contents = contents.with_parts(promotion.writes)
    _write(graph, contents, path, format)
    for fault in promotion.warnings:
        warn(fault)
    if format.kind == GRAPH_DEF and _needs_a_checkpoint(state):
        warn(_weights_left_out(state, repr(path.name), contents.kind))
    elif asked is None and KINDS.index(format.kind) < KINDS.index(contents.kind):
        problem = f"{path.name!r} names a {format.kind} file, so it holds only that much of this {contents.kind}"
        warn(warning("partial_export", problem, advice=_TO_KEEP_EVERYTHING[contents.kind]))


def _write(graph: GraphReader, contents: Contents, path: Path, format: Format) -> None:
    can_be_taken_back = not targets.is_stream(path)
    if format.kind == GRAPH_DEF and can_be_taken_back:
        targets.write_file(path, _in_form(contents.stream(contents.graph_piecemeal()), format))
        return
    message = contents.message(format.kind)
    data = _in_form(contents.stream(message), format)
    if format.kind == SAVED_MODEL:
        keep_fingerprint = contents.fingerprint(message) is not None
        _write_saved_model(graph, path, format, data, keep_fingerprint)
    elif _takes_checkpoint(contents, format):
        _write_with_checkpoint(graph, path, data)
    else:
        targets.write_file(path, data)


def _needs_a_checkpoint(state: State) -> bool:
    has_variables = state.body(MAIN).columns().is_op(families.VARIABLE).any()
    return bool(has_variables) and not saved_model.sets_own_variables(state)


def _weights_left_out(state: State, target: str, own_kind: str) -> Fault:
    extent = "" if own_kind == GRAPH_DEF else f", so it holds only that much of this {own_kind}"
    problem = f"{target} is a {GRAPH_DEF}{extent}: the graph has variables, and the weights are not in it"
    freezing = _TO_FREEZE if saved_model.has_checkpoint(state) else _TO_LOAD_AND_FREEZE
    ways = [freezing] if own_kind == GRAPH_DEF else [freezing, _TO_KEEP_EVERYTHING[own_kind]]
    advice = Advice("; ".join(way.python for way in ways), "; ".join(way.command or way.python for way in ways))
    return warning("partial_export", problem, advice=advice)


def _check_streamable(format: Format) -> None:
    if format.kind == SAVED_MODEL:
        advice = Advice(
            f"name a folder, or pass format={META_GRAPH_DEF!r} or format={GRAPH_DEF!r}",
            f"name a folder, or give --format {META_GRAPH_DEF} or --format {GRAPH_DEF}",
        )
        raise FormatError.of("unwritable", "a SavedModel is a folder, which a stream cannot hold", advice=advice)


def _in_form(message: Iterable[bytes], format: Format) -> Iterable[bytes]:
    if format.form is Form.BINARY:
        return message
    parsed = MESSAGES[format.kind].FromString(b"".join(message))
    return [text.to_text(parsed).encode()]


def _format_named_by(path: Path, own_kind: str) -> Format:
    """The format that the ending of a file's name stands for, or else the kind that was loaded."""
    name = Path(path.name.removesuffix(".gz"))
    if own_kind == SAVED_MODEL and path.name in folders.SAVED_MODEL_FILES:
        advice = Advice(f"name a folder for it, and gstore writes {path.name} there")
        raise FormatError.of("bad_format", "a SavedModel is a folder", advice=advice)
    if name.suffix in _FOREIGN_SUFFIXES:
        advice = Advice("end the name in .pb, .pbtxt or .meta")
        raise FormatError.of("bad_format", f"gstore does not write {name.suffix} files", advice=advice)
    if name.suffix in _TEXT_SUFFIXES:
        is_meta_graph = Path(name.stem).suffix == ".meta"
        return Format(META_GRAPH_DEF if is_meta_graph else GRAPH_DEF, Form.TEXT)
    kind = {".pb": GRAPH_DEF, ".meta": META_GRAPH_DEF}.get(name.suffix, own_kind)
    return Format(kind, Form.BINARY)


def _takes_checkpoint(contents: Contents, format: Format) -> bool:
    """Whether a meta graph that was loaded with a checkpoint is being written as one."""
    return contents.kind == format.kind == META_GRAPH_DEF and any(map(layout.is_of_checkpoint, contents.parts))


def _write_with_checkpoint(graph: GraphReader, path: Path, data: Iterable[bytes]) -> None:
    if targets.is_stream(path):
        targets.write_file(path, data)
        warn(_CHECKPOINT_LEFT_OUT)
        return
    prefix = checkpoints.prefix_beside(path)
    beside = {Path(f"{prefix}{suffix}"): file.chunks for suffix, file in writer.exported_files(graph).items()}
    targets.write_files({path: data, **beside})


def _write_saved_model(
    graph: GraphReader, target: Path, format: Format, data: Iterable[bytes], keep_fingerprint: bool
) -> None:
    main_file = folders.SAVED_MODEL_TEXT if format.form is Form.TEXT else folders.SAVED_MODEL_BINARY
    targets.check_folder(target)
    with targets.replacing(target) as folder:
        folder.mkdir()
        targets.write_new_file(folder / main_file, data)
        for relative, chunks in _side_files(graph).items():
            if keep_fingerprint or parts.FILE + relative != parts.FINGERPRINT:
                _write_side_file(folder, relative, chunks)


def _side_files(graph: GraphReader) -> dict[str, Iterable[bytes]]:
    files: dict[str, Iterable[bytes]] = {}
    for key, digest in graph.parts().items():
        if key.startswith(parts.FILE) and not layout.is_file(key):
            files[key.removeprefix(parts.FILE)] = graph.chunks(digest)
    return files | {layout.PREFIX + suffix: file.chunks for suffix, file in writer.exported_files(graph).items()}


def _write_side_file(folder: Path, relative: str, chunks: Iterable[bytes]) -> None:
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
