"""The files that a SavedModel's nodes read, such as vocabularies. A loader feeds the path of each to a tensor."""

import posixpath

from gstore import proto
from gstore.core import inputs, parts, wire
from gstore.core.delta import PartWrites
from gstore.core.rows import MAIN
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State

_COLLECTION = "saved_model_assets"  # where older models list them
_FOLDER = "assets/"


def listed(state: State) -> list[proto.AssetFileDef]:
    """Return the model's assets, from its own list or else from the older collection.

    The messages are shared, and must not be changed.
    """
    own = list(state.reader.decoded(parts.ASSETS, proto.MetaGraphDef.FromString).asset_file_def)
    records = state.collections.records(_COLLECTION)
    return own or [record.message for record in records if isinstance(record.message, proto.AssetFileDef)]


def with_list(assets: list[proto.AssetFileDef]) -> PartWrites:
    """Return the part writes that make these the model's assets, and remove the older collection."""
    return {
        parts.ASSETS: wire.canonical(proto.MetaGraphDef(asset_file_def=assets)) if assets else None,
        parts.COLLECTION + _COLLECTION: None,
    }


def without_files(state: State, paths: set[str]) -> PartWrites:
    """Return the part writes that remove the assets at these paths, each of which is a file or a folder."""
    folders = tuple(f"{path}/" for path in paths)
    files = state.reader.keys_under(parts.FILE)
    return {parts.FILE + file: None for file in files if file in paths or file.startswith(folders)}


def is_asset(part: Part) -> bool:
    """Return whether a part is a file in the model's assets folder. The empty folder, which a bucket drops, is not."""
    return part.kind is PartKind.FILE and part.name.startswith(_FOLDER) and part.name != _FOLDER


def path_of(asset: proto.AssetFileDef) -> str:
    """Return an asset's path within the model's folder."""
    return posixpath.normpath(_FOLDER + asset.filename)


def digest_of(state: State, asset: proto.AssetFileDef) -> str | None:
    """Return the digest of an asset's file, or None if it is absent or is a folder."""
    return state.reader.digest(parts.FILE + path_of(asset))


def is_read(state: State, asset: proto.AssetFileDef) -> bool:
    """Return whether any node reads the tensor to which an asset's path is fed."""
    return bool(state.body(MAIN).fanouts([inputs.parse(asset.tensor_info.name).src], control=False))


def missing(state: State) -> list[proto.AssetFileDef]:
    """Return the assets that a SavedModel lists but lacks. An asset may be a folder."""
    if not state.meta_graph.is_saved_model:
        return []
    files = state.reader.keys_under(parts.FILE)
    return [asset for asset in listed(state) if not is_among(path_of(asset), files)]


def is_among(path: str, files: list[str]) -> bool:
    """Return whether one of the files is at this path, or under it."""
    return any(file == path or file.startswith(f"{path}/") for file in files)
