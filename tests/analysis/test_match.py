"""The pattern language."""

import itertools
import random

import pytest
from bodies import typed
from graphs import EXAMPLE, floats, graph_def, node, refused
from loaders import MONDAY

import gstore

ARITY = {"Neg": 1, "Relu": 1, "Identity": 1, "Mul": 2, "Sub": 2, "IdentityN": 2}


def random_graph(chance, size):
    nodes = {"p": ("Placeholder", []), "q": ("Placeholder", [])}
    for number in range(size):
        op = chance.choice(list(ARITY))
        sources = chance.choices(list(nodes)[-4:], k=ARITY[op])
        nodes[f"n{number}"] = op, [(name, chance.randrange(2) * (nodes[name][0] == "IdentityN")) for name in sources]
    return nodes


def random_pattern(chance, depth, is_root=False):
    """Text, and the same as a tuple for `solutions`."""
    kind = chance.choice(["op"] if is_root else ["name", "any"] + ["op", "op", "either", "port"] * depth)
    if kind in ("name", "any"):
        name = chance.choice("xy") if kind == "name" else "_"
        return name, ("name", name)
    if kind == "either":
        (one, first), (other, second) = (random_pattern(chance, depth - 1, is_root=True) for _ in "ab")
        return f"({one} | {other})", ("either", first, second)
    ops = ["IdentityN"] if kind == "port" else chance.sample(list(ARITY), chance.choice([1, 1, 2]))
    takes_more = chance.random() < 0.2
    inner = [random_pattern(chance, max(depth - 1, 0)) for _ in range(ARITY[ops[0]] - takes_more)]
    text = f"({' | '.join(ops)})({', '.join([each for each, _ in inner] + ['*_'] * takes_more)})"
    port = int(kind == "port")
    return text + "[1]" * port, ("op", ops, [each for _, each in inner], takes_more, port)


def solutions(nodes, pattern, tensor, is_root=False):
    """Every binding, by trying all combinations and keeping those that agree."""
    chain = [tensor]
    while nodes[chain[-1][0]][0] == "Identity" and not is_root:
        chain.append(nodes[chain[-1][0]][1][0])
    if pattern[0] == "name":
        return [set() if pattern[1] == "_" else {(pattern[1], chain[-1])}]
    if pattern[0] == "either":
        return [each for option in pattern[1:] for each in solutions(nodes, option, tensor)]
    _, ops, inner, takes_more, wanted_port = pattern
    found = []
    for name, port in chain:
        op, reads = nodes[name]
        if op in ops and port == wanted_port and (len(reads) == len(inner) or (takes_more and len(reads) > len(inner))):
            for order in (reads, reads[::-1])[: 1 + (op == "Mul")]:
                combinations = itertools.product(*map(solutions, itertools.repeat(nodes), inner, order))
                found += [set().union(*each) for each in combinations]
    return [each for each in found if len(dict(each)) == len(each)]


@pytest.mark.parametrize("padding", [0, 8000])
def test_match_agrees_with_brute_force(store, padding):
    """With padding, the search goes through the indexes."""
    chance = random.Random(padding)
    matched = 0
    for number in range(3):
        nodes = random_graph(chance, 40)
        specs = [" ".join([name, op, *(f"{src}:{port}" for src, port in reads)]) for name, (op, reads) in nodes.items()]
        view = store.load(f"g{number}", graph_def(*map(typed, specs), *(f"pad{at}" for at in range(padding)))).view()
        for _ in range(50):
            text, pattern = random_pattern(chance, 3, is_root=True)
            wanted = {name: found for name in nodes if (found := solutions(nodes, pattern, (name, 0), is_root=True))}
            matches = view.match(text)
            assert [match.root.name for match in matches] == list(wanted), text
            for match in matches:
                bound = {
                    (key, *solutions(nodes, ("name", key), (tensor[:-2], int(tensor[-1])))[0].pop()[1:])
                    for key, tensor in match.items()
                }
                assert bound in wanted[match.root.name], text
            matched += bool(matches)
    assert matched > 30


