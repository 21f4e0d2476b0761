"""Saying what a file that is not a graph seems to be, and what to do with it."""

import re
from typing import NamedTuple

from gstore.core.errors import Advice, FormatError
from gstore.formats import detect

STORE = Advice("if it is a store, open it with gstore.open()", "if it is a store, put --store FILE before the command")
_KERAS = Advice("open it with Keras and write a SavedModel with model.export()")
_LAYERS = Advice("write the Keras model that it describes as a SavedModel, with model.export()")
_LOAD_THE_FOLDER = Advice("load the folder that holds it")
_CHECKPOINT = Advice(
    "load the SavedModel that it belongs to, or the .meta file with this as checkpoint=",
    "load the SavedModel that it belongs to, or the .meta file with this as --checkpoint",
)
_LOAD_THE_ORIGINAL = Advice("load the TensorFlow model that it was converted from")
_UNPACK = Advice("unpack it, and load what is inside")
_OPS = Advice("give it to gstore.open() as ops=", "put --ops FILE before the command")
_EVENTS = Advice("take the graph_def out of its events with TensorFlow")
_NAME_THE_FORMAT = Advice(
    "if you know better, load it with format=",
    "if you know better, load it with `gstore load --format`",
)


class _FileType(NamedTuple):
    """A known type of file that is no graph, and advice for a user who gave one."""

    description: str
    advice: Advice | None = None


_CHECKPOINT_PART = _FileType("part of a checkpoint, which holds only variable values", _CHECKPOINT)
_ONNX = _FileType("an ONNX model", _LOAD_THE_ORIGINAL)
_OP_LIST = _FileType("a list of op definitions", _OPS)

# Each pattern is matched at the start of the file, and the first match wins.
_BINARY_TYPES = {
    rb"PK\x03\x04.*(config\.json|model\.weights\.h5|metadata\.json)": _FileType("a Keras archive", _KERAS),
    rb"PK\x03\x04.*data\.pkl": _FileType("a PyTorch model, and gstore reads TensorFlow graphs only"),
    rb"PK(\x03\x04|\x05\x06)": _FileType("a zip archive", _UNPACK),
    rb".{257}ustar": _FileType("a tar archive", _UNPACK),
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": _FileType("compressed with something other than gzip", _UNPACK),
    rb"\x89HDF": _FileType("a Keras HDF5 model", _KERAS),
    rb".{4}TFL3": _FileType("a TensorFlow Lite model", _LOAD_THE_ORIGINAL),
    rb"SQLite format 3": _FileType("a SQLite database", STORE),
    rb"\x93NUMPY": _FileType("a NumPy array, which holds no graph"),
    rb"\x80[\x02-\x05]": _FileType("a Python pickle, which holds no graph that gstore can read"),
    rb".{12,40}brain\.Event": _FileType("a TensorBoard event file", _EVENTS),
    rb"\x08[\x01-\x20]\Z": _FileType("a TF Hub module marker", _LOAD_THE_FOLDER),
    rb"\n.{1,8}(\x10.{1,3})?(\x1a|\x22)\x04root": _FileType("the Keras metadata of a SavedModel", _LOAD_THE_FOLDER),
    rb"\x08[\x01-\x20](\x12[\x00-\x40][ -~]*[\x1a\x22\x28\x32\x3a]|\x3a|\x42)": _ONNX,
    rb"\x08[\x80-\xff]{5,9}[\x00-\x7f]\x10[\x80-\xff]{5}": _FileType(
        "the fingerprint of a SavedModel", _LOAD_THE_FOLDER
    ),
    rb"\n.{1,3}\n.[A-Z_]\w+[\x12\x1a\x22]": _OP_LIST,
}
_TEXT_TYPES = {
    r"version https://git-lfs": _FileType("a Git LFS pointer", Advice("fetch the real file with `git lfs pull`")),
    r"(?i:<!doctype html|<html|<head|<\?xml)": _FileType(
        "an HTML or XML page", Advice("download the raw file instead of its page")
    ),
    r"(all_)?model_checkpoint_paths?:": _FileType("a checkpoint's state file, which holds no graph", _CHECKPOINT),
    r"op\s*:?\s*{": _OP_LIST,
    r"(step_stats|cost_graph|partition_graphs|function_graphs)\b": _FileType(
        "a RunMetadata profile", Advice("load the model that was run")
    ),
    r".*\b(max_batch_size|platform|backend)\s*:": _FileType(
        "a model server's configuration", Advice("load the model beside it")
    ),
    r"fileFormatVersion:": _FileType("a Unity .meta file, which has nothing to do with TensorFlow's .meta files"),
    r"(ir_version|producer_name)\s*:": _ONNX,
    r"item\s*:?\s*{": _FileType("a label map, which holds no graph"),
    r"{.*\"(layers-model|class_name|keras_version)\"": _FileType("a Keras or TensorFlow.js layers model", _LAYERS),
    r"(```|//|/\*).*{\s*\"": _FileType(
        "JSON after a comment or a code fence, which JSON does not allow", Advice("leave only the JSON")
    ),
    r"[\[{]": _FileType("JSON, but not a GraphDef, MetaGraphDef, SavedModel or TensorFlow.js graph model"),
}
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_CHECKPOINT_INDEX_FOOTER = bytes.fromhex("57fb808b247547db")
_CHECKPOINT_SHARD_NAME = re.compile(r".*\.data-\d{5}-of-\d{5}")


def no_model_in_archive_error(head: bytes) -> FormatError:
    """Return the error for an archive that holds no model. Keras and PyTorch save theirs as zip archives."""
    found = _identify_binary("", head, b"")
    if found and found.advice is not _UNPACK:
        return not_a_graph_error("", head)
    problem = "the archive holds no saved_model.pb, model.json or graph file"
    return FormatError.of("not_a_graph", problem, advice=Advice("if it holds another archive, unpack the outer one"))


def not_a_graph_error(file_name: str, head: bytes, data: bytes = b"") -> FormatError:
    """Return the error for a file that is no graph. `data` is the whole file, if that has been read."""
    text = detect.as_text(head)
    is_blank = text is not None and not text.strip()
    if not head or is_blank:
        advice = Advice("if it was downloaded or copied, do that again")
        return FormatError.of("not_a_graph", "the file is empty", advice=advice)
    found = _identify_binary(file_name, head, data) if text is None else _identify_text(text)
    if found is not None:
        return FormatError.of("not_a_graph", f"this seems to be {found.description}", advice=found.advice)
    form = "binary" if text is None else "text"
    problem = f"this {form} file is not a GraphDef, MetaGraphDef, SavedModel or TensorFlow.js graph model"
    return FormatError.of("not_a_graph", problem, advice=_NAME_THE_FORMAT)


def _identify_binary(file_name: str, head: bytes, data: bytes) -> _FileType | None:
    """Return the known type of a binary file, or None."""
    # A shard is raw numbers, so only TensorFlow's way of naming it can tell. The file is refused either way.
    if data.endswith(_CHECKPOINT_INDEX_FOOTER) or _CHECKPOINT_SHARD_NAME.fullmatch(file_name):
        return _CHECKPOINT_PART
    for pattern, file_type in _BINARY_TYPES.items():
        if re.match(pattern, head, re.DOTALL):
            return file_type
    return None


def _identify_text(text: str) -> _FileType | None:
    """Return the known type of a text file, or None. Comment lines are ignored."""
    start = _COMMENT.sub("", text).lstrip()
    for pattern, file_type in _TEXT_TYPES.items():
        if re.match(pattern, start, re.DOTALL):
            return file_type
    return None
