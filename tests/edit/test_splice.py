"""Adding a signature, splicing, and what an export as a GraphDef leaves out. TensorFlow's loaders are the judges."""

import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from google.protobuf import json_format
from graphs import EXAMPLE, FLOAT, commit, floats, graph_def, inputs, loop, node, refused, with_function
from loaders import DEFAULT, IMAGES, MONDAY, assert_same, run_folder, run_graph, save_function

import gstore
from gstore.cli import main

X = np.float32([[1, -2], [3, 4]])
WORDS = np.array([b"b", b"nothing", b"a"], object)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
NEGATE = graph_def(*floats("x Placeholder", "y Neg x"))


@pytest.fixture(scope="module")
def scaling(tf):
    with tf.Graph().as_default() as graph:
        raw = tf.compat.v1.placeholder(tf.uint8, [None, None, None, 3], "raw")
        tf.multiply(tf.cast(raw, tf.float32), np.full((16, 16, 3), 1 / 255, np.float32), name="scaled")
    return graph.as_graph_def()


@pytest.fixture(scope="module")
def ranking(tf):
    with tf.Graph().as_default() as graph:
        tf.math.top_k(tf.compat.v1.placeholder(tf.float32, [None, 3], "x"), 2, name="top")
        tf.compat.v1.placeholder(tf.string, name="idle")
    return graph.as_graph_def()


def files(view, folder):
    view.export(folder)
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kinds(mutation):
    return [fault.kind for fault in mutation.warnings]


def lookup_graph(tf, first):
    """Gives `first` for "a", and one more for "b". The table always has the same shared name."""
    with tf.Graph().as_default() as graph:
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32, shared_name="words")
        tf.raw_ops.LookupTableImportV2(table_handle=table, keys=["a", "b"], values=[first, first + 1])
        words = tf.compat.v1.placeholder(tf.string, [None], "words")
        tf.raw_ops.LookupTableFindV2(table_handle=table, keys=words, default_value=-1, name="ids")
    return graph.as_graph_def()


def test_a_graph_def_with_a_signature_is_a_saved_model(tf, store, tmp_path):
    graph = store.load("g", graph_def(*floats("a Placeholder", "b Placeholder", "inner Neg a", "y Sub inner b")))
    with graph.mutate(check=True) as m:
        m.add_signature(DEFAULT, inputs={"9z": "a", "Zed": "b:0"}, outputs={"y": "y", "echo": "a"})
        m.add_signature("tail", inputs={"inner": m.view["inner"], "b": "b"}, outputs={"y": "y"})
    assert kinds(m) == []
    assert_same(run_graph(graph, {"9z": X, "Zed": 2 * X}), {"y": -3 * X, "echo": X})
    assert_same(run_graph(graph, {"inner": X, "b": 3 * X}, "tail"), {"y": -2 * X})

    again = graph.fork("again", 1)
    commit(again, ("run", graph.revision().edits))
    assert files(again.view(), tmp_path / "again") == files(graph.view(), tmp_path / "first")
    graph.revert(2)
    graph.view().export(tmp_path / "reverted")
    graph.view(1).export(tmp_path / "loaded")
    assert (tmp_path / "reverted").read_bytes() == (tmp_path / "loaded").read_bytes()


