"""Finding the weights and assets that an update would lose, or would leave over from the model before."""

from collections.abc import Iterator

from gstore.analysis.checks.variables import absent_checkpoint
from gstore.core.errors import Advice, Fault, listed
from gstore.core.rows import MAIN
from gstore.formats.losses import needs_checkpoint
from gstore.formats.model import Model
from gstore.formats.repairs import Repair
from gstore.tf import assets
from gstore.tf.checkpoint import layout
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

_GIVE_THE_FOLDER = Advice(
    "give the model's whole folder, or to commit it as it is pass repair=True",
    "give the model's whole folder, or to commit it as it is add --repair",
)
_GIVE_THE_CHECKPOINT = Advice(
    "name its checkpoint with checkpoint=, or to keep the graph's weights pass repair=True",
    "name its checkpoint with --checkpoint, or to keep the graph's weights add --repair",
)
_GIVE_THE_MODEL = Advice(
    "give the SavedModel or the .meta file with its checkpoint, or to keep the graph's weights pass repair=True",
    "give the SavedModel or the .meta file with its checkpoint, or to keep the graph's weights add --repair",
)


def lost_files(before: State, after: State, model: Model) -> Iterator[Repair]:
    """Yield a repair for each kind of file that the graph had and still needs, and that the model does not bring."""
    if stale_weights := _stale_weights_fault(before, after, model):
        yield Repair(stale_weights, "kept those weights")

    if before.checkpoint.is_present and not after.checkpoint.is_present and any(absent_checkpoint(after)):
        problem = "the graph has a checkpoint, and this model restores its variables from one but has none"
        yield Repair(Fault("missing_checkpoint", problem, advice=_GIVE_THE_FOLDER), "left the graph without weights")

    if model.is_saved_model_without_folder:
        stale_assets = [path for path in map(assets.path_of, assets.listed(after)) if _has_asset(after, path)]
        if stale_assets:
            problem = (
                f"this SavedModel came without its folder, so it would read the graph's old {listed(stale_assets)}"
            )
            yield Repair(Fault("missing_asset", problem, advice=_GIVE_THE_FOLDER), "kept those assets")

    missing = [assets.path_of(asset) for asset in assets.missing(after)]
    lost_assets = [path for path in missing if _has_asset(before, path)]
    if lost_assets:
        problem = f"the graph has {listed(lost_assets)}, which this model lists as assets but lacks"
        yield Repair(Fault("missing_asset", problem, advice=_GIVE_THE_FOLDER), "left the graph without them")

    absent_shards = Part(PartKind.ABSENT_SHARDS).key
    if absent_shards in model.parts and not before.reader.digest(absent_shards):
        problem = "the graph has its weights, and this TensorFlow.js model lacks some of its shards"
        yield Repair(Fault("absent_shards", problem, advice=_GIVE_THE_FOLDER), "left their constants without values")


def _stale_weights_fault(before: State, after: State, model: Model) -> Fault | None:
    """Return a fault if the model brings no checkpoint, and would run on one that may not be its own.

    A GraphDef never comes with weights. It counts as the same model, edited, for as long as it has the same variables.
    """
    brings_checkpoint = model.covers_part(layout.file_key(layout.INDEX_SUFFIX))
    if brings_checkpoint or not before.checkpoint.is_present:
        return None
    outcome = "so it would run on the weights that the graph had before"
    if model.is_saved_model_without_folder:
        return Fault(
            "missing_checkpoint", f"this SavedModel came without its folder, {outcome}", advice=_GIVE_THE_FOLDER
        )
    if not needs_checkpoint(after):
        return None
    if model.covers_part(Part(PartKind.META_GRAPH).key):
        problem = f"this meta graph came without its checkpoint, {outcome}"
        return Fault("missing_checkpoint", problem, advice=_GIVE_THE_CHECKPOINT)
    if _variable_layout(before) != _variable_layout(after):
        problem = f"this file has other variables than the graph and no checkpoint, {outcome}"
        return Fault("missing_checkpoint", problem, advice=_GIVE_THE_MODEL)
    return None


def _variable_layout(state: State) -> object:
    """Return a key for a model's variables without their values: their handles, keys, types and shapes."""
    handles = {row.name for row in state.body(MAIN).search("", families.VARIABLE)}
    saved = {(frozenset(each.nodes), frozenset(each.keys), each.dtype, each.shape) for each in state.variables.values()}
    return handles, saved


def _has_asset(state: State, path: str) -> bool:
    """Return whether a state has an asset file at `path`, or a folder of them."""
    files = [part.name for part in map(Part.of, state.reader.parts()) if assets.is_asset(part)]
    return assets.is_among(path, files)
