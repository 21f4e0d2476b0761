"""A model's signatures: the named inputs and outputs that its clients use."""

from collections.abc import Iterator, Mapping

from gstore import proto
from gstore.core import parts, wire
from gstore.core.reader import GraphReader
from gstore.core.rows import PartWrites
from gstore.core.tensor import shape_from_proto
from gstore.values import DType

INIT_OP = "__saved_model_init_op"  # not for clients: it names the op that a loader runs first


class Signatures(Mapping[str, proto.SignatureDef]):
    """Each lookup gives a copy, to change and give to `with_signature`."""

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader

    def __getitem__(self, key: str) -> proto.SignatureDef:
        data = self._reader.part(parts.SIGNATURE + key)
        if data is None:
            raise KeyError(key)
        return proto.MetaGraphDef.FromString(data).signature_def[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._reader.digest(parts.SIGNATURE + key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.keys_under(parts.SIGNATURE))

    def __len__(self) -> int:
        return len(self._reader.keys_under(parts.SIGNATURE))

    def with_signature(self, key: str, signature: proto.SignatureDef) -> PartWrites:
        return {parts.SIGNATURE + key: wire.canonical(proto.MetaGraphDef(signature_def={key: signature}))}


def describe_tensor(info: proto.TensorInfo) -> str:
    """Such as "x:0 float[?,4]"."""
    return f"{info.name or '(composite)'} {DType(info.dtype)}{shape_from_proto(info.tensor_shape)}"
