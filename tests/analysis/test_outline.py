"""Outlines, and the other things that the explorer asks of the library."""

import random
import re
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np
import pytest
from checkpoints import write_model
from graphs import ROOT, node

import gstore


def nodes_under(view, place):
    """Every node that can be reached by going in."""
    drawing = view.outline(place.scope, layer=place.layer, part=place.part)
    assert len(drawing.places) <= 260
    for box, inner in drawing.places.items():
        [line] = [line for line in drawing.dot.splitlines() if line.startswith(f"{box} [")]
        if 'class="outside"' not in line and 'class="output"' not in line:
            yield from [inner.node] if inner.node is not None else nodes_under(view, inner)


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"n{i}",
        lambda i: f"tower_{i % 70}/deep/er/n{i}",
        lambda i: f"{'abc'[i % 3]}{i % 90}/é{i}",
        lambda i: f"{chr(0x4E00 + i // 2)}/{i}",
        lambda i: "/" * (i % 4) + f"s{i // 8}" + "/" * (i // 4 % 2),
    ],
)
@pytest.mark.sampled
def test_opening_every_box_reaches_every_node_once(quick, name):
    names = list(map(name, range(700)))
    view = quick(f"{names[0]} Placeholder", *(f"{names[i]} Neg {names[i // 2]}" for i in range(1, 700))).view()
    for shown in (view, view.flatten()):
        assert sorted(nodes_under(shown, gstore.Place())) == sorted(names)


def test_a_dense_graph_is_summarised(quick):
    view = quick(*(" ".join([f"n{i}", "Foo", *(f"n{j}" for j in range(i))]) for i in range(40))).view()
    dot = view.outline().dot
    assert dot.count(" -> ") == 500 and "280 arrows are left out" in dot


def test_a_layer_shows_its_weights_in_their_readers_and_its_neighbours_outside(memory):
    flat = memory.load("g", ROOT / "examples/monday").view().flatten()
    *layers, output = flat.outline().places.values()
    assert [place.layer for place in layers] == [layer.name for layer in flat.layers()]
    head = flat.outline(layer="flowers/head")
    inside = [gstore.Place(f"flowers/head/{name}") for name in ("MatMul", "BiasAdd", "Softmax")]
    assert list(head.places.values()) == [*inside, gstore.Place(layer="flowers/embed"), output]
    assert "kernel: float[6,3]" in head.dot and "[?,6]" in head.dot


@pytest.fixture
def chain(quick):
    """A hundred scopes of two nodes, each of which reads the one before, all in the scope `m`."""
    names = [f"m/t{scope}/{node}" for scope in range(100) for node in "ab"]
    return quick(f"{names[0]} Placeholder", *(f"{name} Neg {source}" for source, name in pairwise(names))).view()


@pytest.mark.parametrize("scope", [None, "m"])
def test_a_part_lies_between_the_scopes_of_its_level(chain, scope):
    places = chain.outline(scope, part=range(20, 22)).places.values()
    assert list(places) == [gstore.Place(scope=f"m/t{number}") for number in (20, 21, 19, 22)]


def test_a_large_scope_is_not_hidden_in_a_part(quick):
    tower = [f"tower/n{i}" for i in range(50)]
    names = ["x", *(f"before{i}" for i in range(40)), *tower, *(f"after{i}" for i in range(300))]
    view = quick("x Placeholder", *(f"{name} Neg {source}" for source, name in pairwise(names))).view()
    assert gstore.Place(scope="tower") in view.outline().places.values()
    assert gstore.Place(layer="tower") in view.flatten().outline().places.values()
    assert sorted(nodes_under(view, gstore.Place())) == sorted(names)


def test_a_read_that_waits_for_a_write_is_a_box(quick):
    view = quick("w VarHandleOp", "x Placeholder", "set Foo w x", "read ReadVariableOp w ^set", "y Neg read").view()
    drawing = view.outline()
    assert [place.node for place in drawing.places.values()] == ["x", "set", "read", "y"]
    assert drawing.dot.count(" -> ") == 3


