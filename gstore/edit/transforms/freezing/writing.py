"""Storing a frozen graph in the model's place, and dropping all else that the model had."""

from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.inlined import InlinedNode
from gstore.core import inputs
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.transforms.dropping.files import assets_in_use, drop_asset_files
from gstore.edit.transforms.functions import drop_dead_functions, write_functions
from gstore.edit.transforms.report import Report
from gstore.tf import assets, collections
from gstore.tf.references import NameOccurrence

_OUTDATED_COLLECTIONS = (
    *collections.VARIABLES,
    *collections.INIT_OPS,
    collections.SAVERS,
    "cond_context",
    "while_context",
    "table_initializer",
    "saveable_objects",
)


class Frozen(NamedTuple):
    """A frozen graph in memory, ready to be stored."""

    nodes: list[InlinedNode]
    names: dict[InlinedNode, str]
    functions: list[proto.FunctionDef]
    key: str | None
    signature: proto.SignatureDef | None
    aliases: dict[str, proto.SignatureDef]  # further signatures over the same tensors
    init_op: InlinedNode | None
    constants: list[InlinedNode]  # the constants that were variables
    staying: dict[InlinedNode, str]  # the variables that were not frozen, each with the reason


def write_frozen(context: EditContext, frozen: Frozen) -> Report:
    """Replace the model by the frozen graph, and return a report of what changed."""
    state = context.state
    occurrences = state.references.occurrences(context.name)
    old_names = {*context.body.columns().names, *(occurrence.name for occurrence in occurrences)}
    new_names = {
        node.row.name: name
        for node, name in frozen.names.items()
        if node.instance.call is None and node.is_from_stored_body()
    }
    other_signatures = [key for key in state.signatures.served if key != frozen.key and key not in frozen.aliases]

    def renamed(occurrence: NameOccurrence) -> str | None:
        """Return the occurrence's text with its node's new name, or None if the node is gone."""
        return new_names[occurrence.name] + occurrence.suffix if occurrence.name in new_names else None

    old_assets = assets_in_use(state, context.body.columns())
    builder = context.new_delta()
    builder.replace_body(naming.to_columns(frozen.nodes, frozen.names))
    builder.rewrite_occurrences(old_names, renamed)
    write_functions(state, builder, frozen.functions)
    _rewrite_parts(context, builder, frozen)
    builder.apply()
    drop_asset_files(context, old_assets)
    dead_functions = drop_dead_functions(context)

    signature = frozen.signature or proto.SignatureDef()
    return Report(
        removed=tuple(sorted(old_names - new_names.keys())),
        removed_functions=tuple(dead_functions),
        kept={frozen.names[handle]: reason for handle, reason in frozen.staying.items()},
        frozen=tuple(frozen.names[handle] for handle in frozen.constants),
        inputs={key: signature.inputs[key].name for key in sorted(signature.inputs)},
        outputs={key: signature.outputs[key].name for key in sorted(signature.outputs)},
        init_op=frozen.names[frozen.init_op] if frozen.init_op else None,
        assets={inputs.parse(each.tensor_info.name).src: assets.path_of(each) for each in assets.listed(state)},
        removed_signatures=tuple(other_signatures),
    )


def _rewrite_parts(context: EditContext, builder: DeltaBuilder, frozen: Frozen) -> None:
    """Keep only the frozen signatures and the init op, and drop the saved state and the outdated collections."""
    state = context.state
    for key in state.signatures:
        builder.write(state.signatures.without_signature(key))
    if frozen.key is not None and frozen.signature is not None:
        builder.write(state.signatures.with_signature(frozen.key, frozen.signature))
    for key, alias in frozen.aliases.items():
        builder.write(state.signatures.with_signature(key, alias))
    for name in _OUTDATED_COLLECTIONS:
        builder.write(state.collections.without_collection(name))
    if frozen.init_op and (state.meta_graph.is_present or frozen.signature):
        builder.write(state.collections.with_nodes(collections.MAIN_OP, [frozen.names[frozen.init_op]]))
    context.drop_other_meta_graphs(builder, "needed the checkpoint")
    builder.write(state.meta_graph.without_saved_state())
