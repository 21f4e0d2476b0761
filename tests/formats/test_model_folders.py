"""What a load takes from a model's folder, and what an update may not lose."""

import io
import json
import shutil
import warnings

import checkpoints
import numpy as np
import pytest
from checkpoints import INDEX, SHARD, exported
from graphs import graph_def, meta_graph, refused
from variable_models import first_generation

import gstore
from gstore import proto

OWN_FILES = {"saved_model.pb", INDEX, SHARD}


@pytest.fixture
def model(tmp_path):
    return first_generation(tmp_path / "model", kernel=np.float32([1, 2]))


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the content of {name}")


def test_hidden_files_at_the_top_are_left_out_of_a_load_and_an_update(store, model, tmp_path):
    add(model, ".env", ".git/config", "assets/vocabulary.txt")
    (model / ".#lock").symlink_to("nowhere")
    with warnings.catch_warnings(action="error"):
        graph = store.load("g", model)
    assert exported(graph, tmp_path / "out").keys() == OWN_FILES | {"assets/vocabulary.txt"}
    assert graph.revision().edits[0]["left_out"] == [".#lock", ".env", ".git"]
    add(model, ".netrc")
    assert graph.update(model) is None


def test_a_second_saved_model_file_is_named_as_left_out(memory, model):
    add(model, "saved_model.pbtxt")
    assert memory.load("g", model).revision().edits[0]["left_out"] == ["saved_model.pbtxt"]


def test_files_that_are_not_tensorflows_are_kept_and_named(memory, model, tmp_path):
    graph = memory.load("updated", model)
    extra = ["assets/.env", "code/.git/config", "notes.txt", "variables/key.pem"]
    add(model, *extra, "assets/a/b.txt", "assets.extra/tf_serving_warmup_requests", "keras_metadata.pb")
    with pytest.warns(gstore.GraphWarning) as caught:
        graph.update(model)
        memory.load("loaded", model)
    assert [each.message.fault.kind for each in caught] == ["extra_files"] * 2
    assert all(repr(name) in str(each.message) for each in caught for name in extra)
    for name, stored in memory.items():
        assert stored.revision().edits[0]["extra_files"] == extra
        assert exported(stored, tmp_path / name).keys() >= set(extra)


def test_the_command_names_the_files_in_text_and_in_json(invoke, model):
    add(model, ".env", "notes.txt")
    told = invoke("load model").stderr
    assert "'notes.txt'" in told and "Left out '.env'" in told
    printed = json.loads(invoke("load model --as other --json").stdout)
    assert (printed["extra_files"], printed["left_out"]) == (["notes.txt"], [".env"])
    add(model, "key.pem")
    assert "'key.pem'" in invoke("load model --update --dry-run").stderr
    assert "'key.pem'" in invoke("load model --update").stderr
    printed = json.loads(invoke("load model --as other --update --json").stdout)
    assert (printed["revision"], printed["extra_files"]) == (2, ["key.pem", "notes.txt"])
    assert json.loads(invoke("check ./model --json").stdout) == []


@pytest.mark.parametrize(("link", "target"), [("assets/words", "../.env"), ("history", ".git"), ("c", ".git/config")])
def test_a_link_to_a_hidden_file_is_followed_only_on_request(memory, model, tmp_path, link, target):
    add(model, ".env", ".git/config", "assets/other")
    (model / link).symlink_to(target)
    with refused("outside_path", link, "hidden", "follow_links"):
        memory.load("g", model)
    files = exported(memory.load("g", model, follow_links=True), tmp_path / "out")
    assert any(name.startswith(link) for name in files)


def test_saved_model_pb_brings_no_unrelated_file_through_a_link(memory, model):
    add(model, "taxes.pdf", "assets/other")
    (model / "assets/words").symlink_to("../taxes.pdf")
    with refused("outside_path", "taxes.pdf"):
        memory.load("g", model / "saved_model.pb")


