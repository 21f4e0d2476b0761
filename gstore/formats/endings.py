"""Choosing an export's format from the ending of its name."""

from pathlib import Path

from gstore.core.errors import Advice, FormatError
from gstore.formats import folders
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL, Form, Format

_BINARY_KINDS = {".pb": GRAPH_DEF, ".meta": META_GRAPH_DEF}
_TEXT_ENDINGS = {".pbtxt", ".txt", ".prototxt", ".textproto", ".txtpb"}
_OTHER_ARCHIVES = {".tzst", ".7z", ".rar", ".jar", ".whl", ".mar"}
_COMPRESSED = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz", ".lz4", ".lzma", ".br", ".z"}
_OTHER_MODELS = {
    *(".tflite", ".lite", ".litertlm", ".onnx", ".ort", ".h5", ".hdf5", ".hdf", ".keras", ".safetensors"),
    *(".pt", ".pth", ".pt2", ".pte", ".ptl", ".torchscript", ".gguf", ".ggml", ".mlmodel", ".mlpackage", ".mlmodelc"),
    *(".engine", ".plan", ".trt", ".uff", ".caffemodel", ".mlir", ".pmml", ".tfjs"),
}
_OTHER_DATA = {
    *(".json", ".jsonl", ".yaml", ".yml", ".xml", ".csv", ".npy", ".npz", ".pkl", ".pickle", ".joblib", ".msgpack"),
    *(".parquet", ".tfrecord", ".db", ".sqlite", ".sqlite3", ".dot", ".gv", ".svg", ".png", ".pdf", ".html"),
}
_NEVER_WRITTEN = _OTHER_ARCHIVES | _COMPRESSED | _OTHER_MODELS | _OTHER_DATA
_GENERIC_FILE_ENDINGS = {".bin", ".dat", ".ckpt", ".binpb", ".proto", ".protobuf", ".graphdef", ".metagraph"}


def names_archive(name: str) -> bool:
    """Return whether a name ends as those of the archives that gstore writes do."""
    return name.lower().endswith(folders.ARCHIVE_ENDINGS)


def format_named_by(path: Path, own_kind: str) -> Format:
    """Return the format that a path's ending stands for, or else `own_kind`, the kind that was loaded.

    Raises if the ending promises a format that gstore cannot write, or a file where a folder is needed.
    """
    name = Path(path.name.removesuffix(".gz").lower())
    if own_kind == SAVED_MODEL and name.name in folders.SAVED_MODEL_FILES:
        advice = Advice(f"name a folder for it, and gstore writes {name} there")
        raise FormatError.of("bad_format", "a SavedModel is a folder", advice=advice)
    if name.suffix in _TEXT_ENDINGS:
        is_meta_graph = Path(name.stem).suffix == ".meta"
        return Format(META_GRAPH_DEF if is_meta_graph else GRAPH_DEF, Form.TEXT)
    if name.suffix in _BINARY_KINDS:
        return Format(_BINARY_KINDS[name.suffix], Form.BINARY)
    if name.suffix in _NEVER_WRITTEN:
        advice = Advice("end the name in .pb, .pbtxt, .meta, .zip or .tar.gz, or for a SavedModel's folder in a slash")
        raise FormatError.of("bad_format", f"gstore does not write {name.suffix} files", advice=advice)
    names_a_file = path.suffix == ".gz" or name.suffix in _GENERIC_FILE_ENDINGS
    if own_kind == SAVED_MODEL and names_a_file:
        problem = f"a SavedModel is a folder, and {path.name!r} is a file's name"
        raise FormatError.of("bad_format", problem, advice=Advice("leave out the ending, or end the name in a slash"))
    return Format(own_kind, Form.BINARY)
