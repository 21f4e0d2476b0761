"""Writing a graph to disk, whole or not at all."""

import gzip
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath, PureWindowsPath

from gstore.errors import FormatError, did_you_mean
from gstore.formats import text
from gstore.formats.assemble import GRAPH_DEF, MESSAGES, META_GRAPH_DEF, SAVED_MODEL, Contents, Pieces
from gstore.formats.folders import SAVED_MODEL_FILES
from gstore.model import parts, store_files
from gstore.model.reader import GraphReader
from gstore.reporting import warn, warning

FORMATS = [kind + suffix for kind in MESSAGES for suffix in ("", "_text")]
_TEXT_SUFFIXES = {".pbtxt", ".txt", ".prototxt", ".textproto", ".txtpb"}
_FOREIGN_SUFFIXES = {".json", ".tflite", ".onnx", ".h5", ".keras", ".zip", ".tar"}
_RICHNESS = list(MESSAGES)


def export(graph: GraphReader, path: Path, format: str | None) -> None:
    contents = Contents.of(graph)
    if format is not None and format not in FORMATS:
        raise FormatError.of("bad_format", f"gstore does not write {format!r}{did_you_mean(format, FORMATS)}")
    chosen = format or _format_for(path, contents.kind)
    kind, as_text = chosen.removesuffix("_text"), chosen.endswith("_text")
    if kind == SAVED_MODEL and contents.kind != SAVED_MODEL:
        raise FormatError.of("bad_format", "only a graph that was loaded from a SavedModel can be written as one")
    _check_target(path, is_folder=kind == SAVED_MODEL)
    message = contents.message(kind)
    data = [text.to_text(MESSAGES[kind].FromString(b"".join(message))).encode()] if as_text else message
    if kind == SAVED_MODEL:
        _write_saved_model(graph, path, SAVED_MODEL_FILES[as_text], data, contents.fingerprint(message))
    else:
        write_file(path, data)
    if format is None and _RICHNESS.index(kind) < _RICHNESS.index(contents.kind):
        problem = f"{path.name!r} names a {kind} file, so it holds only that much of this {contents.kind}"
        warn(warning("partial_export", f"{problem}; ask for the format {contents.kind!r} to keep everything"))


def write_file(path: Path, data: Pieces) -> None:
    _check_target(path, is_folder=False)
    if path.exists() and not path.is_file():  # a pipe or a device
        with _explained(path):
            _write(path, data, durable=False)
    else:
        with _replacing(path) as scratch:
            _write(scratch, data, compress=path.suffix == ".gz")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError.of("unwritable", f"cannot write {str(path)!r}: {error.strerror or error}") from error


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


def _check_target(path: Path, is_folder: bool) -> None:
    with _explained(path):
        if any(map(store_files.is_one, path.rglob("*") if is_folder and path.is_dir() else [path])):
            raise OSError("that would overwrite a gstore database")
        if not path.absolute().parent.is_dir():
            raise OSError(f"there is no folder {str(path.parent)!r}")
        if path.exists() and path.is_dir() != is_folder:
            raise OSError("a SavedModel is a folder, and that is a file" if is_folder else "it is a folder")
        if path.is_dir() and any(path.iterdir()) and not any((path / name).is_file() for name in SAVED_MODEL_FILES):
            raise OSError("the folder is neither empty nor a SavedModel")


def _write_saved_model(graph: GraphReader, target: Path, name: str, data: Pieces, fingerprint: str | None) -> None:
    with _replacing(target) as folder:
        folder.mkdir()
        _write(folder / name, data)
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
                _write(folder / relative, graph.chunks(graph.parts()[parts.FILE + relative]))


def _write(path: Path, data: Iterable[bytes], *, compress: bool = False, durable: bool = True) -> None:
    with path.open("wb") as file:
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if compress else nullcontext(file) as out:
            for piece in data:
                out.write(piece)
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path beside `path`, and move what the block makes there into place."""
    target = path.resolve()
    scratch, previous = (
        target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.{end}") for end in ("new", "old")
    )
    with _explained(path):
        try:
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            if target.is_dir():  # a folder cannot be replaced in one step
                target.rename(previous)
            scratch.replace(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
            for leftover in (scratch, previous):
                if leftover.is_dir():
                    shutil.rmtree(leftover, ignore_errors=True)
                else:
                    leftover.unlink(missing_ok=True)
