"""One change to a model, under all the noise of an export. The significant diff shows that change and nothing else."""

import random

import numpy as np
import pytest
from checkpoints import files_in
from nightly_models import Export, random_layer, random_recipe

import gstore
from gstore import proto

SEEDS = range(4)


def one_of(chance, recipe, *kinds):
    return chance.choice([layer for layer in recipe.layers if layer.kind in kinds])


# Each makes a change, and returns what is to be shown of it, as a function of the new export's names for the layers.


def nothing(chance, recipe):
    return lambda scopes: []


def an_op(chance, recipe):
    layer = one_of(chance, recipe, "dense", "scale", "mix")
    layer.activation = "Tanh"
    return lambda scopes: [("changed", f"{scopes[layer]}/Tanh", "op")]


def an_op_in_a_branch(chance, recipe):
    layer = one_of(chance, recipe, "gate")
    layer.activation = "Tanh"
    return lambda scopes: [("changed", f"{scopes[layer]}/cond/Tanh", "op")]


def an_attribute(chance, recipe):
    layer = one_of(chance, recipe, "dense")
    layer.transposes = True
    return lambda scopes: [("changed", f"{scopes[layer]}/MatMul", "attr transpose_b")]


def a_wire(chance, recipe):
    layer = one_of(chance, recipe, "mix")
    earlier = [None, *recipe.layers[: recipe.layers.index(layer)]]
    layer.other = chance.choice([each for each in earlier if each is not layer.other])
    return lambda scopes: [("changed", f"{scopes[layer]}/Sub", "input 1")]


def two_operands(chance, recipe):
    layer = one_of(chance, recipe, "mix")
    layer.is_swapped = True
    return lambda scopes: [("changed", f"{scopes[layer]}/Sub", "input 0", "input 1")]


def a_weight(chance, recipe):
    layer = one_of(chance, recipe, "dense")
    part = chance.choice(["kernel", "bias"])
    values = getattr(layer, part).reshape(-1)
    at = chance.randrange(len(values))
    values[at] = np.nextafter(values[at], np.float32(9))
    return lambda scopes: [("changed", f"{scopes[layer]}/{part}", 1)]


def a_constant(chance, recipe):
    layer = one_of(chance, recipe, "scale")
    layer.kernel[0, chance.randrange(3)] += 1
    return lambda scopes: [("changed", f"{scopes[layer]}/y", "attr value")]


def an_input_key(chance, recipe):
    recipe.input_key = "image"
    return lambda scopes: [f"signature {key!r} input: 'x' -> 'image' (renamed)" for key in sorted(recipe.signatures)]


def an_output_key(chance, recipe):
    recipe.output_key = "scores"
    return lambda scopes: [f"signature {key!r} output: 'y' -> 'scores' (renamed)" for key in sorted(recipe.signatures)]


def a_signature_key(chance, recipe):
    recipe.signatures[1] = "predict"
    return lambda scopes: ["signature: 'serve' -> 'predict' (renamed)"]


def an_asset(chance, recipe):
    recipe.vocabulary = b"a\nc\n"
    return lambda scopes: ["file 'assets/words.txt': changed"]


def shown(diff):
    """Nodes are named without the model's own scope."""
    nodes = [
        (n.kind, n.name.partition("/")[2] if not n.function else n.name, *(c.field for c in n.changes))
        for n in diff.nodes
    ]
    return [*map(str, diff.other), *((v.kind, v.name, v.values_changed) for v in diff.variables), *nodes]


def two_nights(memory, tmp_path, seed, change):
    """The significant diffs of two files and of the update between them, and what the change returned."""
    chance = random.Random(f"{change.__name__} {seed}")
    recipe = random_recipe(chance)
    monday = Export(recipe, tmp_path / f"monday{seed}", chance, steady=seed % 2)
    made = change(chance, recipe)
    tuesday = Export(recipe, tmp_path / f"tuesday{seed}", chance, steady=seed % 2)

    graph = memory.load(f"g{seed}", monday.folder)
    graph.update(tuesday.folder)
    graph.view().export(tmp_path / f"out{seed}")
    assert read_model(tmp_path / f"out{seed}") == read_model(tuesday.folder)
    return [gstore.diff(monday.folder, tuesday.folder).significant, graph.diff(1, 2).significant], made, monday, tuesday


def read_model(folder):
    files = files_in(folder)
    return proto.SavedModel.FromString(files.pop("saved_model.pb")), files


ONE_THING = [nothing, an_op, an_op_in_a_branch, an_attribute, a_wire, two_operands, a_weight, a_constant]
ONE_THING += [an_input_key, an_output_key, a_signature_key, an_asset]


@pytest.mark.parametrize("change", ONE_THING)
@pytest.mark.sampled
def test_one_change_shows_and_nothing_else(memory, tmp_path, change):
    for seed in SEEDS:
        diffs, expected, _, tuesday = two_nights(memory, tmp_path, seed, change)
        assert list(map(shown, diffs)) == [expected(tuesday.scopes)] * 2, seed


def one_more_layer(chance, recipe):
    layer = random_layer(chance, "dense", [])
    recipe.layers.insert(chance.randrange(len(recipe.layers)), layer)
    return layer


def one_layer_less(chance, recipe):
    layer = one_of(chance, recipe, "dense")
    before = [None, *recipe.layers][recipe.layers.index(layer)]
    recipe.layers.remove(layer)
    for each in recipe.layers:
        each.other = before if each.other is layer else each.other
    return layer


@pytest.mark.parametrize(("change", "kind"), [(one_more_layer, "added"), (one_layer_less, "removed")])
@pytest.mark.sampled
def test_later_layers_realign_although_their_names_have_shifted(memory, tmp_path, change, kind):
    for seed in SEEDS:
        diffs, layer, monday, tuesday = two_nights(memory, tmp_path, seed, change)
        scope = (monday.scopes | tuesday.scopes)[layer]
        for diff in diffs:
            assert {(v.kind, v.name) for v in diff.variables} == {(kind, f"{scope}/kernel"), (kind, f"{scope}/bias")}, (
                seed
            )
            rewired = [node for node in diff.nodes if node.kind == "changed"]
            assert [node.kind for node in diff.nodes if node not in rewired] == [kind] * 7, seed
            assert all(change.field.startswith("input") for node in rewired for change in node.changes), seed


def two_kernels_exchanged(chance, recipe):
    one, other = chance.sample([layer for layer in recipe.layers if layer.kind == "dense"], 2)
    one.kernel, other.kernel = other.kernel, one.kernel


def two_layers_exchanged(chance, recipe):
    one, other = chance.sample([layer for layer in recipe.layers if layer.kind == "dense"], 2)
    for part in ("kernel", "bias", "activation"):
        value = getattr(one, part)
        setattr(one, part, getattr(other, part))
        setattr(other, part, value)


@pytest.mark.parametrize("change", [two_kernels_exchanged, two_layers_exchanged])
@pytest.mark.sampled
def test_the_same_weights_in_other_places_are_a_change(memory, tmp_path, change):
    for seed in SEEDS:
        diffs, *_ = two_nights(memory, tmp_path, seed, change)
        assert all(diffs), seed
