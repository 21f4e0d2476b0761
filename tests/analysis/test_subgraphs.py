"""Subgraph signatures, repeats, scope groups and the patterns of names."""

import itertools
import random
from collections import Counter

import networkx
import pytest
from graphs import FLOAT, commit_unchecked, node, refused

B = ["c1 Const", "c2 Const", "p AddN c1 c2", "c3 Const", "c4 Const", "c5 Const", "q AddN c3 c4 c5 c5", "s Sub p q"]
C = [*B[:2], "p IdentityN c1 c2 ^c3 ^c4 ^c5", *B[3:6], "q IdentityN c3 c4 c5 c5", B[7]]


@pytest.mark.parametrize(
    ("nodes", "counts"),
    [
        (["c Const", "s Sub b:1 b", "b BroadcastGradientArgs c s"], [[1, 1, 1], [1, 1], [1], [], []]),
        (B, [[5, 2, 1], [1, 1], [1, 1], [1, 1], [1, 1]]),
        (C, [[5, 2, 1], [1, 1], [1, 1], [1, 1, 1], [1, 1, 1, 1]]),
        ([f"m{i} Mul m{(i - 1) % 5} m{(i - 1) % 5}" for i in range(5)], [[5], [5], [5], [5], [1]]),
        (["m0 Const", *(f"m{i} Mul m{i - 1} m{i - 1}" for i in range(1, 5))], [[4, 1], [3, 1], [2, 1], [1, 1], [1]]),
    ],
)
def test_repeats_have_the_counts_that_tensorflows_tests_expect(quick, nodes, counts):
    view = quick(*nodes).view()
    assert [[repeat.count for repeat in view.repeats(size)] for size in range(6)] == [[], *counts]


def test_a_signature_depends_on_ports_but_not_on_the_order_of_commutative_inputs(quick):
    view = quick(
        *("c Const", "p Placeholder", "sub1 Sub p c", "sub2 Sub c p", "mul1 Mul p c", "mul2 Mul c p", "port Mul c:1 p"),
        *(node("add1 Add p c", T=FLOAT), node("add2 Add c p", T=FLOAT, k={"i": 1}), "text1 Add p c", "text2 Add c p"),
        "waits Mul p p ^c",
    ).view()

    def same(one, other, **options):
        return view.subgraph_signature(["c", one], **options) == view.subgraph_signature([other, "c"], **options)

    assert same("mul1", "mul2") and same("add1", "add2") and same("mul1", "mul2", attrs=True)
    assert not any(
        [same("sub1", "sub2"), same("mul1", "port"), same("text1", "text2"), same("add1", "add2", attrs=True)]
    )
    signature = view.subgraph_signature(["sub1", "c"])
    assert (str(signature), signature.nodes) == ("0:Const,1:Sub[i1:o0:0],", ("c", "sub1"))
    assert str(view.subgraph_signature(["waits", "c"])) == "0:Const,1:Mul[iC:oC:0],"
    assert signature.digest == "c0d223b32026b55d3d89ef227e842eee5274df796653a4b1f7a9753e6bb0b019"


def as_nodes(shape, prefix, chance):
    """A directed graph as control edges, under fresh names and in a fresh order."""
    names = {
        each: f"{prefix}/{number}"
        for each, number in zip(shape, chance.sample(range(len(shape)), len(shape)), strict=True)
    }
    nodes = [
        " ".join([names[n], shape.nodes[n].get("op", "NoOp"), *(f"^{names[p]}" for p in shape.predecessors(n))])
        for n in shape
    ]
    return chance.sample(nodes, len(nodes))


def signatures(quick, shapes, chance):
    view = quick(*(each for number, shape in enumerate(shapes) for each in as_nodes(shape, number, chance))).view()
    return [view.subgraph_signature(each.name for each in view.find(f"{number}/*")) for number in range(len(shapes))]


def regular_graphs(chance):
    rings = [[6], [3, 3], [12], [6, 6], [4, 8], [4, 4, 4], [3, 3, 6]]
    for kind in (networkx.DiGraph, networkx.Graph):
        yield from (networkx.disjoint_union_all([networkx.cycle_graph(n, kind) for n in sizes]) for sizes in rings)
    yield from (
        networkx.random_regular_graph(degree, size, chance.randrange(999))
        for degree, size in [(3, 8), (4, 9), (3, 10), (6, 9)] * 8
    )
    # The rook's graph and Shrikhande's: strongly regular with the same parameters, and not isomorphic.
    cells = list(itertools.product(range(4), repeat=2))
    for steps in ([(0, 1), (0, 2), (1, 0), (2, 0)], [(0, 1), (1, 0), (1, 1)]):
        yield networkx.Graph(((x, y), ((x + dx) % 4, (y + dy) % 4)) for x, y in cells for dx, dy in steps)
    yield from (
        networkx.petersen_graph(),
        networkx.complete_graph(7),
        networkx.hypercube_graph(4),
        networkx.turan_graph(16, 8),
    )


@pytest.mark.slow
def test_signatures_agree_with_an_isomorphism_test_on_regular_graphs(quick):
    chance = random.Random(0)
    shapes = [networkx.DiGraph(shape) for shape in regular_graphs(chance)] * 2
    found = signatures(quick, shapes, chance)
    for one, other in itertools.combinations(range(len(shapes)), 2):
        alike = shapes[one] is shapes[other] or networkx.is_isomorphic(shapes[one], shapes[other])
        assert (found[one] == found[other]) == alike


