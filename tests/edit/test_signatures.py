"""Edits to signatures, judged by both of TensorFlow's loaders."""

import json

import numpy as np
import pytest
from calls import RELU, call, model
from graphs import EXAMPLE, commit, refused
from loaders import DEFAULT, IMAGES, MONDAY, assert_same, run_folder, run_graph, save_function
from released import exported_bytes
from serving_models import FEEDS, expected, flat_name, placeholder, save_version_1, save_version_2

import gstore

WANTED = expected(**FEEDS)
OUTPUTS = {key: WANTED[key] for key in ("scores", "total")}


@pytest.fixture(scope="module")
def folders(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {1: save_version_1(folder / "1"), 2: save_version_2(folder / "2")}


@pytest.fixture(params=["as exported", "inlined", "frozen", "version 1"])
def graph(request, memory, folders):
    graph = memory.load("g", folders[1 if request.param == "version 1" else 2])
    first = {"inlined": "inline", "frozen": "freeze"}.get(request.param)
    if first:
        commit(graph, (first,))
    return graph


def quietly(graph, *edits):
    assert commit(graph, *edits, check=True).warnings == []


def kinds(mutation):
    return [fault.kind for fault in mutation.warnings]


def assert_other_is_unchanged(graph):
    if "other" in graph.view().signature_defs:
        assert_same(run_graph(graph, FEEDS, "other"), OUTPUTS)


def loaded_spec(tf, graph, folder, key):
    graph.view().export(folder / "out")
    return tf.saved_model.load(str(folder / "out")).signatures[DEFAULT].structured_input_signature[1][key]


@pytest.mark.parametrize(("a", "b"), [("9z", "Zed"), ("a-c", "a_b"), ("z", "image bytes")])
def test_inputs_bind_by_key_when_their_sanitized_keys_sort_differently(graph, a, b):
    quietly(graph, ("rename_input", "a", a), ("rename_input", "b", b))
    assert_same(run_graph(graph, {a: FEEDS["a"], b: FEEDS["b"]}), OUTPUTS)
    assert_other_is_unchanged(graph)


@pytest.mark.parametrize("then", ["inline", "freeze"])
def test_arguments_that_changed_places_are_inlined_by_their_index(memory, folders, then):
    graph = memory.load("g", folders[2])
    quietly(graph, ("rename_input", "a", "c"), (then,))
    assert_same(run_graph(graph, {"c": FEEDS["a"], "b": FEEDS["b"]}), OUTPUTS)


def test_outputs_keep_their_values_when_a_rename_reorders_them(graph):
    quietly(graph, ("rename_output", "total", "Total sum"), ("rename_output", "scores", "total"))
    assert_same(run_graph(graph, FEEDS), {"Total sum": WANTED["total"], "total": WANTED["scores"]})


def test_added_and_removed_outputs_leave_a_shared_function_as_it_is(graph):
    quietly(graph, ("add_output", "hidden", flat_name(graph, "Relu")), ("add_output", "z", flat_name(graph, "Sub")))
    quietly(graph, ("add_output", "echo", placeholder(graph, "b")), ("remove_output", "scores"))
    wanted = {"hidden": WANTED["Relu"], "z": WANTED["Sub"], "echo": FEEDS["b"], "total": WANTED["total"]}
    assert_same(run_graph(graph, FEEDS), wanted)
    assert [dim.size for dim in graph.view().signature_defs[DEFAULT].outputs["hidden"].tensor_shape.dim] == [-1, 4]
    assert_other_is_unchanged(graph)


def test_only_the_call_that_is_meant_gives_its_tensor(tf, memory, tmp_path):
    halves = tf.function(lambda x: tf.add(*tf.split(x, 2, axis=1, name="halves")))
    save_function(tmp_path, lambda _, x: {"y": halves(x) * halves(x + 10)}, ("x", [None, 2]))
    graph = memory.load("g", tmp_path)
    with graph.mutate(check=True) as m:
        first, second = m.view.flatten().find(op="Split")
        m.add_output("left", first)
        m.add_output("right", f"{second.name}:1")
    assert_same(run_graph(graph, {"x": np.float32([[1, 2]])}), {"y": [[69.0]], "left": [[1.0]], "right": [[12.0]]})


def test_a_tensor_inside_a_call_becomes_an_output_of_a_model_without_objects(memory):
    graph = memory.load("g", model([call("c x", "relu_7")], RELU, serve="c:0"))
    quietly(graph, ("add_output", "inner", "act"))
    assert graph.view().signature_defs["serve"].outputs["inner"].name == "c:1"
    assert graph.view().flatten().signature_defs["serve"].outputs["inner"].name == "act:0"


def test_signatures_are_renamed_and_removed(graph):
    if "other" in graph.view().signature_defs:
        quietly(graph, ("remove_signature", "other"))
    quietly(graph, ("rename_signature", DEFAULT, "other"))
    assert_same(run_graph(graph, FEEDS, "other"), OUTPUTS)
    assert [key for key in graph.view().signature_defs if not key.startswith("__")] == ["other"]


def test_a_batch_size_is_fixed_and_opened_again(tf, graph, tmp_path):
    quietly(graph, ("set_shape", placeholder(graph, "a"), [2, 3]))
    assert loaded_spec(tf, graph, tmp_path, "a").shape.as_list() == [2, 3]
    assert_same(run_graph(graph, FEEDS), OUTPUTS)
    quietly(graph, ("set_shape", placeholder(graph, "a"), [None, 3]))
    one = {key: value[:1] for key, value in FEEDS.items()}
    assert_same(run_graph(graph, one), {key: expected(**one)[key] for key in OUTPUTS})


@pytest.mark.parametrize("first", [None, "inline", "freeze"])
def test_opening_a_baked_batch_size_lists_the_constants(tf, memory, tmp_path, first):
    def compute(_, x):
        flat = tf.reshape(x, [5, -1], name="flatten") + tf.zeros([5, 6])
        mean = tf.reduce_sum(flat, 0) / tf.cast(tf.shape(x)[0], tf.float32)
        return {"y": mean / 5.0, "harmless": tf.reshape(x, [-1, 6]) * 5.0}

    graph = memory.load("g", save_function(tmp_path, compute, ("x", [5, 2, 3])))
    if first:
        commit(graph, (first,))
    [warned] = commit(graph, ("set_shape", placeholder(graph, "x"), [None, 2, 3]), check=False).warnings
    assert warned.kind == "baked_size"
    names = [name.rpartition("Call/")[2] for name in warned.nodes]
    assert sorted(names) == ["Shape", "flatten/shape", "truediv_1/y", "zeros"]


def test_a_placeholder_takes_another_type_and_its_own_again(graph):
    quietly(graph, ("set_attr", placeholder(graph, "b"), "dtype", "uint8"))
    whole = np.uint8([[1, 2, 3], [4, 5, 6]])
    wanted = expected(FEEDS["a"], whole.astype(np.float32))
    assert_same(run_graph(graph, FEEDS | {"b": whole}), {key: wanted[key] for key in OUTPUTS})
    quietly(graph, ("set_attr", placeholder(graph, "b"), "dtype", "float"), ("rename_input", "a", "c"))
    assert_same(run_graph(graph, {"c": FEEDS["a"], "b": FEEDS["b"]}), OUTPUTS)
    assert_other_is_unchanged(graph)


def test_a_type_that_cannot_be_cast_is_refused(memory):
    graph = memory.load("g", MONDAY)
    with pytest.raises(gstore.MutationError) as caught:
        commit(graph, ("set_attr", "serving_default_image", "dtype", "string"))
    assert "top_level_only" in [fault.kind for fault in caught.value.faults]


def test_pruning_changes_nothing_that_is_served(graph):
    quietly(graph, ("prune", []))
    assert_same(run_graph(graph, FEEDS), OUTPUTS)


def test_extract_drops_a_signature_for_both_loaders(memory, folders):
    graph = memory.load("g", folders[2])
    kept = graph.view().signature_defs[DEFAULT].outputs["total"].name
    assert kinds(commit(graph, ("extract", [kept]))) == ["signature_dropped"]
    assert_same(run_graph(graph, FEEDS), OUTPUTS)
    assert "other" not in graph.view().signature_defs


@pytest.mark.parametrize("graph", ["inlined", "frozen", "version 1"], indirect=True)
def test_extract_drops_outputs_and_the_inputs_that_only_they_needed(graph):
    hidden = flat_name(graph, "Relu")
    commit(graph, ("add_output", "hidden", hidden))
    assert "top_level_only" not in kinds(commit(graph, ("extract", [hidden])))
    assert_same(run_graph(graph, {"a": FEEDS["a"]}), {"hidden": WANTED["Relu"]})


@pytest.mark.parametrize("graph", ["inlined", "frozen", "version 1"], indirect=True)
def test_a_cut_becomes_an_input(graph):
    hidden = flat_name(graph, "Relu")
    outputs = [info.name for info in graph.view().signature_defs[DEFAULT].outputs.values()]
    assert "top_level_only" not in kinds(commit(graph, ("extract", outputs, [hidden])))
    quietly(graph, ("rename_input", hidden, "hidden"), ("add_output", "z", flat_name(graph, "Sub")))
    assert_same(run_graph(graph, {"hidden": WANTED["Relu"], "b": FEEDS["b"]}), OUTPUTS | {"z": WANTED["Sub"]})


def test_a_cut_that_only_a_session_would_see_is_refused(memory):
    graph = memory.load("g", MONDAY)
    result = graph.view().signature_defs[DEFAULT].outputs["output_0"].name
    m = commit(graph, ("build", "negated", "Neg", result), ("rewire", result, "negated"), check=False)
    assert kinds(m) == ["top_level_only"]
    with refused("ill_formed", "outside the signature's function"):
        commit(graph, ("add_output", "again", "negated"))
    with refused("ill_formed", "would still serve", "freeze"):
        commit(graph, ("extract", ["negated"], [result]))


@pytest.mark.parametrize(
    "edit",
    [
        ("rename_input", "image", "pixels"),
        ("rename_output", "output_0", "scores", "serve"),
        ("add_output", "embedding", "flowers/embed/Tanh"),
        ("remove_output", "pooled"),
        ("rename_signature", "serve", "predict"),
        ("remove_signature", "serve"),
        ("set_shape", "serving_default_image", [1, 16, 16, 3]),
        ("set_attr", "serving_default_image", "dtype", "uint8"),
        ("extract", ["StatefulPartitionedCall_1"]),
    ],
    ids=lambda edit: edit[0],
)
@pytest.mark.sampled
def test_an_edit_replays_from_the_log_and_reverts_to_the_same_bytes(store, edit):
    graph = store.load("g", MONDAY)
    commit(graph, ("add_output", "pooled", "flowers/pool/Mean"))
    assert commit(graph, edit).revision == 3
    [entry] = [entry for entry in graph.log() if entry.number == 3]
    fork = graph.fork("fork", 2)
    commit(fork, ("run", gstore.read_edits(json.dumps(entry.edits).encode())))
    assert exported_bytes(fork.view()) == exported_bytes(graph.view())
    graph.revert(3)
    assert exported_bytes(graph.view()) == exported_bytes(graph.view(2))


@pytest.mark.parametrize(
    ("edit", "kind", "words"),
    [
        (("rename_input", "imag", "x"), "no_key", "did you mean 'image'"),
        (("rename_input", "image", "class"), "ill_formed", "Python parameter"),
        (("rename_input", "image", ""), "ill_formed", "empty"),
        (("rename_input", "image", 3), "limit", "not text"),
        (("rename_output", "output_0", "y", "serv"), "no_signature", "did you mean 'serve'"),
        (("add_output", "output_0", "flowers/embed/Tanh"), "ill_formed", "already has"),
        (("add_output", "y", "flowers/embed/Tan"), "no_node", "did you mean 'flowers/embed/Tanh'"),
        (("add_output", "y", "flowers/embed/Tanh:1"), "ill_formed", "not an output"),
        (("add_output", "y", "^flowers/embed/Tanh"), "ill_formed", "not an output"),
        (("add_output", "y", "head/kernel"), "ill_formed", "resource"),
        (("remove_output", "output_0"), "ill_formed", "only output"),
        (("rename_signature", "serve", DEFAULT), "ill_formed", "already"),
        (("rename_signature", "serve", "__saved_model_x"), "ill_formed", "start with"),
        (("remove_signature", "__saved_model_init_op"), "ill_formed", "not a signature for clients"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(memory, edit, kind, words):
    verb, *arguments = edit
    with memory.load("g", MONDAY).mutate() as m, refused(kind, words):
        getattr(m, verb)(*arguments)
    assert m.revision is None


def test_inputs_that_sanitize_alike_are_refused(graph):
    with refused("ill_formed", "'x_y'"):
        commit(graph, ("rename_input", "a", "x-y"), ("rename_input", "b", "x y"))


def test_a_keras_model_without_its_head_freezes_to_the_embedding(tf, memory):
    graph = memory.load("g", MONDAY)
    quietly(graph, ("add_output", "embedding", "flowers/embed/Tanh"))
    both = run_graph(graph, IMAGES)
    weights = {name: graph.view().variables[f"head/{name}"].numpy() for name in ("kernel", "bias")}
    scores = tf.nn.softmax(both["embedding"] @ weights["kernel"] + weights["bias"]).numpy()
    assert_same({"output_0": scores}, run_folder(MONDAY, IMAGES))
    for edit in [("remove_output", "output_0"), ("freeze", "serving_default")]:
        quietly(graph, edit)
        assert_same(run_graph(graph, IMAGES), {"embedding": both["embedding"]})
    assert [name for name in graph.view() if "head" in name] == []


def test_the_signature_command_edits_signatures_and_refuses_bad_usage(tf, run):
    run(f"load {MONDAY} --as net")
    assert "scores" in run("signature net rename-output output_0 scores --dry-run")
    for action in (
        "rename-input image pixels -s serve",
        "add-output 7 flowers/head/Softmax -s serve",
        "remove-output output_0 -s serve -m 'No longer'",
        "remove serving_default",
        "rename serve predict",
    ):
        run(f"signature net {action}")
    run("export net out")
    assert_same(
        run_folder("out", {"pixels": IMAGES["image"]}, "predict"), {"7": run_folder(MONDAY, IMAGES)["output_0"]}
    )
    assert "takes OLD NEW" in run("signature net rename predict", 2)
    assert "takes no -s" in run("signature net remove predict -s predict", 2)

    run(f"load {EXAMPLE} --as plain")
    assert "has no signature" in run("signature plain remove-output y", 1)
    assert "KEY=TENSOR" in run("signature plain add serve -o probabilities", 2)
    run("signature plain add serve -i x=features -o y=probabilities")
    with gstore.open("gstore.db") as store:
        assert store["plain"].view().signature_defs["serve"].outputs["y"].name == "probabilities:0"
