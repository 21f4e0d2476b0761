"""A revision as a file. What takes several files comes as a zip archive."""

import re
import shutil
import tempfile
from pathlib import Path

from flask import Response, send_file

from gstore.web.subject import Subject

_SUFFIXES = {"graphdef": ".pb", "metagraph": ".meta", "savedmodel": ".zip"}
_LONGEST_NAME = 150  # bytes
_NOT_IN_FILE_NAMES = re.compile(r'[\\/:*?"<>|]|^[. ]')


def download() -> Response:
    """Send a revision in its own format, as one file or as a zip archive."""
    subject = Subject()
    view = subject.stored
    name = f"{_file_name(subject.graph.name)}-{subject.revision.number}{_SUFFIXES[view.format]}"
    file = tempfile.TemporaryFile()  # noqa: SIM115  (the response closes it)
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, name)
        view.export(exported)
        has_checkpoint_beside_it = len(list(Path(folder).iterdir())) > 1
        if has_checkpoint_beside_it:
            exported = exported.with_suffix(".zip")
            view.export(exported)
        with exported.open("rb") as source:
            shutil.copyfileobj(source, file)
    file.seek(0)
    return send_file(file, as_attachment=True, download_name=exported.name)


def _file_name(graph: str) -> str:
    """Return a graph's name without what some system forbids in a file's name.

    >>> _file_name("../模型: v2")
    '_._模型_ v2'
    """
    visible = "".join(each if each.isprintable() else "_" for each in graph)
    return _NOT_IN_FILE_NAMES.sub("_", visible).encode()[:_LONGEST_NAME].decode(errors="ignore")