def test_a_checkpoint_may_itself_have_a_hidden_name(memory, tmp_path):
    checkpoints.write_checkpoint(tmp_path / ".best", w=np.float32(3))
    assert checkpoints.checkpoint_of(memory.load("g", meta_graph(), checkpoint=tmp_path / ".best")).read("w") == 3


def tfjs_model(folder, shard):
    constant = {"name": "w", "op": "Const", "attr": {"value": {"tensor": {"dtype": "DT_FLOAT"}}}}
    manifest = [{"paths": [shard], "weights": [{"name": "w", "shape": [1], "dtype": "float32"}]}]
    (folder / "model.json").write_text(json.dumps({"modelTopology": {"node": [constant]}, "weightsManifest": manifest}))
    (folder / shard).write_bytes(b"1234")
    return folder


def test_a_tensorflow_js_model_cannot_name_a_hidden_file_as_its_weights(memory, tmp_path):
    with refused("outside_path", ".env"):
        memory.load("g", tfjs_model(tmp_path, ".env"))


def test_an_update_does_not_lose_the_shards_of_a_tensorflow_js_model(memory, tmp_path):
    graph = memory.load("g", tfjs_model(tmp_path, "shard.bin"))
    (tmp_path / "shard.bin").unlink()
    with refused("absent_shards", "repair=True"):
        graph.update(tmp_path)
    assert graph.head == 1


def test_an_update_loses_the_checkpoint_only_as_a_logged_repair(store, model):
    graph = store.load("g", model)
    shutil.rmtree(model / "variables")
    for source in (model, model / "saved_model.pb"):
        with refused("missing_checkpoint", "repair=True"):
            graph.update(source)
    assert graph.update(model, repair=True) == 2
    assert [repair["kind"] for repair in graph.revision().edits[0]["repairs"]] == ["missing_checkpoint"]


def test_an_update_to_a_model_without_variables_drops_the_checkpoint(memory, model, tmp_path):
    graph = memory.load("g", model)
    shutil.rmtree(model / "variables")
    frozen = proto.SavedModel(meta_graphs=[{"meta_info_def": {"tags": ["serve"]}, "graph_def": graph_def("x")}])
    (model / "saved_model.pb").write_bytes(frozen.SerializeToString())
    graph.update(model)
    assert exported(graph, tmp_path / "out").keys() == {"saved_model.pb"}


def test_an_update_does_not_lose_an_asset_that_the_model_lists(memory, tmp_path):
    model = checkpoints.write_model(tmp_path / "model", w=np.float32(1))
    add(model, "assets/y")
    graph = memory.load("g", model)
    shutil.rmtree(model / "assets")
    with refused("missing_asset", "'assets/y'"):
        graph.update(model)


def test_a_saved_model_without_its_folder_does_not_pass_for_new_weights(memory, model, tmp_path):
    graph = memory.load("g", model)
    file = first_generation(tmp_path / "next", kernel=np.float32([3, 4])) / "saved_model.pb"
    data = file.read_bytes()
    for source in (data, io.BytesIO(data), file.rename(file.with_name("renamed.pb"))):
        with refused("missing_checkpoint", "without its folder"):
            graph.update(source)
    graph.update(data, repair=True)
    assert graph.view().variables["kernel"].numpy().tolist() == [1, 2]


def test_a_load_says_when_it_leaves_the_weights_behind(memory, model, tmp_path):
    with pytest.warns(gstore.GraphWarning, match="without its folder"):
        memory.load("bytes", (model / "saved_model.pb").read_bytes())
    (tmp_path / "net.meta").write_bytes(meta_graph().SerializeToString())
    checkpoints.write_checkpoint(tmp_path / "net", w=np.float32(1))
    with pytest.warns(gstore.GraphWarning, match="checkpoint="):
        graph = memory.load("meta", tmp_path / "net.meta")
    with pytest.warns(gstore.GraphWarning, match="checkpoint="):
        graph.update(tmp_path / "net.meta")
