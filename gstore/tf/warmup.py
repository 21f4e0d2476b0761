"""The requests that TensorFlow Serving replays when it loads a model. It refuses the model if one of them fails."""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from gstore import proto
from gstore.core import parts, wire
from gstore.core.delta import PartWrites
from gstore.core.tensor import shape_from_proto
from gstore.tf import signatures
from gstore.tf.checkpoint.checksums import checksum
from gstore.tf.state import State

MOST_REQUESTS = 1000  # TensorFlow Serving refuses a file with more

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")

Log = Any  # a PredictionLog of TensorFlow Serving, which holds one request


@cache
def _log_type() -> Any:
    """Return a message class for the fields of a PredictionLog that name a signature or its keys."""
    return wire.shallow_types(
        Log={2: "Logged classify", 3: "Logged regress", 4: "LoggedTasks multi_inference", 6: "LoggedPredict predict"},
        Logged={1: "Request request"},
        Request={1: "ModelSpec model_spec"},
        LoggedTasks={1: "Tasks request"},
        Tasks={1: "repeated Request tasks"},
        LoggedPredict={1: "Predict request"},
        Predict={1: "ModelSpec model_spec", 2: "repeated Entry inputs", 3: "repeated string output_filter"},
        Entry={1: "string key", 2: "Tensor value"},
        Tensor={1: "int32 dtype", 2: "bytes shape"},
        ModelSpec={3: "string signature_name"},
    )[0]


def with_signature_renamed(state: State, old: str, new: str) -> PartWrites:
    """Return the part writes that make the requests follow a signature to its new key."""

    def update(log: Log) -> bool:
        """Rename the signature in one request."""
        for request in _requests(log):
            if _signature_of(request) == old:
                request.model_spec.signature_name = new
        return True

    return _updated(state, update)


def with_input_renamed(state: State, signature: str, old: str, new: str) -> PartWrites:
    """Return the part writes that make the requests follow an input to its new key."""

    def update(log: Log) -> bool:
        """Rename the input in one request."""
        request = log.predict.request
        for entry in request.inputs:
            if entry.key == old and _signature_of(request) == signature:
                entry.key = new
        return True

    return _updated(state, update)


def with_output_renamed(state: State, signature: str, old: str, new: str) -> PartWrites:
    """Return the part writes that make the requests follow an output to its new key."""

    def update(log: Log) -> bool:
        """Rename the output in one request."""
        request = log.predict.request
        if old in request.output_filter and _signature_of(request) == signature:
            request.output_filter[:] = [new if key == old else key for key in request.output_filter]
        return True

    return _updated(state, update)


def without_unfit_requests(state: State) -> PartWrites:
    """Return the part writes that leave out the requests which the model's signatures would refuse."""

    def update(log: Log) -> bool:
        """Stop a request from asking for outputs that have gone, and return whether it fits its signatures."""
        keys = [_signature_of(request) for request in _requests(log)]
        if not all(key in state.signatures for key in keys):
            return False
        definitions = [state.signatures[key] for key in keys]
        if not log.HasField("predict"):
            return all(map(signatures.takes_examples, definitions))
        request = log.predict.request
        [definition] = definitions
        if request.output_filter:
            request.output_filter[:] = [key for key in request.output_filter if key in definition.outputs]
        return _inputs_fit(request, definition)

    return _updated(state, update)


def _inputs_fit(request: Any, signature: proto.SignatureDef) -> bool:
    """Return whether a predict request gives just the inputs that a signature takes, in their types and shapes."""
    given = {entry.key: entry.value for entry in request.inputs}
    required = set(signature.inputs) - set(signature.defaults)
    if not required <= given.keys() <= set(signature.inputs):
        return False
    return all(_tensor_fits(tensor, signature.inputs[key]) for key, tensor in given.items())


def _tensor_fits(tensor: Any, info: proto.TensorInfo) -> bool:
    """Return whether a request's tensor has the type and a shape that an input declares."""
    if tensor.dtype != info.dtype:
        return False
    if not info.HasField("tensor_shape") or info.tensor_shape.unknown_rank:
        return True
    sizes = shape_from_proto(proto.TensorShapeProto.FromString(tensor.shape)).dims or ()
    declared = [dim.size for dim in info.tensor_shape.dim]
    return len(sizes) == len(declared) and all(
        wanted in (-1, size) for size, wanted in zip(sizes, declared, strict=True)
    )


def _requests(log: Log) -> list[Any]:
    """Return the messages in a log that each name a signature."""
    single = [getattr(log, kind).request for kind in ("classify", "regress", "predict") if log.HasField(kind)]
    return [*single, *log.multi_inference.request.tasks]


def _signature_of(request: Any) -> str:
    """Return the key of the signature that a request calls."""
    return request.model_spec.signature_name or signatures.DEFAULT


def _updated(state: State, update: Callable[[Log], bool]) -> PartWrites:
    """Return the part writes for the requests after `update`, which may change one and returns whether it stays.

    A file that cannot be read stays as it is, and so does one that is meant for another of the model's meta graphs.
    """
    data = state.reader.part(parts.WARMUP_REQUESTS)
    meta_graph = state.meta_graph
    if not data or (meta_graph.other_meta_graphs and "serve" not in meta_graph.tags):
        return {}
    kept = []
    try:
        for record in _records(data):
            log = _log_type().FromString(record)
            if update(log):
                is_unchanged = log == _log_type().FromString(record)
                kept.append(_framed(record if is_unchanged else log.SerializeToString()))
    except (*wire.PARSE_ERRORS, struct.error):
        return {}
    return {parts.WARMUP_REQUESTS: b"".join(kept) or None}


def framed_records(data: bytes) -> list[bytes] | None:
    """Split a TFRecord file into its records, each with its length and checksums. Return None if it is damaged."""
    try:
        return list(map(_framed, _records(data)))
    except (DecodeError, struct.error):
        return None


def _records(data: bytes) -> Iterator[bytes]:
    """Yield the records of a TFRecord file. Raises DecodeError or struct.error if it is damaged."""
    start = 0
    while start < len(data):
        [length] = _LENGTH.unpack_from(data, start)
        payload = start + _LENGTH.size + _CHECKSUM.size
        end = payload + length + _CHECKSUM.size
        record = data[payload : payload + length]
        if data[start:end] != _framed(record):
            raise DecodeError("a record does not match its checksums")
        yield record
        start = end


def _framed(record: bytes) -> bytes:
    """Return a record as a TFRecord file holds it: its length and its bytes, each followed by a checksum."""
    length = _LENGTH.pack(len(record))
    return length + _CHECKSUM.pack(checksum(length)) + record + _CHECKSUM.pack(checksum(record))
