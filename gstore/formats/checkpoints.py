"""Finding the checkpoint of a TensorFlow 1 meta graph. Its files share a prefix, such as `model.ckpt-100`."""

import os
from pathlib import Path

from gstore.core.errors import Advice, FormatError, NotFoundError, listed
from gstore.core.system import store_files
from gstore.formats import sources
from gstore.formats.folders import Folder, is_main_file
from gstore.formats.paths import checked_path
from gstore.formats.remote_paths import RemotePath, place_of
from gstore.tf.checkpoint.layout import INDEX_SUFFIX, SUFFIX

CheckpointPath = str | os.PathLike[str]

_STATE_FILE = "checkpoint"  # in which a Saver lists what it has written
_META_SUFFIX = ".meta"


def prefix_beside(meta_file: Path) -> Path:
    """Return the checkpoint prefix that TensorFlow pairs with a meta graph's file.

    >>> [prefix_beside(Path(name)).name for name in ("net.ckpt-7.meta", "net.meta.txt.gz", "net")]
    ['net.ckpt-7', 'net', 'net']
    """
    name = Path(meta_file.name.removesuffix(".gz") or meta_file.name)
    for candidate in (name, Path(name.stem)):
        if candidate.suffix == _META_SUFFIX:
            return meta_file.with_name(candidate.stem)
    return meta_file


def find_prefix(given: CheckpointPath, meta_file: Path | None) -> Path:
    """Return the prefix of a checkpoint, given that prefix, any of the checkpoint's files, or its folder."""
    path = checked_path(given)
    if has_index(path):
        return path
    if not os.path.lexists(path):
        nearby = _checkpoint_names_in(path.parent) if path.parent.is_dir() else []
        if path.name in nearby:
            return path
        advice = Advice(f"its folder has {listed(nearby)}") if nearby else None
        raise NotFoundError.of("no_file", f"there is no checkpoint {str(path)!r}", advice=advice)
    if path.is_dir():
        return _prefix_in(path, meta_file)
    if path.name == _STATE_FILE:
        return _prefix_in(path.parent, meta_file)
    prefix = path.with_suffix("") if SUFFIX.fullmatch(path.suffix) else prefix_beside(path)
    if not has_files(prefix):
        advice = Advice("one that is a single file, from before TensorFlow 1.0, must be saved again by TensorFlow")
        raise missing_index_error(prefix, advice if prefix == path else None)
    return prefix


def is_checkpoint(given: object) -> bool:
    """Return whether a source is the path of a bare checkpoint: its prefix, one of its files, or a folder of them."""
    if not isinstance(given, str | os.PathLike):
        return False
    path = place_of(given)
    if isinstance(path, RemotePath):
        with sources.reporting_read_errors(path):
            return _is_remote_checkpoint(path)
    if os.path.isdir(path):  # noqa: PTH112  (never raises)
        is_model = any(map(is_main_file, path.iterdir()))
        return not is_model and bool(_checkpoint_names_in(path))
    return bool(SUFFIX.fullmatch(path.suffix)) if os.path.lexists(path) else has_index(path)


def _is_remote_checkpoint(url: RemotePath) -> bool:
    """Return whether a URL is that of a bare checkpoint."""
    if url.is_web:
        return False
    entry = url.entry()
    if entry is None:
        return (url.parent / f"{url.name}{INDEX_SUFFIX}").exists()
    files = list(map(Path, url.listing() if entry.is_folder else [url.name]))
    return not any(map(is_main_file, files)) and any(SUFFIX.fullmatch(file.suffix) for file in files)


def is_file_of(file: Path, prefix: Path) -> bool:
    """Return whether a file is named as the index or a shard of the checkpoint with this prefix."""
    return file.stem == prefix.name and SUFFIX.fullmatch(file.suffix) is not None


def missing_index_error(prefix: Path, advice: Advice | None) -> NotFoundError:
    """Return the error for a checkpoint that lacks its .index file."""
    problem = f"there is no file {f'{prefix}{INDEX_SUFFIX}'!r}, which a checkpoint needs"
    return NotFoundError.of("no_file", problem, advice=advice)


def has_files(prefix: Path) -> bool:
    """Return whether a checkpoint has an index or any shard."""
    return has_index(prefix) or prefix.name in _checkpoint_names_in(prefix.parent)


def has_index(prefix: Path) -> bool:
    """Return whether a checkpoint has its .index file. A broken link counts."""
    return os.path.lexists(f"{prefix}{INDEX_SUFFIX}")


def _checkpoint_names_in(folder: Path) -> list[str]:
    """Return the sorted names of the checkpoints that have an index or a shard in a folder."""
    return sorted({file.stem for file in folder.iterdir() if SUFFIX.fullmatch(file.suffix)})


def _prefix_in(folder: Path, meta_file: Path | None) -> Path:
    """Return the prefix of a folder's only checkpoint, or else of the one that is named after the meta graph."""
    names = _checkpoint_names_in(folder)
    if not names:
        raise NotFoundError.of("no_file", f"the folder {str(folder)!r} holds no checkpoint: it has no .index file")
    if len(names) == 1:
        return folder / names[0]
    if meta_file and prefix_beside(meta_file).name in names:
        return folder / prefix_beside(meta_file).name
    problem = f"the folder {str(folder)!r} holds several checkpoints: {listed(names)}"
    raise FormatError.of("bad_checkpoint", problem, advice=Advice("name one of them"))


def files_of(prefix: Path, follow_links: bool) -> dict[str, Path]:
    """Return a checkpoint's index and shards, keyed by the endings of their names."""
    folder = Folder(prefix.parent, follow_links, was_named=False)
    files = {}
    for file in sorted(prefix.parent.iterdir()):
        if is_file_of(file, prefix):
            folder.check_links(file.name)
            if not file.is_file() or store_files.is_open_store_file(file):
                raise FormatError.of("unreadable", f"{file.name!r} is a broken link, a special file or a store")
            files[file.suffix] = file
    return files
