"""Where a graft meets its host: what `connect` and `outputs` name, and whether it fits."""

from collections.abc import Iterator, Mapping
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


class End(NamedTuple):
    """A tensor of the host's main graph, or of the graft under its prefix."""

    name: str  # as the user gave it
    row: NodeRow
    port: int
    dtype: DType | None
    dims: Dims
    is_grafted: bool

    @property
    def read(self) -> Input:
        return Input(self.row.name, self.port)

    @classmethod
    def of(cls, name: str, state: State, row: NodeRow, port: int, *, is_grafted: bool) -> "End":
        known = shapes_of(state).of_node(MAIN, row)
        dims = known[port].dims if port < len(known) else None
        return cls(name, row, port, state.ports(MAIN).dtype(row, Input(row.name, port)), dims, is_grafted)


@dataclass(frozen=True)
class Connections:
    """A splice that is ready to be made. `graph` is the graft under its prefix, and `source` the same as a state."""

    graph: proto.GraphDef
    source: State
    prefix: str
    signature: str | None
    own: dict[str, End]  # for each of the host's placeholders that is replaced, the tensor that replaces it
    grafted: dict[str, End]  # the same for the graft's
    outputs: dict[str, End]

    def input_key(self, placeholder: str) -> str:
        return placeholder.removeprefix(f"{self.prefix}/")

    @property
    def no_longer_fed(self) -> set[str]:
        """The host's replaced placeholders, but for those that the splice itself reads."""
        ends = [*self.own.values(), *self.grafted.values(), *self.outputs.values()]
        return self.own.keys() - {end.row.name for end in ends if not end.is_grafted}


class EndpointResolver:
    """Looks up names on both sides. `keys` gives the graft's tensors that have keys in the source's signature."""

    def __init__(
        self, context: EditContext, source: State, prefix: str, signature: str | None, keys: Mapping[str, str]
    ) -> None:
        self._context = context
        self._source = source
        self._scope = f"{prefix}/"
        self._signature = context.state.signatures[signature] if signature is not None else proto.SignatureDef()
        self._keys = {self._scope + key: self._scope + tensor for key, tensor in keys.items()}

    def placeholder(self, name: str) -> End:
        end = self._find(name, dict(self._signature.outputs) | dict(self._signature.inputs))
        if end.row.op not in families.PLACEHOLDER:
            advice = Advice("connect maps a placeholder to the tensor that replaces it, and not the other way round")
            raise self._context.refusal(f"{name!r} is a {end.row.op}, and no placeholder", end.row.name, advice=advice)
        return end

    def tensor(self, name: str) -> End:
        return self._find(name, dict(self._signature.inputs) | dict(self._signature.outputs))

    def _find(self, name: str, infos: Mapping[str, proto.TensorInfo]) -> End:
        if name in infos and not infos[name].name:
            raise self._context.refusal(f"{name!r} is a sparse or ragged tensor, which a splice cannot connect")
        host = self._context.state
        places = [(host, infos[name].name)] if name in infos else []
        places += [(self._source, name), (self._source, self._keys.get(name, "")), (host, name)]
        for state, text in places:
            read = inputs.parse(text)
            row = state.body(MAIN).node(read.src)
            if row is not None:
                return self._end(name, state, row, read)
        raise self._not_found(name, list(infos))

    def _end(self, name: str, state: State, row: NodeRow, read: Input) -> End:
        if read.is_control or not state.ports(MAIN).exists(row, read):
            raise self._context.refusal(f"{name!r} is not an output of the {row.op} {row.name!r}", row.name)
        columns = state.body(MAIN).columns()
        check_outside_loops(self._context, columns, columns.positions([row.name]))
        return End.of(name, state, row, read.output_index, is_grafted=state is self._source)

    def _not_found(self, name: str, keys: list[str]) -> NotFoundError:
        grafted = [*self._source.body(MAIN).columns().names, *self._keys]
        if self._scope + name in grafted:
            hint = f"; the source's is written {self._scope + name!r}"
        elif name.startswith(self._scope):
            hint = did_you_mean(name, grafted)
        else:
            in_signature = f"; the signature has {listed(sorted(keys))}" if keys else ""
            hint = did_you_mean(name, [*keys, *self._context.body.columns().names]) or in_signature
        return NotFoundError.of("no_node", f"neither side has a tensor {name!r}{hint}", name)


def replacements(
    context: EditContext, ends: EndpointResolver, connect: Mapping[str, str]
) -> tuple[dict[str, End], dict[str, End]]:
    """The tensors that replace the host's placeholders, and those that replace the graft's."""
    own: dict[str, End] = {}
    grafted: dict[str, End] = {}
    for placeholder_name, tensor_name in connect.items():
        placeholder = ends.placeholder(placeholder_name)
        tensor = ends.tensor(tensor_name)
        _check_fit(context, placeholder, tensor)
        side = grafted if placeholder.is_grafted else own
        if placeholder.row.name in side:
            raise context.refusal(f"the placeholder {placeholder.row.name!r} is connected twice", placeholder.row.name)
        side[placeholder.row.name] = tensor
    return (
        {name: final(context, end, grafted) for name, end in own.items()},
        {name: final(context, end, grafted) for name, end in grafted.items()},
    )


def final(context: EditContext, end: End, grafted: Mapping[str, End]) -> End:
    """The tensor itself, or if it is a placeholder of the graft that is replaced, what takes its place."""
    seen = set()
    while end.is_grafted and end.row.name in grafted:
        if end.row.name in seen:
            raise context.refusal(f"{end.name!r} would be replaced by itself")
        seen.add(end.row.name)
        end = grafted[end.row.name]
    return end


def _check_fit(context: EditContext, placeholder: End, tensor: End) -> None:
    if placeholder.dtype is not None and tensor.dtype is not None and placeholder.dtype != tensor.dtype.base:
        problem = f"{placeholder.name!r} takes {placeholder.dtype}, but {tensor.name!r} is {tensor.dtype}"
        raise context.refusal(problem, placeholder.row.name, advice=Advice("put a Cast in the source"))
    if not shape_info.fit(placeholder.dims, tensor.dims):
        wanted = shape_info.text(placeholder.dims)
        problem = (
            f"{placeholder.name!r} takes the shape {wanted}, but {tensor.name!r} has {shape_info.text(tensor.dims)}"
        )
        raise context.refusal(problem, placeholder.row.name)
    has_fixed_batch = placeholder.dims and placeholder.dims[0] is not None
    if has_fixed_batch and not (tensor.dims and tensor.dims[0] is not None):
        problem = (
            f"what reads {placeholder.name!r} was made for the shape {shape_info.text(placeholder.dims)},"
            f" and may be wrong or fail if {tensor.name!r} has another first size"
        )
        context.warn("open_size", problem)


@contextmanager
def refusing_cycles(context: EditContext) -> Iterator[None]:
    """Refuse a block that closes a cycle in the site's body."""
    before = {cycle.fault.nodes for cycle in cycles(context.body.columns())}
    yield
    for cycle in cycles(context.body.columns()):
        if cycle.fault.nodes not in before:
            problem = f"a placeholder would be replaced by a tensor that is computed from it: {cycle.fault.message}"
            raise context.refusal(problem, *cycle.fault.nodes)


def remove_placeholders(context: EditContext, names: set[str]) -> None:
    builder = context.new_delta()
    builder.remove(context.body.named(names))
    builder.drop_notes(names, and_lists=True)
    builder.apply()
