"""A model's signatures: the named inputs and outputs that its clients use."""

from collections.abc import Iterator, Mapping

from gstore import proto
from gstore.core import inputs, parts, wire
from gstore.core.delta import Delta, PartWrites
from gstore.core.errors import Advice, NotFoundError, did_you_mean, listed
from gstore.core.inputs import Input
from gstore.core.reader import GraphReader
from gstore.core.tensor import shape_from_proto
from gstore.core.values import DType
from gstore.tf.parts import Part, PartKind

INIT_OP = "__saved_model_init_op"  # not for clients: it names the op that a loader runs first
DEFAULT = "serving_default"
PREDICT = "tensorflow/serving/predict"  # the usual method
_FOR_LOADERS = (INIT_OP, "__saved_model_train_op")
_EXAMPLES = "inputs"  # the only input of the classify and regress methods
_OUTPUTS_OF_METHODS = {"tensorflow/serving/classify": {"classes", "scores"}, "tensorflow/serving/regress": {"outputs"}}


class Signatures(Mapping[str, proto.SignatureDef]):
    """A graph's signatures, by key. Each lookup gives a copy, to change and give to `with_signature`."""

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

    @property
    def served(self) -> list[str]:
        """The keys of the signatures that clients call, without those that only loaders use."""
        return [key for key in self if key not in _FOR_LOADERS]

    def require(self, key: str) -> proto.SignatureDef:
        """Return the signature with a key that a user gave. Raises NotFoundError, with a hint, if there is none."""
        if key in self:
            return self[key]
        hint = did_you_mean(str(key), self.served) or f"; the graph has {listed(self.served) or 'none'}"
        raise NotFoundError.of("no_signature", f"there is no signature {key!r}{hint}")

    def choose(self, key: str | None) -> str | None:
        """Return the key of the signature that a user means: the given one, the default one, or the only one.

        Return None if no key is given and the graph has no signature; then the whole graph is meant. Raises
        NotFoundError if the key is unknown or the choice is ambiguous.
        """
        if key is not None:
            self.require(key)
            return key
        served = self.served
        if DEFAULT in served:
            return DEFAULT
        if len(served) > 1:
            advice = Advice("choose one with signature=", "choose one with -s KEY")
            problem = f"the graph has the signatures {listed(served)}, and no {DEFAULT!r}"
            raise NotFoundError.of("no_signature", problem, advice=advice)
        return served[0] if served else None

    def with_signature(self, key: str, signature: proto.SignatureDef) -> PartWrites:
        """Return the part writes that add or replace a signature."""
        return {parts.SIGNATURE + key: wire.canonical(proto.MetaGraphDef(signature_def={key: signature}))}

    def without_signature(self, key: str) -> PartWrites:
        """Return the part writes that remove a signature."""
        return {parts.SIGNATURE + key: None}


def is_for_examples(signature: proto.SignatureDef) -> bool:
    """Return whether a signature's method is classify or regress, whose requests hold examples."""
    return signature.method_name in _OUTPUTS_OF_METHODS


def unexpected_keys(signature: proto.SignatureDef) -> set[str]:
    """Return the keys of a classify or regress signature that TensorFlow Serving does not expect in that method."""
    if not is_for_examples(signature):
        return set()
    return (set(signature.inputs) - {_EXAMPLES}) | (set(signature.outputs) - _OUTPUTS_OF_METHODS[signature.method_name])


def takes_examples(signature: proto.SignatureDef) -> bool:
    """Return whether TensorFlow Serving can send a signature the examples of a classify or regress request."""
    takes_strings = _EXAMPLES in signature.inputs and signature.inputs[_EXAMPLES].dtype == DType.STRING
    return takes_strings and not unexpected_keys(signature)


def dense_infos(info: proto.TensorInfo) -> list[proto.TensorInfo]:
    """Return the TensorInfos of a composite tensor's components, such as a ragged tensor's, or else the info itself."""
    found = [info]
    while any(each.HasField("composite_tensor") for each in found):
        found = [part for each in found for part in _components(each)]
    return found


def changed_keys(delta: Delta) -> list[str]:
    """Return the keys of the signatures that a delta adds, changes or removes."""
    return [part.name for part in map(Part.of, delta.parts) if part.kind is PartKind.SIGNATURE]


def named_infos(signature: proto.SignatureDef) -> list[proto.TensorInfo]:
    """Return the TensorInfos in a signature that each name one tensor. Changing one changes the signature."""
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    return [each for info in infos for each in dense_infos(info) if each.name]


def _components(info: proto.TensorInfo) -> list[proto.TensorInfo]:
    """Return the direct components of a composite tensor, or else the info itself."""
    return list(info.composite_tensor.components) if info.HasField("composite_tensor") else [info]


def tensors_of(info: proto.TensorInfo) -> list[Input]:
    """Return the main graph's tensors behind one input or output. A sparse or composite one has several."""
    names = []
    for each in dense_infos(info):
        sparse = each.coo_sparse
        names += [each.name, sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name]
    return [inputs.normalised(name) for name in names if name]


def describe_tensor(info: proto.TensorInfo) -> str:
    """Return a TensorInfo's name, type and shape as text, such as "x:0 float[?,4]"."""
    return f"{info.name or '(composite)'} {DType(info.dtype)}{shape_from_proto(info.tensor_shape)}"
