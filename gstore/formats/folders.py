"""Reading a model's folder without straying outside it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from gstore.core.errors import Advice, FormatError
from gstore.core.system import store_files

SAVED_MODEL_BINARY = "saved_model.pb"
SAVED_MODEL_TEXT = "saved_model.pbtxt"
SAVED_MODEL_FILES = (SAVED_MODEL_BINARY, SAVED_MODEL_TEXT)
ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")
_MAIN_FILES = (*SAVED_MODEL_FILES, "model.json")
_GRAPH_ENDINGS = (".meta", ".meta.txt", ".pb", ".pbtxt")
_STANDARD_ENTRIES = {
    "variables",
    "assets",
    "assets.extra",
    "debug",
    "fingerprint.pb",
    "keras_metadata.pb",
    "tfhub_module.pb",
}
_TENSORFLOW_FILE = re.compile(
    r"""
    fingerprint\.pb | keras_metadata\.pb | tfhub_module\.pb | debug/saved_model_debug_info\.pb
    | variables/variables\.(index|data-\d{5}-of-\d{5})
    | assets(\.extra)?(/[^./][^/]*)+  # at any depth, unless it is hidden
    """,
    re.VERBOSE,
)
_FOLLOW_LINKS = Advice(
    "if you trust it, load it with follow_links=True",
    "if you trust it, load it with `gstore load --follow-links`",
)


def is_main_file(path: Path) -> bool:
    """Return whether a file has one of the names that make its folder a model."""
    return path.name.removesuffix(".gz") in _MAIN_FILES


def is_saved_model_file(path: Path) -> bool:
    """Return whether a file is named saved_model.pb or saved_model.pbtxt, with or without .gz."""
    return path.name.removesuffix(".gz") in SAVED_MODEL_FILES


def may_be_graph_file(name: str) -> bool:
    """Return whether a file's name is one that graphs have."""
    is_other = name in _STANDARD_ENTRIES or name.startswith(".")
    return name.removesuffix(".gz").endswith(_GRAPH_ENDINGS) and not is_other


def no_model_error(advice: Advice | None = None) -> FormatError:
    """Return the error for a folder that is no model's."""
    return FormatError.of("not_a_graph", "the folder holds no saved_model.pb or model.json", advice=advice)


def is_extra_file(relative: str) -> bool:
    """Return whether a path in a SavedModel's folder is that of a file which TensorFlow does not write."""
    return not relative.endswith("/") and not _TENSORFLOW_FILE.fullmatch(relative)


def _is_hidden_at_top(relative: PurePath) -> bool:
    """Return whether the first name in a relative path starts with a dot."""
    return any(name.startswith(".") for name in relative.parts[:1])


def _is_side_entry(entry: Path) -> bool:
    """Return whether an entry at the top of a folder is loaded along with saved_model.pb.

    Hidden entries, such as .env and .git, are not, since they may hold secrets.
    """
    return not entry.name.startswith(".") and not is_saved_model_file(entry)


def leads_out(relative: PurePath) -> bool:
    """Return whether a path could leave its folder, by being absolute or by containing ".."."""
    return bool(relative.anchor) or ".." in relative.parts


def leads_out_anywhere(relative: str) -> bool:
    """Return whether a path that comes from another system could leave its folder, on POSIX or on Windows."""
    return leads_out(PurePosixPath(relative)) or leads_out(PureWindowsPath(relative))


