"""Replacing the model in a SavedModel's folder, and keeping whatever else the user has put there."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from gstore import proto
from gstore.core import wire
from gstore.core.errors import Error, listed
from gstore.core.system.permissions import copy_permissions, count_shared_permissions
from gstore.core.system.staging import clear_leftovers, staging_in
from gstore.formats import sources, targets, text
from gstore.formats.folders import SAVED_MODEL_BINARY, SAVED_MODEL_TEXT
from gstore.tf import assets
from gstore.tf.collections import records_in

IsStored = Callable[[Path], bool]  # whether the store has a file's content

_TENSORFLOW_FILES = re.compile(
    r"""saved_model\.(pb|pbtxt|cpb)(\.gz)? | fingerprint\.pb | keras_metadata\.pb | tfhub_module\.pb
    | debug/saved_model_debug_info\.pb
    | variables/(checkpoint | variables(\.index | (\.data)?-\d{5}-of-\d{5})?)
    | variables/variables_temp(_[0-9a-f]+)?(/part-\d{5}[^/]*)?""",
    re.VERBOSE,
)
_LOADED_FOLDERS = ("variables", "assets")
_ASSET_FOLDERS = ("assets/", "assets.extra/")
_ASSET_COLLECTION = "saved_model_assets"


@contextmanager
def replacing_model(path: Path, is_stored: IsStored) -> Iterator[Path]:
    """Yield an empty folder to write a SavedModel in, and then put that folder in the place of `path`.

    The user's files are linked into the new folder before it moves, so they are at their paths at every moment.
    """
    with targets.reporting_write_errors(path):
        target = Path(os.path.realpath(path))
        clear_leftovers(target)
        targets.check_folder(path)
        targets.make_folder(path.parent)
        with staging_in(target.parent) as staging:
            new = staging.new / target.name
            new.mkdir()
            yield new
            if target.is_dir():
                OldFolder(target, is_stored).carry_over_to(new)
            replaced = staging.move_folder(target.name)
            if replaced:  # a file may have been added at the last moment
                OldFolder(replaced, is_stored).link_user_files_into(target)


def is_judged_by_content(entry: str, is_in_the_way: bool) -> bool:
    """Return whether `OldFolder` may read a file, to tell what belongs to the model and what would be lost."""
    if _TENSORFLOW_FILES.fullmatch(entry):
        return entry in (SAVED_MODEL_BINARY, SAVED_MODEL_TEXT)
    return is_in_the_way or entry in _LOADED_FOLDERS or entry.startswith(_ASSET_FOLDERS)


class OldFolder:
    """A folder that is being replaced. Its entries are its files, links and empty folders, by relative path."""

    def __init__(self, root: Path, is_stored: IsStored) -> None:
        self._root = root
        self._is_stored = is_stored
        self._entries = list(_entries_of(root))

    def carry_over_to(self, new: Path) -> None:
        """Give the new folder the user's files and this folder's permissions. Raises if a file would be lost."""
        self._copy_file_permissions(new)
        self.refuse_to_lose(self.link_user_files_into(new))
        for parent, _, _ in os.walk(new, topdown=False):
            old = self._root / Path(parent).relative_to(new)
            if old.is_dir():
                copy_permissions(old, Path(parent))

    def refuse_to_lose(self, blocked: list[str]) -> None:
        """Raise OSError unless the store has a copy of each of the user's entries whose path the new model takes."""
        would_be_lost = [entry for entry in blocked if not self._is_in_store(entry)]
        if would_be_lost:
            raise OSError(
                f"the model's own files would overwrite {listed(would_be_lost)}, of which the store has no copy; "
                "move that away, or name another folder"
            )

    def link_user_files_into(self, new: Path) -> list[str]:
        """Link each entry that is not the model's into the new folder, and return the entries whose path is taken."""
        blocked = []
        for entry in self._entries:
            if self.belongs_to_model(entry):
                continue
            try:
                _link(self._root / entry, new / entry)
            except (FileExistsError, NotADirectoryError):
                blocked.append(entry)
            except FileNotFoundError:
                pass  # it has been removed since it was listed
            except OSError as error:
                raise OSError(f"{entry!r} is not the model's, and cannot be kept: {error.strerror}") from error
        return blocked

    def belongs_to_model(self, entry: str) -> bool:
        """Return whether an entry is part of the old model, and so is replaced and not kept."""
        if entry in _LOADED_FOLDERS:  # it is empty, or a link
            return not (self._root / entry).is_file()
        if _TENSORFLOW_FILES.fullmatch(entry):
            return True
        if not entry.startswith(_ASSET_FOLDERS):
            return False
        path = PurePosixPath(entry)
        is_in_listed_asset = not self._listed_assets.isdisjoint(map(str, (path, *path.parents)))
        if is_in_listed_asset:
            return True
        # An earlier export may have brought an asset that its graph does not list, such as warm-up requests.
        return self._is_in_store(entry) and (self._root / entry).stat().st_size > 0

    def _is_in_store(self, entry: str) -> bool:
        """Return whether an entry is a file whose content the store has."""
        path = self._root / entry
        return path.is_file() and self._is_stored(path)

    @cached_property
    def _listed_assets(self) -> set[str]:
        """The paths of the assets that the old model lists. If it cannot be read, they count as the user's."""
        with suppress(OSError, Error, *wire.PARSE_ERRORS):
            meta_graphs = _read_saved_model(self._root).meta_graphs
            paths = {assets.path_of(asset) for meta_graph in meta_graphs for asset in _assets_of(meta_graph)}
            return paths - {"assets"}
        return set()

    def _copy_file_permissions(self, new: Path) -> None:
        """Give each file in the new folder the permissions of the file that it replaces.

        A file with a new name, such as another shard, gets those of the old model's most private file.
        """
        model_files = [self._root / entry for entry in self._entries if _TENSORFLOW_FILES.fullmatch(entry)]
        with suppress(FileNotFoundError):  # another export has just replaced the folder
            most_private = min(filter(Path.is_file, model_files), key=count_shared_permissions, default=None)
            for entry in _entries_of(new):
                old = self._root / entry if (self._root / entry).is_file() else most_private
                if old and (new / entry).is_file():
                    copy_permissions(old, new / entry)


