"""What the checkpoint holds for the variables and tables that a frozen graph needs."""

from typing import Any

from numpy.typing import NDArray

from gstore import proto
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.flatten import upstream_columns
from gstore.analysis.flat.inlined import Copy, Output
from gstore.analysis.flat.wiring import Wiring
from gstore.core import attr_sets, tensor
from gstore.core.rows import MAIN
from gstore.core.values import DType, Shape
from gstore.edit.context import Site
from gstore.edit.transforms.freezing.handles import constant_attrs
from gstore.tf.ops import families
from gstore.tf.variables import saver
from gstore.tf.variables.values import fits, stored_key

_IMPORTS = frozenset({"LookupTableImport", "LookupTableImportV2"})


def is_saved(site: Site, handle: Copy) -> bool:
    variable = site.state.variables.of_handle(handle.row.name) if handle.run.call is None else None
    return variable is not None and bool(variable.keys)


def value_of(site: Site, wiring: Wiring, handle: Copy) -> NDArray[Any]:
    """What the saver would restore to a handle. That of a partitioned variable gets a slice."""
    name = handle.row.name
    variable = site.state.variables.of_handle(name)
    assert variable is not None
    checkpoint = site.state.checkpoint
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
        raise site.refusal(
            f"the variable {name!r} is {variable.dtype}{declared}, but the checkpoint holds {held}", name
        )
    return value


def setting_variable(wiring: Wiring, handle: Copy, value: NDArray[Any]) -> list[Copy]:
    """The nodes that give a variable that stays its value. The last is the one to run."""
    dtype = wiring.attr(handle, "dtype")
    name = handle.row.name
    constant = wiring.new(wiring.root, f"{name}/restored", "Const", constant_attrs(value, DType(dtype.type)))
    op, attr = ("AssignVariableOp", "dtype") if handle.op == "VarHandleOp" else ("Assign", "T")
    inputs = [Output(handle, 0), Output(constant, 0)]
    return [constant, wiring.new(wiring.root, f"{name}/restore", op, {attr: dtype}, inputs)]


def filling_tables(site: Site, wiring: Wiring, resources: list[Copy]) -> list[Copy]:
    """The nodes that give tables the contents which the saver would restore. Refuses any other state that it does."""
    restore_op = saver.restore_op(site.state.reader)
    if not restore_op or not resources:
        return []
    by_name = {copy.row.name: copy for copy in resources}
    restoring = Expansion(site.state, MAIN, upstream_columns(site.body.columns(), [restore_op]))
    nodes = []
    for copy in restoring.copies:
        sources = [] if copy.is_plumbing or copy.op in families.IDENTITY else list(map(_source, copy.inputs))
        for source, _ in sources:
            if source.run.call is None and source.row.name in by_name:
                nodes += _filling(site, wiring, by_name[source.row.name], copy, sources[1:])
    return nodes


def _filling(site: Site, wiring: Wiring, table: Copy, restorer: Copy, sources: list[Output]) -> list[Copy]:
    name = table.row.name
    keys = [_key(wiring, source) for source in sources]
    checkpoint = site.state.checkpoint
    if restorer.op not in _IMPORTS or None in keys:
        problem = (
            f"the saver restores the {table.op} {name!r} in a way that cannot be frozen, so its contents would be lost"
        )
        raise site.refusal(problem, name)
    nodes = []
    inputs = [Output(table, 0)]
    for part, key in zip(("keys", "values"), map(str, keys), strict=True):
        if key not in checkpoint:
            raise site.refusal(f"the checkpoint lacks {key!r}, so the table {name!r} would be empty", name)
        attrs = constant_attrs(checkpoint.read(key), checkpoint[key].dtype)
        nodes.append(wiring.new(wiring.root, f"{name}/{part}", "Const", attrs))
        if table.op.startswith("MutableDense"):  # it saves its buckets in a shape that the import's own check rejects
            hiding = {"dtype": attrs["dtype"], "shape": proto.AttrValue(shape={"unknown_rank": True})}
            nodes.append(
                wiring.new(wiring.root, f"{name}/{part}/any", "PlaceholderWithDefault", hiding, [Output(nodes[-1], 0)])
            )
        inputs.append(Output(nodes[-1], 0))
    types = {key: wiring.attr(restorer, key) for key in ("Tin", "Tout")}
    return [*nodes, wiring.new(wiring.root, f"{name}/restore", restorer.op, types, inputs)]


def _source(output: Output) -> Output:
    """What makes a tensor, looking through calls and identities."""
    seen = set()
    while (output.copy.is_plumbing or output.copy.op in families.IDENTITY) and output not in seen:
        seen.add(output)
        output = output.copy.inputs[output.port] if output.port < len(output.copy.inputs) else output
    return output


def _key(wiring: Wiring, restored: Output) -> str | None:
    """The checkpoint key that a tensor is read from, if it is."""
    if restored.copy.op != "RestoreV2":
        return None
    constant, _ = _source(restored.copy.inputs[1])
    stored = attr_sets.values_of(constant.attrs).get("value")
    if constant.op != "Const" or stored is None:
        return None
    value = proto.AttrValue.FromString(attr_sets.value_bytes(stored, wiring.blob))
    keys = tensor.leading_values(value.tensor, restored.port + 1)
    return bytes(keys[restored.port]).decode(errors="replace")
