"""Finding the model among the files of an unpacked archive."""

import os
from pathlib import Path

from gstore.core.errors import Advice, FormatError, listed
from gstore.formats import folders, versions


def model_in(root: Path) -> Path | None:
    """Return an archive's model, at any depth: its folder, the folder of its versions, or else a graph's file.

    Return None if there is none, and raise if there are several.
    """
    models = set()
    graph_files = set()
    for parent, subfolders, names in os.walk(root):
        folder = Path(parent)
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        if versions.holds_model(folder):
            is_version = folder != root and versions.is_version(folder.name)
            models.add(folder.parent if is_version else folder)
            subfolders.clear()
        graph_files |= {folder / name for name in names if folders.may_be_graph_file(name)}
    found = models or graph_files
    if len(found) > 1:
        names = sorted(path.relative_to(root).as_posix() for path in found)
        problem = f"the archive holds several models: {listed(names)}"
        raise FormatError.of("not_a_graph", problem, advice=Advice("unpack it, and load one of them"))
    return next(iter(found), None)