@pytest.mark.parametrize(
    ("key", "fed", "fetched", "words"),
    [
        ("", {"x": "x"}, {"y": "y"}, "cannot be empty"),
        ("__saved_model_init_op", {"x": "x"}, {"y": "y"}, "start with"),
        ("taken", {"x": "x"}, {"y": "y"}, "already a signature"),
        ("s", {"x": "x"}, {}, "needs an output"),
        ("s", {}, {"y": "y"}, "need the placeholders 'x'"),
        ("s", {"class": "x"}, {"y": "y"}, "Python parameter"),
        ("s", {"a-b": "x", "a_b": "y"}, {"y": "y"}, "would take both"),
        ("s", {"a": "x", "b": "x:0"}, {"y": "y"}, "are both"),
        ("s", {"x": "x"}, {"y": "y:1"}, "not an output"),
        ("s", {"x": "x"}, {"y": "odd"}, "not known"),
        ("s", {"x": "x"}, {"y": "l/body"}, "inside the loop"),
        ("s", ["x"], {"y": "y"}, "must be a mapping"),
    ],
)
def test_a_signature_that_no_loader_could_serve_is_refused(quick, key, fed, fetched, words):
    graph = quick(*NEGATE.node, "odd Custom x", *loop("l", "x"))
    commit(graph, ("add_signature", "taken", {"x": "x"}, {"y": "y"}))
    with refused("ill_formed", words):
        commit(graph, ("add_signature", key, fed, fetched))
    assert graph.revision().number == 2


def test_a_signature_needs_the_values_of_variables(quick):
    with refused("bad_format", "no checkpoint"):
        commit(quick(node("w VariableV2", dtype=FLOAT)), ("add_signature", "s", {}, {"w": "w"}))


def test_a_tensorflow_2_model_takes_a_signature_after_it_is_frozen(tf, memory):
    graph = memory.load("g", MONDAY)
    with refused("no_node", "flatten"):
        commit(graph, ("add_signature", "more", {"x": "serve_image"}, {"y": "StatefulPartitionedCall"}))
    commit(graph, ("freeze",), ("add_signature", "more", {"x": "image"}, {"y": "output_0"}))
    assert_same(run_graph(graph, {"x": IMAGES["image"]}, "more"), {"y": run_folder(MONDAY, IMAGES)["output_0"]})


def test_a_tensorflow_js_model_is_served_with_its_own_signature(tf, memory, tmp_path):
    weight = node("w Const", dtype=FLOAT, value={"tensor": {"dtype": 1}})
    topology = graph_def(weight, *floats("x Placeholder", "y Mul x w"))
    document = {
        "modelTopology": json_format.MessageToDict(topology),
        "weightsManifest": [{"paths": ["shard"], "weights": [{"name": "w", "dtype": "float32", "shape": [2]}]}],
        "signature": {"inputs": {"x:0": {"name": "x:0", "dtype": "DT_FLOAT"}}, "outputs": {"y": {"name": "y"}}},
    }
    (tmp_path / "model.json").write_text(json.dumps(document))
    (tmp_path / "shard").write_bytes(np.float32([2, 5]).tobytes())
    graph = memory.load("g", tmp_path / "model.json")
    graph.view().export(f"{tmp_path}/served/")
    assert_same(run_folder(tmp_path / "served", {"x:0": X}), {"y": X * [2, 5]})

    commit(graph, ("add_signature", "weights", {}, {"w": "w"}))
    assert_same(run_graph(graph, {"x:0": X}), {"y": X * [2, 5]})
    assert_same(run_graph(graph, {}, "weights"), {"w": np.float32([2, 5])})


def test_a_splice_connects_placeholders_on_either_side(quick):
    graph = quick(*floats("x Placeholder", "y Relu x"), "after NoOp ^x")
    commit(graph, ("splice", NEGATE, "pre", {"x": "pre/y"}), ("splice", NEGATE, "post/", {"post/x": "y"}))
    assert inputs(graph.view()) == {"y": "pre/y", "after": "^pre/y", "pre/x": "", "pre/y": "pre/x", "post/y": "y"}


