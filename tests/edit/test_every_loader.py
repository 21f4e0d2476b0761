"""After a checked commit, a session, `tf.saved_model.load` and Keras all run the same model."""

import shutil

import numpy as np
import pytest
from graphs import commit, refused
from loaders import DEFAULT, IMAGES, MONDAY, assert_same, run_folder, run_graph, save_function

import gstore

X = {"x": np.float32([-1, 1])}
RELU = {"y": [0.0, 2.0]}
ELU = {"y": [np.expm1(-1), 2.0]}


@pytest.fixture(scope="module")
def folder(tf, tmp_path_factory):
    def compute(module, x):
        return {"y": tf.identity(tf.nn.relu(x, name="act"), name="same") * module.w}

    folder = save_function(tmp_path_factory.mktemp("model"), compute, ("x", [2]), w=np.float32([1, 2]))
    (folder / "keras_metadata.pb").write_bytes(b"layers")
    return folder


@pytest.fixture
def graph(memory, folder):
    return memory.load("g", folder)


def to_elu(m, graph, node="act", op="Elu"):
    """Change an op in the function that held it when the model was loaded."""
    m.function(graph.view(1).flatten()[node].origin.function).set_op(node, op)


def commit_elu(graph, **options):
    with graph.mutate(**options) as m:
        to_elu(m, graph)
    return m


def only(graph, op):
    [node] = graph.view().find(op=op)
    return node.name


def output(graph):
    return graph.view().signature_defs[DEFAULT].outputs["y"].name


def test_a_top_level_edit_is_refused_until_the_model_is_frozen(graph):
    commit(graph, ("inline",))
    with refused("top_level_only", "freeze"):
        commit(graph, ("set_op", only(graph, "Relu"), "Elu"))
    commit(graph, ("set_op", only(graph, "Relu"), "Elu"), ("freeze",))
    assert_same(run_graph(graph, X), ELU)


def test_a_top_level_edit_is_refused_in_the_mutation_that_inlines(graph):
    with refused("top_level_only"), graph.mutate() as m:
        m.inline()
        m.set_op(m.view.find(op="Relu")[0], "Elu")


def test_a_signature_cannot_be_pointed_at_another_top_level_tensor(graph):
    with refused("top_level_only", DEFAULT):
        commit(graph, ("build", "negated", "Neg", output(graph)), ("rewire", output(graph), "negated"))


@pytest.mark.parametrize("is_inlined", [False, True])
def test_edits_that_change_no_result_commit(graph, is_inlined):
    if is_inlined:
        commit(graph, ("inline",))
        [same] = [name for name in graph.view() if name.endswith("/same")]
        commit(graph, ("bypass", same))
    last = output(graph).partition(":")[0]
    commit(graph, ("build", "unused", "Neg", output(graph)), ("add_node", "idle", "NoOp"))
    commit(graph, ("set_op", "unused", "Abs"), ("set_device", last, "/device:CPU:0"))
    with graph.mutate() as m:
        m.add_control(last, "idle")
        m.set_attr(last, "_note", "checked")
        for name in list(m.view):
            m.rename(name, f"new/{name}")
        body = m.function(graph.view(1).flatten()["act"].origin.function)
        body.rename("act", "activation")
        body.build("spare", "Neg", "activation")
    assert {fault.kind for fault in m.warnings} <= {"checkpoint_keys"}
    assert_same(run_graph(graph, X), RELU)


@pytest.mark.parametrize(
    ("copying", "kind"), [(("inline",), "function_only"), (("add_output", "h", "act"), "clone_not_edited")]
)
class TestAFunctionThatWasCopied:
    def test_an_edit_is_refused_or_warns_if_unchecked(self, graph, copying, kind):
        commit(graph, copying)
        with refused(kind):
            commit_elu(graph)
        assert [fault.kind for fault in commit_elu(graph, check=False).warnings] == [kind]

    def test_an_edit_before_the_copy_commits_and_rebases(self, graph, copying, kind):
        fork = graph.fork("fork")
        with fork.mutate() as m:
            to_elu(m, fork)
            getattr(m, copying[0])(*copying[1:])
        commit(graph, ("set_variable", "w", np.float32([1, 3])))
        fork.rebase(graph)
        np.testing.assert_allclose(run_graph(fork, X)["y"], [np.expm1(-1), 3], rtol=1e-5)


