"""Reading a model's folder without straying outside it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from gstore.core.errors import Advice, FormatError
from gstore.core.system import store_files

SAVED_MODEL_BINARY = "saved_model.pb"
SAVED_MODEL_TEXT = "saved_model.pbtxt"
SAVED_MODEL_FILES = (SAVED_MODEL_BINARY, SAVED_MODEL_TEXT)
_MAIN_FILES = (*SAVED_MODEL_FILES, "model.json")
_GRAPH_PATTERNS = ("*.meta", "*.pb", "*.pbtxt")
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
    """Whether a file has one of the names that make its folder a model."""
    return path.name.removesuffix(".gz") in _MAIN_FILES


def is_saved_model_file(path: Path) -> bool:
    return path.name.removesuffix(".gz") in SAVED_MODEL_FILES


def is_extra_file(relative: str) -> bool:
    """Whether a path in a SavedModel's folder is that of a file which TensorFlow does not write."""
    return not relative.endswith("/") and not _TENSORFLOW_FILE.fullmatch(relative)


def _starts_hidden(relative: PurePath) -> bool:
    return any(name.startswith(".") for name in relative.parts[:1])


def _is_side_entry(entry: Path) -> bool:
    """Whether a load takes this from the top of a folder. Hidden files, such as .env and .git, may hold secrets."""
    return not entry.name.startswith(".") and not is_saved_model_file(entry)


def leads_out(relative: PurePath) -> bool:
    return bool(relative.anchor) or ".." in relative.parts


@dataclass(frozen=True)
class Folder:
    """The folder that a model's file is in.

    It is `whole` if the user named the folder itself. If they named the file, it may be someone's downloads.
    """

    root: Path
    follow_links: bool
    whole: bool

    def main_file(self) -> Path:
        for name in _MAIN_FILES:
            for candidate in (name, f"{name}.gz"):
                if (self.root / candidate).is_file():
                    return self.inside(candidate)
        nearby = self._nearby_models()
        advice = Advice(f"try {str(max(nearby))!r}") if nearby else None
        raise FormatError.of("not_a_graph", "the folder holds no saved_model.pb or model.json", advice=advice)

    def _nearby_models(self) -> list[Path]:
        """The models one folder down, or else the files here that may be graphs."""
        models = [file.parent for file in self.root.glob("*/*") if is_main_file(file)]
        if models:
            return models
        files = [file for pattern in _GRAPH_PATTERNS for file in self.root.glob(pattern)]
        return [file for file in files if file.name not in _STANDARD_ENTRIES]

    def inside(self, relative: str) -> Path:
        """Resolve a path that the model names. It may neither lead out of the folder nor be hidden at its top."""
        if "\0" in relative or leads_out(Path(relative)):
            raise FormatError.of("outside_path", f"the path {relative!r} leads out of the model's folder")
        if _starts_hidden(Path(relative)):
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
        if target != Path(relative) and _starts_hidden(target):
            problem = f"{relative!r} links to the hidden {target.as_posix()!r}, which is no part of the model"
            raise FormatError.of("outside_path", problem, advice=_FOLLOW_LINKS)

    def covers(self, relative: str) -> bool:
        """Whether a load decides if the graph has this file: any in a whole folder, or else TensorFlow's own."""
        entry, _, _ = relative.partition("/")
        return self.whole or entry in _STANDARD_ENTRIES

    def left_out(self, main_file: Path) -> list[str]:
        """The names at the top that a load passes over: the hidden ones, and any second saved_model file."""
        others = [entry for entry in self.root.iterdir() if entry.name != main_file.name and self.covers(entry.name)]
        return sorted(entry.name for entry in others if not _is_side_entry(entry))

    def side_files(self) -> dict[str, bytes | Path]:
        """The model's files beside saved_model.pb, by relative path. An empty folder's path ends in a slash."""
        found: dict[str, bytes | Path] = {}
        entries = [entry.name for entry in self.root.iterdir() if _is_side_entry(entry)]
        pending = list(filter(self.covers, entries))
        while pending:
            relative = pending.pop()
            path = self.inside(relative)
            self._refuse_link_to_neighbour(relative)
            if path.is_dir():
                self._refuse_loop(relative)
                entries = [f"{relative}/{entry.name}" for entry in path.iterdir()]
                pending += entries
                if not entries:
                    found[f"{relative}/"] = b""
            elif not path.is_file():
                raise FormatError.of("unreadable", f"{relative!r} is a broken link or a special file")
            elif not store_files.is_one(path):
                found[relative] = path
        return dict(sorted(found.items()))

    def _refuse_link_to_neighbour(self, relative: str) -> None:
        """If only saved_model.pb was named, the other files around it are not the model's, even through a link."""
        if self.whole or self.follow_links:
            return
        target = Path(os.path.realpath(self.root / relative)).relative_to(self.root.resolve()).as_posix()
        if not self.covers(target):
            problem = f"{relative!r} links to {target!r}, which is not one of TensorFlow's files"
            raise FormatError.of("outside_path", problem, advice=_FOLLOW_LINKS)

    def _refuse_loop(self, relative: str) -> None:
        real_path = (self.root / relative).resolve()
        for parent in Path(relative).parents:
            if real_path == (self.root / parent).resolve():
                raise FormatError.of("outside_path", f"{relative!r} links back to a folder that holds it")
