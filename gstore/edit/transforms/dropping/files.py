"""Dropping the tensors of a checkpoint that nothing restores, and the assets that nothing reads."""

from collections.abc import Iterable

from gstore import proto
from gstore.core import inputs
from gstore.core.columns import Columns
from gstore.core.errors import Advice
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.tf import assets
from gstore.tf.checkpoint import layout
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.state import State
from gstore.tf.variables import saver

_ATTRIBUTES = ".ATTRIBUTES/"  # in a key, between an object's path and the name of one of its values


def drop_unread_tensors(context: EditContext) -> None:
    """Drop the tensors that no loader reads. The checkpoint goes whole if nothing is restored from it."""
    state = context.state
    checkpoint = state.checkpoint
    if not checkpoint.is_present:
        return
    builder = context.new_delta()
    if not (saver.restore_op(state.reader) or state.meta_graph.has_object_graph or state.variables):
        builder.write(dict.fromkeys(filter(layout.is_of_checkpoint, state.reader.parts())))
    elif unread := _unread_keys(state):
        check_checkpoint(context)
        builder.write(checkpoint.without(unread))
    builder.apply()


def check_checkpoint(context: EditContext) -> None:
    """Refuse a checkpoint from which single tensors cannot be dropped."""
    state = context.state
    cannot = "the weights that are cut off cannot be dropped"
    if problems := state.checkpoint.problems():
        advice = Advice("load the model with a whole checkpoint")
        raise context.refusal(f"{cannot}: {problems[0].message}", advice=advice)
    has_other_files = any(key.startswith(layout.file_key("")) for key in state.reader.parts())
    if has_other_files and not state.checkpoint.is_present:
        advice = Advice("save the model again with TensorFlow 1.0 or later")
        raise context.refusal(f"{cannot}: the checkpoint is in a format that gstore does not read", advice=advice)
    if state.checkpoint.is_present and not saver.lists_its_keys(state.reader):
        raise context.refusal(f"{cannot}: the saver computes the keys that it restores", advice=FREEZE_FIRST)


def _unread_keys(state: State) -> list[str]:
    """Return the checkpoint's keys that no saver, node or object restores."""
    read = {OBJECT_GRAPH_KEY, *saver.required_keys(state.reader), *saver.keys_read_by_main_graph(state.reader)}
    read.update(key for variable in state.variables.values() for key in variable.keys)
    saved = state.checkpoint.object_graph()
    if any(each.HasField("registered_saver") for each in saved.nodes):  # such a saver chooses its own keys
        return []
    values = [value for each in saved.nodes for value in each.attributes]
    if not state.meta_graph.has_object_graph:  # a Saver finds a variable's value among objects by its name
        values = [value for value in values if value.full_name in read]
    owners = {_owner(value.checkpoint_key) for value in values}
    return [key for key in state.checkpoint if key not in read and _owner(key) not in owners]


def _owner(key: str) -> str:
    """Return the prefix that the keys of one object's values share. A table has several that its object omits."""
    path, separator, _ = key.rpartition(_ATTRIBUTES)
    return path + separator if separator else key


def assets_in_use(state: State, columns: Columns) -> list[proto.AssetFileDef]:
    """Return the assets that a node reads. Any other asset is there for the model's clients."""
    listed_assets = assets.listed(state)
    nodes = [inputs.parse(asset.tensor_info.name).src for asset in listed_assets]
    positions = columns.positions(nodes)
    is_read = columns.with_consumer(~columns.edges.is_control)
    pairs = zip(listed_assets, nodes, strict=True)
    return [asset for asset, node in pairs if node in positions and is_read[positions[node]]]


def drop_asset_files(context: EditContext, candidates: Iterable[proto.AssetFileDef]) -> bool:
    """Drop the files of the candidates that the model no longer lists. Return whether there were any."""
    paths = set(map(assets.path_of, candidates)) - set(map(assets.path_of, assets.listed(context.state)))
    builder = context.new_delta()
    builder.write(assets.without_files(context.state, paths))
    has_files = bool(builder)
    builder.apply()
    return has_files
