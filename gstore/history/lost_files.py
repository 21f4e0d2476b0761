"""Finding the weights and assets that an update would lose, or would leave over from the model before."""

from collections.abc import Iterator

from gstore.analysis.checks.variables import absent_checkpoint
from gstore.core.errors import Advice, Fault, listed
from gstore.formats.model import Model
from gstore.formats.repairs import Repair
from gstore.tf import assets
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

GIVE_THE_FOLDER = Advice(
    "give the model's whole folder, or to commit it as it is pass repair=True",
    "give the model's whole folder, or to commit it as it is add --repair",
)


def lost_files(before: State, after: State, model: Model) -> Iterator[Repair]:
    """Yield a repair for each kind of file that the graph had and still needs, and that the model does not bring."""
    if before.checkpoint.is_present and model.is_saved_model_without_folder:
        problem = "this SavedModel came without its folder, so it would run on the weights that the graph had before"
        yield Repair(Fault("missing_checkpoint", problem), "kept those weights")

    if before.checkpoint.is_present and not after.checkpoint.is_present and any(absent_checkpoint(after)):
        problem = "the graph has a checkpoint, and this model restores its variables from one but has none"
        yield Repair(Fault("missing_checkpoint", problem), "left the graph without weights")

    missing = [assets.path_of(asset) for asset in assets.missing(after)]
    lost_assets = [path for path in missing if _has_asset(before, path)]
    if lost_assets:
        problem = f"the graph has {listed(lost_assets)}, which this model lists as assets but lacks"
        yield Repair(Fault("missing_asset", problem), "left the graph without them")

    absent_shards = Part(PartKind.ABSENT_SHARDS).key
    if absent_shards in model.parts and not before.reader.digest(absent_shards):
        problem = "the graph has its weights, and this TensorFlow.js model lacks some of its shards"
        yield Repair(Fault("absent_shards", problem), "left their constants without values")


def _has_asset(state: State, path: str) -> bool:
    """Return whether a state has an asset file at `path`, or a folder of them."""
    files = [part.name for part in map(Part.of, state.reader.parts()) if assets.is_asset(part)]
    return any(file == path or file.startswith(f"{path}/") for file in files)
