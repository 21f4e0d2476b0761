"""The model of `weights.py` through an S3 server, beside a plain copy of its folder by fsspec."""

import shutil

import fsspec
import ours
from graph import Setting

import gstore

PLAIN = "s3://models/plain"


def our_load(setting: Setting) -> None:
    ours.empty_store(setting)
    with gstore.open(ours.target(setting), weights="s3://models/weights") as store:
        store.load("net", setting.folder / "model")


def their_load(setting: Setting) -> None:
    fsspec.filesystem("s3").put(f"{setting.folder}/model/", PLAIN, recursive=True)


def our_export(setting: Setting) -> None:
    shutil.rmtree(setting.folder / "exported", ignore_errors=True)
    ours.opened(setting).view().export(setting.folder / "exported")


def their_export(setting: Setting) -> None:
    shutil.rmtree(setting.folder / "copied", ignore_errors=True)
    fsspec.filesystem("s3").get(f"{PLAIN}/", str(setting.folder / "copied"), recursive=True)