@pytest.mark.parametrize("before", [[], [("freeze",)]], ids=["as exported", "frozen"])
def test_graphs_can_be_spliced_in_front_of_a_keras_export_and_behind_it(tf, store, tmp_path, scaling, ranking, before):
    graph = store.load("g", MONDAY)
    commit(graph, *before)
    base = graph.revision().number
    (tmp_path / "scaling.pb").write_bytes(scaling.SerializeToString())
    with graph.mutate(check=True) as m:
        m.splice(tmp_path / "scaling.pb", "pre", connect={"image": "pre/scaled"})
        m.splice(ranking, "post", connect={"post/x": "output_0"}, outputs={"Best": "post/top:1", "p": "post/top"})
    assert kinds(m) == []
    scores = run_folder(MONDAY, {"image": PIXELS / np.float32(255)})["output_0"]
    wanted = {"output_0": scores, "Best": np.argsort(-scores)[:, :2], "p": -np.sort(-scores)[:, :2]}
    assert_same(run_graph(graph, {"raw": PIXELS}), wanted)
    if not before:
        assert_same(run_graph(graph, IMAGES, "serve"), run_folder(MONDAY, IMAGES))

    (tmp_path / "scaling.pb").unlink()
    again = graph.fork("again", base)
    commit(again, ("run", gstore.read_edits(json.dumps(graph.revision().edits).encode())))
    assert files(again.view(), tmp_path / "again") == files(graph.view(), tmp_path / "first")
    commit(again, ("freeze", "serving_default"))
    assert_same(run_graph(again, {"raw": PIXELS}), wanted)
    graph.revert(base + 1)
    assert files(graph.view(), tmp_path / "reverted") == files(graph.view(base), tmp_path / "base")
    assert sorted(store.verify()) == ["again", "g"]


@pytest.mark.parametrize("before", [[], [("freeze",)]], ids=["as exported", "frozen"])
def test_new_inputs_bind_by_key_and_a_replaced_one_can_stay(tf, memory, tmp_path, before):
    specs = [("m", [None, 2]), ("z", [None, 2])]
    folder = save_function(tmp_path / "in", lambda module, m, z: {"y": m * module.w - z}, *specs, w=X[0])
    graph = memory.load("g", folder)
    source = graph_def(*floats("a Placeholder", "9z Placeholder", "Zed Placeholder", "d Sub 9z Zed", "y Mul a d"))
    commit(graph, *before, ("splice", source, "pre", {"m": "pre/y", "pre/a": "m"}, None, {"fed": "m"}))
    feeds = {"m": X, "z": X + 1, "9z": X * 5, "Zed": X + 3}
    assert_same(run_graph(graph, feeds), {"y": X * (4 * X - 3) * X[0] - X - 1, "fed": X})


def test_a_graph_spliced_into_itself_shares_no_state(tf, v1, memory):
    with tf.Graph().as_default() as built:
        x = v1.placeholder(tf.float32, [], "x")
        counts = tf.raw_ops.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.float32, shared_name="counts")
        named = tf.raw_ops.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.float32, use_node_name_sharing=True)
        seen = [
            tf.raw_ops.LookupTableFindV2(table_handle=each, keys=tf.as_string(x), default_value=0.0)
            for each in (counts, named)
        ]
        with tf.control_dependencies(seen):
            writes = [
                tf.raw_ops.LookupTableInsertV2(table_handle=each, keys=tf.as_string(x), values=100.0)
                for each in (counts, named)
            ]
        [looped] = v1.while_loop(lambda value: value < 10, lambda value: [value * 2], [x], return_same_structure=True)
        tripled = tf.function(lambda value: value * 3, autograph=False)(looped)
        with tf.control_dependencies(writes):
            tf.add(x, 0 * tripled, name="same")
            tf.add_n([tripled, *seen], name="y")
    graph = memory.load("g", built.as_graph_def())
    with graph.mutate(check=True) as m:
        m.add_signature(DEFAULT, {"x": "x"}, {"y": "y"})
        m.splice(m.view, "twin", connect={"twin/x": "same"}, outputs={"twin": "twin/y"})
    assert_same(run_graph(graph, {"x": np.float32(3)}), {"y": np.float32(36), "twin": np.float32(36)})
    view = graph.view()
    assert len({each.attrs["frame_name"] for each in view.find(op="Enter")}) == 2
    assert len({each.attrs["f"].name for each in view.find(op="PartitionedCall")}) == 2