def test_a_match_has_its_nodes_and_tensors(memory):
    view = memory.load("g", EXAMPLE).view()
    [match] = view.match("top := Relu((BiasAdd | AddV2)(product := MatMul(x, Const(), transpose_b=False, T=float), b))")
    assert [node.name for node in match.nodes] == ["hidden/Relu", "hidden/BiasAdd", "hidden/MatMul", "hidden/kernel"]
    assert (match["top"], match["product"], match["x"]) == ("hidden/Relu", "hidden/MatMul", "checked")
    assert match == view.match("top := Relu(_(product := MatMul(x, Const()), b))")[0]
    with refused("no_key", "'product'"):
        match["y"]


def test_functions_are_covered_and_their_tensors_are_spelled_as_there(memory):
    view = memory.load("g", MONDAY).view()
    found = view.match("Tanh(x)")
    assert found and {match.function for match in found} <= set(view.functions)
    assert all(match["x"] == match.root.inputs[0] and match["x"].count(":") == 2 for match in found)
    assert len(view.flatten().match("Tanh(x)")) == len(view.functions["@serving_default"].match("Tanh(x)")) == 1


def test_strings_do_not_commute(quick):
    strings = {"type": gstore.DType.STRING}
    view = quick("a Const", "b Placeholder", node("text Add a b", T=strings), *floats("sum Add a b")).view()
    assert [match.root.name for match in view.match("Add(Placeholder(), Const())")] == ["sum"]


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("Relu(BiasAdd(Conv2D(*_), _))", "at 'hidden/Relu', where 'hidden/MatMul' is MatMul, not Conv2D"),
        ("Softmax(BiasAdd(MatMul(x, w, transpose_b=True), _))", "'output/MatMul' does not have transpose_b=True"),
        ("MatMul(x, x)", "is not the tensor that x stands for"),
        ("MatMul(x)", "has 2 regular inputs, not 1"),
        ("Relu(BiasAdd(*_)[1])", "is read at port 0, not 1"),
        ("Matmul(x, w)", "no node is Matmul; did you mean 'MatMul'?"),
    ],
)
def test_the_nearest_miss_says_what_failed(memory, pattern, reason):
    found = memory.load("g", EXAMPLE).view().match(pattern)
    assert found == [] and reason in found.nearest_miss


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("Relu(x + y)", ["column 6", "Relu(x + y)\n       ^"]),
        ("Mul(é, 2)", ["column 8", "Const(value=2)"]),
        ("Relu(\n  Neg(x.y))", ["line 2, column 7"]),
        ("Relu(x", ["brackets do not close"]),
        ("Relu(x))", ["bracket"]),
        ("Conv2D(x, Const)", ["Const(*_)"]),
        ("AddN(*_, x)", ["only the last"]),
        ("Split(a, x)[-1]", ["a port"]),
        ("Relu(x, T=__import__('os'))", ["an attribute's value"]),
        ("Conv2D(x, w, padding=“SAME”)", ["U+201C"]),
        ("x", ["every tensor"]),
        (" ", ["empty"]),
    ],
)
def test_the_error_for_a_bad_pattern_points_at_the_mistake(quick, pattern, words):
    with refused("bad_pattern", *words):
        quick("a").view().match(pattern)


@pytest.mark.parametrize(
    "pattern",
    ["Neg(" * 160 + "x" + ")" * 160, "Neg(x)" + "[0]" * 3000, "N" * 10_001 + "()", "AddN(" + "_, " * 11 + "_(_))"],
)
def test_size_and_work_are_limited(quick, pattern):
    view = quick("x Placeholder", "sum AddN" + " x" * 12).view()
    with refused("limit"):
        view.match(pattern)


def test_a_cycle_of_identities_ends_the_search(quick):
    assert quick("a Identity b", "b Identity a", "c Neg a").view().match("Neg(Relu(x))") == []
