"""TensorFlow Serving's layout: a folder that holds each version of a model in a subfolder with a number for a name."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gstore.core.errors import Advice, FormatError, listed
from gstore.core.system.staging import staging_in
from gstore.formats import targets
from gstore.formats.folders import is_main_file

_NUMBER = re.compile(r"[0-9]{1,19}")  # Serving reads it into 64 bits


def is_version(name: str) -> bool:
    """Return whether a folder's name is a version's number."""
    return _NUMBER.fullmatch(name) is not None


def highest(names: Iterable[str], holds_model: Callable[[str], bool]) -> str | None:
    """Return the highest version among the names of a folder's subfolders, or None if no version holds a model.

    Raises if only lower versions hold one, since to take an old model for the newest would go unnoticed.

    >>> highest(["9", "10", "logs"], lambda name: True)
    '10'
    """
    versions = sorted(filter(is_version, names), key=int, reverse=True)
    found = next(filter(holds_model, versions), None)
    if found is None:
        return None
    alike = sorted(name for name in versions if int(name) == int(versions[0]))
    if len(alike) > 1:
        problem = f"the folders {listed(alike)} are the same version"
        raise FormatError.of("not_a_graph", problem, advice=Advice("name one of them"))
    if found != versions[0]:
        problem = f"the highest version, {versions[0]}, holds no saved_model.pb, so it may be half written"
        raise FormatError.of("not_a_graph", problem, advice=Advice(f"try again later, or name the folder of {found}"))
    return found


def highest_in(folder: Path) -> str | None:
    """Return the name of a local folder's highest version, or None if it is a model itself or has no versions."""
    if holds_model(folder):
        return None
    names = [entry.name for entry in folder.iterdir() if is_version(entry.name) and entry.is_dir()]
    return highest(names, lambda name: holds_model(folder / name))


def holds_model(folder: Path) -> bool:
    """Return whether a local folder has a saved_model.pb or a model.json."""
    return any(is_main_file(entry) and entry.is_file() for entry in folder.iterdir())


def next_after(names: Iterable[str]) -> int:
    """Return the next version's number, given all the names in a folder. Raises OSError if it is a model itself."""
    names = list(names)
    if any(is_main_file(Path(name)) for name in names):
        raise OSError("it is a model's own folder; for the next version, name the folder that holds the versions")
    return max(map(int, filter(is_version, names)), default=0) + 1


@dataclass
class NewVersion:
    """The hidden folder in which a version is written, and the number that it gets once it is whole."""

    folder: Path
    number: int = 0


@contextmanager
def adding_version(base: Path) -> Iterator[NewVersion]:
    """Yield an empty folder to write a SavedModel in, and then make that the next version in `base`, in one step."""
    with targets.reporting_write_errors(base):
        targets.make_folder(base)
        _next_in(base)  # so that a wrong folder is refused before the model is written
        with staging_in(base) as staging:
            version = NewVersion(staging.new / "version")
            version.folder.mkdir()
            yield version
            while not version.number:
                version.number = _try_next_number(version.folder, base)


def _next_in(base: Path) -> int:
    """Return the next version's number in a local folder."""
    return next_after(entry.name for entry in base.iterdir())


def _try_next_number(folder: Path, base: Path) -> int:
    """Rename a folder to the next number and return that, or return 0 if another export has just taken it."""
    number = _next_in(base)
    if not is_version(str(number)):
        raise OSError("its highest version has the largest number that there is")
    try:
        folder.rename(base / str(number))  # this never replaces a folder that holds anything
    except OSError:
        if _next_in(base) == number:
            raise
        return 0
    return number
