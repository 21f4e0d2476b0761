"""After `extract` and `prune`, an export holds nothing of what was cut off. TensorFlow's loaders judge what is left."""

import shutil

import numpy as np
import pytest
from graphs import commit, refused
from loaders import DEFAULT, IMAGES, MONDAY, assert_same, run_folder, run_graph
from released import exported_bytes
from variable_models import VALUE, first_generation, stored_twice

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

ENCODER = np.float32([1.5, 2.5, 3.5, 4.5])
HEAD = np.float32([1234.5, 6789.25, 4321.75, 9876.125])
X = {"x": np.float32([1, 2, 3, 4])}
FEATURES = {"features": X["x"] * ENCODER}
WORDS = {"x": np.array([b"open", b"other"], object)}


def exported(graph, path):
    graph.view().export(path)
    return path


def holds(folder, secret):
    """Whether any file has the secret, or half of an array, as a slice would."""
    pieces = [secret] if isinstance(secret, bytes) else [half.tobytes() for half in np.split(secret.ravel(), 2)]
    return any(piece in file.read_bytes() for file in folder.rglob("*") if file.is_file() for piece in pieces)


def keys_in(prefix):
    return sorted(key for key, _ in tf.train.list_variables(str(prefix)))


def saved_again(folder, prefix):
    """The keys that the model's own saver writes. It must be able to restore them too."""
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        saver = v1.saved_model.load(session, ["serve"], str(folder)).saver_def
        for name in (saver.save_tensor_name, saver.restore_op_name):
            session.run(name, {saver.filename_tensor_name: str(prefix)})
    return keys_in(prefix)


def output_of(graph, key=DEFAULT):
    return [info.name for info in graph.view().signature_defs[key].outputs.values()]


def save_version_1(folder, resource=True, partitioned=False, train=False, average=False):
    """The head's initializer is a constant with the head's values. The folder `meta` gets the same as a .meta file."""
    folder.mkdir(exist_ok=True)
    with tf.Graph().as_default(), v1.Session() as session:

        def variable(name, value):
            def initial(shape, dtype, partition_info=None):
                start = partition_info.var_offset[0] if partition_info else 0
                return tf.constant(value[start : start + shape[0]])

            parts = v1.fixed_size_partitioner(2) if partitioned else None
            return v1.get_variable(name, [4], initializer=initial, use_resource=resource, partitioner=parts)

        x = v1.placeholder(tf.float32, [4], name="x")
        head = variable("a_head", HEAD)
        features = tf.multiply(x, variable("encoder", ENCODER), name="features")
        y = tf.multiply(features, head, name="y")
        if train:
            v1.train.AdamOptimizer().minimize(tf.reduce_sum(y), v1.train.get_or_create_global_step())
        if average:
            tf.multiply(x, v1.Variable(head * 0 + 1, name="average"), name="averaged")
        for each in v1.global_variables():
            session.run(each.initializer)
        v1.train.Saver().save(session, str(folder / "meta/net"))
        v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"features": features, "y": y})
    return folder / "model"


VERSION_1 = {
    "resource": {},
    "reference": {"resource": False},
    "partitioned": {"partitioned": True},
    "partitioned reference": {"partitioned": True, "resource": False},
    "with optimizer": {"train": True},
    "reference with optimizer": {"train": True, "resource": False},
}


@pytest.mark.parametrize("options", VERSION_1.values(), ids=VERSION_1)
def test_a_version_1_model_loses_its_head(memory, tmp_path, options):
    graph = memory.load("g", save_version_1(tmp_path, **options))
    assert holds(exported(graph, tmp_path / "before"), HEAD)
    assert commit(graph, ("extract", ["features"]), check=True).warnings == []
    out = exported(graph, tmp_path / "out")
    assert not holds(out, HEAD)
    assert keys_in(out / "variables/variables") == saved_again(out, tmp_path / "again") == ["encoder"]
    assert list(graph.view().variables) == ["encoder"]
    assert_same(run_graph(graph, X), FEATURES)


