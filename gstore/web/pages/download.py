"""A revision as a file. What takes several files comes as a zip archive."""

import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO

from flask import Response, send_file

from gstore.web.subject import Subject

_SUFFIXES = {"graphdef": ".pb", "metagraph": ".meta", "savedmodel": ""}
_LONGEST_STEM = 60


def download() -> Response:
    """Send a revision in its own format, as one file or as a zip archive."""
    subject = Subject()
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", subject.graph.name)[:_LONGEST_STEM] + f"-{subject.revision.number}"
    file = tempfile.TemporaryFile()  # noqa: SIM115  (the response closes it)
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, stem + _SUFFIXES[subject.stored.format])
        subject.stored.export(exported)
        is_one_file = exported.is_file() and len(list(Path(folder).iterdir())) == 1
        if is_one_file:
            with exported.open("rb") as source:
                shutil.copyfileobj(source, file)
        else:
            _write_zip(Path(folder), file)
    file.seek(0)
    return send_file(file, as_attachment=True, download_name=exported.name if is_one_file else f"{stem}.zip")


def _write_zip(folder: Path, file: IO[bytes]) -> None:
    """Write a folder's contents to a file as an uncompressed zip archive."""
    with zipfile.ZipFile(file, "w") as archive:  # weights hardly compress
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
