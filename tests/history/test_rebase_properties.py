"""For a random script and a random later export, a rebase conflicts or equals the script run on that export.

A script is written in terms of a recipe's layers, so it can be run by hand on any export. TensorFlow runs both results.
GSTORE_TEST_CASES sets the number of cases, and `pytest -s` shows how they ended.
"""

import copy
import os
import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from bodies import typed
from graphs import graph_def
from loaders import assert_same, needs_tensorflow
from nightly_models import BATCH, WIDTH, Export, Recipe, constant, random_layer

import gstore
from gstore import proto

CASES = int(os.environ.get("GSTORE_TEST_CASES", "40"))
SAVED_MODEL_EVERY = 8  # these take ten times as long as a flat graph
FEED = np.random.default_rng(0).normal(size=(16, WIDTH)).astype(np.float32)


class FlatExport(Export):
    """An export of a recipe as one graph, with constants for weights."""

    def write(self, recipe, folder):
        nodes = [typed("inputs Placeholder", shape={"shape": BATCH})]
        nodes += [constant(name, array) for name, array in self.weights.items()]
        outputs = {None: "inputs"}
        source = "inputs"
        for layer in recipe.layers:
            for each in self.layer_nodes(layer, source, outputs[layer.other]):
                nodes.append(typed(f"{each.name} Identity {each.input[0]}") if each.op == "ReadVariableOp" else each)
            source = outputs[layer] = nodes[-1].name
        signature = {
            "inputs": {recipe.input_key: {"name": "inputs:0", "dtype": 1, "tensor_shape": BATCH}},
            "outputs": {recipe.output_key: {"name": "Identity:0", "dtype": 1, "tensor_shape": BATCH}},
        }
        graph = graph_def(*nodes, typed(f"Identity Identity {source}"))
        meta_graph = {"meta_info_def": {"tags": ["serve"]}, "signature_def": {"serving_default": signature}}
        return proto.SavedModel(meta_graphs=[proto.MetaGraphDef(graph_def=graph, **meta_graph)])

    def argument(self, variable):
        return variable


class Night:
    """One export, and the names by which a script finds a layer's nodes in it."""

    def __init__(self, kind, recipe, folder, chance):
        recipe.input_key = f"keras_tensor_{chance.randrange(999)}"
        self.export = kind(recipe, folder, chance, steady=chance.random() < 0.5)
        self.input_key = recipe.input_key
        self.layers = {layer: copy.deepcopy(layer) for layer in recipe.layers}

    def node(self, m, layer, part=None):
        """Return the mutation of the body that has one of a layer's nodes, and its name. By default it is the last."""
        name = f"{self.export.model}/{self.export.scopes[layer]}/{part or self.layers[layer].activation}"
        function, name = m.view.flatten()[name].origin
        return (m.function(function) if function else m), name

    def read(self, m, layer, part):
        name = f"{self.export.scopes[layer]}/{part}"
        return np.asarray(m.view.variables[name] if m.view.variables else m.view[name].attrs["value"])

    def write(self, m, layer, part, values):
        name = f"{self.export.scopes[layer]}/{part}"
        if m.view.variables:
            m.set_variable(name, values)
        else:
            m.set_attr(name, "value", values)


# The steps of a script. Each edits `layer`, and some read `other`.


def set_activation(m, night, layer, other):
    body, name = night.node(m, layer)
    body.set_op(name, "Sin")


def transpose(m, night, layer, other):
    body, name = night.node(m, layer, "MatMul")
    body.set_attr(name, "transpose_b", True)


def round_weights(m, night, layer, other):
    night.write(m, layer, "kernel", night.read(m, layer, "kernel").round(1))


def tie_weights(m, night, layer, other):
    night.write(m, layer, "kernel", night.read(m, other, "kernel").T)


def clear_bias(m, night, layer, other):
    night.write(m, layer, "bias", np.full(WIDTH, 0.25, np.float32))


def replace_weights(m, night, layer, other):
    """The values come from outside the mutation, so nothing sees them being read."""
    body, name = night.node(m, layer, "MatMul")
    body.set_fanin(name, 1, body.build(f"{name}/half", "Const", attrs={"value": night.layers[layer].kernel / 2}))


