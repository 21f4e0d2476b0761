"""What a notebook shows of a view: its size, its signatures and a few nodes."""

from collections.abc import Iterator, Mapping

from gstore import proto
from gstore.core import inputs, markup
from gstore.core.reader import BodyReader
from gstore.core.reporting import counted
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_from_proto
from gstore.core.values import DType
from gstore.tf.ops import families
from gstore.tf.state import NODES_QUICK_TO_READ, State

_NODES_SHOWN = 10


def html(title: str, state: State, body: BodyReader) -> str:
    """Return a view as HTML. Of a large body, only the nodes that are shown are read."""
    sizes = [counted(body.count(), "node")]
    is_main = body.name == MAIN
    if is_main and state.library:
        sizes.append(counted(len(state.library), "function"))
    blocks = [markup.heading(f"{title}: {', '.join(sizes)}")]
    if is_main and state.signatures.served:
        blocks += _signatures(state)
    blocks += _nodes_by_name(body) if body.next_id() > NODES_QUICK_TO_READ else _first_nodes(body)
    if is_main and state.stored is state and state.library and state.signatures.served:
        blocks.append(markup.note("flatten() and layers() show what a signature computes, with its functions."))
    return markup.document(*blocks)


def _signatures(state: State) -> Iterator[str]:
    """Yield the table of the first signatures, and their count if there are more."""
    served = state.signatures.served
    shown = {key: state.signatures[key] for key in served[: markup.ROWS_SHOWN]}
    rows = [(key, _tensors(each.inputs), _tensors(each.outputs)) for key, each in shown.items()]
    yield markup.table(("signature", "inputs", "outputs"), rows)
    if len(shown) < len(served):
        yield markup.note(markup.counted_part(len(served), "signature", len(shown)))


def _tensors(infos: Mapping[str, proto.TensorInfo]) -> str:
    """Return the keys, types and shapes of a signature's inputs or outputs."""
    return ", ".join(
        f"{key}: {DType(infos[key].dtype)}{shape_from_proto(infos[key].tensor_shape)}" for key in sorted(infos)
    )


def _first_nodes(body: BodyReader) -> Iterator[str]:
    """Yield the table of the first nodes with their inputs. Weights and their reads, which often lead, come last."""
    columns = body.columns()
    is_weight = columns.is_op(families.VARIABLE | {"Const", "ReadVariableOp"})
    rows = columns.rows(is_weight.argsort(kind="stable")[:_NODES_SHOWN])
    edges = body.inputs_by_node([row.id for row in rows])
    reads = [", ".join(inputs.spell(*edge.input, body.name != MAIN) for edge in edges[row.id]) for row in rows]
    cells = [(row.name, row.op, read) for row, read in zip(rows, reads, strict=True)]
    yield markup.table(("node", "op", "inputs"), cells)
    if len(rows) < len(columns):
        yield markup.note(markup.counted_part(len(columns), "node", len(rows)))


def _nodes_by_name(body: BodyReader) -> Iterator[str]:
    """Yield a table of the few nodes that the index of names gives first. A node may have too many inputs to read."""
    rows = body.search("", limit=_NODES_SHOWN)[:_NODES_SHOWN]
    yield markup.table(("node", "op"), [(row.name, row.op) for row in rows])
    yield markup.note(markup.counted_part(body.count(), "node", len(rows)))