def links(view, names):
    """The subgraph for networkx, by the rules as the manual states them."""
    shape = networkx.MultiDiGraph()
    for name in names:
        shape.add_node(name, op=view[name].op)
        for index, fanin in enumerate(view[name].regular_fanins):
            if fanin.node in names:
                shape.add_edge(fanin.node, name, ports=(fanin.port, 0 if view[name].op in ("Mul", "AddN") else index))
        shape.add_edges_from(
            ((source, name) for source in view[name].controlling_fanins if source in names), ports=(-1, -1)
        )
    return shape


def equivalent(one, other):
    def ports(edges):
        return sorted(edge["ports"] for edge in edges.values())

    return networkx.is_isomorphic(one, other, lambda a, b: a == b, lambda a, b: ports(a) == ports(b))


def random_view(quick, chance, size):
    nodes = []
    for number in range(size):
        others = [f"n{other}" for other in range(size) if other != number]
        regular = [chance.choice(others) + chance.choice(["", "", "", ":1"]) for _ in range(chance.randint(0, 2))]
        controls = [f"^{other}" for other in chance.sample(others, chance.choice([0, 0, 0, 1, 2]))]
        nodes.append(" ".join([f"n{number}", chance.choice(["Mul", "Sub", "Pack"]), *regular, *controls]))
    return quick(*nodes).view()


@pytest.mark.parametrize("seed", range(8))
def test_repeats_agree_with_brute_force(quick, seed):
    view = random_view(quick, random.Random(seed), 8)

    def is_whole(names):
        for each in (view[name] for name in names):
            data = {fanin.node for fanin in each.regular_fanins} if each.op != "Sub" else set()
            if any(group & names and not group <= names for group in (data, set(each.controlling_fanins))):
                return False
        return networkx.is_weakly_connected(links(view, names))

    for size in range(1, 6):
        found = view.repeats(size)
        expected = [frozenset(names) for names in itertools.combinations(view, size) if is_whole(set(names))]
        assert Counter(frozenset(names) for repeat in found for names in repeat.instances) == Counter(expected)
        shapes = [(repeat.signature, links(view, names)) for repeat in found for names in repeat.instances]
        for (one, first), (other, second) in itertools.combinations(shapes, 2):
            assert (one == other) == equivalent(first, second)


@pytest.mark.slow
def test_thousands_of_symmetric_nodes_fit_the_budget_and_pair_up(quick):
    chance = random.Random(1)
    large = [networkx.star_graph(2000), networkx.cycle_graph(1500, networkx.DiGraph), networkx.balanced_tree(2, 10)]
    shapes = [networkx.DiGraph(shape) for shape in [*large, networkx.path_graph(3000, networkx.DiGraph)]]
    view = quick(
        *(each for copy in "ab" for n, shape in enumerate(shapes) for each in as_nodes(shape, f"{copy}{n}", chance))
    ).view()
    waits = {name: set(each.controlling_fanins) for name, each in view.items()}
    for number in range(len(shapes)):
        one, other = (view.subgraph_signature(each.name for each in view.find(f"{copy}{number}/*")) for copy in "ab")
        pairing = dict(zip(one.nodes, other.nodes, strict=True))
        assert one == other and all(
            {pairing[source] for source in waits[name]} == waits[pairing[name]] for name in pairing
        )
    with refused("limit", "raise budget="):
        view.subgraph_signature(one.nodes, budget=100)


def test_a_hub_is_named_and_can_be_left_out(quick):
    view = quick("hub Const", *(each for i in range(600) for each in (f"a{i} Neg hub", f"b{i} Exp a{i}"))).view()
    for options in ({"size": 4}, {"size": 3, "budget": 200_000}):
        with refused("limit", "'hub'", "max_fanout=") as caught:
            view.repeats(**options)
        assert "--max-fanout" in caught.value.text(for_command=True)
        assert "--max-fanout" not in str(caught.value)
    assert [(str(each.signature), each.count) for each in view.repeats(2, max_fanout=10)] == [
        ("0:Exp[i0:o0:1],1:Neg,", 600)
    ]


def test_a_limit_on_fanout_is_not_advised_for_a_hub_of_inputs(quick):
    sources = [f"a{i}" for i in range(600)]
    view = quick(*sources, f"hub Custom {' '.join(sources)}").view()
    with refused("limit", "'hub'", "smaller size=") as caught:
        view.repeats(4)
    assert "max_fanout" not in str(caught.value)
    assert sum(repeat.count for repeat in view.repeats(2)) == 600


def test_scope_groups_say_which_layers_differ_and_how(quick):
    graph = quick(*(each for i in range(12) for each in (f"layer_{i}/w Const", f"layer_{i}/act Relu layer_{i}/w")))
    commit_unchecked(graph, ("set_op", "layer_3/act", "Elu"), ("add_node", "layer_10/extra", "Neg", ["layer_10/act"]))
    usual, *odd = graph.view().scope_groups()
    assert (usual.family, len(usual.scopes), usual.differences) == ("layer*", 10, ())
    assert [(group.scopes, group.differences) for group in odd] == [
        (("layer_3",), ("'act' is Elu, not Relu",)),
        (("layer_10",), ("adds 'extra'",)),
    ]
    assert [len(group.scopes) for group in graph.view().scope_groups("layer_1*")] == [2, 1]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("a[0]", ["a[0]"]), ("*[0]", ["a[0]"]), ("?[!*", ["a[!0]"]), ("*]", ["a[0]", "a[!0]", "]"]), ("a?", ["a0"])],
)
def test_a_bracket_in_a_search_is_only_a_bracket(quick, pattern, names):
    view = quick("a0", "a[0]", "a[!0]", "]").view()
    assert [each.name for each in view.find(pattern)] == names
