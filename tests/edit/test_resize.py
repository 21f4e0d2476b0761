"""Cutting and growing variables. TensorFlow's three loaders judge the results."""

import numpy as np
import pytest
from graphs import EXAMPLE, FLOAT, INT, commit, floats, graph_def, node, refused
from loaders import IMAGES, MONDAY, TUESDAY, assert_same, run_folder, run_graph

import gstore
from gstore.core.tensor import as_attr

HEAD = ("head/kernel", "head/bias")
X = {"x": np.random.default_rng(0).random((2, 3), np.float32)}


def cut_head(graph, indices=(2, 0)):
    return commit(graph, *(("slice_variable", name, indices) for name in HEAD))


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def saved(tf, folder, compute, spec=None, **arrays):
    """Save a model with a variable for each array, whose signature gives `compute(module, x)` as y."""
    module = tf.Module()
    for name, array in arrays.items():
        setattr(module, name, tf.Variable(array, name=name))
    module.call = tf.function(lambda x: {"y": compute(module, x)}, [spec or tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(module, str(folder), module.call)
    return folder


def test_the_shapes_follow_and_a_revert_gives_the_model_back(store):
    graph = store.load("net", MONDAY)
    cut_head(graph)
    view = graph.view()
    assert np.array_equal(view.variables["head/bias"], graph.view(1).variables["head/bias"].numpy()[[2, 0]])
    assert [
        each.outputs["output_0"].tensor_shape.dim[1].size for each in view.signature_defs.values() if each.inputs
    ] == [2, 2]
    assert view.check() == [] and store.sql("SELECT shape FROM v_variables WHERE name = 'head/kernel'") == [("[6,2]",)]
    assert graph.revision().edits[0] == {"do": "slice_variable", "name": "head/kernel", "indices": [2, 0], "axis": -1}
    graph.revert(2)
    assert not graph.diff(1)


def test_a_cut_head_gives_the_renormalised_scores_and_goes_on_training(tf, memory, tmp_path):
    graph = memory.load("net", MONDAY)
    cut_head(graph)
    scores = run_folder(MONDAY, IMAGES)["output_0"][:, [2, 0]]
    assert_same(run_graph(graph, IMAGES), {"output_0": scores / scores.sum(axis=1, keepdims=True)})

    graph.view().export(tmp_path / "cut")
    model = tf.saved_model.load(str(tmp_path / "cut"))
    with tf.GradientTape() as tape:
        loss = -tf.math.log(model.serve(IMAGES["image"])[0, 0])
    for variable, gradient in zip(
        model.trainable_variables, tape.gradient(loss, model.trainable_variables), strict=True
    ):
        variable.assign_sub(0.1 * gradient)
    tf.saved_model.save(model, str(tmp_path / "trained"), model.signatures)
    assert -np.log(run_folder(tmp_path / "trained", IMAGES)["output_0"][0, 0]) < loss


def test_an_inner_layer_is_cut_and_an_inlined_model_follows_too(tf, memory):
    silenced, cut = memory.load("silenced", MONDAY), memory.load("cut", MONDAY)
    kernel = silenced.view().variables["head/kernel"].numpy().copy()
    kernel[4:] = 0
    commit(silenced, ("set_variable", "head/kernel", kernel))
    commit(cut, ("inline",))
    axes = {"embed/kernel": 1, "embed/bias": 0, "head/kernel": 0}
    commit(cut, *(("slice_variable", name, range(4), axis) for name, axis in axes.items()))
    assert_same(run_graph(cut, IMAGES), run_graph(silenced, IMAGES))


def test_a_frozen_constant_is_cut_in_the_mutation_that_freezes_it(tf, memory):
    live, frozen = memory.load("live", MONDAY), memory.load("frozen", MONDAY)
    cut_head(live, [1, 2])
    commit(
        frozen,
        *(("slice_variable", name, [2, 1, 0]) for name in HEAD),
        ("freeze",),
        *(("slice_variable", name, [1, 0]) for name in HEAD),
    )
    assert_same(run_graph(frozen, IMAGES), run_graph(live, IMAGES))


@pytest.mark.parametrize(
    ("edit", "kind", "said"),
    [
        (("slice_variable", "head/kernel", [0, 1]), "shape_mismatch", "BiasAdd"),
        (("slice_variable", "head/bias", [3]), "ill_formed", "no index 3 along axis -1 of 'head/bias'"),
        (("slice_variable", "head/bias", []), "ill_formed", "one or more whole numbers"),
        (("slice_variable", "head/bias", [True, False, True]), "ill_formed", "whole numbers"),
        (("slice_variable", "head/bias", [0], 1), "ill_formed", "no axis 1"),
        (("slice_variable", "head/bais", [0]), "no_variable", "did you mean 'head/bias'"),
        (("extend_variable", "head/kernel", np.ones((1, 4), np.float32)), "ill_formed", "float[?,3]"),
        (("extend_variable", "head/bias", np.ones(1)), "ill_formed", "astype"),
    ],
)
def test_a_resize_that_cannot_be_right_is_refused(memory, edit, kind, said):
    graph = memory.load("net", MONDAY)
    with refused(kind, said):
        commit(graph, edit)
    assert graph.head == 1


@pytest.mark.slow
def test_a_rebase_cuts_the_new_weights_unless_their_size_has_changed(store):
    nightly = store.load("nightly", MONDAY)
    serving, frozen = nightly.fork("serving"), nightly.fork("frozen")
    commit(frozen, ("freeze",))
    for graph in (serving, frozen):
        cut_head(graph)
    commit(serving, ("extend_variable", "head/bias", [7]), ("extend_variable", "head/kernel", noise(6, 1), 1))
    nightly.update(TUESDAY)
    serving.rebase(nightly), frozen.rebase(nightly)
    bias = nightly.view().variables["head/bias"].numpy()[[2, 0]].tolist()
    assert serving.view().variables["head/bias"].numpy().tolist() == [*bias, 7]
    assert np.asarray(frozen.view()["head/bias"].attrs["value"]).tolist() == bias

    commit(nightly, ("extend_variable", "head/bias", [1]), ("extend_variable", "head/kernel", noise(6, 1), 1))
    with refused("conflict", "head/kernel"):
        serving.rebase(nightly)


def test_the_targets_of_reshapes_follow(tf, memory, tmp_path):
    def compute(module, x):
        pairs = tf.reshape(tf.stack([x @ module.w] * 2, 1), [tf.shape(x)[0], 10])
        return tf.reshape(tf.tensordot(tf.reshape(pairs, [-1, 1, 10]), module.v, 1), [-1, 4])

    w, v = noise(3, 5), noise(10, 4)
    graph = memory.load("net", saved(tf, tmp_path / "m", compute, w=w, v=v))
    commit(
        graph, ("slice_variable", "w", [0, 1]), ("slice_variable", "v", [0, 1, 5, 6], 0), ("slice_variable", "v", [3])
    )
    assert_same(run_graph(graph, X), {"y": np.tile(X["x"] @ w[:, :2], 2) @ v[[0, 1, 5, 6], 3:]})


@pytest.mark.parametrize("identities", [0, 1100])
def test_the_right_size_follows_in_a_target_that_is_computed(memory, identities):
    def constant(name, array):
        value = as_attr(array)
        return node(f"{name} Const", dtype={"type": value.tensor.dtype}, value=value)

    nodes = [
        node("x Placeholder", dtype=FLOAT, shape={"shape": {"dim": [{"size": -1}, {"size": 3}]}}),
        constant("w", noise(3, 4)),
        constant("rows", np.array(2, np.float32)),
        constant("units", np.array(4, np.int32)),
        constant("one", np.array(1, np.int32)),
        node("batch Cast rows", SrcT=FLOAT, DstT=INT),
        node("target0 Pack batch units one", T=INT, N={"i": 3}),
        *(node(f"target{number + 1} Identity target{number}", T=INT) for number in range(identities)),
        *floats("product MatMul x w", f"y Reshape product target{identities}"),
    ]
    graph = memory.load("net", graph_def(*nodes))
    commit(graph, ("slice_variable", "w", [0, 1]))
    assert [np.asarray(graph.view()[name].attrs["value"]) for name in ("units", "one")] == [2, 1]


@pytest.mark.parametrize("case", ["heads", "slice", "mean"])
def test_a_constant_whose_new_value_is_not_proved_is_named(tf, memory, tmp_path, case):
    def compute(module, x):
        if case == "heads":
            return tf.reduce_max(tf.reshape(x @ module.w, [-1, 2, 4], name="heads"), 2)
        if case == "slice":
            return tf.strided_slice(x @ module.w, [0, 0], [2, 8], name="slice")
        return tf.divide(tf.reduce_sum(x @ module.w, 1), 8.0, name="mean")

    graph = memory.load("net", saved(tf, tmp_path / "m", compute, w=noise(3, 8)))
    with refused("baked_size", f"'{case}/"):
        commit(graph, ("extend_variable", "w", noise(3, 8), 1))


def test_an_embedding_grows_with_the_bounds_of_its_ids(tf, memory, tmp_path):
    def compute(module, x):
        return tf.gather(module.table, tf.minimum(tf.where(x < 0, x + 5, x), 4))

    spec = tf.TensorSpec([None], tf.int32, "x")
    table = noise(7, 2)
    graph = memory.load("net", saved(tf, tmp_path / "m", compute, spec, table=table[:5]))
    with graph.mutate() as m:
        m.extend_variable("table", table[5:])
    assert_same(run_graph(graph, {"x": np.array([0, 6, -1, 9], np.int32)}), {"y": table[[0, 6, 6, 6]]})


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_version_1_model_is_cut_with_its_initial_values_and_its_slots(tf, v1, memory, tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        w = v1.get_variable("w", [3, 4], use_resource=use_resource)
        b = v1.get_variable("b", initializer=noise(4), use_resource=use_resource)
        y = x @ w + b
        step = v1.train.MomentumOptimizer(0.1, 0.9).apply_gradients([(w * 2, w), (b * 2, b)])
        session.run(v1.global_variables_initializer())
        session.run(step)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    graph = memory.load("net", tmp_path / "m")
    commit(graph, ("slice_variable", "w", [3, 1]), ("slice_variable", "b", [3, 1]))
    before, after = (graph.view(revision).variables["w/Momentum"].numpy() for revision in (1, 2))
    assert before.any() and np.array_equal(after, before[:, [3, 1]])
    assert_same(run_graph(graph, X), {"y": run_folder(tmp_path / "m", X)["y"][:, [3, 1]]})


def test_the_command_resizes_several_variables_in_one_commit(run):
    run(f"load {MONDAY} --as net")
    run("resize net embed/kernel embed/bias head/kernel@0 --keep '0-2, 5'")
    np.save("column.npy", noise(4, 1))
    np.save("bias.npy", noise(4))
    run("resize net --extend head/kernel@1=column.npy --var head/bias=bias.npy")
    shapes = {each["name"]: each["shape"] for each in run("vars net --json")["variables"]}
    assert (shapes["embed/bias"], shapes["head/kernel"], shapes["head/bias"]) == ([4], [4, 4], [4])
    assert "written like 0-9,15, unlike '2-1'" in run("resize net head/bias --keep 2-1", 2)


@pytest.mark.slow
def test_weights_come_from_an_npz_file_or_a_bare_checkpoint(run):
    run(f"load {TUESDAY} --as tuesday")
    run("vars tuesday -o all.npz")
    prefix = TUESDAY / "variables/variables"
    for name, source in (("npz", "all.npz"), ("prefix", prefix), ("folder", prefix.parent)):
        run(f"load {MONDAY} --as {name}")
        run(f"set {name} --var {source}")
        run(f"diff {name} tuesday --exit-code")
    assert len(run(f"vars {prefix}.index --json")["variables"]) == 9
    assert len(run(f"diff {MONDAY}/variables {prefix} --json")["variables"]) == 2
    assert len(run(f"diff npz@1 {prefix} --json")["variables"]) == 2
    run(f"load {EXAMPLE} --as other")
    assert "no tensor under any key of the model" in run(f"set other --var {prefix}", 1)


def test_an_optimizers_slots_are_resized_too_and_a_prune_drops_them(tf, memory, tmp_path):
    folder = saved(tf, tmp_path / "m", lambda module, x: x @ module.w, w=noise(3, 4), moment=noise(3, 4) + 1)
    model = gstore.proto.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    objects = model.meta_graphs[0].object_graph_def.nodes
    ids = {link.local_name: link.node_id for link in objects[0].children}
    objects[0].children.add(node_id=len(objects), local_name="optimizer")
    slot = {"original_variable_node_id": ids["w"], "slot_name": "m", "slot_variable_node_id": ids["moment"]}
    objects.add(user_object={"identifier": "optimizer", "version": {"producer": 2}}, slot_variables=[slot])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(AttributeError, match="add_slot"):
        tf.saved_model.load(str(folder))

    graph = memory.load("net", folder)
    commit(graph, ("slice_variable", "w", [1]))
    assert np.array_equal(graph.view().variables["moment"], noise(3, 4)[:, 1:2] + 1)
    commit(graph, ("prune", []))
    assert list(graph.view().variables) == ["w"] and graph.view().check() == []
    assert_same(run_graph(graph, X), {"y": X["x"] @ noise(3, 4)[:, 1:2]})
