"""Running, comparing and bisecting models. Each call that reaches TensorFlow starts it anew, so tests make few."""

import io
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from graphs import EXAMPLE, FLOAT, INT, ROOT, floats, graph_def, node

import gstore
from gstore.core.tensor import as_attr

tf = pytest.importorskip("tensorflow")

MONDAY = ROOT / "examples/monday"
IMAGES = np.random.default_rng(0).random((3, 16, 16, 3), np.float32)


def saved(folder, compute, specs, **attributes):
    """Save a model whose signature calls `compute` with the module and the inputs, and return its folder."""
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    function = tf.function(lambda **inputs: compute(module, **inputs))
    named = {key: tf.TensorSpec(shape, dtype, key) for key, (shape, dtype) in specs.items()}
    tf.saved_model.save(module, str(folder), function.get_concrete_function(**named))
    return folder


def text(name, value):
    return node(f"{name} Const", dtype={"type": 7}, value=as_attr(np.array(value.encode(), object)))


def test_the_outputs_and_the_inner_tensors_are_those_of_tensorflow(memory, tmp_path):
    view = memory.load("net", MONDAY).view()
    wanted = tf.saved_model.load(str(MONDAY)).signatures["serving_default"](image=IMAGES)["output_0"]
    np.savez_compressed(tmp_path / "in.npz", image=IMAGES.astype(np.float64))
    np.testing.assert_allclose(view.run(tmp_path / "in.npz")["output_0"], wanted, rtol=1e-5)

    inner = view.run(IMAGES.tolist(), tensors=["flowers/embed/Tanh", "flowers/head/MatMul:0"])
    product = inner["flowers/embed/Tanh"] @ view.variables["head/kernel"].numpy()
    np.testing.assert_allclose(inner["flowers/head/MatMul:0"], product, rtol=1e-4, atol=1e-6)


def test_a_graph_def_runs_and_any_of_its_tensors_can_be_fed(memory):
    view = memory.load("net", EXAMPLE).view()
    assert view.run()["probabilities"].sum(axis=1) == pytest.approx([1, 1])
    [bias] = view.run({"hidden/Relu": np.zeros((1, 32))}, tensors="output/BiasAdd")["output/BiasAdd"]
    assert bias.tolist() == np.asarray(view["output/bias"].attrs["value"]).tolist()


def test_made_up_inputs_are_valid_and_follow_their_seed(memory, tmp_path):
    (tmp_path / "words.txt").write_text("rose\ntulip\nlily\n")
    file = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)

    def compute(module, ids, word):
        rows = tf.cast(ids, tf.int32)
        return {"ids": ids + 0, "rows": tf.gather(module.table, rows), "known": module.words.lookup(word)}

    specs = {"ids": ([None, 500], tf.float32), "word": ([None, None], tf.string)}
    parts = {"table": tf.Variable(tf.ones([7, 2])), "words": tf.lookup.StaticHashTable(file, -1)}
    view = memory.load("net", saved(tmp_path / "model", compute, specs, **parts)).view()
    (tmp_path / "words.txt").unlink()
    first, other = view.run(), view.run(seed=1)
    assert set(first["ids"].flat) == set(range(7)) and set(first["known"].flat) == {0, 1, 2}
    assert not np.array_equal(first["ids"], other["ids"])


@pytest.mark.parametrize(
    ("feeds", "said"),
    [
        ({"imag": IMAGES}, "has no input 'imag'; did you mean 'image'"),
        ({}, "also needs a value for 'image'"),
        (IMAGES[0], r"is float\[\?,16,16,3\], and the value has the shape \[16,16,3\]"),
        ({"image": [[1], [1, 2]]}, "not of one length"),
        ({"image": "cat.png"}, "not all numbers"),
        (IMAGES.astype(np.float64) * 1e300, "cannot hold"),
        (io.BytesIO(b"{'image': 1}"), "line 1, column 2 is not JSON"),
        (io.BytesIO(b"PK\x03\x04"), ".npz file cannot be read"),
    ],
)
def test_inputs_that_do_not_fit_are_refused_with_the_cause(memory, feeds, said):
    with pytest.raises(gstore.FormatError, match=said):
        memory.load("net", MONDAY).view().run(feeds)


def test_a_fold_agrees_and_a_changed_weight_behind_it_is_traced_to_its_layer(memory):
    graph = memory.load("net", MONDAY)
    with graph.mutate() as m:
        m.rename_output("output_0", "scores")
        m.freeze("serving_default")
        m.fold_batch_norms()
    same = gstore.compare(MONDAY, graph)
    assert same.agrees and same.first is None and same.is_deterministic
    assert (same.outputs["output_0"].key, same.outputs["output_0"].same_top_class) == ("scores", 1)

    with graph.mutate() as m:
        kernel = np.array(m.view["head/kernel"].attrs["value"])
        kernel[2, 1] += 1
        m.set_attr("head/kernel", "value", kernel)
    changed = gstore.compare(graph.view(1), graph, IMAGES)
    assert (changed.agrees, changed.first, changed.first_layer) == (False, "flowers/head/MatMul", "flowers/head")
    assert "differs, largest difference " in str(changed)
    assert "first differ in the layer flowers/head" in str(changed)


