"""Writing a frozen graph down in the model's place, and dropping all else that the model had."""

from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.inlined import Copy
from gstore.core import inputs
from gstore.edit.context import Site
from gstore.edit.delta_builder import Step
from gstore.edit.transforms.dropping.files import assets_in_use, drop_asset_files
from gstore.edit.transforms.functions import drop_dead_functions, write_functions
from gstore.edit.transforms.report import Report
from gstore.tf import assets, collections
from gstore.tf.references import Mention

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
    nodes: list[Copy]
    names: dict[Copy, str]
    functions: list[proto.FunctionDef]
    key: str | None
    signature: proto.SignatureDef | None
    init_op: Copy | None
    constants: list[Copy]  # that were variables
    staying: dict[Copy, str]  # the variables that still are, with the reason


def write_frozen(site: Site, frozen: Frozen) -> Report:
    state = site.state
    old_names = {*site.body.columns().names, *(mention.name for mention in state.references.mentions(site.name))}
    new_names = {
        copy.row.name: name for copy, name in frozen.names.items() if copy.run.call is None and copy.is_of_its_body()
    }
    other_signatures = [key for key in state.signatures.served if key != frozen.key]

    def renamed(mention: Mention) -> str | None:
        return new_names[mention.name] + mention.suffix if mention.name in new_names else None

    old_assets = assets_in_use(state, site.body.columns())
    step = site.step()
    step.replace_body(naming.to_columns(frozen.nodes, frozen.names))
    step.rewrite_mentions(old_names, renamed)
    write_functions(state, step, frozen.functions)
    _rewrite_parts(site, step, frozen)
    step.apply()
    drop_asset_files(site, old_assets)
    dead_functions = drop_dead_functions(site)

    signature = frozen.signature or proto.SignatureDef()
    return Report(
        removed=tuple(name for name in old_names if name not in new_names),
        removed_functions=tuple(dead_functions),
        kept={frozen.names[handle]: reason for handle, reason in frozen.staying.items()},
        frozen=tuple(frozen.names[handle] for handle in frozen.constants),
        inputs={key: signature.inputs[key].name for key in sorted(signature.inputs)},
        outputs={key: signature.outputs[key].name for key in sorted(signature.outputs)},
        init_op=frozen.names[frozen.init_op] if frozen.init_op else None,
        assets={inputs.parse(each.tensor_info.name).src: assets.path_of(each) for each in assets.listed(state)},
        removed_signatures=tuple(other_signatures),
    )


def _rewrite_parts(site: Site, step: Step, frozen: Frozen) -> None:
    state = site.state
    for key in state.signatures:
        step.write(state.signatures.without_signature(key))
    if frozen.key is not None and frozen.signature is not None:
        step.write(state.signatures.with_signature(frozen.key, frozen.signature))
    for name in _OUTDATED_COLLECTIONS:
        step.write(state.collections.without_collection(name))
    if frozen.init_op and (state.meta_graph.is_present or frozen.signature):
        step.write(state.collections.with_nodes(collections.MAIN_OP, [frozen.names[frozen.init_op]]))
    if state.meta_graph.other_meta_graphs:
        site.warn("meta_graphs_dropped", "the file's other meta graphs needed the checkpoint, and were dropped with it")
    step.write(state.meta_graph.without_saved_state())
