"""Saying what a file that is not a graph seems to be, and what to do with it."""

import re

from gstore.errors import FormatError

_KERAS = "open it with Keras and write a SavedModel with model.export()"
_BESIDE = "load the folder that holds it"
_CHECKPOINT = "it holds only variable values; load the .meta file or the SavedModel that it belongs to"
_SOURCE = "load the TensorFlow model that it was converted from"
_UNPACK = "unpack it, and load what is inside"

# The first match wins. Binary patterns see the start of the file; text patterns see it decoded.
_BINARY = [
    (rb"PK\x03\x04.*(config\.json|model\.weights\.h5|metadata\.json)", "a Keras archive", _KERAS),
    (rb"PK\x03\x04.*data\.pkl", "a PyTorch model", "gstore reads TensorFlow graphs only"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "compressed with something other than gzip", _UNPACK),
    (rb"\x89HDF", "a Keras HDF5 model", _KERAS),
    (rb".{4}TFL3", "a TensorFlow Lite model", _SOURCE),
    (rb"SQLite format 3", "a SQLite database", "if it is a store, open it with gstore.open() or --store"),
    (rb"\x93NUMPY", "a NumPy array", "it holds no graph"),
    (rb"\x80[\x02-\x05]", "a Python pickle", "it holds no graph that gstore can read"),
    (rb".{12,40}brain\.Event", "a TensorBoard event file", "take the graph_def out of its events with TensorFlow"),
    (rb"\x08[\x01-\x20]\Z", "a TF Hub module marker", _BESIDE),
    (rb"\n.{1,8}(\x10.{1,3})?(\x1a|\x22)\x04root", "the Keras metadata of a SavedModel", _BESIDE),
    (rb"\x08[\x01-\x20](\x12[\x00-\x40][ -~]*[\x1a\x22\x28\x32\x3a]|\x3a|\x42)", "an ONNX model", _SOURCE),
    (rb"\x08[\x80-\xff]{5,9}[\x00-\x7f]\x10[\x80-\xff]{5}", "the fingerprint of a SavedModel", _BESIDE),
    (rb"\n.{1,3}\n.[A-Z_]\w+[\x12\x1a\x22]", "a list of op definitions", "pass it as ops= or --ops"),
]
_TEXT = [
    (r"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (r"(?i:<!doctype html|<html|<head|<\?xml)", "an HTML or XML page", "download the raw file instead of its page"),
    (r"(all_)?model_checkpoint_paths?:", "a checkpoint's state file", _CHECKPOINT),
    (r"op\s*:?\s*{", "a list of op definitions", "pass it as ops= or --ops"),
    (
        r"(step_stats|cost_graph|partition_graphs|function_graphs)\b",
        "a RunMetadata profile",
        "load the model that was run",
    ),
    (r".*\b(max_batch_size|platform|backend)\s*:", "a model server's configuration", "load the model beside it"),
    (r"fileFormatVersion:", "a Unity .meta file", "it has nothing to do with TensorFlow's .meta files"),
    (r"(ir_version|producer_name)\s*:", "an ONNX model", _SOURCE),
    (r"item\s*:?\s*{", "a label map", "it holds no graph"),
    (r"{.*\"(layers-model|class_name|keras_version)\"", "a Keras or TensorFlow.js layers model", _KERAS),
    (r"[\[{]", "JSON, but not a TensorFlow.js graph model", "it holds no graph"),
]
_TABLE_FOOTER = bytes.fromhex("57fb808b247547db")


def refusal(name: str, head: bytes, tail: bytes, text: str | None) -> FormatError:
    return FormatError.of("not_a_graph", _describe(name, head, tail, text))


def _describe(name: str, head: bytes, tail: bytes, text: str | None) -> str:
    if not head or (text is not None and not text.strip()):
        return "the file is empty; if it was downloaded or copied, do that again"
    if tail.endswith(_TABLE_FOOTER) or re.search(r"\.data-\d{5}-of-\d{5}$", name):
        return f"this seems to be part of a checkpoint: {_CHECKPOINT}"
    if text is None:
        matches = (entry[1:] for entry in _BINARY if re.match(entry[0], head, re.DOTALL))
    else:
        start = re.sub(r"(?m)^\s*#.*", "", text).lstrip()
        matches = (entry[1:] for entry in _TEXT if re.match(entry[0], start, re.DOTALL))
    for what, advice in matches:
        return f"this seems to be {what}: {advice}"
    return (
        f"this {'binary' if text is None else 'text'} file is not a GraphDef, MetaGraphDef, SavedModel or"
        " TensorFlow.js graph model; if you know better, name its format with format= or --format"
    )
