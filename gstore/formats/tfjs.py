"""TensorFlow.js graph models: a GraphDef in JSON, with the values of its constants in shard files."""

import base64
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore import limits, proto
from gstore.core import elements, tensor, wire
from gstore.errors import FormatError, listed
from gstore.formats.folders import Folder
from gstore.formats.model import Model, fragments
from gstore.formats.text import from_json
from gstore.reporting import warn, warning
from gstore.system import store_files
from gstore.values import DType

_ELEMENTS = {
    "float32": "<f4",
    "int32": "<i4",
    "bool": "?",
    "complex64": "<c8",
    "float16": "<f2",
    "uint8": "u1",
    "uint16": "<u2",
}


def topology_of(document: Any) -> dict[str, Any] | None:
    """The GraphDef in a model.json, or the document itself if it is a bare GraphDef in JSON."""
    topology = document.get("modelTopology", document) if isinstance(document, dict) else None
    return topology if isinstance(topology, dict) and "node" in topology else None


def add_to(model: Model, document: dict[str, Any], folder: Folder | None) -> None:
    try:
        graph = from_json(_as_protobuf_json(topology_of(document)), proto.GraphDef())
        _fill_constants(graph, dict(_weights(document.get("weightsManifest") or [], folder)))
        signature = document.get("signature") or (document.get("userDefinedMetadata") or {}).get("signature")
        signatures = {"serving_default": from_json(signature, proto.SignatureDef(), True)} if signature else {}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        problem = f"{error!r} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise FormatError.of("bad_file", f"this TensorFlow.js model cannot be read: {problem!r:.300}") from None
    model.add_graph(graph.SerializeToString())
    model.speaks_of_signatures = "modelTopology" in document
    for key, fragment in fragments(proto.MetaGraphDef(signature_def=signatures)):
        model.add_part(key, wire.canonical(fragment))
    if document.get("modelInitializer"):
        warn(
            warning(
                "initializer_left_out", "the model's separate initializer graph, which fills its tables, is not loaded"
            )
        )


def _as_protobuf_json(topology: Any) -> Any:
    """Old converters wrote bytes as lists of integers."""

    def mended(key: str, value: Any) -> Any:
        is_bytes = key in ("s", "tensorContent", "stringVal") and isinstance(value, list)
        return base64.b64encode(bytes(value)).decode() if is_bytes else value

    pending = [("", topology)]
    while pending:
        parent, item = pending.pop()
        if isinstance(item, list):
            pending += [(parent, each) for each in item]
        elif isinstance(item, dict):
            for key, value in item.items():
                repeated = (parent == "list" or key == "stringVal") and isinstance(value, list)
                item[key] = [mended(key, each) for each in value] if repeated else mended(key, value)
            pending += item.items()
    return topology


def _weights(manifest: list[dict[str, Any]], folder: Folder | None) -> Iterator[tuple[str, NDArray[Any]]]:
    absent: list[str] = []
    size = 0
    for group in manifest:
        shards = [folder.inside(name) for name in group["paths"]] if folder else []
        found = [shard for shard in shards if shard.is_file() and not store_files.is_one(shard)]
        if len(found) < len(group["paths"]):
            absent += [name for name in group["paths"] if not folder or folder.root / name not in found]
            continue
        size += sum(shard.stat().st_size for shard in shards)
        if size > limits.MESSAGE_BYTES:
            raise limits.exceeded(
                f"the weights take more than the {limits.MESSAGE_BYTES:,} bytes that a GraphDef holds"
            )
        data = io.BytesIO(b"".join(shard.read_bytes() for shard in shards))
        yield from ((entry["name"], _read_weight(data, entry)) for entry in group["weights"])
        if data.read(1):
            raise ValueError(f"the shards {listed(group['paths'])} hold more than the manifest lists")
    if absent:
        warn(warning("absent_shards", f"the shards {listed(absent)} are absent, so their constants have no values"))


def _read_weight(data: io.BytesIO, entry: dict[str, Any]) -> NDArray[Any]:
    def take(size: int) -> bytes:
        piece = data.read(size)
        if len(piece) != size:
            raise ValueError(f"the shards end inside weight {entry['name']!r}")
        return piece

    count, quantization = math.prod(map(int, entry["shape"])), entry.get("quantization")
    if entry["dtype"] == "string":
        strings = [take(int.from_bytes(take(4), "little")) for _ in range(count)]
        return np.array(strings, object).reshape(entry["shape"])
    stored = np.dtype(_ELEMENTS[(quantization or entry)["dtype"]])
    values: NDArray[Any] = np.frombuffer(take(count * stored.itemsize), stored).reshape(entry["shape"])
    if quantization and stored.kind == "u":
        values = values * float(quantization["scale"]) + float(quantization["min"])
        values = np.round(values) if entry["dtype"] == "int32" else values
    return np.asarray(values).astype(_ELEMENTS[entry["dtype"]])


def _fill_constants(graph: proto.GraphDef, weights: dict[str, NDArray[Any]]) -> None:
    bodies = [("", graph.node), *((f"{f.signature.name}/", f.node_def) for f in graph.library.function)]
    for prefix, nodes in bodies:
        for node in nodes:
            values = weights.get(prefix + node.name, weights.get(node.name))
            if node.op == "Const" and values is not None:
                # The converter narrows int64 and float64 weights, and leaves the graph's types as they were.
                declared = DType(node.attr["value"].tensor.dtype)
                array = tensor.from_array(values, declared if declared in elements.LAYOUTS else None)
                node.attr["value"].tensor.CopyFrom(array)
