"""An export that succeeds has the model's weights, in the format that its name promises."""

import io
import json
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from checkpoints import files_in
from google.protobuf.json_format import MessageToDict
from graphs import FLOAT, commit, floats, graph_def, node, refused
from places import with_asset
from variable_models import KERAS, first_generation

import gstore
from gstore import proto


@contextmanager
def silence():
    with warnings.catch_warnings():
        warnings.simplefilter("error", gstore.GraphWarning)
        yield


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize("name", ["net.pb", "net.pbtxt", "net.pb.gz", "NET.PB", "net.meta"])
def test_a_file_without_the_stored_weights_is_refused(memory, out, name):
    view = memory.load("g", KERAS).view()
    for each in (view, view.flatten()):
        with refused("bad_format", "weights would be lost", "freeze", "format="):
            each.export(out / name)
    assert not list(out.iterdir())


def test_the_bare_graph_can_be_asked_for_and_round_trips(memory, out):
    view = memory.load("g", KERAS).view()
    view.export(out / "net.pb", format="graphdef")
    memory.load("bare", out / "net.pb").view().export(out / "again.pb")
    assert proto.GraphDef.FromString((out / "again.pb").read_bytes()) == view.to_graph_def()


def test_a_meta_graph_goes_to_a_stream_without_its_checkpoint_only_if_asked(memory, tmp_path):
    model = first_generation(tmp_path / "model", w=np.float32([1, 2]))
    [message] = proto.SavedModel.FromString((model / "saved_model.pb").read_bytes()).meta_graphs
    view = memory.load("g", message, checkpoint=model / "variables").view()
    stream = io.BytesIO()
    with (tmp_path / "log").open("wb") as log:
        for target in (stream, f"/dev/fd/{log.fileno()}"):
            with refused("bad_format", "weights would be lost", ".meta", "format='metagraph'"):
                view.export(target)
    assert stream.getvalue() == (tmp_path / "log").read_bytes() == b""
    view.export(stream, format="metagraph")
    assert proto.MetaGraphDef.FromString(stream.getvalue()) == message


def test_a_model_without_its_checkpoint_does_not_delete_the_one_at_the_target(memory, tmp_path):
    model = first_generation(tmp_path / "model", w=np.float32([1, 2]))
    before = files_in(model)
    with refused("unwritable", "would delete the checkpoint"):
        memory.load("g", before["saved_model.pb"]).view().export(model)
    assert files_in(model) == before


def test_a_model_without_its_assets_does_not_delete_those_at_the_target(memory, tmp_path):
    model = with_asset(tmp_path / "model")
    before = files_in(model)
    with refused("unwritable", "would delete", "words.txt"):
        memory.load("g", before["saved_model.pb"]).view().export(model)
    assert files_in(model) == before


def test_a_frozen_model_becomes_a_graph_def_in_silence(memory, out):
    graph = memory.load("g", KERAS)
    kernel = graph.view().variables["head/kernel"].numpy()
    commit(graph, ("freeze",))
    with silence():
        graph.view().export(out / "net.pb")
    assert kernel.tobytes() in (out / "net.pb").read_bytes()


def test_a_signature_that_a_graph_def_loses_is_announced(quick, out):
    graph = quick(*floats("x Placeholder", "y Relu x"))
    commit(graph, ("add_signature", "serve", {"image": "x"}, {"scores": "y"}))
    with pytest.warns(gstore.GraphWarning, match="without its signatures"):
        graph.view().export(out / "net.pb")


@pytest.mark.parametrize(
    "name", ["m.7z", "m.tar.zst", "m.safetensors", "m.pt", "m.RAR", "m.pb.xz", "m.gz", "m.bin", "m.npz", "m.gguf"]
)
def test_a_files_name_is_not_given_to_a_folder(memory, out, name):
    view = memory.load("g", KERAS).view()
    with refused("bad_format"):
        view.export(out / name)
    assert not list(out.iterdir())


@pytest.mark.parametrize("name", ["net.v2", "net-1.0", "net.savedmodel", "net.pt/", "net.pb/"])
def test_a_folders_name_may_have_a_dot(memory, out, name):
    memory.load("g", KERAS).view().export(f"{out}/{name}")
    assert (out / name / "saved_model.pb").is_file()


def test_a_folders_name_is_not_given_to_a_file(quick, out):
    with refused("bad_format", "needs a signature"):
        quick("a").view().export(f"{out}/net/")
    assert not list(out.iterdir())


def without_shards(folder, in_function=False):
    weight = node("w Const", dtype=FLOAT, value={"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 2}]}}})
    graph = graph_def(*floats("x Placeholder", "z Relu x"))
    if in_function:
        graph.library.function.add(signature={"name": "f"}, node_def=[weight])
    else:
        graph.node.extend([weight, *floats("y Mul x w")])
    manifest = [{"paths": ["shard.bin"], "weights": [{"name": "w", "shape": [2], "dtype": "float32"}]}]
    (folder / "model.json").write_text(json.dumps({"modelTopology": MessageToDict(graph), "weightsManifest": manifest}))
    return folder / "model.json"


def test_absent_shards_are_not_exported_as_zeros(store, memory, tmp_path, out):
    graph = store.load("g", without_shards(tmp_path))
    commit(graph, ("rename", "w", "kernel"), ("add_signature", "serve", {"x": "x"}, {"y": "y"}))
    fork = graph.fork("fork")
    commit(fork, ("freeze",))
    graph.push(memory)
    for view in (graph.view(1), graph.view(), graph.view().flatten(), fork.view(), memory["g"].view()):
        for target, format in ((out / "net.pb", None), (out / "net", "savedmodel"), (io.BytesIO(), "graphdef")):
            with refused("absent_shards", "shard.bin"):
                view.export(target, format=format)
    assert not list(out.iterdir())


def test_absent_shards_are_found_in_a_function(memory, tmp_path, out):
    with refused("absent_shards", "'w'"):
        memory.load("g", without_shards(tmp_path, in_function=True)).view().export(out / "net.pb")


@pytest.mark.parametrize("edit", [("set_attr", "w", "value", np.float32([0, 0])), ("extract", ["z"])])
def test_a_model_exports_once_no_constant_lacks_its_values(memory, tmp_path, out, edit):
    graph = memory.load("g", without_shards(tmp_path))
    commit(graph, edit)
    graph.view().export(out / "net.pb")
    assert proto.GraphDef.FromString((out / "net.pb").read_bytes()) == graph.view().to_graph_def()


def test_absent_shards_are_not_spliced_as_zeros(memory, tmp_path):
    model = without_shards(tmp_path)
    graph = memory.load("g", model)
    other = memory.load("other", graph_def(*floats("in Placeholder")))
    edits = [
        (other, ("splice", model, "js")),
        (other, ("splice", graph.view(), "js")),
    ]
    for edited, edit in edits:
        with refused("absent_shards", "shard.bin"):
            commit(edited, edit)