@pytest.mark.parametrize("verb", ["extract", "prune"])
@pytest.mark.parametrize("options", VERSION_1.values(), ids=VERSION_1)
def test_a_meta_file_loses_its_head(memory, tmp_path, options, verb):
    save_version_1(tmp_path, **options)
    graph = memory.load("g", tmp_path / "meta/net.meta", checkpoint=tmp_path / "meta/net")
    commit(graph, (verb, ["features"]), check=True)
    (tmp_path / "out").mkdir()
    exported(graph, tmp_path / "out/net.meta")
    assert not holds(tmp_path / "out", HEAD)
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(str(tmp_path / "out/net.meta"))
        saver.restore(session, str(tmp_path / "out/net"))
        assert_same({"features": session.run("features:0", {"x:0": X["x"]})}, FEATURES)
        assert keys_in(saver.save(session, str(tmp_path / "again"))) == keys_in(tmp_path / "out/net") == ["encoder"]


def test_a_shard_that_is_left_empty_goes_from_the_saver(memory, tmp_path):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        for number, (name, value) in enumerate({"head": HEAD, "encoder": ENCODER}.items()):
            with tf.device(f"/cpu:{number}"):
                tf.negative(v1.Variable(value, name=name), name=f"minus_{name}")
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(session, ["serve"])
        builder.save()
    assert len(list((tmp_path / "in/variables").glob("*.data-*"))) == 2
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("extract", ["minus_encoder"]), check=True)
    out = exported(graph, tmp_path / "out")
    assert not holds(out, HEAD)
    assert saved_again(out, tmp_path / "again") == ["encoder"]


@pytest.mark.parametrize("cut", ["encoder", "encoder/read", "features"])
def test_weights_before_a_cut_go(memory, tmp_path, cut):
    graph = memory.load("g", save_version_1(tmp_path, resource=False))
    commit(graph, ("extract", ["y"], [cut]), check=True)
    out = exported(graph, tmp_path / "out")
    assert not holds(out, ENCODER)
    assert saved_again(out, tmp_path / "again") == ["a_head"]


def test_the_checkpoint_goes_with_the_last_variable(memory, tmp_path):
    graph = memory.load("g", save_version_1(tmp_path))
    commit(graph, ("build", "minus", "Neg", "x"), ("add_output", "minus", "minus"), ("extract", ["minus"]))
    assert not list(exported(graph, tmp_path / "out").rglob("variables.*"))
    assert_same(run_graph(graph, X), {"minus": -X["x"]})


def test_a_variable_that_is_asked_for_stays(memory, tmp_path):
    graph = memory.load("g", save_version_1(tmp_path, train=True))
    commit(graph, ("extract", ["features", "a_head"]))
    assert saved_again(exported(graph, tmp_path / "out"), tmp_path / "again") == ["a_head", "encoder"]
    np.testing.assert_array_equal(graph.view().variables["a_head"], HEAD)


def test_prune_keeps_what_signatures_need_and_drops_the_optimizer(memory, tmp_path):
    graph = memory.load("g", save_version_1(tmp_path, train=True))
    commit(graph, ("prune", []), check=True)
    assert keys_in(exported(graph, tmp_path / "out") / "variables/variables") == ["a_head", "encoder"]
    assert_same(run_graph(graph, X), FEATURES | {"y": FEATURES["features"] * HEAD})


def test_new_values_go_or_stay_with_their_variables_and_a_revert_brings_all_back(store, tmp_path):
    graph = store.load("g", save_version_1(tmp_path))
    commit(graph, ("set_variable", "a_head", HEAD * 3), ("set_variable", "encoder", ENCODER * 2))
    commit(graph, ("extract", ["features"]))
    out = exported(graph, tmp_path / "out")
    assert not holds(out, HEAD) and not holds(out, HEAD * 3)
    assert_same(run_folder(out, X), {"features": FEATURES["features"] * 2})
    assert [each.name for each in graph.diff(2, 3).variables] == ["a_head"]
    assert list(store.verify()) == ["g"]
    with refused("no_variable"):
        commit(graph, ("set_variable", "a_head", HEAD))
    graph.revert(3)
    assert exported_bytes(graph.view()) == exported_bytes(graph.view(2))
    np.testing.assert_array_equal(graph.view().variables["a_head"], HEAD * 3)