def test_functions_of_one_name_keep_their_own_bodies(memory):
    graph = memory.load("g", with_function())
    other = with_function()
    other.library.function[0].node_def[0].op = "Relu6"
    commit(graph, ("splice", other, "p"))
    view = graph.view()
    own, imported = (view.functions[view[call].op] for call in ("call", "p/call"))
    assert (own["relu"].op, imported["p/relu"].op) == ("Relu", "Relu6")


def test_a_function_can_be_the_source(quick, memory):
    graph = quick(*NEGATE.node)
    commit(graph, ("splice", memory.load("other", with_function()).view().functions["f"], "p", {"p/a": "y"}))
    view = graph.view()
    assert (view["p/relu"].inputs, view["p/ids"].inputs[0]) == (("y",), "p/unique:1")
    assert [fault for fault in view.check() if fault.severity == "error"] == []


def test_each_table_is_filled_with_its_own_words(tf, memory):
    graph = memory.load("g", lookup_graph(tf, 10))
    early = commit(graph, ("splice", lookup_graph(tf, 20), "early", {"early/words": "words"}))
    assert kinds(early) == ["needs_init"]
    commit(graph, ("add_signature", DEFAULT, {"words": "words"}, {"own": "ids", "early": "early/ids"}))
    commit(graph, ("splice", lookup_graph(tf, 30), "late", {"late/words": "words"}, None, {"late": "late/ids"}))
    assert_same(run_graph(graph, {"words": WORDS}), {"own": [11, -1, 10], "early": [21, -1, 20], "late": [31, -1, 30]})


def test_a_tensorflow_2_model_takes_tables_loops_and_functions(tf, v1, memory, tmp_path):
    with tf.Graph().as_default() as built:
        x = v1.placeholder(tf.int32, [None], "x")
        _, looped = v1.while_loop(lambda turn, _: turn < 2, lambda turn, value: (turn + 1, value * 2), [0, x])
        tf.identity(tf.function(lambda value: value + 1, autograph=False)(looped), "y")
    folder = save_function(tmp_path / "in", lambda m, ids: {"y": ids * m.w}, ("ids", [None], tf.int32), w=np.int32([2]))
    graph = memory.load("g", folder)
    commit(
        graph,
        ("splice", lookup_graph(tf, 10), "pre", {"ids": "pre/ids"}),
        ("splice", lookup_graph(tf, 20), "side", {"side/words": "words"}, None, {"side": "side/ids"}),
        ("splice", built.as_graph_def(), "post", {"post/x": "y"}, None, {"z": "post/y"}),
    )
    assert_same(run_graph(graph, {"words": WORDS}), {"y": [22, -2, 20], "side": [21, -1, 20], "z": [89, -7, 81]})


def test_a_frozen_source_brings_its_assets(tf, memory, tmp_path):
    def frozen(name, words):
        (tmp_path / "words.txt").write_text(words)
        index = tf.lookup.TextFileIndex
        filler = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        table = tf.lookup.StaticHashTable(filler, -1)
        folder = save_function(
            tmp_path / name, lambda m, words: {"ids": m.table.lookup(words)}, ("words", [None], tf.string), table=table
        )
        graph = memory.load(name, folder)
        commit(graph, ("freeze",))
        return graph

    graph, other = frozen("g", "a\nb\n"), frozen("other", "nothing\nb\na\n")
    edit = ("splice", other.view(), "p", {"p/words": "words"}, None, {"other": "p/ids"})
    commit(graph, edit)
    again = graph.fork("again", 2)
    commit(again, ("run", graph.revision().edits))
    assert_same(run_graph(again, {"words": WORDS}), {"ids": [1, -1, 0], "other": [1, 0, 2]})
    with refused("ill_formed", "assets", "freeze"):
        commit(graph.fork("as_exported", 1), edit)


