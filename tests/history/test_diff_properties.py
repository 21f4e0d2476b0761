"""For a random small change that alters any output, the significant diff is not empty. TensorFlow is the judge.

The models have two of everything, under default names, since twins are what a diff mixes up. GSTORE_TEST_CASES sets the
number of changes, and `pytest -s` prints what became of them.
"""

import os
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from small_changes import Files, changed_at_random
from variable_models import write_model

import gstore
from gstore import proto

CASES = int(os.environ.get("GSTORE_TEST_CASES", "60"))
CASES_PER_MODEL = 100
FEEDS = {"a": np.float32(2), "b": np.float32(-3), "word": b"b"}


def word_files(folder):
    """Write two vocabularies that give one word different numbers, and return their paths."""
    folder.mkdir()
    paths = [folder / "words.txt", folder / "words_1.txt"]
    paths[0].write_text("a\nb\n")
    paths[1].write_text("b\na\n")
    return list(map(str, paths))


def static_table(tf, path):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1)


def mixed(tf, chance, values):
    """Return two results that depend on every value, and on its place."""
    values = [tf.cast(value, tf.float32) for value in chance.sample(values, len(values))]
    results = values[:2]
    for at, value in enumerate(values[2:]):
        results[at % 2] = chance.choice([tf.add, tf.subtract])(results[at % 2] * 1.5, value)
    return results


def build_session_model(tf, chance, paths):
    """Build a model in the default graph. Return its inputs, its outputs, and the op that trains it."""
    v1 = tf.compat.v1
    inputs = {"a": v1.placeholder(tf.float32, []), "b": v1.placeholder(tf.float32, [])}
    inputs["word"] = v1.placeholder(tf.string, [])
    use_resource = chance.random() < 0.7
    weights = [v1.Variable(chance.random(), use_resource=use_resource) for _ in range(2)]
    counter = v1.Variable(0.0, use_resource=True)
    mutable = [tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1) for _ in range(2)]
    tables = [*mutable, *(static_table(tf, path) for path in paths)]
    fills = [table.insert(["b"], tf.constant([5 + at], tf.int64)) for at, table in enumerate(mutable)]
    with tf.control_dependencies([counter.assign_add(1.0, read_value=False)]):
        count = counter.read_value()
    pair = tf.function(lambda p, q: (p - q, p * 2), autograph=False)
    branch = tf.cond(inputs["a"] > 0, lambda: inputs["b"] + 1, lambda: inputs["b"] - 1)
    noise = [tf.random.uniform([], seed=seed) for seed in (1, chance.choice([1, 2]))]
    values = [*weights, count, branch, *noise, *pair(inputs["a"], inputs["b"])]
    values += [table.lookup(inputs["word"]) for table in tables]
    outputs = dict(zip("yz", map(tf.identity, mixed(tf, chance, values)), strict=True))
    return inputs, outputs, tf.group(v1.global_variables_initializer(), *fills)


def new_session(tf):
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # it takes most of the time
    return tf.compat.v1.Session(graph=tf.Graph(), config=config)


def read_files(tf, folder):
    """Read a SavedModel into memory."""
    [meta_graph] = proto.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    reader = tf.train.load_checkpoint(str(folder / "variables/variables"))
    types = reader.get_variable_to_dtype_map()
    tensors = {key: np.asarray(reader.get_tensor(key), types[key].as_numpy_dtype) for key in sorted(types)}
    return Files(meta_graph, tensors, {path.name: path.read_bytes() for path in sorted(folder.glob("assets/*"))})


def write_files(files, folder):
    """Write a SavedModel in place of whatever the folder holds, and return the folder."""
    shutil.rmtree(folder, ignore_errors=True)
    write_model(folder, files.meta_graph, files.tensors)
    (folder / "assets").mkdir()
    for name, data in files.assets.items():
        (folder / "assets" / name).write_bytes(data)
    return folder


class GraphDef:
    """A GraphDef, whose client initialises it, feeds it and fetches from it by name."""

    share = 0.45

    def export(self, tf, chance, paths, folder):
        with tf.Graph().as_default() as graph:
            inputs, outputs, train = build_session_model(tf, chance, paths)
            tf.group(train, tf.compat.v1.tables_initializer(), name="setup")
        self.feeds = {inputs[key].name: value for key, value in FEEDS.items()}
        self.fetches = [tensor.name for tensor in outputs.values()]
        graph_def = proto.GraphDef.FromString(graph.as_graph_def().SerializeToString())
        return Files(proto.MetaGraphDef(graph_def=graph_def), {}, {})

    def write(self, files, folder):
        path = folder.with_suffix(".pb")
        path.write_bytes(files.meta_graph.graph_def.SerializeToString())
        return path

    def run(self, tf, path):
        with new_session(tf) as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
            session.run("setup")
            return [session.run(self.fetches, self.feeds) for _ in range(2)]


