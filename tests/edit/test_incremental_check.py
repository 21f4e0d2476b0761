"""A checked commit is refused for exactly the findings that a whole check before and after it would tell apart.

Set CHECK_STEPS for a longer search.
"""

import os
import random
from collections import Counter

import numpy as np
import pytest
from graphs import FLOAT, INT, commit, floats, graph_def, node, refused
from whole_checks import whole_check_oracle

import gstore
from gstore import proto

STEPS = int(os.environ.get("CHECK_STEPS", "600"))
STEPS_PER_GRAPH = 30
SHAPES = [[3, 3], [3, 3], [None, 3], [2, 3], [3], None]
UNARY = ["Relu", "Tanh", "Identity", "Softmax", "Neg"]
BINARY = ["AddV2", "Mul", "MatMul"]


def shape_attr(dims):
    return {"unknown_rank": True} if dims is None else {"dim": [{"size": size or -1} for size in dims]}


def constant(spec, values, dtype=FLOAT):
    array = np.array(values, np.float32 if dtype is FLOAT else np.int32)
    tensor = {"dtype": dtype["type"], "tensor_shape": shape_attr(array.shape), "tensor_content": array.tobytes()}
    return node(spec, dtype=dtype, value={"tensor": tensor})


def while_loop(scope, source):
    """A loop whose body doubles its rows, so that its shapes have to be widened."""
    return [
        node(f"{scope}/enter Enter {source}", T=FLOAT, frame_name={"s": scope.encode()}),
        node(f"{scope}/merge Merge {scope}/enter {scope}/next", T=FLOAT, N={"i": 2}),
        node(f"{scope}/go Const ^{scope}/merge", dtype={"type": 10}, value={"tensor": {"dtype": 10}}),
        constant(f"{scope}/axis Const ^{scope}/merge", 0, INT),
        node(f"{scope}/cond LoopCond {scope}/go"),
        *floats(f"{scope}/switch Switch {scope}/merge {scope}/cond", f"{scope}/body Identity {scope}/switch:1"),
        node(f"{scope}/grow ConcatV2 {scope}/body {scope}/body {scope}/axis", T=FLOAT, N={"i": 2}),
        *floats(f"{scope}/next NextIteration {scope}/grow", f"{scope}/exit Exit {scope}/switch"),
    ]


def random_model(chance):
    """A meta graph of square matrices, which may have loops, a call, annotations and a signature."""
    nodes = [node(f"{name} Placeholder", dtype=FLOAT, shape={"shape": shape_attr([3, 3])}) for name in ("x", "spare")]
    nodes.append(constant("w Const", np.eye(3)))
    tensors = ["x", "w"]
    has_calls, has_annotations = chance.random() < 0.3, chance.random() < 0.3
    for number in range(chance.randrange(6, 25)):
        name, first, second = f"n{number}", chance.choice(tensors[-3:]), chance.choice(tensors)
        roll = chance.random()
        if roll < 0.1:
            nodes += while_loop(name, first)
            name += "/exit"
        elif roll < 0.2 and has_calls:
            nodes.append(node(f"{name} f {first}"))
        else:
            spec = f"{chance.choice(UNARY)} {first}" if roll < 0.6 else f"{chance.choice(BINARY)} {first} {second}"
            nodes += floats(f"{name} {spec}")
            if has_annotations:
                nodes[-1].attr["_output_shapes"].list.shape.add(**shape_attr([None, 3]))
        tensors.append(name)
    graph = graph_def(*nodes)
    if has_calls:
        graph.library.function.add(
            signature={"name": "f", "input_arg": [{"name": "a", **FLOAT}], "output_arg": [{"name": "y", **FLOAT}]},
            node_def=[constant("k Const", np.eye(3)), *floats("act Tanh a", "product MatMul act:y:0 k:output:0")],
            ret={"y": "product:product:0"},
        )
    model = proto.MetaGraphDef(graph_def=graph)
    if chance.random() < 0.5:
        model.signature_def["serve"].inputs["x"].name = "x:0"
        model.signature_def["serve"].outputs["y"].name = f"{tensors[-1]}:0"
    return model


