"""Writing a meta graph's file together with its checkpoint, in the place of any checkpoint with that prefix."""

from collections.abc import Iterable
from pathlib import Path

from gstore.core.blobs import digest_of_file
from gstore.core.errors import listed
from gstore.core.reader import GraphReader
from gstore.core.system.staging import clear_leftovers
from gstore.formats import checkpoints, targets, uploads
from gstore.formats.copies import Copies
from gstore.formats.model_folder import IsStored
from gstore.formats.remote_paths import Place, Progress, RemotePath
from gstore.tf.checkpoint import writer


def write_with_checkpoint(graph: GraphReader, place: Place, data: Iterable[bytes], is_stored: IsStored) -> None:
    """Write a meta graph's file, whose content is `data`, and its checkpoint beside it."""
    targets.check_file(place)
    if isinstance(place, RemotePath):
        _upload(graph, place, data, is_stored)
        return
    prefix = checkpoints.prefix_beside(place)
    with targets.reporting_write_errors(place):
        targets.make_folder(place.parent)
        clear_leftovers(place.parent)  # this may bring back the files of an export that was killed
        old = [file for file in place.parent.iterdir() if checkpoints.is_file_of(file, prefix)]
        if not place.exists():
            _refuse_other_checkpoint(graph, old, is_stored)
    checkpoint_files = {Path(f"{prefix}{suffix}"): file.chunks for suffix, file in writer.exported_files(graph).items()}
    targets.write_files({place: data, **checkpoint_files}, outdated=old)


def _upload(graph: GraphReader, url: RemotePath, data: Iterable[bytes], is_stored: IsStored) -> None:
    """Write the files to a temporary folder, and upload them with the meta graph's last."""
    prefix = checkpoints.prefix_beside(Path(url.name))
    with targets.reporting_write_errors(url), Copies() as copies:
        new = copies.new_folder()
        write_with_checkpoint(graph, new / url.name, data, is_stored)
        with uploads.upload_to(url.parent) as upload:
            old = [name for name in url.parent.listing() if checkpoints.is_file_of(Path(name), prefix)]
            if not url.exists():
                fetched = copies.new_folder()
                for name in old:
                    (url.parent / name).download(fetched / name, Progress(f"Looking at {url.parent / name}"))
                _refuse_other_checkpoint(graph, list(fetched.iterdir()), is_stored)
            upload.send(new)
            upload.commit([url.name], outdated=old)


def _refuse_other_checkpoint(graph: GraphReader, files: list[Path], is_stored: IsStored) -> None:
    """Raise if a new meta graph's checkpoint would replace files that the user did not name and cannot get back."""
    not_stored = [file for file in files if file.is_file() and not is_stored(file)]
    exported_digests = {file.digest() for file in writer.exported_files(graph).values()} if not_stored else set()
    lost = sorted(file.name for file in not_stored if digest_of_file(file) not in exported_digests)
    if lost:
        raise OSError(f"its checkpoint would replace {listed(lost)}, of which the store has no copy")
