"""Reading a model's folder without straying outside it."""

import os
from dataclasses import dataclass
from pathlib import Path

from gstore.errors import FormatError
from gstore.system import store_files

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_STANDARD_ENTRIES = {
    "variables",
    "assets",
    "assets.extra",
    "debug",
    "fingerprint.pb",
    "keras_metadata.pb",
    "tfhub_module.pb",
}
_MAIN_FILES = (*SAVED_MODEL_FILES, "model.json")


@dataclass(frozen=True)
class Folder:
    root: Path
    follow_links: bool

    def main_file(self) -> Path:
        for name in _MAIN_FILES:
            for candidate in (name, f"{name}.gz"):
                if (self.root / candidate).is_file():
                    return self.inside(candidate)
        inner = sorted(found.parent for name in _MAIN_FILES for found in self.root.glob(f"*/{name}"))
        graphs = sorted(found for pattern in ("*.meta", "*.pb", "*.pbtxt") for found in self.root.glob(pattern))
        advice = f"; try {str((inner or graphs)[-1])!r}" if inner or graphs else ""
        raise FormatError.of("not_a_graph", f"the folder holds no saved_model.pb or model.json{advice}")

    def inside(self, relative: str) -> Path:
        """A path that the model names. Only a link may lead out of the folder, and only if the user asked."""
        path = self.root / relative
        if "\0" in relative or Path(relative).anchor or ".." in Path(relative).parts:
            raise FormatError.of("outside_path", f"the path {relative!r} leads out of the model's folder")
        real_path = Path(os.path.realpath(path))  # Path.resolve raises for a loop of links
        if not self.follow_links and not real_path.is_relative_to(self.root.resolve()):
            advice = "load with follow_links=True or --follow-links if you trust it"
            raise FormatError.of("outside_path", f"{relative!r} links to a place outside the model's folder; {advice}")
        return path

    def side_files(self, everything: bool) -> dict[str, bytes | Path]:
        """What lies beside saved_model.pb. An empty folder's name ends in a slash.

        Without `everything`, only what TensorFlow itself puts there: the folder may be someone's downloads.
        """
        found: dict[str, bytes | Path] = {}
        names = (entry.name for entry in self.root.iterdir() if entry.name.removesuffix(".gz") not in SAVED_MODEL_FILES)
        pending = [name for name in names if everything or name in _STANDARD_ENTRIES]
        while pending:
            relative = pending.pop()
            path = self.inside(relative)
            if path.is_dir():
                if any(path.resolve() == (self.root / parent).resolve() for parent in Path(relative).parents):
                    raise FormatError.of("outside_path", f"{relative!r} links back to a folder that holds it")
                entries = [f"{relative}/{entry.name}" for entry in path.iterdir()]
                pending += entries
                found |= {} if entries else {f"{relative}/": b""}
            elif not path.is_file():
                raise FormatError.of("unreadable", f"{relative!r} is a broken link or a special file")
            elif not store_files.is_one(path):
                found[relative] = path
        return dict(sorted(found.items()))
