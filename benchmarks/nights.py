"""Ten nights of a MobileNet that is really trained, kept in gstore, as plain folders, in tar with zstd, and by ZipNN.

A night is one epoch of Adam on scikit-learn's handwritten digits. Training needs tensorflow-cpu, and `tar` needs zstd.
"""

import filecmp
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graph import Setting

NIGHTS = 10
SIDE = 64  # of an image, in pixels
LEARNING_RATES = {"training": 1e-3, "fine-tuning": 1e-5}
SHARD = "variables/variables.data-00000-of-00001"
Transfer = Callable[[Path, Path], object]


def write(setting: Setting) -> None:
    """Export each night of training, and then each night of fine-tuning, into a folder of its own."""
    import keras
    from sklearn.datasets import load_digits

    keras.utils.set_random_seed(0)
    digits = load_digits()
    images = keras.ops.image.resize(digits.images[..., None].repeat(3, axis=-1) / 16, (SIDE, SIDE))
    model = keras.applications.MobileNet((SIDE, SIDE, 3), weights=None, classes=10)
    for phase, rate in LEARNING_RATES.items():
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        for night in range(1, NIGHTS + 1):
            model.fit(images, digits.target, verbose=0)
            model.export(str(setting.folder / phase / str(night)), verbose=False)


def seconds(transfer: Transfer, source: Path, target: Path) -> float:
    """Return the time until the target is on disk, since a commit and an export are durable."""
    os.sync()
    start = time.perf_counter()
    transfer(source, target)
    os.sync()
    return time.perf_counter() - start


def measured(setting: Setting, keep: Transfer, fetch: Transfer, close: Callable[[], Any] = list) -> dict[str, float]:
    """Keep each night, and get each back. Return the total size, and the median times."""
    figures = {}
    for phase in LEARNING_RATES:
        nights = [setting.folder / phase / str(night) for night in range(1, NIGHTS + 1)]
        kept, out = setting.folder / "kept", setting.folder / "out"
        for folder in (kept, out):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        storing = [seconds(keep, night, kept / night.name) for night in nights]
        exporting = [seconds(fetch, kept / night.name, out / night.name) for night in nights]
        close()
        assert all(filecmp.cmp(night / SHARD, out / night.name / SHARD, shallow=False) for night in nights)
        figures[f"{phase}, MB"] = sum(file.stat().st_size for file in kept.rglob("*") if file.is_file()) / 1e6
        figures[f"{phase}, s to store"] = statistics.median(storing)
        figures[f"{phase}, s to export"] = statistics.median(exporting)
    return figures


def folders(setting: Setting) -> dict[str, float]:
    return measured(setting, shutil.copytree, shutil.copytree)


def tar(setting: Setting) -> dict[str, float]:
    def pack(night: Path, archive: Path) -> None:
        subprocess.run(["tar", "--zstd", "-cf", archive, "-C", night, "."], check=True)

    def unpack(archive: Path, folder: Path) -> None:
        folder.mkdir()
        subprocess.run(["tar", "--zstd", "-xf", archive, "-C", folder], check=True)

    return measured(setting, pack, unpack)


def zipnn(setting: Setting) -> dict[str, float]:
    """ZipNN compresses the shard, and the model's other files are copied."""
    from zipnn import ZipNN

    codec = ZipNN(input_format="byte", bytearray_dtype="float32", threads=2)

    def converted_by(convert: Callable[[bytes], bytes]) -> Transfer:
        def transfer(source: Path, target: Path) -> None:
            shutil.copytree(source, target, ignore=shutil.ignore_patterns(Path(SHARD).name))
            (target / SHARD).write_bytes(convert((source / SHARD).read_bytes()))

        return transfer

    def compress(shard: bytes) -> bytes:
        """ZipNN takes only whole floats, so the few bytes left over go in front, after their count."""
        end = len(shard) - len(shard) % 4
        return bytes([len(shard) - end]) + shard[end:] + codec.compress(bytearray(shard[:end]))

    def decompress(packed: bytes) -> bytes:
        start = 1 + packed[0]
        return bytes(codec.decompress(packed[start:])) + packed[1:start]

    return measured(setting, converted_by(compress), converted_by(decompress))


def ours(setting: Setting) -> dict[str, float]:
    import gstore

    opened: list[gstore.Store] = []

    def keep(night: Path, place: Path) -> None:
        if opened:
            opened[0]["nightly"].update(night)
        else:
            opened.append(gstore.open(place.with_name("gstore.db")))
            opened[0].load("nightly", night)

    def fetch(place: Path, folder: Path) -> None:
        opened[0]["nightly"].view(int(place.name)).export(folder)

    return measured(setting, keep, fetch, close=lambda: opened.pop().close())
