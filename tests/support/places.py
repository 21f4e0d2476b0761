"""Fixtures of the tests of archives, URLs and numbered versions."""

import tempfile

import numpy as np
import pytest
from graphs import node
from variable_models import first_generation, meta_graph_of, strings, write_model


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Return the folder in which gstore makes its temporary copies."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def monday(tmp_path):
    """Return the folder of a small SavedModel."""
    return first_generation(tmp_path / "monday", kernel=np.float32([1, 2]))


@pytest.fixture
def tuesday(tmp_path):
    """Return the folder of the same model with other weights."""
    return first_generation(tmp_path / "tuesday", kernel=np.float32([3, 4]))


def kernel_of(graph):
    """Return the weights that tell the two days' models apart."""
    return graph.view().variables["kernel"].numpy().tolist()


def with_asset(folder):
    """Write a SavedModel that reads an asset and has no variables, and return the folder."""
    asset = {"tensor_info": {"name": "path:0"}, "filename": "words.txt"}
    meta_graph = meta_graph_of(strings("path", ["words.txt"]), node("words ReadFile path"), asset_file_def=[asset])
    write_model(folder, meta_graph, {})
    (folder / "assets").mkdir()
    (folder / "assets/words.txt").write_text("daisy")
    return folder
