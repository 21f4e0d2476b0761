"""The inputs and outputs of what is to be run, as plain tensors by key."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.checks.interface import complete_signature, implied_signature
from gstore.core import inputs, tensor
from gstore.core.inputs import Input
from gstore.core.values import DType, Shape
from gstore.tf.state import State


class Port(NamedTuple):
    """One tensor that is fed or fetched."""

    tensor: Input
    dtype: DType
    shape: Shape
    is_component: bool = False  # of a sparse or ragged tensor
    default: NDArray[Any] | None = None


class Interface(NamedTuple):
    """The tensors of a signature, by key. A sparse or ragged one has a key for each component, such as "ids/values"."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]

    @property
    def required(self) -> list[str]:
        """The keys of the inputs that have no default."""
        return [key for key, port in self.inputs.items() if port.default is None]


def interface_of(state: State, key: str | None) -> Interface:
    """Return the interface of a signature. With no key, return that of a graph without signatures."""
    signature = implied_signature(state) if key is None else complete_signature(state, state.signatures[key])
    return ports_of(signature)


def ports_of(signature: proto.SignatureDef) -> Interface:
    """Return the interface of a signature whose tensors all have their types and shapes."""
    fed = _ports(signature.inputs)
    for name in fed.keys() & signature.defaults.keys():
        fed[name] = fed[name]._replace(default=tensor.to_array(signature.defaults[name]))
    return Interface(fed, _ports(signature.outputs))


def _ports(infos: Mapping[str, proto.TensorInfo]) -> dict[str, Port]:
    """Return the plain tensors of a signature's inputs, or of its outputs, in the order of their keys."""
    return dict(port for key in sorted(infos) for port in _components(key, infos[key], is_component=False))


def _components(key: str, info: proto.TensorInfo, is_component: bool) -> Iterator[tuple[str, Port]]:
    """Yield each plain tensor of one input or output, with its key."""
    if info.HasField("composite_tensor"):
        for number, component in enumerate(info.composite_tensor.components):
            yield from _components(f"{key}/{number}", component, is_component=True)
    elif info.HasField("coo_sparse"):
        for name, dtype in (("indices", DType.INT64), ("values", DType(info.dtype)), ("dense_shape", DType.INT64)):
            read = inputs.normalised(getattr(info.coo_sparse, f"{name}_tensor_name"))
            yield f"{key}/{name}", Port(read, dtype, Shape(None), is_component=True)
    else:
        shape = tensor.shape_from_proto(info.tensor_shape)
        yield key, Port(inputs.normalised(info.name), DType(info.dtype).base, shape, is_component)