def insert_a_scale(m, night, layer, other):
    body, name = night.node(m, layer, "BiasAdd")
    factor = body.build(f"{name}/factor", "Const", attrs={"value": np.float32(0.5)})
    body.rewire(name, body.build(f"{name}/scaled", "Mul", name, factor))


def insert_a_limit(m, night, layer, other):
    body, name = night.node(m, layer, "BiasAdd")
    limit = body.build(f"{name}/limit", "Const", attrs={"value": night.read(m, other, "kernel").max()})
    body.rewire(name, body.build(f"{name}/clipped", "Minimum", name, limit))


def drop_activation(m, night, layer, other):
    body, name = night.node(m, layer)
    body.bypass(name)


def rename_and_edit(m, night, layer, other):
    body, name = night.node(m, layer)
    body.rename(name, "renamed")
    body.set_op("renamed", "Sigmoid")


def expose(m, night, layer, other):
    m.add_output("inner", f"{night.export.model}/{night.export.scopes[layer]}/MatMul")


def rewrite_by_text(m, night, layer, other):
    m.rewrite("Neg(x)", "Abs(x)")


def rewrite_by_function(m, night, layer, other):
    def leaky(body, match):
        slope = body.build(f"{match.root.name}/slope", "Const", attrs={"value": np.float32(0.1)})
        low = body.build(f"{match.root.name}/low", "Mul", match["x"], slope)
        return body.build(f"{match.root.name}/leaky", "Maximum", match["x"], low)

    m.rewrite("Relu(x)", leaky)


def rewrite_constants(m, night, layer, other):
    def divide(body, match):
        inverse = 1 / np.asarray(body.view[match["factor"].partition(":")[0]].attrs["value"])
        divisor = body.build(f"{match.root.name}/divisor", "Const", attrs={"value": inverse})
        return body.build(f"{match.root.name}/quotient", "RealDiv", match["x"], divisor)

    m.rewrite("Mul(x, factor := Const())", divide)


def rename_keys(m, night, layer, other):
    [key] = m.view.signature_defs["serving_default"].inputs
    m.rename_input(key, "image")
    m.rename_output("y", "scores")


def splice_an_input(m, night, layer, other):
    [key] = m.view.signature_defs["serving_default"].inputs
    source = graph_def(typed("raw Placeholder", shape={"shape": BATCH}), typed("fixed Sin raw"))
    m.splice(source, "pre", connect={key: "pre/fixed"})


def freeze(m, night, layer, other):
    m.freeze()


def fold(m, night, layer, other):
    m.fold_constants()


def reorder_units(m, night, layer, other):
    for part in ("kernel", "bias"):
        m.slice_variable(f"{night.export.scopes[layer]}/{part}", range(WIDTH)[::-1])


def replace_a_unit(m, night, layer, other):
    for part, added in (("kernel", np.ones((WIDTH, 1), np.float32)), ("bias", [0.5])):
        m.extend_variable(f"{night.export.scopes[layer]}/{part}", added, axis=-1)
        m.slice_variable(f"{night.export.scopes[layer]}/{part}", range(1, WIDTH + 1))


def quantize(m, night, layer, other):
    m.quantize("int8", min_size=0)


STEPS = [
    *(set_activation, transpose, round_weights, tie_weights, clear_bias, replace_weights, insert_a_scale),
    *(insert_a_limit, drop_activation, rename_and_edit, expose, rewrite_by_text, rewrite_by_function),
    *(rewrite_constants, rename_keys, splice_an_input, freeze, freeze, fold),
    *(reorder_units, replace_a_unit, quantize),
]


# What happens to the model from one export to the next. Each returns the layers that it has changed.


def export_again(chance, recipe):
    return []


def retrain_all(chance, recipe):
    for layer in recipe.layers:
        layer.kernel = layer.kernel * np.float32(1.25)
    return list(recipe.layers)


def retrain_one(chance, recipe):
    layer = chance.choice(recipe.layers)
    layer.kernel = layer.kernel * np.float32(1.25)
    layer.bias = layer.bias + np.float32(0.5)
    return [layer]


def another_activation(chance, recipe):
    layer = chance.choice(recipe.layers)
    layer.activation = chance.choice([each for each in ("Relu", "Neg", "Tanh") if each != layer.activation])
    return [layer]


def insert_a_layer(chance, recipe):
    layer = random_layer(chance, chance.choice(["dense", "scale"]), [])
    recipe.layers.insert(chance.randrange(len(recipe.layers) + 1), layer)
    return [layer]