def _read_saved_model(folder: Path) -> proto.SavedModel:
    """Parse a folder's saved_model.pb, or else its saved_model.pbtxt."""
    if (folder / SAVED_MODEL_BINARY).is_file():
        return proto.SavedModel.FromString((folder / SAVED_MODEL_BINARY).read_bytes())
    with sources.opened(folder / SAVED_MODEL_TEXT) as opened:
        data = text.to_binary(opened.stream, opened.head, opened.size, proto.SavedModel)
        return proto.SavedModel.FromString(data)


def _assets_of(meta_graph: proto.MetaGraphDef) -> list[proto.AssetFileDef]:
    """Return the assets that a meta graph lists, in its own field or in the collection that older models use."""
    records = records_in(_ASSET_COLLECTION, meta_graph.collection_def[_ASSET_COLLECTION])
    in_collection = [record.message for record in records if isinstance(record.message, proto.AssetFileDef)]
    return [*meta_graph.asset_file_def, *in_collection]


def _entries_of(root: Path) -> Iterator[str]:
    """Yield the relative paths of all files, links and empty folders under a folder. No link is followed."""
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            children = sorted(folder.iterdir())
        except FileNotFoundError:
            continue
        if not children and folder != root:
            yield folder.relative_to(root).as_posix()
        for child in children:
            if _is_real_folder(child):
                pending.append(child)
            else:
                yield child.relative_to(root).as_posix()


def _is_real_folder(path: Path) -> bool:
    """Return whether a path is a folder, and not a link to one."""
    return not path.is_symlink() and path.is_dir()


def _link(old: Path, new: Path) -> None:
    """Recreate an entry at a new path: a symbolic link or an empty folder as such, and a file as a hard link."""
    new.parent.mkdir(parents=True, exist_ok=True)
    if old.is_symlink():
        new.symlink_to(os.readlink(old))  # noqa: PTH115  (Path would tidy the link's text)
    elif old.is_dir():
        new.mkdir(exist_ok=True)
    else:
        new.hardlink_to(old)