class Version1:
    """A SavedModel of TensorFlow 1, which a session loads and serves."""

    share = 0.4
    write = staticmethod(write_files)

    def export(self, tf, chance, paths, folder):
        v1 = tf.compat.v1
        with new_session(tf) as session:
            inputs, outputs, train = build_session_model(tf, chance, paths)
            session.run(train)
            v1.saved_model.simple_save(session, str(folder), inputs, outputs, v1.tables_initializer())
        return read_files(tf, folder)

    def run(self, tf, folder):
        with new_session(tf) as session:
            signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
            feeds = {signature.inputs[key].name: value for key, value in FEEDS.items()}
            return [session.run([signature.outputs[key].name for key in "yz"], feeds) for _ in range(2)]


class Version2:
    """A SavedModel of TensorFlow 2. Python calls its signature and its methods, and a session serves it too."""

    share = 0.15
    write = staticmethod(write_files)

    def export(self, tf, chance, paths, folder):
        model = tf.Module()
        model.weights = [tf.Variable(chance.random()) for _ in range(2)]
        model.counter = tf.Variable(0.0)
        model.tables = [tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1) for _ in range(2)]
        for at, table in enumerate(model.tables):
            table.insert(["b"], tf.constant([5 + at], tf.int64))
        model.assets = [tf.saved_model.Asset(path) for path in paths]
        offsets = [tf.constant(chance.random()) for _ in range(2)]
        seed = chance.random()

        def serve(a, b, word):
            model.counter.assign_add(1.0)
            values = [a, b, *model.weights, model.counter, *(table.lookup(word) for table in model.tables)]
            return dict(zip("yz", mixed(tf, random.Random(seed), values), strict=True))

        def encode(a, b, scale=2.0, shift=3.0):
            texts = [tf.strings.to_hash_bucket_fast(tf.io.read_file(asset), 1000) for asset in model.assets]
            return mixed(tf, random.Random(seed), [a * scale, b + shift, *offsets, *model.weights, *texts])

        specs = [tf.TensorSpec([], tf.as_dtype(np.asarray(value).dtype), name=key) for key, value in FEEDS.items()]
        model.encode = tf.function(encode, autograph=False)
        for defaults in ((2.0, 3.0), (3.0, 2.0)):
            model.encode.get_concrete_function(*specs[:2], *defaults)
        tf.saved_model.save(model, str(folder), tf.function(serve, specs, autograph=False))
        return read_files(tf, folder)

    def run(self, tf, folder):
        model = tf.saved_model.load(str(folder))
        feeds = {key: tf.constant(value) for key, value in FEEDS.items()}
        served = [model.signatures["serving_default"](**feeds) for _ in range(2)]
        encoded = model.encode(a=feeds["a"], b=feeds["b"])
        return [*([each["y"], each["z"]] for each in served), encoded, model.weights, *Version1().run(tf, folder)]


def outputs_of(tf, model, path):
    """Return the numbers that a model gives, or the error with which it fails to load or to run."""
    try:
        return [float(value) for values in model.run(tf, path) for value in values]
    except Exception as error:
        return str(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [GraphDef, Version1, Version2])
def test_a_change_that_alters_an_output_is_significant(tf, tmp_path, kind):
    paths = word_files(tmp_path / "words")
    verdicts = Counter()
    missed = []
    for case in range(round(CASES * kind.share)):
        if case % CASES_PER_MODEL == 0:
            model = kind()
            files, again = (model.export(tf, random.Random(case), paths, tmp_path / f"{case}{each}") for each in "ab")
            original, exported_again = model.write(files, tmp_path / "original"), model.write(again, tmp_path / "new")
            wanted = outputs_of(tf, model, original)
            assert isinstance(wanted, list) and outputs_of(tf, model, exported_again) == wanted
            assert str(gstore.diff(original, exported_again).significant) == ""

        changed, change = changed_at_random(random.Random(f"{kind.__name__} {case}"), files)
        path = model.write(changed, tmp_path / "new")
        if gstore.diff(original, path).significant:
            verdicts["significant"] += 1
            continue
        verdicts["judged"] += 1
        if (got := outputs_of(tf, model, path)) != wanted:
            missed.append((case, change, got))
    print(kind.__name__, dict(verdicts))
    assert missed == []
    assert verdicts["significant"] and verdicts["judged"]