def test_a_merge_carries_an_edit_over_to_the_other_sides_clone(graph):
    fork, other_way = graph.fork("fork"), graph.fork("other-way")
    commit(graph, ("add_output", "h", "act"))
    for each in (fork, other_way):
        commit_elu(each)
    other_way.merge(graph)
    graph.merge(fork)
    assert not graph.diff(None, other_way)
    assert_same(run_graph(graph, X), ELU | {"h": [np.expm1(-1), 1.0]})


def test_a_revert_reaches_a_later_clone(graph):
    commit_elu(graph)
    commit(graph, ("add_output", "h", "act"))
    graph.revert(2)
    assert_same(run_graph(graph, X), RELU | {"h": [0.0, 1.0]})


def test_a_revert_from_before_inlining_conflicts(graph):
    commit_elu(graph)
    commit(graph, ("inline",))
    with refused("conflict", "inlined"):
        graph.revert(2)


def test_a_rebase_onto_an_inlined_model_is_refused(graph):
    fork = graph.fork("fork")
    commit(graph, ("inline",))
    commit_elu(fork)
    with refused("function_only"):
        fork.rebase(graph)


def test_a_freeze_does_not_lose_the_edit_of_an_inlined_function(graph):
    commit(graph, ("inline",))
    with refused("function_only"), graph.mutate() as m:
        to_elu(m, graph)
        m.freeze()


@pytest.mark.parametrize("by_rewrite", [False, True])
def test_an_edit_that_reaches_the_clone_commits(graph, by_rewrite):
    commit(graph, ("add_output", "h", "act"))
    with graph.mutate() as m:
        m.rewrite("Relu(a)", "Elu(a)") if by_rewrite else m.function(f"@{DEFAULT}").set_op("act", "Elu")
    assert_same(run_graph(graph, X), ELU | {"h": [np.expm1(-1), 1]})


def test_a_table_cannot_be_filled_otherwise_for_one_loader(tf, memory, tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [3, 4]), -1)
    save_function(tmp_path, lambda module, x: {"y": module.table.lookup(x)}, ("x", [1], tf.int32), table=table)
    graph = memory.load("g", tmp_path)
    [fill] = graph.view().find(op="LookupTableImportV2", all_functions=True)
    inlined = graph.fork("inlined")
    commit(inlined, ("inline",))
    with refused("function_only", "fills tables"), inlined.mutate() as m:
        m.function(fill.origin.function).set_fanin(fill.name, 2, fill.inputs[1])
    with graph.mutate() as m:
        m.function(fill.origin.function).set_fanin(fill.name, 2, fill.inputs[1])
    assert_same(run_graph(graph, {"x": np.int32([2])}), {"y": [2]})


def test_inlining_a_model_without_variables_warns_of_nothing(tf, memory, tmp_path):
    graph = memory.load("g", save_function(tmp_path, lambda _, x: {"y": x + 1}, ("x", [2])))
    assert commit(graph, ("inline",)).warnings == []


def test_a_call_that_only_xla_can_run_is_not_inlined(tf, memory, tmp_path):
    from tensorflow.compiler.tf2xla.python import xla

    bounded = tf.function(lambda x: xla.set_bound(x, 8), jit_compile=True)
    graph = memory.load("g", save_function(tmp_path, lambda _, x: {"y": bounded(x)}, ("x", [], tf.int32)))
    with refused("not_compiled", "XlaSetBound"):
        commit(graph, ("freeze",))
    commit(graph, ("freeze",), check=False)
    with pytest.raises(tf.errors.OpError, match="XlaSetBound"):
        run_graph(graph, {"x": np.int32(3)})


def has_keras_metadata(graph, folder):
    graph.view().export(folder)
    return (folder / "keras_metadata.pb").exists()


def test_keras_metadata_goes_once_a_function_computes_something_else(graph, tmp_path):
    commit(graph, ("set_variable", "w", np.float32([3, 4])), ("rename", "serving_default_x", "x"))
    assert has_keras_metadata(graph, tmp_path)
    commit_elu(graph)
    assert not has_keras_metadata(graph, tmp_path)
    graph.revert(3)
    assert has_keras_metadata(graph, tmp_path)


def test_keras_metadata_stays_away_while_any_edit_stands(graph, tmp_path):
    commit_elu(graph)
    with graph.mutate() as m:
        to_elu(m, graph, "mul", "AddV2")
    graph.revert(2)
    assert not has_keras_metadata(graph, tmp_path)


def test_keras_metadata_of_a_new_export_goes_in_a_rebase_and_a_merge(graph, folder, tmp_path):
    rebased, merged = graph.fork("rebased"), graph.fork("merged")
    shutil.copytree(folder, tmp_path / "new")
    (tmp_path / "new/keras_metadata.pb").write_bytes(b"other layers")
    graph.update(tmp_path / "new")
    for fork, operation in [(rebased, rebased.rebase), (merged, merged.merge)]:
        commit_elu(fork)
        operation(graph)
        assert not has_keras_metadata(fork, tmp_path / "out")


