"""What TensorFlow Serving takes from an export: the meta graph tagged `serve`, and the warm-up requests."""

import json

import numpy as np
import pytest
from graphs import commit, graph_def, refused
from loaders import DEFAULT, assert_same, run_folder

from gstore import proto
from gstore.core.wire import delimited, take

WARMUP = "assets.extra/tf_serving_warmup_requests"


def predict(tf, signature, key="x", outputs=("y",)):
    """Return a serialised PredictionLog with a predict request."""
    spec = delimited(1, b"net") + (delimited(3, signature.encode()) if signature else b"")
    entry = delimited(1, key.encode()) + delimited(2, tf.make_tensor_proto([[1.0, 2.0]]).SerializeToString())
    request = delimited(1, spec) + delimited(2, entry) + b"".join(delimited(3, each.encode()) for each in outputs)
    return delimited(6, delimited(1, request))


def described(record):
    """Return the signature, the input keys and the output keys of a serialised predict request."""

    def fields(data, number):
        return [bytes(each) for each in take(data, number).payloads]

    [request] = fields(fields(record, 6)[0], 1)
    [spec] = fields(request, 1)
    assert fields(spec, 1) == [b"net"]
    keys = [fields(entry, 1)[0] for entry in fields(request, 2)]
    return b" ".join([*fields(spec, 3), *keys, *fields(request, 3)]).decode()


@pytest.fixture(scope="module")
def folder(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    module = tf.Module()
    module.f = tf.function(lambda x: {"y": x + 1, "z": x * 2}, [tf.TensorSpec([None, 2], name="x")], autograph=False)
    tf.saved_model.save(module, str(folder), {DEFAULT: module.f, "other": module.f})
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / WARMUP)) as writer:
        writer.write(predict(tf, ""))
        writer.write(predict(tf, "other", outputs=("y", "z")))
    return folder


def requests_of(tf, graph, folder):
    graph.view().export(folder)
    records = tf.data.TFRecordDataset(str(folder / WARMUP)) if (folder / WARMUP).exists() else []
    return [described(record.numpy()) for record in records]


@pytest.mark.parametrize(
    ("edits", "wanted"),
    [
        ([("rename_input", "x", "pixels")], ["pixels y", "other x y z"]),
        ([("rename_output", "y", "sum", "other")], ["x y", "other x sum z"]),
        ([("remove_output", "y", "other")], ["x y", "other x z"]),
        ([("rename_signature", DEFAULT, "main")], ["main x y", "other x y z"]),
        ([("remove_signature", "other")], ["x y"]),
        ([("freeze", "other")], ["other x y z"]),
        ([("set_shape", "other_x", [5, 2])], ["x y"]),
        ([("set_attr", "other_x", "dtype", "uint8"), ("remove_signature", DEFAULT)], []),
    ],
)
def test_warmup_requests_follow_the_signatures(tf, memory, folder, tmp_path, edits, wanted):
    graph = memory.load("g", folder)
    commit(graph, *edits)
    assert requests_of(tf, graph, tmp_path) == wanted


def test_warmup_requests_that_both_sides_changed_still_fit_after_a_merge(tf, memory, folder, tmp_path):
    graph = memory.load("g", folder)
    fork = graph.fork("fork")
    commit(graph, ("rename_input", "x", "pixels"))
    commit(fork, ("rename_input", "x", "image", "other"))
    graph.merge(fork)
    assert requests_of(tf, graph, tmp_path) == ["pixels y", "other image y z"]


def test_a_classify_signature_keeps_the_keys_of_its_method(memory):
    signature = {"inputs": {"inputs": {"name": "a:0"}}, "outputs": {"scores": {"name": "b:0"}}}
    signatures = {DEFAULT: signature | {"method_name": "tensorflow/serving/classify"}}
    graph = memory.load("g", proto.MetaGraphDef(graph_def=graph_def("a", "b a"), signature_def=signatures))
    with refused("unexpected_key", "'logits'"):
        commit(graph, ("rename_output", "scores", "logits"))
    assert commit(graph, ("rename_output", "scores", "logits"), ("rename_output", "logits", "classes")).warnings == []


def with_meta_graphs(*tag_sets):
    """Return a SavedModel whose meta graphs each have one node, named for their tags."""
    meta_graphs = [{"meta_info_def": {"tags": tags}, "graph_def": graph_def("_".join(tags))} for tags in tag_sets]
    return proto.SavedModel(
        saved_model_schema_version=1, meta_graphs=[proto.MetaGraphDef(**each) for each in meta_graphs]
    )


@pytest.mark.parametrize(
    ("tag_sets", "wanted"),
    [
        ([["train"], ["serve", "gpu"], ["serve"]], "serve"),
        ([["train"], ["serve", "gpu"]], "serve_gpu"),
        ([["train"], ["eval"]], "train"),
    ],
)
def test_the_meta_graph_that_serves_is_loaded(memory, tag_sets, wanted):
    assert list(memory.load("g", with_meta_graphs(*tag_sets)).view()) == [wanted]


def test_an_update_and_a_diff_take_the_meta_graph_with_the_graphs_tags(memory, tmp_path):
    graph = memory.load("g", with_meta_graphs(["train"], ["serve"]), meta_graph="train")
    graph.view().export(tmp_path)
    assert not graph.diff(None, tmp_path)
    graph.update(with_meta_graphs(["serve"], ["eval"], ["train"]))
    assert list(graph.view()) == ["train"]


def tfjs_lookup(tf, folder, table):
    """Write a TensorFlow.js model that looks up its input in `table`, which a separate graph fills."""
    from google.protobuf.json_format import MessageToDict

    with tf.Graph().as_default() as whole:
        handle = tf.raw_ops.HashTableV2(key_dtype=tf.int32, value_dtype=tf.int32, shared_name="t", name="table")
        tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=[1, 2], values=[10, 20], name="fill")
        x = tf.compat.v1.placeholder(tf.int32, [1], "x")
        tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=x, default_value=-1, name="y")
    nodes = {node["name"]: node for node in MessageToDict(whole.as_graph_def())["node"]}
    served = [node for name, node in nodes.items() if name[0] in "xy"]
    document = {
        "modelTopology": {"node": [nodes["table"] | table, *served]},
        "modelInitializer": {"node": [node for node in nodes.values() if node not in served]},
        "signature": {
            side: {name: {"name": f"{name}:0", "dtype": "DT_INT32", "tensorShape": {"dim": [{"size": 1}]}}}
            for side, name in [("inputs", "x"), ("outputs", "y")]
        },
    }
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def test_the_tables_of_a_tfjs_model_are_filled(tf, memory, tmp_path):
    memory.load("g", tfjs_lookup(tf, tmp_path, {})).view().export(tmp_path / "out", format="savedmodel")
    assert_same(run_folder(tmp_path / "out", {"x": np.int32([2])}), {"y": [20]})


def test_a_tfjs_model_that_is_fed_its_tables_is_refused(tf, memory, tmp_path):
    fed = {"op": "Placeholder", "attr": {"dtype": {"type": "DT_RESOURCE"}}}
    with refused("initializer_left_out", "tables"):
        memory.load("g", tfjs_lookup(tf, tmp_path, fed))
