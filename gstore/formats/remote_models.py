"""Exporting a SavedModel to a URL, by the rules that hold for a local folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from gstore.formats import folders, model_folder, targets, uploads, versions
from gstore.formats.copies import Copies
from gstore.formats.folders import SAVED_MODEL_FILES
from gstore.formats.model_folder import IsStored, OldFolder
from gstore.formats.remote_paths import Progress, RemotePath
from gstore.formats.versions import NewVersion


@contextmanager
def replacing_model(url: RemotePath, is_stored: IsStored) -> Iterator[Path]:
    """Yield an empty local folder to write a SavedModel in, and then upload that in the place of the model at `url`."""
    with targets.reporting_write_errors(url), Copies() as copies:
        _refuse_file(url)
        new = copies.new_folder()
        yield new
        with uploads.upload_to(url) as upload:
            outdated = _outdated_files(url, new, copies.new_folder(), is_stored)
            upload.send(new)
            upload.commit(SAVED_MODEL_FILES, outdated)


@contextmanager
def adding_version(base: RemotePath) -> Iterator[NewVersion]:
    """Yield an empty local folder to write a SavedModel in, and then upload that as the next version in `base`."""
    with targets.reporting_write_errors(base), Copies() as copies:
        _refuse_file(base)
        versions.next_after(base.listing())  # so that a wrong folder is refused before the model is written
        version = NewVersion(copies.new_folder())
        yield version
        with uploads.upload_to(base) as upload:
            upload.send(version.folder)
            version.number = versions.next_after(base.listing())
            upload.commit(SAVED_MODEL_FILES, subfolder=str(version.number))


def _refuse_file(url: RemotePath) -> None:
    """Raise OSError if a file is where the folder should be."""
    entry = url.entry()
    if entry and not entry.is_folder:
        raise OSError(targets.NOT_A_FOLDER)


def _outdated_files(url: RemotePath, new: Path, scratch: Path, is_stored: IsStored) -> list[str]:
    """Return the files at `url` that the new model replaces or removes. Raises OSError if any other would be lost."""
    listing = {name: entry for name, entry in url.listing().items() if not uploads.is_own_file(name)}
    if listing.keys().isdisjoint(SAVED_MODEL_FILES):
        if any(not entry.is_folder or _files_under(url / name) for name, entry in listing.items()):
            raise OSError(targets.NOT_A_MODEL)
        return []
    files = [path for path in _files_under(url) if not folders.leads_out_anywhere(path)]
    in_the_way = {path for path in files if _is_in_the_way(path, new)}
    progress = Progress(f"Looking at the model in {url}")
    for path in files:
        if model_folder.is_judged_by_content(path, is_in_the_way=path in in_the_way):
            (url / path).download(scratch / path, progress)
    old = OldFolder(scratch, is_stored)
    of_model = set(filter(old.belongs_to_model, files))
    old.refuse_to_lose(sorted(in_the_way - of_model))
    return sorted(of_model | in_the_way)


def _files_under(folder: RemotePath) -> list[str]:
    """Return the relative paths of the files under a folder. Some servers still list folders that were emptied."""
    return [path for path, entry in folder.tree().items() if not entry.is_folder]


def _is_in_the_way(path: str, new: Path) -> bool:
    """Return whether the new model has something at an old file's path, or a file where it has a folder."""
    return (new / path).exists() or any((new / parent).is_file() for parent in PurePosixPath(path).parents)
