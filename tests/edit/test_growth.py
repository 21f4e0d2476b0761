"""Matching, folding and changing constants take no more steps or memory than the job needs."""

import itertools
import tracemalloc

import numpy as np
import pytest
from graphs import FLOAT, commit, floats, graph_def, node, refused

from gstore.edit.transforms.folding import kernels


def constant(name, values):
    array = np.asarray(values, np.float32)
    shape = {"dim": [{"size": size} for size in array.shape]}
    tensor = {"dtype": 1, "tensor_shape": shape, "tensor_content": array.tobytes()}
    return node(f"{name} Const", dtype=FLOAT, value={"tensor": tensor})


def fibonacci(count):
    """Return sums that each read the two nodes before them, so that any tree of AddV2 fits in many ways."""
    return floats("n0 Placeholder", "n1 Placeholder", *(f"n{i} AddV2 n{i - 1} n{i - 2}" for i in range(2, count)))


def tree(depth, names):
    return f"AddV2({tree(depth - 1, names)}, {tree(depth - 1, names)})" if depth else next(names)


def test_a_pattern_does_not_retry_the_orders_of_parts_that_cannot_matter(quick):
    view = quick(*fibonacci(60)).view()
    names = (f"v{number}" for number in itertools.count())
    sums = tree(5, names)  # it fits in 2**31 ways, so trying them would pass the limit
    assert view.match(f"AddV2({sums}, AddV2(p, q))")
    assert not view.match(f"AddV2({sums}, AddV2(q, q))")


def test_a_pattern_still_tries_the_orders_that_a_shared_name_tells_apart(quick):
    view = quick(*floats("a Placeholder", "b Placeholder", "sum AddV2 a b", "neg Neg sum", "y Sub neg b")).view()
    [match] = view.match("Sub(Neg(AddV2(x, other)), x)")
    assert dict(match) == {"x": "b", "other": "a"}


@pytest.mark.parametrize("in_functions", [False, True])
def test_a_pattern_that_is_dear_at_every_node_is_refused(memory, in_functions):
    def load(copies):
        graph = graph_def()
        inputs = [f"x{number}" for number in range(7)]
        graph.node.extend(floats(*(f"{name} Placeholder" for name in inputs)))
        for copy in range(copies):
            sum_ = node(f"sum{copy} AddN {' '.join(inputs)}", T=FLOAT, N={"i": 7})
            if in_functions:
                signature = {"name": f"f{copy}", "input_arg": [{"name": name, **FLOAT} for name in inputs]}
                graph.library.function.add(signature=signature, node_def=[sum_])
            else:
                graph.node.append(sum_)
        return memory.load(f"g{copies}", graph).view()

    pattern = "AddN(a, b, c, d, e, f, a)"
    assert not load(1).match(pattern)
    with refused("limit", "too many steps"):
        load(20).match(pattern)


def peak_of_fold(graph):
    tracemalloc.start()
    try:
        commit(graph, ("fold_constants",))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", [list, reversed])
def test_folding_a_chain_keeps_only_a_few_of_its_values(quick, order):
    values = np.arange(1, 250_001)
    graph = quick(*order([constant("n0", values), *floats(*(f"n{i + 1} Neg n{i}" for i in range(101)))]))
    assert peak_of_fold(graph) < 20 * 4 * len(values)
    assert np.array_equal(graph.view()["n101"].attrs["value"], -values)


@pytest.mark.slow
def test_folding_a_long_sum_takes_memory_linear_in_its_terms(quick):
    def sum_of(count):
        terms = [constant(f"c{i}", np.full(32, i)) for i in range(count)]
        return quick(constant("n0", np.ones(32)), *terms, *floats(*(f"n{i + 1} AddV2 n{i} c{i}" for i in range(count))))

    peak_of_fold(sum_of(1))  # for the imports
    assert peak_of_fold(sum_of(1500)) < 1500 * 12_000  # a set of the terms so far, for each sum, would take far more


def test_folding_computes_each_value_once_although_some_are_needed_later(quick, monkeypatch):
    negate = kernels.COMPUTING["Neg"]
    calls = []
    monkeypatch.setitem(kernels.COMPUTING, "Neg", lambda *given: calls.append(None) or negate(*given))
    chain = [f"n{i + 1} Neg n{i}" for i in range(30)]
    readers = [f"y{i} Mul x n{i}" for i in range(0, 30, 7)]
    graph = quick(constant("n0", [1, 2]), *floats("x Placeholder", *chain, *readers), "wait NoOp ^n5")
    commit(graph, ("fold_constants",))
    assert len(calls) == 30
    assert [graph.view()[name].attrs["value"].numpy()[0] for name in ("n5", "n7", "n14", "n30")] == [-1, -1, 1, 1]


@pytest.mark.parametrize(("sources", "op"), [("a b c d", "Const"), ("a a a a", "Pack")])
def test_a_folded_value_may_be_as_large_as_its_distinct_constants_together(quick, sources, op):
    constants = [constant(name, np.arange(5000) + ord(name)) for name in "abcd"]
    graph = quick(*constants, node(f"all Pack {sources}", T=FLOAT, N={"i": 4}))
    commit(graph, ("fold_constants",))
    assert graph.view()["all"].op == op


def test_changing_many_small_constants_walks_downstream_once(quick, statements):
    def statements_for(count):
        constants = [constant(f"c{i}", np.full(4, i)) for i in range(300)]
        graph = quick(*constants, *floats("a0 Placeholder", *(f"a{i + 1} AddV2 a{i} c{i}" for i in range(300))))
        commit(graph, ("add_signature", "serving_default", {"x": "a0"}, {"y": "a300"}))
        statements.clear()
        commit(graph, *(("set_attr", f"c{i}", "value", np.full(4, -1, np.float32)) for i in range(count)))
        return len(statements)

    assert statements_for(30) < 2 * statements_for(1)
