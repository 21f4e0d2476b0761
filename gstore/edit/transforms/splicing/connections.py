"""Where an imported graph meets its host: the tensors that `connect` and `outputs` name, and whether they fit."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from gstore import proto
from gstore.analysis.cycles import cycles
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.lookup import shapes_of
from gstore.analysis.shapes.shape_info import Dims
from gstore.core import inputs
from gstore.core.errors import Advice, NotFoundError, did_you_mean, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.edit.context import EditContext
from gstore.edit.transforms.endpoints import check_outside_loops
from gstore.tf.ops import families
from gstore.tf.state import State


class Endpoint(NamedTuple):
    """A tensor of the host's main graph, or of the imported graph under its prefix."""

    name: str  # as the user gave it
    row: NodeRow
    port: int
    dtype: DType | None
    dims: Dims
    is_imported: bool

    @property
    def read(self) -> Input:
        """The tensor, as an input that reads it."""
        return Input(self.row.name, self.port)

    @classmethod
    def of(cls, name: str, state: State, row: NodeRow, port: int, *, is_imported: bool) -> "Endpoint":
        """Return the endpoint for a node's output, with its type and its inferred shape."""
        dims = shapes_of(state).dims(MAIN, row, port)
        dtype = state.ports(MAIN).dtype(row, Input(row.name, port))
        return cls(name, row, port, dtype, dims, is_imported)


@dataclass(frozen=True)
class Connections:
    """A splice that is ready to be made.

    `graph` is the imported graph under its prefix, and `source` is the same graph as a state.
    """

    graph: proto.GraphDef
    source: State
    prefix: str
    signature: str | None
    host_replacements: dict[str, Endpoint]  # the tensors that replace the host's placeholders, by placeholder
    imported_replacements: dict[str, Endpoint]  # the same for the imported graph's
    outputs: dict[str, Endpoint]
    keys: dict[str, str]  # the tensors of the source's signature, without the prefix

    def placeholder(self, name: str, side: State) -> Endpoint:
        """Return the endpoint of a placeholder in the host or in the imported graph."""
        [row] = side.body(MAIN).require([name])
        return Endpoint.of(name, side, row, 0, is_imported=side is self.source)

    def input_key(self, placeholder: str, taken: Collection[str]) -> str:
        """Return the key for an imported placeholder that is left to be fed: its key in the source, or its name.

        A key of the source that is `taken` gets the prefix.
        """
        name = placeholder.removeprefix(f"{self.prefix}/")
        key = next((key for key, tensor in self.keys.items() if inputs.parse(tensor).src == name), None)
        if key is None:
            return name
        return f"{self.prefix}_{key}" if key in taken else key

    @property
    def imported_nodes_read(self) -> list[str]:
        """The imported nodes that replace a placeholder of the host, or give a new output."""
        endpoints = [*self.host_replacements.values(), *self.outputs.values()]
        return [endpoint.row.name for endpoint in endpoints if endpoint.is_imported]

    @property
    def no_longer_fed(self) -> set[str]:
        """The host's replaced placeholders, except those that the splice itself reads."""
        endpoints = [*self.host_replacements.values(), *self.imported_replacements.values(), *self.outputs.values()]
        return self.host_replacements.keys() - {endpoint.row.name for endpoint in endpoints if not endpoint.is_imported}


