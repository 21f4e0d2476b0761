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
from gstore.edit.context import EditContext
from gstore.edit.transforms.freezing.handles import constant_attrs
from gstore.tf.ops import families
from gstore.tf.variables import saver
from gstore.tf.variables.values import fits, stored_key

_IMPORTS = frozenset({"LookupTableImport", "LookupTableImportV2"})


def is_saved(context: EditContext, handle: InlinedNode) -> bool:
    variable = context.state.variables.of_handle(handle.row.name) if handle.instance.call is None else None
    return variable is not None and bool(variable.keys)


def value_of(context: EditContext, wiring: Wiring, handle: InlinedNode) -> NDArray[Any]:
    """What the saver would restore to a handle. That of a partitioned variable gets a slice."""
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
        value = value[tuple(slice(start, size and start + size) for start, size in sizes)]
    says_nothing = handle.op == "Variable" and declared.dims == ()
    if checkpoint[key].dtype != variable.dtype or not (says_nothing or fits(Shape(value.shape), declared)):
        held = f"{checkpoint[key].dtype}{Shape(value.shape)}"
        raise context.refusal(
            f"the variable {name!r} is {variable.dtype}{declared}, but the checkpoint holds {held}", name
        )
    return value


def setting_variable(wiring: Wiring, handle: InlinedNode, value: NDArray[Any]) -> list[InlinedNode]:
    """The nodes that give a variable that stays its value. The last is the one to run."""
    dtype = wiring.attr(handle, "dtype")
    name = handle.row.name
    constant = wiring.new(wiring.root, f"{name}/restored", "Const", constant_attrs(value, DType(dtype.type)))
    op, attr = ("AssignVariableOp", "dtype") if handle.op == "VarHandleOp" else ("Assign", "T")
    inputs = [InlinedOutput(handle, 0), InlinedOutput(constant, 0)]
    return [constant, wiring.new(wiring.root, f"{name}/restore", op, {attr: dtype}, inputs)]


def filling_tables(context: EditContext, wiring: Wiring, resources: list[InlinedNode]) -> list[InlinedNode]:
    """The nodes that give tables the contents which the saver would restore. Refuses any other state that it does."""
    restore_op = saver.restore_op(context.state.reader)
    if not restore_op or not resources:
        return []
    by_name = {copy.row.name: copy for copy in resources}
    restoring = Expansion(context.state, MAIN, upstream_columns(context.body.columns(), [restore_op]))
    nodes = []
    for copy in restoring.copies:
        sources = [] if copy.is_pass_through or copy.op in families.IDENTITY else list(map(_source, copy.inputs))
        for source, _ in sources:
            if source.instance.call is None and source.row.name in by_name:
                nodes += _filling(context, wiring, by_name[source.row.name], copy, sources[1:])
    return nodes


def _filling(
    context: EditContext, wiring: Wiring, table: InlinedNode, restorer: InlinedNode, sources: list[InlinedOutput]
) -> list[InlinedNode]:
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
            hiding = {"dtype": attrs["dtype"], "shape": proto.AttrValue(shape={"unknown_rank": True})}
            nodes.append(
                wiring.new(
                    wiring.root, f"{name}/{part}/any", "PlaceholderWithDefault", hiding, [InlinedOutput(nodes[-1], 0)]
                )
            )
        inputs.append(InlinedOutput(nodes[-1], 0))
    types = {key: wiring.attr(restorer, key) for key in ("Tin", "Tout")}
    return [*nodes, wiring.new(wiring.root, f"{name}/restore", restorer.op, types, inputs)]


def _source(output: InlinedOutput) -> InlinedOutput:
    """What makes a tensor, looking through calls and identities."""
    seen = set()
    while (output.node.is_pass_through or output.node.op in families.IDENTITY) and output not in seen:
        seen.add(output)
        output = output.node.inputs[output.port] if output.port < len(output.node.inputs) else output
    return output


def _key(wiring: Wiring, restored: InlinedOutput) -> str | None:
    """The checkpoint key that a tensor is read from, if it is."""
    if restored.node.op != "RestoreV2":
        return None
    constant, _ = _source(restored.node.inputs[1])
    stored = attr_sets.values_of(constant.attrs).get("value")
    if constant.op != "Const" or stored is None:
        return None
    value = proto.AttrValue.FromString(attr_sets.value_bytes(stored, wiring.blob))
    keys = tensor.leading_values(value.tensor, restored.port + 1)
    return bytes(keys[restored.port]).decode(errors="replace")
