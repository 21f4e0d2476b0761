"""What stops a model from loading or serving, though its graph is sound."""

import json

import pytest
from graphs import FLOAT, commit, floats, graph_def, node, refused

from gstore import proto

STRING = {"type": 7}


def served(*nodes, assets=()):
    signature = {"inputs": {"x": {"name": "x:0", "dtype": 1}}, "outputs": {"y": {"name": "y:0", "dtype": 1}}}
    meta_graph = proto.MetaGraphDef(
        graph_def=graph_def(*floats("x Placeholder", "y Neg x"), *nodes),
        signature_def={"serve": signature},
        asset_file_def=[{"tensor_info": {"name": "path:0"}, "filename": name} for name in assets],
    )
    return proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])


def kinds(faults):
    return [(fault.kind, fault.severity) for fault in faults]


def test_a_placeholder_that_the_signature_lacks_refuses_only_the_commit_that_needs_it(store):
    graph = store.load("g", served(*floats("other Placeholder")))
    assert graph.view().check() == []
    with refused("unfed_placeholder", "'other'", "'serve'"):
        commit(graph, ("set_fanin", "y", 0, "other"))
    commit(graph, ("set_fanin", "y", 0, "other"), check=False)
    assert kinds(graph.view().check()) == [("unfed_placeholder", "error")]
    assert commit(graph, ("rename", "other", "renamed")).warnings == []


def test_what_lies_behind_a_fed_tensor_is_not_needed(memory):
    message = served(*floats("raw Placeholder"))
    message.meta_graphs[0].graph_def.node[0].CopyFrom(node("x Relu raw", T=FLOAT))
    assert memory.load("g", message).view().check() == []


def test_a_signature_must_have_its_tensors_types(memory):
    message = served()
    message.meta_graphs[0].signature_def["serve"].outputs["y"].dtype = 3
    message.meta_graphs[0].signature_def["serve"].inputs["x"].name = "x:1"
    view = memory.load("g", message).view()
    assert {"type_mismatch", "bad_output_index"} <= {fault.kind for fault in view.check()}
    assert "output 'y' of signature 'serve' is declared as int32, but 'y:0' is float" in map(str, view.check())


@pytest.mark.parametrize(
    ("files", "is_read", "found"),
    [
        (["assets/words"], True, []),
        (["assets/words/part-0"], True, []),
        (["assets/words.txt"], True, [("missing_asset", "error")]),
        ([], False, [("missing_asset", "warning")]),
    ],
)
def test_assets_must_be_there(memory, tmp_path, files, is_read, found):
    readers = ["read ReadFile path"] if is_read else []
    message = served(node("path Placeholder", dtype=STRING), *readers, assets=["words"])
    (tmp_path / "saved_model.pb").write_bytes(message.SerializeToString())
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("word")
    assert kinds(memory.load("g", tmp_path).view().check()) == found


def test_absent_shards_are_found_until_the_weights_come(store, tmp_path):
    value = {"tensor": {"dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": "1"}]}}}
    document = {
        "modelTopology": {
            "node": [{"name": "w", "op": "Const", "attr": {"dtype": {"type": "DT_FLOAT"}, "value": value}}]
        },
        "weightsManifest": [{"paths": ["shard.bin"], "weights": [{"name": "w", "shape": [1], "dtype": "float32"}]}],
    }
    (tmp_path / "model.json").write_text(json.dumps(document))
    graph = store.load("g", tmp_path / "model.json")
    [fault] = graph.view().check()
    assert (fault.kind, fault.severity, fault.nodes) == ("absent_shards", "error", ("w",))
    assert "shard.bin" in fault.message

    commit(graph, ("set_attr", "w", "value", [2.0]))
    assert graph.view().check() == []
    (tmp_path / "shard.bin").write_bytes(bytes(4))
    graph.update(tmp_path / "model.json", discard_edits=True)
    assert graph.view().check() == []