@dataclass(frozen=True)
class Folder:
    """The folder that a model's file is in.

    `was_named` is true if the user named the folder itself. If they named only the file, the folder may hold unrelated
    files, as a downloads folder does.
    """

    root: Path
    follow_links: bool
    was_named: bool

    def main_file(self) -> Path:
        """Return the folder's saved_model.pb or model.json. Raises if there is none, and suggests a nearby model."""
        for name in _MAIN_FILES:
            for candidate in (name, f"{name}.gz"):
                if (self.root / candidate).is_file():
                    return self.checked_path(candidate)
        nearby = self._nearby_models()
        advice = Advice(f"try {str(max(nearby))!r}") if nearby else None
        raise no_model_error(advice)

    def _nearby_models(self) -> list[Path]:
        """Return the models one folder down, or else the files here that may be graphs."""
        models = [file.parent for file in self.root.glob("*/*") if is_main_file(file)]
        if models:
            return models
        return [file for file in self.root.iterdir() if may_be_graph_file(file.name)]

    def checked_path(self, relative: str) -> Path:
        """Return the full path of a file that the model names.

        Raises if the path leads out of the folder or is hidden at its top.
        """
        if "\0" in relative or leads_out(Path(relative)):
            raise FormatError.of("outside_path", f"the path {relative!r} leads out of the model's folder")
        if _is_hidden_at_top(Path(relative)):
            raise FormatError.of("outside_path", f"the path {relative!r} is hidden, so it is no part of the model")
        self.check_links(relative)
        return self.root / relative

    def check_links(self, relative: str) -> None:
        """Refuse a link that leads out of the folder or to what is hidden at its top, unless the user allowed links."""
        if self.follow_links:
            return
        root = self.root.resolve()
        real_path = Path(os.path.realpath(self.root / relative))  # Path.resolve raises for a loop of links
        if not real_path.is_relative_to(root):
            problem = f"{relative!r} links to a place outside the model's folder"
            raise FormatError.of("outside_path", problem, advice=_FOLLOW_LINKS)
        target = real_path.relative_to(root)
        if target != Path(relative) and _is_hidden_at_top(target):
            problem = f"{relative!r} links to the hidden {target.as_posix()!r}, which is no part of the model"
            raise FormatError.of("outside_path", problem, advice=_FOLLOW_LINKS)

    def covers(self, relative: str) -> bool:
        """Return whether a load looks for this file: any if the folder was named, or else only TensorFlow's own."""
        entry, _, _ = relative.partition("/")
        return self.was_named or entry in _STANDARD_ENTRIES

    def left_out(self, main_file: Path) -> list[str]:
        """Return the names at the top that a load skips: the hidden ones, and any second saved_model file."""
        others = [entry for entry in self.root.iterdir() if entry.name != main_file.name and self.covers(entry.name)]
        return sorted(entry.name for entry in others if not _is_side_entry(entry))

    def side_files(self) -> dict[str, bytes | Path]:
        """Return the model's files beside saved_model.pb, by relative path.

        An empty folder's path ends in a slash.
        """
        found: dict[str, bytes | Path] = {}
        entries = [entry.name for entry in self.root.iterdir() if _is_side_entry(entry)]
        pending = list(filter(self.covers, entries))
        while pending:
            relative = pending.pop()
            path = self.checked_path(relative)
            self._refuse_link_to_uncovered_file(relative)
            if path.is_dir():
                self._refuse_loop(relative)
                entries = [f"{relative}/{entry.name}" for entry in path.iterdir()]
                pending += entries
                if not entries:
                    found[f"{relative}/"] = b""
            elif not path.is_file():
                raise FormatError.of("unreadable", f"{relative!r} is a broken link or a special file")
            elif not store_files.is_open_store_file(path):
                found[relative] = path
        return dict(sorted(found.items()))

    def _refuse_link_to_uncovered_file(self, relative: str) -> None:
        """Raise if only saved_model.pb was named, and this path links to a file near it that is not TensorFlow's."""
        if self.was_named or self.follow_links:
            return
        target = Path(os.path.realpath(self.root / relative)).relative_to(self.root.resolve()).as_posix()
        if not self.covers(target):
            problem = f"{relative!r} links to {target!r}, which is not one of TensorFlow's files"
            raise FormatError.of("outside_path", problem, advice=_FOLLOW_LINKS)

    def _refuse_loop(self, relative: str) -> None:
        """Raise if a subfolder links back to a folder that holds it."""
        real_path = (self.root / relative).resolve()
        for parent in Path(relative).parents:
            if real_path == (self.root / parent).resolve():
                raise FormatError.of("outside_path", f"{relative!r} links back to a folder that holds it")