class EndpointResolver:
    """Looks up names in the host and in the imported graph. `keys` has the tensors of the source's signature."""

    def __init__(
        self, context: EditContext, source: State, prefix: str, signature: str | None, keys: Mapping[str, str]
    ) -> None:
        self._context = context
        self._source = source
        self._scope = f"{prefix}/"
        self._signature = context.state.signatures[signature] if signature is not None else proto.SignatureDef()
        self._keys = {self._scope + key: self._scope + tensor for key, tensor in keys.items()}

    def placeholder(self, name: str) -> Endpoint:
        """Return the placeholder that a name means, preferring input keys to output keys. Refuse any other op."""
        endpoint = self._find(name, dict(self._signature.outputs) | dict(self._signature.inputs))
        if endpoint.row.op not in families.PLACEHOLDER:
            advice = Advice("connect maps a placeholder to the tensor that replaces it, and not the other way round")
            raise self._context.refusal(
                f"{name!r} is a {endpoint.row.op}, and no placeholder", endpoint.row.name, advice=advice
            )
        return endpoint

    def tensor(self, name: str) -> Endpoint:
        """Return the tensor that a name means, preferring output keys to input keys."""
        return self._find(name, dict(self._signature.inputs) | dict(self._signature.outputs))

    def _find(self, name: str, infos: Mapping[str, proto.TensorInfo]) -> Endpoint:
        """Look a name up as a key in `infos`, then as an imported tensor or key, and last as a tensor of the host."""
        if name in infos and not infos[name].name:
            raise self._context.refusal(f"{name!r} is a sparse or ragged tensor, which a splice cannot connect")
        host = self._context.state
        places = [(host, infos[name].name)] if name in infos else []
        places += [(self._source, name), (self._source, self._keys.get(name, "")), (host, name)]
        for state, text in places:
            read = inputs.parse(text)
            row = state.body(MAIN).node(read.src)
            if row is not None:
                return self._endpoint(name, state, row, read)
        raise self._not_found(name, list(infos))

    def _endpoint(self, name: str, state: State, row: NodeRow, read: Input) -> Endpoint:
        """Return the endpoint that `read` names. Refuse what is no output, or is inside a loop."""
        if read.is_control or not state.ports(MAIN).exists(row, read):
            raise self._context.refusal(f"{name!r} is not an output of the {row.op} {row.name!r}", row.name)
        columns = state.body(MAIN).columns()
        check_outside_loops(self._context, columns, columns.positions([row.name]))
        return Endpoint.of(name, state, row, read.output_index, is_imported=state is self._source)

    def _not_found(self, name: str, keys: list[str]) -> NotFoundError:
        """Return the error for a name that neither side has, with a hint at what was meant."""
        imported_names = [*self._source.body(MAIN).columns().names, *self._keys]
        if self._scope + name in imported_names:
            hint = f"; the source's is written {self._scope + name!r}"
        elif name.startswith(self._scope):
            hint = did_you_mean(name, imported_names)
        else:
            in_signature = f"; the signature has {listed(sorted(keys))}" if keys else ""
            hint = did_you_mean(name, [*keys, *self._context.body.columns().names]) or in_signature
        return NotFoundError.of("no_node", f"neither side has a tensor {name!r}{hint}", name)


def replacements(
    context: EditContext, resolver: EndpointResolver, connect: Mapping[str, str]
) -> tuple[dict[str, Endpoint], dict[str, Endpoint]]:
    """Return the tensors that replace the host's placeholders, and those that replace the imported graph's."""
    host_replacements: dict[str, Endpoint] = {}
    imported_replacements: dict[str, Endpoint] = {}
    for placeholder_name, tensor_name in connect.items():
        placeholder = resolver.placeholder(placeholder_name)
        tensor = resolver.tensor(tensor_name)
        _check_fit(context, placeholder, tensor)
        side = imported_replacements if placeholder.is_imported else host_replacements
        if placeholder.row.name in side:
            raise context.refusal(f"the placeholder {placeholder.row.name!r} is connected twice", placeholder.row.name)
        side[placeholder.row.name] = tensor
    return (
        {name: resolved(context, endpoint, imported_replacements) for name, endpoint in host_replacements.items()},
        {name: resolved(context, endpoint, imported_replacements) for name, endpoint in imported_replacements.items()},
    )


def resolved(context: EditContext, endpoint: Endpoint, imported_replacements: Mapping[str, Endpoint]) -> Endpoint:
    """Return the endpoint itself, or if it is an imported placeholder that is replaced, what finally replaces it."""
    seen = set()
    while endpoint.is_imported and endpoint.row.name in imported_replacements:
        if endpoint.row.name in seen:
            raise context.refusal(f"{endpoint.name!r} would be replaced by itself")
        seen.add(endpoint.row.name)
        endpoint = imported_replacements[endpoint.row.name]
    return endpoint


def _check_fit(context: EditContext, placeholder: Endpoint, tensor: Endpoint) -> None:
    """Refuse a tensor whose type or shape does not fit the placeholder."""
    if placeholder.dtype is not None and tensor.dtype is not None and placeholder.dtype != tensor.dtype.base:
        problem = f"{placeholder.name!r} takes {placeholder.dtype}, but {tensor.name!r} is {tensor.dtype}"
        raise context.refusal(problem, placeholder.row.name, advice=Advice("put a Cast in the source"))
    if not shape_info.compatible(placeholder.dims, tensor.dims):
        wanted = shape_info.text(placeholder.dims)
        given = shape_info.text(tensor.dims)
        problem = f"{placeholder.name!r} takes the shape {wanted}, but {tensor.name!r} has {given}"
        raise context.refusal(problem, placeholder.row.name)


@contextmanager
def refusing_cycles(context: EditContext) -> Iterator[None]:
    """Refuse a block that closes a cycle in the context's body."""
    before = {cycle.fault.nodes for cycle in cycles(context.body.columns())}
    yield
    for cycle in cycles(context.body.columns()):
        if cycle.fault.nodes not in before:
            problem = f"a placeholder would be replaced by a tensor that is computed from it: {cycle.fault.message}"
            raise context.refusal(problem, *cycle.fault.nodes)


def remove_placeholders(context: EditContext, names: set[str]) -> None:
    """Remove the replaced placeholders, with their colocations and collection entries."""
    builder = context.new_delta()
    builder.remove(context.body.named(names))
    builder.drop_optional_references(names, and_lists=True)
    builder.apply()
