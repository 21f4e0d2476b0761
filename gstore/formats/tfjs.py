"""Reading TensorFlow.js graph models: a GraphDef in JSON, with the values of its constants in shard files."""

import io
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.core import elements, limits, parts, tensor
from gstore.core.errors import Fault, FormatError, listed
from gstore.core.reporting import warn, warning
from gstore.core.system import store_files
from gstore.core.values import DType
from gstore.formats import text, tfjs_initializer
from gstore.formats.folders import Folder
from gstore.formats.model import Model
from gstore.formats.repairs import Repair
from gstore.tf.collections import MAIN_OP

Weights = dict[str, NDArray[Any]]

_NUMPY_DTYPES = {
    "float32": "<f4",
    "int32": "<i4",
    "bool": "?",
    "complex64": "<c8",
    "float16": "<f2",
    "uint8": "u1",
    "uint16": "<u2",
}
_STRING_LENGTH_BYTES = 4


def add_to(model: Model, document: dict[str, Any], folder: Folder | None) -> None:
    """Add the graph of a model.json to `model`, with its weights, its signature and what fills its tables."""
    try:
        graph = text.from_json(document["modelTopology"], proto.GraphDef(), byte_lists=True)
        weights, absent = _read_weights(document.get("weightsManifest") or [], folder)
        _fill_constants(graph, weights)
        fragments = proto.MetaGraphDef(signature_def=_signatures(document))
        if document.get("modelInitializer") and tfjs_initializer.uses_tables(graph):
            initializer = text.from_json(document["modelInitializer"], proto.GraphDef(), byte_lists=True)
            _fill_constants(initializer, weights)
            if tfjs_initializer.can_be_joined(graph, initializer):
                fragments.collection_def[MAIN_OP].node_list.value.append(tfjs_initializer.join(graph, initializer))
            else:
                problem = "the model's tables are filled by a separate graph, which cannot be joined to it"
                model.repairs.append(Repair(Fault("initializer_left_out", problem), "left the tables empty"))
    except KeyError as error:
        problem = f"this TensorFlow.js model cannot be read: {error!s:.100} is missing or unknown"
        raise FormatError.of("bad_file", problem) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise text.unreadable_json("TensorFlow.js model", error) from None
    model.add_graph(graph.SerializeToString())
    if absent:
        model.add_part(parts.ABSENT_SHARDS, json.dumps(absent).encode())
        warn(warning("absent_shards", f"the shards {listed(absent)} are absent, so their constants have no values"))
    model.add_fragments(fragments)


def _signatures(document: dict[str, Any]) -> dict[str, proto.SignatureDef]:
    """Return the document's signature under the key "serving_default", or an empty dict if it has none."""
    signature = document.get("signature")
    if not signature:
        metadata = document.get("userDefinedMetadata") or {}  # where older converters put it
        signature = metadata.get("signature")
    if not signature:
        return {}
    return {"serving_default": text.from_json(signature, proto.SignatureDef(), ignore_unknown=True)}


def _read_weights(manifest: list[dict[str, Any]], folder: Folder | None) -> tuple[Weights, list[str]]:
    """Read each group of weights whose shards are all there. Return the weights, and the names of absent shards."""
    weights: Weights = {}
    absent: list[str] = []
    size = 0
    for group in manifest:
        names = group["paths"]
        shards = _present_shards(names, folder)
        lacking = [name for name in names if name not in shards]
        if lacking:
            absent += lacking
            continue
        size += sum(shards[name].stat().st_size for name in names)
        if size > limits.MESSAGE_BYTES:
            problem = f"the weights take more than the {limits.MESSAGE_BYTES:,} bytes that a GraphDef holds"
            raise limits.exceeded(problem)
        data = io.BytesIO(b"".join(shards[name].read_bytes() for name in names))
        for entry in group["weights"]:
            weights[entry["name"]] = _read_weight(data, entry)
        if data.read(1):
            raise ValueError(f"the shards {listed(names)} hold more than the manifest lists")
    return weights, absent


def _present_shards(names: list[str], folder: Folder | None) -> dict[str, Path]:
    """Return the path of each named shard that is a file in the folder, and not a store."""
    if folder is None:
        return {}
    paths = {name: folder.checked_path(name) for name in names}
    return {name: path for name, path in paths.items() if path.is_file() and not store_files.is_open_store_file(path)}


def _read_weight(data: io.BytesIO, entry: dict[str, Any]) -> NDArray[Any]:
    """Read the next weight from the shards as its manifest entry describes it, undoing any quantization."""

    def take(size: int) -> bytes:
        """Read exactly this many bytes, or raise ValueError."""
        content = data.read(size)
        if len(content) != size:
            raise ValueError(f"the shards end inside weight {entry['name']!r}")
        return content

    def take_string() -> bytes:
        """Read one string, which follows its length."""
        return take(int.from_bytes(take(_STRING_LENGTH_BYTES), "little"))

    dtype = entry["dtype"]
    shape = entry["shape"]
    count = math.prod(map(int, shape))
    if dtype == "string":
        return np.array([take_string() for _ in range(count)], object).reshape(shape)

    quantization = entry.get("quantization")
    stored = np.dtype(_NUMPY_DTYPES[quantization["dtype"] if quantization else dtype])
    values: NDArray[Any] = np.frombuffer(take(count * stored.itemsize), stored).reshape(shape)
    if quantization and np.issubdtype(stored, np.unsignedinteger):
        values = values * float(quantization["scale"]) + float(quantization["min"])
        if dtype == "int32":
            values = np.round(values)
    return np.asarray(values).astype(_NUMPY_DTYPES[dtype])


def _fill_constants(graph: proto.GraphDef, weights: Weights) -> None:
    """Give the constants of the graph and of its functions their values from the weights."""
    _fill_body(graph.node, weights, prefix="")
    for function in graph.library.function:
        _fill_body(function.node_def, weights, prefix=f"{function.signature.name}/")


def _fill_body(nodes: Iterable[proto.NodeDef], weights: Weights, prefix: str) -> None:
    """Give each Const among the nodes the weight of its name, looking for that name with `prefix` first.

    Converters name a function's weights with the function's name as a prefix, or without.
    """
    for node in nodes:
        values = weights.get(prefix + node.name, weights.get(node.name))
        if node.op != "Const" or values is None:
            continue
        # The converter narrows int64 and float64 weights, and leaves the graph's types as they were.
        constant = node.attr["value"].tensor
        declared = DType(constant.dtype)
        constant.CopyFrom(tensor.from_array(values, declared if declared in elements.LAYOUTS else None))
