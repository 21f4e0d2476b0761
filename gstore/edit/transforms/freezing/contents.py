"""What the checkpoint holds for the variables and tables that a frozen graph needs."""

from typing import Any

from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.flatten import upstream_columns
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.wiring import Wiring
from gstore.core import attr_sets, tensor
from gstore.core.rows import MAIN
from gstore.core.values import DType, Shape
from gstore.edit.constants import constant_attrs
from gstore.edit.context import EditContext
from gstore.tf.ops import families
from gstore.tf.variables import saver
from gstore.tf.variables.values import fits, stored_key

_IMPORTS = frozenset({"LookupTableImport", "LookupTableImportV2"})


def is_saved(context: EditContext, handle: InlinedNode) -> bool:
    """Return whether a handle belongs to a variable of the main graph that has a key in the checkpoint."""
    variable = context.state.variables.of_handle(handle.row.name) if handle.instance.call is None else None
    return variable is not None and bool(variable.keys)


def value_of(context: EditContext, wiring: Wiring, handle: InlinedNode) -> NDArray[Any]:
    """Return the value that the saver would restore to a handle. A partitioned variable's handle gets its slice."""
    name = handle.row.name
    variable = context.state.variables.of_handle(name)
    assert variable is not None
    checkpoint = context.state.checkpoint
    key = stored_key(checkpoint, variable)
    claim = next((claim for claim in variable.claims if claim.node == name), None)
    value = checkpoint.read(claim.key if claim and claim.key in checkpoint else key)
    declared = tensor.shape_from_proto(wiring.attr(handle, "shape").shape)
    if claim and claim.offsets:
        sizes = zip(claim.offsets, declared.dims or (), strict=False)
        index = tuple(slice(start, start + size if size else size) for start, size in sizes)
        value = value[index]
    shape_is_unknown = handle.op == "Variable" and declared.dims == ()  # that op writes an unknown shape so
    if checkpoint[key].dtype != variable.dtype or not (shape_is_unknown or fits(Shape(value.shape), declared)):
        held = f"{checkpoint[key].dtype}{Shape(value.shape)}"
        problem = f"the variable {name!r} is {variable.dtype}{declared}, but the checkpoint holds {held}"
        raise context.refusal(problem, name)
    return value


def nodes_to_set_variable(wiring: Wiring, handle: InlinedNode, value: NDArray[Any]) -> list[InlinedNode]:
    """Return new nodes that give an unfrozen variable its value. The last is the one to run."""
    dtype = wiring.attr(handle, "dtype")
    name = handle.row.name
    constant = wiring.new(wiring.root, f"{name}/restored", "Const", constant_attrs(value, DType(dtype.type)))
    op, attr = ("AssignVariableOp", "dtype") if handle.op == "VarHandleOp" else ("Assign", "T")
    inputs = [InlinedOutput(handle, 0), InlinedOutput(constant, 0)]
    return [constant, wiring.new(wiring.root, f"{name}/restore", op, {attr: dtype}, inputs)]


def nodes_to_fill_tables(context: EditContext, wiring: Wiring, resources: list[InlinedNode]) -> list[InlinedNode]:
    """Return new nodes that fill tables as the saver would. Refuse any other resource that the saver restores."""
    restore_op = saver.restore_op(context.state.reader)
    if not restore_op or not resources:
        return []
    by_name = {inlined.row.name: inlined for inlined in resources}
    restoring = Expansion(context.state, MAIN, upstream_columns(context.body.columns(), [restore_op]))
    nodes = []
    for inlined in restoring.nodes:
        if inlined.is_pass_through or inlined.op in families.IDENTITY:
            continue
        sources = list(map(_source, inlined.inputs))
        for source, _ in sources:
            if source.instance.call is None and source.row.name in by_name:
                nodes += _nodes_to_fill_table(context, wiring, by_name[source.row.name], inlined, sources[1:])
    return nodes


def _nodes_to_fill_table(
    context: EditContext, wiring: Wiring, table: InlinedNode, restorer: InlinedNode, sources: list[InlinedOutput]
) -> list[InlinedNode]:
    """Return new nodes that import a table's keys and values from constants, in place of the node `restorer`."""
    name = table.row.name
    keys = [_key(wiring, source) for source in sources]
    checkpoint = context.state.checkpoint
    if restorer.op not in _IMPORTS or None in keys:
        problem = (
            f"the saver restores the {table.op} {name!r} in a way that cannot be frozen, so its contents would be lost"
        )
        raise context.refusal(problem, name)
    nodes = []
    inputs = [InlinedOutput(table, 0)]
    for part, key in zip(("keys", "values"), map(str, keys), strict=True):
        if key not in checkpoint:
            raise context.refusal(f"the checkpoint lacks {key!r}, so the table {name!r} would be empty", name)
        attrs = constant_attrs(checkpoint.read(key), checkpoint[key].dtype)
        nodes.append(wiring.new(wiring.root, f"{name}/{part}", "Const", attrs))
        if table.op.startswith("MutableDense"):  # it saves its buckets in a shape that the import's own check rejects
            without_shape = {"dtype": attrs["dtype"], "shape": proto.AttrValue(shape={"unknown_rank": True})}
            default = [InlinedOutput(nodes[-1], 0)]
            nodes.append(
                wiring.new(wiring.root, f"{name}/{part}/any", "PlaceholderWithDefault", without_shape, default)
            )
        inputs.append(InlinedOutput(nodes[-1], 0))
    types = {key: wiring.attr(restorer, key) for key in ("Tin", "Tout")}
    return [*nodes, wiring.new(wiring.root, f"{name}/restore", restorer.op, types, inputs)]


def _source(output: InlinedOutput) -> InlinedOutput:
    """Return the output that makes a tensor, looking through calls and identities."""
    seen = set()
    while (output.node.is_pass_through or output.node.op in families.IDENTITY) and output not in seen:
        seen.add(output)
        output = output.node.inputs[output.port] if output.port < len(output.node.inputs) else output
    return output


def _key(wiring: Wiring, restored: InlinedOutput) -> str | None:
    """Return the checkpoint key that a tensor is restored from, or None if that cannot be told."""
    if restored.node.op != "RestoreV2":
        return None
    constant, _ = _source(restored.node.inputs[1])
    stored = attr_sets.values_of(constant.attrs).get("value")
    if constant.op != "Const" or stored is None:
        return None
    value = attr_sets.read(stored, wiring.blob)
    keys = tensor.leading_values(value.tensor, restored.port + 1)
    return bytes(keys[restored.port]).decode(errors="replace")