def test_a_part_ends_with_its_level(chain):
    assert chain.outline(part=range(98, 10**30)) == chain.outline(part=range(98, 100))


@pytest.mark.parametrize("part", [range(0), range(5, 5), range(5, -1), range(100, 101)])
def test_an_empty_part_is_not_found(chain, part):
    with pytest.raises(gstore.NotFoundError, match="level of 100"):
        chain.outline(part=part)


@pytest.mark.parametrize("part", [range(0, 10, 2), range(-3, -1), (0, 5), 3])
def test_a_part_that_is_not_a_plain_range_is_refused(chain, part):
    with pytest.raises(gstore.FormatError, match="part"):
        chain.outline(part=part)


def test_a_scope_that_is_not_text_is_not_found(quick):
    with pytest.raises(gstore.NotFoundError, match="scope"):
        quick(*(f"?/n{i}" for i in range(70))).view().outline("\ud800")


def test_only_its_first_input_makes_an_identity_a_weight(quick):
    view = quick("c Const", "y Neg odd", "odd Identity empty c", "empty Identity").view()
    assert [place.node for place in view.outline().places.values()] == ["y", "odd", "empty"]


def test_layers_of_one_name_keep_their_scopes(quick):
    names = ["x", *(f"model/l{i}/n" for i in range(9)), "model/loss/n", "loss/n"]
    flat = quick("x Placeholder", *(f"{name} Neg {source}" for source, name in pairwise(names))).view().flatten()
    dot = flat.outline().dot
    assert dot.count('label="loss') == 1 and dot.count('label="model/loss') == 1


def test_find_may_ignore_case_and_stop_early(memory):
    view = memory.load("g", ROOT / "examples/monday").view()
    every = view.find(op="ReadVariableOp", all_functions=True)
    for limit in (0, 3, len(every) - 1, 1000):
        assert view.find(op="readvariableop", all_functions=True, ignore_case=True, limit=limit) == every[:limit]
    assert view.find(op="readvariableop") == []
    assert view.find(attrs={"dtype": "string"}, limit=1) == view.find(attrs={"dtype": "string"})[:1] != []


def test_a_histogram_counts_the_finite_values(memory):
    variable = memory.load("g", ROOT / "examples/monday").view().variables["conv/kernel"]
    counts, edges = np.histogram(np.asarray(variable, np.float64), 7)
    assert variable.histogram(7).counts == tuple(counts) and variable.histogram(7).edges == pytest.approx(edges)
    with pytest.raises(gstore.FormatError, match="bins"):
        variable.histogram(0)


@pytest.mark.parametrize(
    ("values", "counts"), [([2.0, 2.0], (2,)), ([np.nan], ()), ([-1.7e308, 1.0, 1.7e308, np.inf], (1, 2))]
)
def test_a_histogram_copes_with_unusual_values(memory, tmp_path, values, counts):
    view = memory.load("g", write_model(tmp_path / "model", w=np.array(values))).view()
    assert view.variables["w"].histogram(2).counts == counts


def lines_of(drawing):
    """Return the lines of each box's label."""
    return [label.split("\\n") for label in re.findall(r'^n\d+ \[label="(.*?)", class', drawing.dot, re.MULTILINE)]


def test_a_box_names_its_op_once_and_tells_a_value_from_a_shape(memory):
    flat = memory.load("g", ROOT / "examples/monday").view().flatten()
    assert lines_of(flat.outline(layer="flowers/head"))[:3] == [
        ["MatMul", "kernel: float[6,3]"],
        ["BiasAdd", "bias: float[3]"],
        ["Softmax"],
    ]
    assert lines_of(flat.outline()) == [
        ["image", "float[?,16,16,3]"],
        ["conv", "Conv2D", "kernel: float[3,3,3,8]"],
        ["norm", "Mul, AddV2, Rsqrt +1", "32 parameters"],
        ["relu"],
        ["pool", "Mean", "reduction_indices = [1, 2]"],
        ["embed", "MatMul, BiasAdd, Tanh", "bias: float[6]", "kernel: float[8,6]"],
        ["head", "MatMul, BiasAdd, Softmax", "bias: float[3]", "kernel: float[6,3]"],
        ["output_0", "float[?,3]"],
    ]