def test_each_kind_of_output_is_compared_in_its_own_way(tmp_path):
    def first(module, x):
        same = {"nans": x * np.nan, "close": x + 1, "random": tf.random.uniform([9])}
        return same | {
            "nan": x + 0,
            "count": tf.constant([100_000]),
            "text": tf.constant(["a"]),
            "shape": -x,
            "lost": x * 2,
        }

    def second(module, x):
        same = {"nans": x * np.nan, "close": x + 1.00001, "random": tf.random.uniform([9])}
        return same | {"nan": x * np.nan, "count": tf.constant([100_001]), "text": tf.constant(["b"]), "shape": x[0]}

    tf.random.set_seed(None)  # a seed left by another test would give both models the same random numbers
    models = [saved(tmp_path / each.__name__, each, {"x": ([None, 2], tf.float32)}) for each in (first, second)]
    found = gstore.compare(*models)
    assert [key for key, each in found.outputs.items() if each.agrees] == ["close", "nans"]
    assert [key for key, each in found.outputs.items() if not each.is_deterministic] == ["random"]
    assert (found.outputs["nan"].max_abs, found.outputs["nan"].same_top_class) == (np.inf, 0)
    assert (found.outputs["count"].max_abs, found.outputs["lost"].key) == (1, None)
    assert "[2,2] became [2]" in str(found) and "not deterministic" in str(found)


def test_keys_that_cannot_be_paired_are_asked_for():
    first, second = (graph_def(*floats("x Placeholder", f"{a} Neg x", f"{b} Abs x")) for a, b in ("ab", "cd"))
    with pytest.raises(gstore.NotFoundError, match="has the outputs 'a', 'b', and the second has 'c', 'd'; pair them"):
        gstore.compare(first, second)
    with pytest.raises(gstore.NotFoundError, match="'a' and 'x' are no pair"):
        gstore.compare(first, second, keys={"a": "x"})
    assert gstore.compare(first, second, keys={"a": "c"}).agrees


def test_the_first_difference_is_found_past_branches_and_loops_of_version_1(v1):
    def model(last):
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [None, 3], "x")
            chosen = v1.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x * 3)
            _, looped = v1.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + 1), [0, chosen])
            tf.negative(last(looped, name="last"), "y")
        return graph.as_graph_def().SerializeToString()

    assert gstore.compare(model(tf.sin), model(tf.cos)).first == "last"


def test_bisect_names_the_revision_that_changed_the_outputs_and_passes_over_expired_ones(memory):
    graph = memory.load("net", MONDAY)
    graph.tag("good")
    for number in range(2, 9):
        with graph.mutate(f"Step {number}", author=f"author {number}") as m:
            if number == 6:
                m.set_variable("head/bias", [0, 0, 5])
            else:
                [key] = m.view.signature_defs["serving_default"].outputs
                m.rename_output(key, f"scores{number}")
    graph.expire(keep_last=4)
    found = graph.bisect("good")
    assert (found.number, found.author, found.message) == (6, "author 6", "Step 6")
    assert graph.bisect(6, feeds=IMAGES) is None
    with pytest.raises(gstore.NotFoundError, match="'output_0' and 'score8' are no pair"):
        graph.bisect("good", keys={"output_0": "score8"})
    graph.expire(keep_last=3)
    with pytest.raises(gstore.NotFoundError, match="one of the revisions 2 to 6"):
        graph.bisect("good")


def vector(spec, size):
    return node(spec, dtype=FLOAT, shape={"shape": {"dim": [{"size": size}]}})


def test_bisect_blames_no_revision_for_a_failure_of_the_store(tmp_path, before_statement):
    with gstore.open(tmp_path / "store.db") as store:
        graph = store.load("net", graph_def(vector("x Placeholder", -1), *floats("y Neg x")))
        graph.update(graph_def(vector("x Placeholder", 3), *floats("y Neg x")))
    graphs_read = itertools.count(1)
    failing_to_read_the_second = before_statement(
        lambda _, sql: "control_edges" in sql and next(graphs_read) == 2,
        lambda connection: connection.execute("SELECT no_such_function()"),
    )
    with gstore.open(tmp_path / "store.db") as store, failing_to_read_the_second, pytest.raises(gstore.StoreError):
        store["net"].bisect(1)


def test_bisect_makes_up_a_new_input_beside_one_that_has_a_default(memory):
    def model(*nodes):
        inputs = {each.name: {"name": f"{each.name}:0"} for each in nodes if each.op == "Placeholder"}
        signature = {"inputs": inputs, "outputs": {"y": {"name": "y:0"}}}
        signature["defaults"] = {"x": as_attr(np.ones(2, np.float32)).tensor}
        return gstore.proto.MetaGraphDef(graph_def=graph_def(*nodes), signature_def={"serving_default": signature})

    graph = memory.load("net", model(vector("x Placeholder", 2), *floats("y Neg x")))
    graph.update(model(vector("x Placeholder", 2), vector("new Placeholder", 2), *floats("y Mul x new")))
    assert graph.bisect(1).number == 2