def random_edits(chance, view, number):
    """One edit of a body, which may well be wrong, as calls of a Mutation's methods."""
    names = [name for name, each in view.items() if not each.stand_in]
    one, other, new = chance.choice(names), chance.choice(names), f"new{number}"
    reads = [fanin.node for fanin in view[one].regular_fanins] or [other]
    nearby = chance.choice([other, *view.ancestors(one, depth=3)])
    index = chance.randrange(len(reads))
    attrs = {"T": gstore.DType.FLOAT}
    unary, binary = chance.choice(UNARY), chance.choice(BINARY)
    value = np.ones(chance.choice([[3, 3], [3], [2, 3]]), np.float32)
    choices = [
        [("set_op", one, chance.choice([*UNARY, *BINARY, "Rleu", "Merge", "NextIteration", "Exit"]))],
        [("set_op", one, unary)],
        [("set_fanin", one, index, nearby)],
        [("set_fanin", one, index, other)],
        [("set_fanin", one, index, f"{other}:1")],
        [("remove_fanin", one, len(reads) - 1)],
        [("add_control", one, other)],
        [("remove_control", one, chance.choice(view[one].controlling_fanins or [other]))],
        [("set_device", one, chance.choice(["/cpu:0", "/gpu:1", "nowhere"]))],
        [("set_attr", one, *chance.choice([("T", gstore.DType.INT32), ("_note", number), ("transpose_a", True)]))],
        [("set_attr", one, "_output_shapes", [gstore.Shape(chance.choice(SHAPES))])],
        [("set_attr", "w", "value", value)],
        [("set_attr", "x", "shape", gstore.Shape(chance.choice(SHAPES)))],
        [("add_node", new, unary, [one], "", attrs)],
        [("add_node", new, binary, [one, other], "", attrs)],
        [("add_node", new, unary, [reads[index]], "", attrs), ("set_fanin", one, index, new)],
        [("add_node", new, binary, [reads[index], nearby], "", attrs), ("set_fanin", one, index, new)],
        [("add_node", new, unary, [f"{new}b"], "", attrs), ("add_node", f"{new}b", binary, [new, one], "", attrs)],
        [("set_name", one, new), ("add_node", one, unary, [nearby], "", attrs)],
        [("set_name", one, other), ("set_name", other, one)],
        [("rename", one, chance.choice([new, f"{new} bad"]))],
        [("rewire", one, nearby)],
        [("bypass", one)],
        [("remove", one)],
        [("extract", [one, other])],
    ]
    return chance.choice(choices)


def make(graph, function, edits, check):
    with graph.mutate(check=check) as m:
        for verb, *arguments in edits:
            getattr(m.function(function) if function else m, verb)(*arguments)


def take_step(graph, chance, number):
    """Make a random edit, judge its check, and return what became of it."""
    before = graph.view()
    function = "f" if "f" in before.functions and chance.random() < 0.2 else ""
    body = before.functions[function] if function else before
    if all(each.stand_in for each in body.values()):
        return {"empty"}
    edits = [
        edit for part in range(chance.choice([1, 1, 1, 2])) for edit in random_edits(chance, body, f"{number}_{part}")
    ]
    refusal = None
    try:
        make(graph, function, edits, check=True)
    except gstore.Error as error:
        refusal = error
        try:
            make(graph, function, edits, check=False)
        except gstore.Error:
            return {"malformed"}
    try:
        kinds = whole_check_oracle(before, graph.view(), refusal)
    except AssertionError as error:
        error.add_note(f"{function} {edits}")
        raise
    keeps_the_fault = chance.random() < 0.15
    if refusal and not keeps_the_fault:
        graph.restore(before.revision)
    return kinds or {"accepted"}