def test_a_version_1_model_keeps_its_variables_and_its_other_signature(tf, v1, memory, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "input")
        y = x * v1.get_variable("w", initializer=X[0])
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"key": x}, {"y": y})
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("add_signature", "other", {"same": "input"}, {"echo": "input"}))
    assert kinds(commit(graph, ("splice", NEGATE, "pre", {"key": "pre/y"}))) == ["signature_changed"]
    assert_same(run_graph(graph, {"x": X}), {"y": -X * X[0]})
    assert_same(run_graph(graph, {"x": X}, "other"), {"echo": -X})


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("host", ["mean", "negation"])
def test_opening_a_size_that_a_constant_holds_is_refused(tf, memory, tmp_path, host, frozen):
    mean = save_function(tmp_path / "mean", lambda _, x: {"y": tf.reduce_sum(x) / x.shape[0]}, ("x", [4]))
    negation = save_function(tmp_path / "negation", lambda _, x: {"y": -x}, ("x", [None]))
    graph = memory.load("g", tmp_path / host)
    if frozen:
        commit(graph, ("freeze",))
    in_front = ("splice", negation, "p", {"x": "p/y"})
    behind = ("splice", mean, "p", {"p/x": "y"}, None, {"mean": "p/y"})
    with refused("baked_size", "size 4"):
        commit(graph, in_front if host == "mean" else behind)
    if host == "mean":  # the input keeps its size, and the source passes that on
        assert kinds(commit(graph, ("splice", negation, "p", {"x": "p/y", "p/x": "x"}))) == []
        assert_same(run_graph(graph, {"x": np.float32([1, 2, 3, 6])}), {"y": -3.0})


def test_a_signature_whose_table_no_loader_can_fill_is_refused(tf, memory):
    source = lookup_graph(tf, 10)
    [filler] = [each for each in source.node if each.op.startswith(("LookupTableImport", "InitializeTable"))]
    signature = ("add_signature", DEFAULT, {"words": "words"}, {"ids": "ids"})
    with refused("not_servable", "no initializer"):
        commit(memory.load("unfilled", source), ("remove", filler.name), signature)
    with refused("unfed_placeholder", "which no loader feeds"):
        commit(memory.load("unfed", source), ("set_fanin", filler.name, 1, "words"), signature)


def test_a_source_is_named_by_its_keys_and_a_fixed_batch_is_warned_of(tf, memory, tmp_path):
    folder = save_function(tmp_path / "in", lambda _, x: {"mean": tf.reduce_mean(x, 0)}, ("x", [2, 3]))
    graph = memory.load("g", MONDAY)
    m = commit(graph, ("splice", folder, "p", {"p/x": "output_0"}, None, {"mean": "p/mean"}))
    assert kinds(m) == ["open_size"]
    results = run_graph(graph, IMAGES)
    np.testing.assert_allclose(results["mean"], results["output_0"].mean(0), rtol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not compatible"):
        run_graph(graph, {"image": IMAGES["image"][:1]})


INTEGERS = graph_def(node("x Placeholder", dtype={"type": 3}))
SCALAR = graph_def(node("x Placeholder", dtype=FLOAT, shape={"shape": {}}))
NAMED_ALIKE = graph_def(*floats("image Placeholder", "y Neg image"))


@pytest.mark.parametrize("before", [[], [("freeze",)]], ids=["as exported", "frozen"])
@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        (("absent.pb", "p"), "no_file", "absent.pb"),
        ((7, "p"), "not_a_graph", "expected a path"),
        ((NEGATE, ""), "ill_formed", "starts with"),
        ((NEGATE, "a b"), "ill_formed", "starts with"),
        ((NEGATE, "first", {"image": "first/y"}), "ill_formed", "another prefix"),
        ((NEGATE, "p", {"image": "y"}), "no_node", "'p/y'"),
        ((NEGATE, "p", {"imag": "p/y"}), "no_node", "'image'"),
        ((NEGATE, "p", {"p/y": "image"}), "ill_formed", "no placeholder"),
        ((NEGATE, "p", {"image": "p/y:1"}), "ill_formed", "not an output"),
        ((NEGATE, "p", {"p/x": "p/x"}), "ill_formed", "by itself"),
        ((NEGATE, "p", {"image": "p/y", "p/x": "output_0"}), "ill_formed", "computed from it"),
        ((INTEGERS, "p", {"image": "p/x"}), "ill_formed", "Cast"),
        ((SCALAR, "p", {"image": "p/x"}), "ill_formed", "takes the shape"),
        ((NEGATE, "p", {}, "absent"), "no_signature", "absent"),
        ((NEGATE, "p", {}, None, {"output_0": "p/y"}), "ill_formed", "already"),
        ((NAMED_ALIKE, "p", {}, None, {"y": "p/y"}), "ill_formed", "already has an input"),
    ],
)
@pytest.mark.sampled
def test_a_bad_splice_is_refused_and_leaves_no_trace(memory, before, arguments, kind, words):
    graph = memory.load("g", MONDAY)
    commit(graph, *before, ("splice", NEGATE, "first", {"first/x": "output_0"}, None, {"negated": "first/y"}))
    with graph.mutate() as m, refused(kind, words):
        m.splice(*arguments)
    assert m.revision is None