def remove_a_layer(chance, recipe):
    layer = chance.choice([each for each in recipe.layers if all(each is not other.other for other in recipe.layers)])
    recipe.layers.remove(layer)
    return [layer]


CHANGES = [export_again, retrain_all, retrain_one, retrain_one, another_activation, insert_a_layer, remove_a_layer]


def run_script(graph, night, script):
    """Commit a script, which is a list of revisions. Return False if it does not fit the export."""
    with suppress(KeyError, gstore.MutationError, gstore.BuildError):
        for revision in script:
            with graph.mutate() as m:
                for step, layer, other in revision:
                    step(m, night, layer, other)
                    m.apply()
        return True
    return False


def random_script(chance, recipe):
    dense = [layer for layer in recipe.layers if layer.kind == "dense"]
    script = [[]]
    for step in chance.sample(STEPS, chance.randint(1, 4)):
        if script[-1] and chance.random() < 0.5:
            script.append([])
        script[-1].append((step, *chance.sample(dense, 2)))
    return script


def outputs_of(graph, folder, tf):
    """Return a graph's input key, and what a session gives for its signature."""
    view = graph.view()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(view.to_graph_def().SerializeToString()), name="")
        if view.variables:
            view.export(folder)
            session.run("save/all", {"save/file:0": str(folder / "variables/variables")})
        signature = view.signature_defs["serving_default"]
        [(key, fed)] = signature.inputs.items()
        fetches = {f"{key} -> {name}": info.name for name, info in signature.outputs.items()}
        return session.run(fetches, {fed.name: FEED})


def outcome_of(seed, folder, tf):
    """Try one case, and return how it ended."""
    chance = random.Random(seed)
    kind = FlatExport if seed % SAVED_MODEL_EVERY else Export
    recipe = Recipe([], signatures=["serving_default"])
    for layer_kind in chance.sample(["dense", "dense", "dense", "scale", "mix"], 5):
        recipe.layers.append(random_layer(chance, layer_kind, recipe.layers))
    night = Night(kind, recipe, folder / "first", chance)

    with gstore.open(":memory:") as store:
        nightly = store.load("nightly", night.export.folder)
        for attempt in range(20):
            fork, script = nightly.fork(f"fork{attempt}"), random_script(chance, recipe)
            if run_script(fork, night, script) and fork.head == len(script) + 1:
                break

        changed = []
        for number in range(chance.randint(1, 2)):
            if number and chance.random() < 0.5:
                with suppress(gstore.ConflictError):
                    fork.rebase(nightly)
            changed += chance.choice(CHANGES)(chance, recipe)
            night = Night(kind, recipe, folder / f"night{number}", chance)
            nightly.update(night.export.folder)

        by_hand = nightly.fork("by_hand")
        fits = run_script(by_hand, night, script)
        try:
            fork.rebase(nightly)
        except gstore.ConflictError as conflict:
            assert changed, f"the export is only renumbered: {conflict}"
            if not fits:
                return "conflicted, and the script no longer fits"
            with suppress(gstore.ConflictError, gstore.MutationError):
                fork.rebase(nightly, prefer="ours")
            if fork.revision().merged == f"nightly@{nightly.head}" and not fork.diff(None, by_hand).significant:
                is_of_edited_layer = any(layer in changed for revision in script for _, layer, _ in revision)
                return "conflicted over a change to an edited layer" if is_of_edited_layer else "conflicted needlessly"
            return "conflicted, and the edits as they were would be wrong"
        assert fits, "the rebase passed, though the script does not fit the export"
        assert_same(outputs_of(fork, folder / "rebased", tf), outputs_of(by_hand, folder / "by_hand", tf))
        return "equal"


@needs_tensorflow
@pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
def test_a_rebase_conflicts_or_equals_the_script_run_on_the_new_export(tmp_path, tf):
    outcomes = Counter()
    failures = {}
    for seed in range(CASES):
        folder = tmp_path / str(seed)
        folder.mkdir()
        try:
            outcomes[outcome_of(seed, folder, tf)] += 1
        except (AssertionError, gstore.Error) as failure:
            failures[seed] = str(failure)
    print(outcomes)
    assert not failures
    assert outcomes["equal"] > CASES / 2