@pytest.mark.slow
def test_random_edits_are_refused_for_exactly_the_findings_that_they_add(memory):
    outcomes = Counter()
    for seed in range(STEPS // STEPS_PER_GRAPH):
        chance = random.Random(seed)
        graph = memory.load(f"g{seed}", random_model(chance))
        assert graph.view().check() == []
        for number in range(STEPS_PER_GRAPH):
            outcomes.update(take_step(graph, chance, number))
    print(outcomes)
    common = {"accepted", "cycle", "mixed_frames", "shape_mismatch", "type_mismatch", "wrong_input_count", "bad_device"}
    assert common <= outcomes.keys()


def test_narrowing_a_loops_shape_is_followed_out_of_the_loop(memory):
    x = node("x Placeholder", dtype=FLOAT, shape={"shape": shape_attr([3, 3])})
    after = [constant("rows Const", np.ones([6, 3])), *floats("sum AddV2 loop/exit rows")]
    graph = memory.load("g", graph_def(x, *while_loop("loop", "x"), *after))
    commit(graph, ("build", "known", "Mul", "sum", "sum"))  # so that the check has the loop's shapes at hand
    with refused("shape_mismatch", "'sum'"):
        commit(graph, ("set_fanin", "loop/next", 0, "loop/body"))


def chain(length):
    x = node("n0 Placeholder", dtype=FLOAT, shape={"shape": shape_attr([3, 3])})
    return graph_def(x, *floats(*(f"n{number} Relu n{number - 1}" for number in range(1, length))))


@pytest.mark.parametrize(
    "edits",
    [
        [("set_op", "n30", "Tanh")],
        [("build", "added", "Relu", "n900")],
        [("build", "added", "MatMul", "n30", "n20")],
        [("set_fanin", "n30", 0, "n28")],
        [("add_control", "n40", "n10")],
    ],
    ids=str,
)
def test_the_check_of_a_small_edit_costs_the_same_in_a_large_graph(tmp_path, steps, edits):
    def cost(length):
        with gstore.open(tmp_path / f"{length}.db") as store:
            graph = store.load("g", chain(length))
            return steps(lambda: commit(graph, *edits))

    assert cost(10_000) < 1.2 * cost(1000)


def test_a_commit_reuses_the_shapes_that_the_one_before_inferred(store, statements):
    graph = store.load("g", chain(80))
    counts = []
    for name in ("first", "second"):
        statements.clear()
        commit(graph, ("build", name, "MatMul", "n79", "n79"))
        counts.append(len(statements))
    assert counts[0] > 150 > 50 > counts[1]


def test_inference_ends_on_a_cycle_that_grows_a_shape_inside_a_loop(memory):
    x = node("x Placeholder", dtype=FLOAT, shape={"shape": shape_attr([3, 3])})
    graph = memory.load("g", graph_def(x, *while_loop("loop", "x")))
    commit(graph, ("set_fanin", "loop/body", 0, "loop/grow"), check=False)
    assert "cycle" in {fault.kind for fault in graph.view().check()}


def test_shapes_that_one_commit_has_inferred_serve_the_next(memory, statements):
    start = node("n0 Placeholder", dtype={"type": 1}, shape={"shape": {"dim": [{"size": 2}]}})
    other = node("other Placeholder", dtype={"type": 1}, shape={"shape": {"dim": [{"size": 3}]}})
    graph = memory.load("g", graph_def(start, other, *floats(*(f"n{i + 1} Neg n{i}" for i in range(2000)))))
    commit(graph, ("build", "first", "AddV2", "n1000", "n1000"))
    statements.clear()
    commit(graph, ("build", "second", "AddV2", "n2000", "n1500"))
    assert len(statements) < 100
    with refused("shape_mismatch", "[2] with [3]"):
        commit(graph, ("build", "third", "AddV2", "n2000", "other"))