def test_a_merge_takes_new_values_and_keeps_the_head_out(memory, tmp_path):
    graph = memory.load("g", save_version_1(tmp_path))
    public = graph.fork("public")
    commit(public, ("extract", ["features"]))
    commit(graph, ("set_variable", "encoder", ENCODER * 2))
    public.merge(graph)
    assert not holds(exported(public, tmp_path / "out"), HEAD)
    assert_same(run_graph(public, X), {"features": FEATURES["features"] * 2})


def test_a_tensor_that_the_graph_never_read_goes(memory, tmp_path):
    save_version_1(tmp_path / "training", train=True)
    save_version_1(tmp_path / "serving")
    graph = memory.load("g", tmp_path / "serving/meta/net.meta", checkpoint=tmp_path / "training/meta/net")
    commit(graph, ("extract", ["features"]))
    exported(graph, tmp_path / "out.meta")
    assert keys_in(tmp_path / "out") == ["encoder"]


def test_other_meta_graphs_go_with_the_weights(memory, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.Variable(HEAD, name="head")
        tf.negative(v1.Variable(ENCODER, name="encoder"), name="y")
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(session, ["serve"])
        builder.add_meta_graph(["train"])
        builder.save()
    graph = memory.load("g", tmp_path / "in", meta_graph="serve")
    assert [each.kind for each in commit(graph, ("extract", ["y"])).warnings] == ["meta_graphs_dropped"]
    assert not holds(exported(graph, tmp_path / "out"), HEAD)


def test_weights_that_an_initial_value_would_keep_are_refused(memory, tmp_path):
    graph = memory.load("g", save_version_1(tmp_path, resource=False, average=True))
    with refused("ill_formed", "'a_head'", "initial value", "freeze"):
        commit(graph, ("extract", ["averaged"]))
    commit(graph, ("extract", ["averaged", "a_head"]))
    assert sorted(graph.view().variables) == ["a_head", "average"]


def test_a_part_of_a_partitioned_variable_is_refused(memory, tmp_path):
    graph = memory.load("g", save_version_1(tmp_path, partitioned=True))
    with refused("ill_formed", "'a_head/part_1'", "freeze"):
        commit(graph, ("extract", ["a_head/part_0"]))


def test_a_saver_that_computes_its_keys_is_refused(memory, tmp_path):
    graph = memory.load("g", first_generation(tmp_path / "in", encoder=ENCODER, head=HEAD))
    commit(graph, ("build", "upper", "StringUpper", "save/keys"), ("set_fanin", "save/read", 1, "upper"))
    with refused("ill_formed", "'save/read'", "freeze"):
        commit(graph, ("extract", ["encoder"]))


def text_table(path, word):
    path.write_text(f"first\n{word}\n")
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), -1)


def tables(folder, name):
    """One table of each kind. The private ones hold a word that starts with `hidden`."""
    words = [f"hidden {kind}" if name == "private" else "open" for kind in ("file", "constant", "mutable")]
    constant = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([words[1]], np.int64([10])), -1)
    mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1, name=name)
    filling = mutable.insert([words[2]], np.int64([100]))
    return [text_table(folder / f"{name}.txt", words[0]), constant, mutable], filling


def looked_up(each, x):
    return tf.add_n([table.lookup(x) for table in each])


def test_version_1_tables_and_assets_go(memory, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [2], name="x")
        outputs = {}
        for name in ("private", "public"):
            each, filling = tables(tmp_path, name)
            outputs[name] = tf.identity(looked_up(each, x), name=f"{name}_ids")
            session.run(filling)
        v1.train.Saver()  # which the model does not name
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, outputs, v1.tables_initializer())
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("extract", ["public_ids"]), check=True)
    assert not holds(exported(graph, tmp_path / "out"), b"hidden")
    assert_same(run_graph(graph, WORDS), {"public": [111, -3]})


