"""Fetching a model or a checkpoint from a URL into a temporary folder, where it is then read like any other.

Only those files are fetched that a load of the same local path would read.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from gstore.core.errors import Advice, Error, FormatError
from gstore.formats import checkpoints, folders, sources, text, versions
from gstore.formats.copies import Copies, require_room
from gstore.formats.folders import Folder
from gstore.formats.remote_paths import Progress, RemotePath
from gstore.tf.checkpoint.layout import INDEX_SUFFIX, SUFFIX


def fetch_model(url: RemotePath, copies: Copies, wants_checkpoint: bool) -> Path:
    """Fetch a model's folder, or its file and those that go with it. Return the local path that stands for `url`."""
    local = sources.place_for_copy(url, copies)
    with sources.reporting_read_errors(url):
        if url.is_dir():
            _fetch_folder(url, local)
        elif folders.is_saved_model_file(local) and not url.is_web and url.exists():
            beside = Folder(local.parent, follow_links=False, was_named=False)
            _fetch_tree(url.parent, local.parent, lambda name: name == url.name or beside.covers(name))
        else:
            sources.download(url, local)
            _fetch_shards(url, local)
            _fetch_checkpoint_beside(url, local, wants_checkpoint)
    return local


def _fetch_folder(url: RemotePath, local: Path) -> None:
    """Fetch the model in a folder, or else the highest of its versions."""
    local.mkdir()
    if not _holds_model(url):
        subfolders = [name for name, entry in url.listing().items() if entry.is_folder and versions.is_version(name)]
        version = versions.highest(subfolders, lambda name: _holds_model(url / name))
        if version is None:
            raise folders.no_model_error()
        url, local = url / version, local / version
    _fetch_tree(url, local, lambda name: not name.startswith("."))
    for name in url.listing():
        if name.startswith(".") and not folders.leads_out_anywhere(name):
            (local / name).touch()  # so that the load says that it was left out


def _holds_model(folder: RemotePath) -> bool:
    """Return whether a folder has a saved_model.pb or a model.json."""
    return any(folders.is_main_file(Path(name)) and not entry.is_folder for name, entry in folder.listing().items())


def _fetch_tree(url: RemotePath, local: Path, is_wanted: Callable[[str], bool]) -> None:
    """Fetch the wanted entries of a folder. Raises if they change meanwhile, since that could mix two models."""
    entries = url.tree(is_wanted)
    total = sum(entry.size for entry in entries.values())
    local.mkdir(exist_ok=True)
    require_room(local, total)
    progress = Progress(f"Fetching {url}", total)
    for relative, entry in entries.items():
        if folders.leads_out_anywhere(relative):
            raise FormatError.of("outside_path", f"the path {relative!r} leads out of the model's folder")
        if entry.is_folder:
            (local / relative).mkdir(parents=True, exist_ok=True)
        elif entry.type != "file":
            raise FormatError.of("unreadable", f"{relative!r} is a link or a special file")
        else:
            (url / relative).download(local / relative, progress)
    if url.tree(is_wanted) != entries:
        raise FormatError.of("unreadable", "it changed while it was being fetched", advice=Advice("try again"))


def _fetch_shards(url: RemotePath, local: Path) -> None:
    """If a fetched file is a TensorFlow.js model, fetch those of its shards that are there."""
    folder = Folder(local.parent, follow_links=False, was_named=False)
    for name in dict.fromkeys(_shards_named_in(local)):
        with suppress(FileNotFoundError):  # the load warns of it
            (url.parent / name).download(folder.checked_path(name), Progress(f"Fetching {url.parent / name}"))


def _shards_named_in(file: Path) -> Iterator[str]:
    """Yield the shards that a TensorFlow.js manifest names. What is wrong with the file is left to the load."""
    if not file.name.removesuffix(".gz").endswith(".json"):
        return
    with suppress(Error, LookupError, TypeError), sources.opened(file) as opened:
        for group in text.parse_json(opened.read())["weightsManifest"]:
            yield from (name for name in group["paths"] if isinstance(name, str))


def _fetch_checkpoint_beside(url: RemotePath, local: Path, is_wanted: bool) -> None:
    """Fetch the checkpoint beside a .meta file if it is wanted, and otherwise only show that it is there."""
    prefix = checkpoints.prefix_beside(local)
    index = prefix.name + INDEX_SUFFIX
    if prefix == local or url.is_web or not (url.parent / index).exists():
        return
    if is_wanted:
        _fetch_tree(url.parent, local.parent, lambda name: checkpoints.is_file_of(Path(name), prefix))
    else:
        local.with_name(index).touch()


def fetch_checkpoint(url: RemotePath, copies: Copies, meta_file: Path | None) -> Path:
    """Fetch the checkpoint that a URL names, as a prefix, a file or a folder, and return its local prefix."""
    if url.is_web:
        problem = f"a checkpoint is several files, and those at {str(url)!r} cannot be listed"
        raise FormatError.of("unreadable", problem, advice=Advice("download them first"))
    local = sources.place_for_copy(url, copies)
    with sources.reporting_read_errors(url):
        folder, local_folder = (url, local) if url.is_dir() else (url.parent, local.parent)
        local_folder.mkdir(exist_ok=True)
        for name in folder.listing():
            if (name == url.name or SUFFIX.fullmatch(Path(name).suffix)) and not folders.leads_out_anywhere(name):
                (local_folder / name).touch()  # the names alone decide which checkpoint is meant
    prefix = checkpoints.find_prefix(local, meta_file)
    with sources.reporting_read_errors(url):
        _fetch_tree(folder, local_folder, lambda name: checkpoints.is_file_of(Path(name), prefix))
    return prefix