def in_keras(graph, folder, endpoint="serve"):
    import keras

    graph.view().export(folder)
    return keras.layers.TFSMLayer(str(folder), call_endpoint=endpoint)(IMAGES["image"])


def test_keras_cannot_run_a_removed_signature(tf, memory, tmp_path):
    graph = memory.load("g", MONDAY)
    commit(graph, ("remove_signature", "serve"))
    with pytest.raises(ValueError, match="neither an attribute"):
        in_keras(graph, tmp_path)
    assert_same(in_keras(graph, tmp_path, DEFAULT), run_folder(MONDAY, IMAGES))


def test_keras_follows_a_signature_to_its_new_key(tf, memory, tmp_path):
    graph = memory.load("g", MONDAY)
    commit(graph, ("rename_signature", "serve", "predict"))
    assert_same({"output_0": in_keras(graph, tmp_path, "predict")}, run_folder(MONDAY, IMAGES))
    with pytest.raises(ValueError, match="neither an attribute"):
        in_keras(graph, tmp_path)


def test_keras_gives_the_outputs_of_an_edited_signature(tf, memory, tmp_path):
    graph = memory.load("g", MONDAY)
    commit(
        graph, ("add_output", "embedding", "flowers/embed/Tanh", "serve"), ("rename_output", "output_0", "y", "serve")
    )
    with graph.mutate() as m:
        m.function("@serve").set_op("flowers/relu/Relu", "Elu")
    assert_same(in_keras(graph, tmp_path), run_graph(graph, IMAGES, "serve"))


def test_an_edit_of_a_wrapper_that_keras_passes_over_is_refused(tf, memory):
    graph = memory.load("g", MONDAY)
    call = graph.view()[graph.view().signature_defs["serve"].outputs["output_0"].name.partition(":")[0]]
    with refused("function_only", "Keras"), graph.mutate() as m:
        m.function(call.attrs["f"].name).set_op("Identity", "Neg")


def test_a_refused_freeze_does_not_hide_an_edit_that_keras_passes_over(memory, tmp_path):
    shutil.copytree(MONDAY, tmp_path / "m", ignore=shutil.ignore_patterns("variables"))
    graph = memory.load("g", tmp_path / "m")
    call = graph.view()[graph.view().signature_defs["serve"].outputs["output_0"].name.partition(":")[0]]
    with refused("function_only", "Keras"), graph.mutate() as m:
        m.function(call.attrs["f"].name).set_op("Identity", "Neg")
        with pytest.raises(gstore.Error, match="checkpoint"):
            m.freeze("serve")


def test_a_variable_that_is_restored_by_its_name_keeps_it(tf, memory, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        session.run(v1.Variable(1.0, name="w").initializer)
        v1.train.export_meta_graph(str(tmp_path / "model.meta"))
        v1.train.Saver().save(session, str(tmp_path / "model"), write_meta_graph=False)
    graph = memory.load("g", tmp_path / "model.meta", checkpoint=tmp_path / "model")
    with refused("checkpoint_keys", "no saver"):
        commit(graph, ("rename", "w", "weight"))


def test_a_side_effect_cannot_be_removed_from_an_inlined_function(tf, memory, tmp_path):
    def compute(module, x):
        module.calls.assign_add(1.0)
        return {"y": x + module.calls}

    graph = memory.load("g", save_function(tmp_path, compute, ("x", [2]), calls=np.zeros((), np.float32)))
    [counting] = graph.view().find(op="AssignAddVariableOp", all_functions=True)
    commit(graph, ("inline",))
    with refused("function_only"), graph.mutate() as m:
        m.function(counting.origin.function).bypass(counting.name)


def test_a_captured_constant_can_be_edited_until_it_is_folded(tf, memory, tmp_path):
    offset = tf.constant(np.arange(200, dtype=np.float32))
    graph = memory.load("g", save_function(tmp_path, lambda _, x: {"y": x + tf.reduce_max(offset)}, ("x", [2])))
    commit(graph, ("inline",))
    commit(graph, ("set_attr", "Const", "value", np.ones(200, np.float32)))
    assert_same(run_graph(graph, X), {"y": [0.0, 2.0]})
    commit(graph, ("fold_constants",))
    with refused("function_only", "does not read"):
        commit(graph, ("set_attr", "Const", "value", np.zeros(200, np.float32)))