@pytest.fixture(scope="module")
def with_tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    module = tf.Module()
    module.private, _ = tables(folder, "private")
    module.public, _ = tables(folder, "public")
    (folder / "labels.txt").write_text("for clients")
    module.labels = tf.saved_model.Asset(str(folder / "labels.txt"))
    spec = [tf.TensorSpec([2], tf.string, name="x")]
    module.secret = tf.function(lambda x: {"ids": looked_up(module.private, x)}, input_signature=spec)
    module.serve = tf.function(lambda x: {"ids": looked_up(module.public, x)}, input_signature=spec)
    tf.saved_model.save(module, str(folder / "in"), {"secret": module.secret, DEFAULT: module.serve})
    return folder / "in"


@pytest.mark.parametrize("first", [[], [("inline",)]], ids=["as exported", "inlined"])
def test_version_2_tables_and_assets_go(memory, tmp_path, with_tables, first):
    graph = memory.load("g", with_tables)
    commit(graph, *first, ("extract", output_of(graph)), check=True)
    out = exported(graph, tmp_path / "out")
    assert not holds(out, b"hidden")
    assert sorted(file.name for file in (out / "assets").iterdir()) == ["labels.txt", "public.txt"]
    assert_same(run_graph(graph, WORDS), {"ids": [111, -3]})
    assert saved_again(out, tmp_path / "again") == keys_in(out / "variables/variables")
    assert tf.io.read_file(tf.saved_model.load(str(out)).labels).numpy() == b"for clients"


def test_freezing_drops_the_assets_of_other_signatures(memory, tmp_path, with_tables):
    graph = memory.load("g", with_tables)
    commit(graph, ("freeze", "serving_default"))
    assert not holds(exported(graph, tmp_path / "out"), b"hidden")
    assert_same(run_graph(graph, WORDS), {"ids": [111, -3]})


@pytest.fixture(scope="module")
def two_signatures(tmp_path_factory):
    """The head is there as a variable, a captured constant, a constant in a function, and an optimizer's slot."""
    module = tf.Module()
    module.weights = [tf.Variable(HEAD, name="head"), tf.Variable(ENCODER, name="encoder")]
    head, encoder = module.weights
    module.optimizer = v1.train.MomentumOptimizer(0.0, 0.5)
    module.optimizer.apply_gradients([(tf.constant(HEAD * 4), head)])
    captured = tf.constant(HEAD * 2)
    spec = [tf.TensorSpec([4], name="x")]
    module.encode = tf.function(lambda x: {"features": x * encoder}, input_signature=spec)
    module.scale = tf.function(lambda x: x * (HEAD * 3), input_signature=spec)
    module.classify = tf.function(
        lambda x: {"y": module.scale(module.encode(x)["features"] * head + captured)}, input_signature=spec
    )
    folder = tmp_path_factory.mktemp("two") / "in"
    options = tf.saved_model.SaveOptions(function_aliases={"classifier": module.classify})
    tf.saved_model.save(module, str(folder), {DEFAULT: module.encode, "classify": module.classify}, options)
    return folder


@pytest.mark.parametrize("first", [[], [("inline",)]], ids=["as exported", "inlined"])
def test_a_version_2_model_loses_all_that_only_a_dropped_signature_used(store, tmp_path, two_signatures, first):
    graph = store.load("g", two_signatures)
    assert all(holds(two_signatures, HEAD * factor) for factor in (1, 2, 3, 4))
    [warning] = commit(graph, *first, ("extract", output_of(graph)), check=True).warnings
    assert "'classify'" in warning.message and "'scale'" in warning.message
    out = exported(graph, tmp_path / "out")
    assert [factor for factor in (1, 2, 3, 4) if holds(out, HEAD * factor)] == []
    assert_same(run_graph(graph, X), FEATURES)
    keys = ["_CHECKPOINTABLE_OBJECT_GRAPH", f"weights/1{VALUE}"]
    assert keys_in(out / "variables/variables") == saved_again(out, tmp_path / "again") == keys

    loaded = tf.saved_model.load(str(out))
    assert_same({"weights": [each.numpy() for each in loaded.weights]}, {"weights": [ENCODER]})
    assert_same(loaded.encode(X["x"]), FEATURES)
    tf.train.Checkpoint(loaded).read(str(tmp_path / "again")).assert_existing_objects_matched()
    tf.saved_model.save(loaded, str(tmp_path / "resaved"), loaded.signatures)
    assert_same(run_folder(tmp_path / "resaved", X), FEATURES)

    assert commit(graph, ("extract", output_of(graph))).revision is None
    graph.revert(2)
    assert exported_bytes(graph.view()) == exported_bytes(graph.view(1))