def test_a_frozen_model_takes_no_variables(memory):
    graph = memory.load("g", MONDAY)
    commit(graph, ("freeze",))
    with refused("ill_formed", "freeze it first"):
        commit(graph, ("splice", MONDAY, "p"))


def test_a_splice_that_only_one_loader_would_see_is_refused(memory):
    graph = memory.load("g", MONDAY)
    with refused("ill_formed", "would not use"):
        commit(graph, ("splice", NEGATE, "p"))
    with refused("ill_formed", "neither an input nor an output"):
        commit(graph, ("splice", NEGATE, "p", {"p/x": "serve_image"}, None, {"y": "p/y"}))
    with refused("ill_formed", "cannot reach both"):
        commit(graph, ("inline",), ("splice", NEGATE, "p", {"image": "p/y"}))


@pytest.mark.parametrize("source", [{}, {"graph": "!"}, {"graph": "AAAA"}, {"graph": 3}])
def test_a_damaged_log_entry_is_refused(quick, source):
    with refused("bad_edit"):
        commit(quick(*NEGATE.node), ("run", [{"do": "splice", "source": source, "prefix": "p"}]))


def test_the_command_takes_a_file_or_a_stored_graph(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, ["--store", str(tmp_path / "s.db"), *map(str, arguments)])

    run("load", EXAMPLE, "--as", "g")
    assert "+ a/hidden/Relu" in run("splice", "g", EXAMPLE, "a", "--dry-run").output
    assert run("splice", "g", "g@1", "b", "-c", "b/features=features", "-m", "Twice").exit_code == 0
    assert "expected PLACEHOLDER=TENSOR" in run("splice", "g", EXAMPLE, "c", "-c", "features").output
    with gstore.open(tmp_path / "s.db") as store:
        assert (store["g"].revision().number, store["g"].revision().message) == (2, "Twice")
        assert "b/features" not in store["g"].view()


def test_a_graph_def_says_that_it_lacks_the_weights(memory, tmp_path):
    graph = memory.load("g", MONDAY)
    with pytest.warns(gstore.GraphWarning, match="weights are not in it.*freeze"):
        graph.view().export(tmp_path / "out.pb", format="graphdef")
    with pytest.warns(gstore.GraphWarning, match="weights are not in it.*with its checkpoint, and freeze"):
        memory.load("bare", tmp_path / "out.pb").view().export(tmp_path / "bare.pb")
    commit(graph, ("freeze",))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        graph.view().export(tmp_path / "out.pb")
    assert not any("weights" in str(each.message) for each in caught)