def test_a_reshaped_weight_is_a_line_unless_its_new_shape_is_computed(quick):
    weights = "w Const", "size Const", "fixed Reshape w size", "computed Reshape w x"
    view = quick(*weights, "x Placeholder", "y Mul x fixed", "z Mul y computed").view()
    assert lines_of(view.outline()) == [
        ["computed", "Reshape", "w"],
        ["x", "Placeholder"],
        ["y", "Mul", "w"],
        ["z", "Mul"],
    ]


def test_a_model_without_signatures_shows_its_likely_outputs(quick):
    flat = quick("x Placeholder", "y Neg x", "init NoOp").view().flatten()
    assert lines_of(flat.outline())[-1] == ["output"] and list(flat.outline().places.values())[-1].node == "y"


def test_inputs_have_their_arguments_names(quick):
    view = quick("x Placeholder", node("all ConcatV2 x x x ^x", N={"i": 2}), "odd Unknown x").view()
    assert view["all"].input_names == ("values[0]", "values[1]", "axis")
    assert (view["odd"].input_names, view["x"].input_names) == (("",), ())


@pytest.mark.parametrize("letters", ["abAB/", "aAéÉ/"])
def test_find_agrees_with_matching_each_name(quick, letters):
    chance = random.Random(0)
    names = sorted({"".join(chance.choices(letters, k=chance.randint(1, 6))) for _ in range(300)})
    view = quick(*names).view()
    for _ in range(100):
        glob = "*" + "".join(chance.choices(letters + "**?", k=chance.randint(0, 7)))
        assert [each.name for each in view.find(glob)] == [name for name in names if fnmatchcase(name, glob)]
        folded = [name for name in names if fnmatchcase(name.lower(), glob.lower())]
        assert [each.name for each in view.find(glob, ignore_case=True, limit=5)] == folded[:5]


def test_a_match_may_stop_early_and_sees_through_any_number_of_identities(quick):
    chain = [f"i{i + 1} Identity i{i}" for i in range(6)]
    view = quick("x Placeholder", "i0 Tanh x", *chain, *(f"y{i} AddV2 x i{i}" for i in range(7))).view()
    every = view.match("AddV2(Tanh(_), _)")
    assert [match.root.name for match in every] == [f"y{i}" for i in range(7)]
    for limit in (0, 2, 10**30):
        assert view.match("AddV2(Tanh(_), _)", limit=limit) == every[:limit]


@pytest.mark.parametrize(("count", "arrows"), [(7, 13), (8, 7)])
def test_a_neighbour_that_reads_most_of_a_scope_says_so_in_place_of_its_arrows(quick, count, arrows):
    names = [f"body/n{i}" for i in range(count)]
    chain = (f"{name} Neg {source}" for source, name in pairwise(names))
    dot = quick(f"{names[0]} Placeholder", *chain, f"gradients AddN {' '.join(names)}").view().outline("body").dot
    assert dot.count(" -> ") == arrows and ("reads n0 and 7 more" in dot) == (count == 8)


def test_a_tangle_says_what_feeds_or_reads_nearly_every_layer(quick):
    layers = (f"n{i} Mul n{i - 1} phase" for i in range(1, 50))
    total = f"total AddN {' '.join(f'n{i}' for i in range(50))}"
    drawing = quick("phase Placeholder", "n0 Neg phase", *layers, total).view().flatten().outline()
    assert ["phase", "Placeholder", "feeds n1 and 48 more"] in lines_of(drawing)
    assert ["total", "AddN", "reads n0 and 49 more"] in lines_of(drawing)
    assert drawing.dot.count(" -> ") == 51  # the chain from phase, and the output