def test_prune_drops_the_weights_of_a_removed_signature(memory, tmp_path, two_signatures):
    graph = memory.load("g", two_signatures)
    commit(graph, ("remove_signature", "classify"))
    commit(graph, ("prune", []), check=True)
    assert list(graph.view().variables) == ["encoder"]
    out = exported(graph, tmp_path / "out")
    assert [factor for factor in (1, 2, 3, 4) if holds(out, HEAD * factor)] == []
    assert_same(run_graph(graph, X), FEATURES)


def test_a_keras_export_loses_the_layers_of_a_dropped_endpoint(memory, tmp_path):
    keras = pytest.importorskip("keras")
    encoder = keras.Sequential([keras.Input([4]), keras.layers.Dense(4), keras.layers.Dropout(0.5)])
    whole = keras.Sequential([keras.Input([4]), encoder, keras.layers.Dense(4)])
    whole.layers[-1].bias.assign(HEAD)
    archive = keras.export.ExportArchive()
    archive.track(whole)
    for name, model in {"encode": encoder, "classify": whole}.items():
        archive.add_endpoint(name, model.__call__, [tf.TensorSpec([None, 4], name="x")])
    archive.write_out(str(tmp_path / "in"), verbose=False)
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("extract", output_of(graph, "encode")), check=True)
    out = exported(graph, tmp_path / "out")
    assert not holds(out, HEAD)
    assert_same(run_graph(graph, {"x": X["x"][None]}, "encode"), {"output_0": encoder(X["x"][None]).numpy()})
    assert [tuple(each.shape) for each in tf.saved_model.load(str(out)).variables] == [(4, 4), (4,)]


def test_both_copies_of_a_weight_go_or_stay(memory, tmp_path):
    graph = memory.load("g", stored_twice(tmp_path / "in", ENCODER, HEAD))
    with graph.mutate() as m:
        m.extract(["d"])
    out = exported(graph, tmp_path / "out")
    assert not holds(out, HEAD)
    assert keys_in(out / "variables/variables")[1:] == [f"_all_variables/1{VALUE}", f"variables/0{VALUE}"]


@pytest.mark.parametrize("half", ["first", "second"])
def test_a_cut_through_an_inlined_model_drops_the_other_half(memory, tmp_path, half):
    graph = memory.load("g", MONDAY)
    before = {name: variable.numpy() for name, variable in graph.view().variables.items()}
    commit(graph, ("remove_signature", "serve"), ("add_output", "embedding", "flowers/embed/Tanh"), ("inline",))
    wanted = run_graph(graph, IMAGES)
    [middle] = [node.name for node in graph.view().find(op="Tanh")]
    if half == "first":
        commit(graph, ("add_output", "middle", middle), ("extract", [middle]), check=True)
        assert_same(run_graph(graph, IMAGES), {"middle": wanted["embedding"]})
    else:
        commit(graph, ("extract", output_of(graph), [middle]), ("rename_input", middle, "middle"), check=True)
        assert_same(run_graph(graph, {"middle": wanted["embedding"]}), wanted)
    staying = [name for name in before if name.startswith("head/") == (half == "second")]
    assert list(graph.view().variables) == staying
    out = exported(graph, tmp_path / "out")
    kernels = ["conv/kernel", "embed/kernel", "head/kernel"]
    assert [name for name in kernels if holds(out, before[name])] == [name for name in kernels if name in staying]


def test_a_checkpoint_in_the_old_format_is_refused(memory, tmp_path):
    folder = save_version_1(tmp_path)
    shutil.rmtree(folder / "variables")
    (folder / "variables").mkdir()
    (folder / "variables/variables-00000-of-00001").write_bytes(HEAD.tobytes())
    graph = memory.load("g", folder, repair=True)
    with refused("ill_formed", "format", "save the model again"):
        commit(graph, ("extract", ["features"]))