def test_inputs_are_made_up_for_a_gather_that_lacks_its_axis(memory):
    ids = node("ids Placeholder", dtype=INT)
    gather = node("y GatherV2 table ids", Tparams=FLOAT, Tindices=INT, Taxis=INT)
    view = memory.load("net", graph_def(ids, vector("table Placeholder", 3), gather)).view()
    with pytest.raises(gstore.RunError, match="GatherV2"):
        view.run()


def test_a_model_that_writes_a_file_runs_only_if_it_is_trusted(memory, tmp_path):
    def compute(module, x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            return {"y": x + 1}

    view = memory.load("net", saved(tmp_path / "model", compute, {"x": ([], tf.float32)})).view()
    for attempt in (view.run, lambda: view.run(tensors=["add"]), lambda: gstore.compare(view, view)):
        with pytest.raises(gstore.RunError, match=r"has the op WriteFile.*trust=True"):
            attempt()
    assert not (tmp_path / "written").exists()
    assert view.run({"x": 1}, trust=True) == {"y": 2} and (tmp_path / "written").exists()


STRINGS = {"list": {"type": [7]}}
NO_TYPES = {"list": {}}
REFUSED = {
    "python": [node("y PyFuncStateless", Tin=NO_TYPES, Tout=STRINGS, token={"s": b"pyfunc_0"})],
    "unknown op": ["y NobodyKnows"],
    "op as a function": [
        text("p", "file"),
        node("y PartitionedCall p", Tin=STRINGS, Tout=STRINGS, f={"func": {"name": "ReadFile"}}),
    ],
    "debugger": [*floats("x Placeholder"), node("y DebugIdentity x", T=FLOAT)],
    "printing to a file": [
        text("t", "a"),
        node("p PrintV2 t", output_stream={"s": b"file://log"}),
        node("y Identity t ^p", T={"type": 7}),
    ],
    "url": [text("p", "ram://file"), "y ReadFile p"],
    "url in pieces": [text("a", "ram:/"), text("b", "/file"), node("p StringJoin a b", N={"i": 2}), "y ReadFile p"],
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_model_that_could_reach_outside_is_not_run(quick, case):
    with pytest.raises(gstore.RunError) as refusal:
        quick(*REFUSED[case]).view().run(tensors=["y"])
    assert refusal.value.kind == "untrusted"


def test_an_init_op_is_vetted_too(memory):
    nodes = graph_def(*floats("x Placeholder", "y Neg x"), text("p", "file"), "init WriteFile p p")
    collections = {"saved_model_main_op": {"node_list": {"value": ["init"]}}}
    view = memory.load("net", gstore.proto.MetaGraphDef(graph_def=nodes, collection_def=collections)).view()
    with pytest.raises(gstore.RunError, match="'init' has the op WriteFile"):
        view.run(tensors=["y"])


def test_a_model_without_its_checkpoint_is_not_run(memory):
    with pytest.raises(gstore.NotFoundError, match=r"has no checkpoint and saver to give values to .* 6 more"):
        memory.load("net", (MONDAY / "saved_model.pb").read_bytes()).view().run()


def test_a_failure_an_abort_and_a_time_out_are_clear_errors(quick, memory):
    with pytest.raises(gstore.RunError, match=r"could not run net@1: .*assertion failed") as failure:
        memory.load("net", EXAMPLE).view().run(np.full((1, 6), np.nan))
    assert len(str(failure.value)) < 400
    aborting = quick(*floats("x Placeholder", "y Neg x ^end"), node("end Abort", error_msg={"s": b"the end"}))
    with pytest.raises(gstore.RunError, match=r"ended while it tried to run g0@1: signal 6, .*the end"):
        aborting.view().run()
    with pytest.raises(gstore.RunError, match=r"took more than 0\.01 s to load"):
        aborting.view().run(timeout=0.01)


def test_without_tensorflow_the_error_says_what_to_install():
    program = "import sys; sys.modules['tensorflow'] = None; from gstore.cli import run; run()"
    done = subprocess.run([sys.executable, "-c", program, "compare", MONDAY, MONDAY], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install 'gstore-graphs[run]'" in done.stderr


def test_the_commands_print_outputs_verdicts_and_the_author(run, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps({"image": IMAGES.tolist()}), "utf-16")
    run(f"load {MONDAY} --as net")
    run("rewrite net 'Tanh(x)' 'Sigmoid(x)' --author ada -m 'Try a sigmoid'")
    printed = run("run net --inputs in.json -o out.npz --json")
    assert np.load(tmp_path / "out.npz")["output_0"].tolist() == printed["output_0"]
    assert run(f"compare {MONDAY} net --json", 1)["first_layer"] == "flowers/embed"
    assert "author\tada\nmessage\tTry a sigmoid" in run("bisect net@1")
