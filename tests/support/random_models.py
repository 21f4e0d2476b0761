"""Random models with functions, calls, a signature and a collection, and random histories of them."""

import random
from contextlib import suppress
from typing import NamedTuple

from bodies import function_def, typed, with_port
from graphs import FLOAT, graph_def, node
from released import exported_bytes

import gstore
from gstore import proto

FLOATS = {"list": {"type": [1]}}
# The ports at which an op gives floats, where that is not just port 0. Both functions have two results.
FLOAT_PORTS = {"Split": [0, 1], "IdentityN": [0, 1], "f": [0, 1], "g": [0, 1], "NoOp": [], "Const": []}
NAMES = [scope + letter for scope in ("", "s/") for letter in "abcdehij"]
REFUSALS = (gstore.MutationError, gstore.BuildError, gstore.ConflictError, gstore.NotFoundError, gstore.SortError)


def float_tensors(nodes):
    """Return the names of all float outputs of the nodes."""
    return [f"{each.name}:{port}" if port else each.name for each in nodes for port in FLOAT_PORTS.get(each.op, [0])]


def random_node(chance, name, earlier, callee):
    """Return a random node that reads the `earlier` nodes, and may call `callee`."""
    first, second = chance.choices(float_tensors(earlier), k=2)
    options = [
        typed(f"{name} {chance.choice(['Neg', 'Relu', 'Unique'])} {first}"),
        typed(f"{name} Identity {first}"),
        typed(f"{name} Mul {first} {second}"),
        typed(f"{name} IdentityN {first} {second}"),
        typed(f"{name} Split axis {first}"),
    ]
    options += [typed(f"{name} Cast {each.name}:1") for each in earlier if each.op == "Unique"]
    if callee:
        options.append(node(f"{name} {callee} {first}"))
        two_floats = {"list": {"type": [1, 1]}}
        options.append(
            node(f"{name} PartitionedCall {first}", f={"func": {"name": callee}}, Tin=FLOATS, Tout=two_floats)
        )
    chosen = chance.choice(options)
    other = chance.choice(earlier[1:]).name
    is_read = other in {text.partition(":")[0] for text in chosen.input}
    if chance.random() < 0.2 and not is_read:
        chosen.input.append(f"^{other}")
    if chance.random() < 0.15:
        chosen.attr["_class"].list.s.append(f"loc:@{other}".encode())
    return chosen


def random_body(chance, callee):
    """Return the shuffled nodes of a random body, and its two results."""
    nodes = [typed("x Placeholder"), typed("axis Const"), typed("effect NoOp")]
    for name in chance.sample(NAMES, 8):
        nodes.append(random_node(chance, name, nodes, callee))
    results = dict(zip("yz", chance.sample(float_tensors(nodes)[-4:], 2), strict=True))
    chance.shuffle(nodes)
    return nodes, results


def random_model(chance):
    """Return a valid meta graph, whose main graph may call `f`, which may call `g`."""
    nodes, results = random_body(chance, "f")
    outputs = {key: {"name": with_port(text), "dtype": FLOAT["type"]} for key, text in results.items()}
    model = proto.MetaGraphDef(
        graph_def=graph_def(*nodes),
        signature_def={"serve": {"inputs": {"x": {"name": "x:0"}}, "outputs": outputs}},
        collection_def={"losses": {"node_list": {"value": [with_port(chance.choice(float_tensors(nodes)))]}}},
    )
    for name, callee in (("f", "g"), ("g", None)):
        function = function_def(name, *random_body(chance, callee))
        function.signature.control_output.append("effect")
        function.control_ret["effect"] = "effect"
        model.graph_def.library.function.append(function)
    return model


def random_edit(chance, body):
    """Return a method's name and its arguments, for a random edit of a body's view. It may well be refused."""
    nodes = [each for each in body.values() if not each.name.startswith("return:")]
    name, other = (each.name for each in chance.choices(nodes, k=2))
    tensor, other_tensor = chance.choices(float_tensors(nodes) or [name], k=2)
    unread = [each.name for each in nodes if not each.regular_fanouts] or [name]
    unary = [each.name for each in nodes if each.op in ("Neg", "Relu", "Tanh")] or [name]
    trivial = [each.name for each in nodes if each.op in ("Identity", "IdentityN")] or [name]
    readers = [each.name for each in body.values() if each.regular_fanins] or [name]
    new = chance.choice(NAMES)
    return chance.choice(
        [
            ("rename", name, new),
            ("rename_scope", *chance.sample(["", "s", "t"], 2)),
            ("rewire", tensor, other_tensor),
            ("remove", chance.choice(unread)),
            ("bypass", chance.choice(trivial + unary)),
            ("extract", [tensor, other_tensor, *unread[1:]], chance.choice([[], [], [name]])),
            ("prune", unread[1:] or [name]),
            ("sort",),
            ("replace_device", chance.choice(["", "/cpu:*"]), chance.choice(["", "/cpu:1"])),
            ("build", new, chance.choice(["Identity", "Unique", "Tanh"]), tensor),
            ("build", new, "g", tensor),
            ("set_op", chance.choice(unary), chance.choice(["Neg", "Relu", "Tanh"])),
            ("set_fanin", chance.choice(readers), 0, chance.choice([tensor, f"{other}:1"])),
            ("set_attr", name, "_k", chance.choice([1, 2, "x" * 600])),
            ("set_device", name, "/cpu:0"),
            ("add_control", name, other),
        ]
    )


class Step(NamedTuple):
    """A call that was not refused, with the graph's head before and after it."""

    graph: gstore.Graph
    function: str
    call: tuple
    before: int
    after: int

    @property
    def verb(self):
        """The name of the method that was called."""
        return self.call[0]


class History:
    """A random model after random steps. With `check`, every mutation asks for it."""

    def __init__(self, store, seed, length, check):
        self.chance = random.Random(seed)
        self.store = store
        self.check = check
        self.graph = store.load("g", random_model(self.chance))
        self.steps = []
        self.exports = {}  # by graph and revision, as each was while it was the head
        self._note_head()
        self.extend(length)

    def extend(self, length):
        """Make random calls until `length` of them have succeeded in all."""
        while len(self.steps) < length:
            with suppress(*REFUSALS):
                self._step()
            self._note_head()

    def export(self, graph, revision):
        """Return the bytes that a revision exported as while it was the head."""
        return self.exports[graph, revision]

    def _note_head(self):
        """Export the head and keep the bytes, unless that was done already."""
        key = self.graph, self.graph.head
        if key not in self.exports:
            self.exports[key] = exported_bytes(self.graph.view())

    def _step(self):
        """Make one random mutation, revert, restore, update or fork, and record it."""
        graph, chance = self.graph, self.chance
        before = graph.head
        revision = chance.randint(1, before)
        [verb] = chance.choices(["mutate", "revert", "restore", "update", "fork"], weights=[28, 8, 2, 2, 1])
        function, call = "", (verb, revision)
        if verb == "fork":
            self.graph = graph.fork(f"fork{len(self.steps)}", revision)
            self.steps.append(Step(self.graph, function, call, revision, 1))
            return
        if verb == "mutate":
            function, call = self._mutate()
        elif verb == "update":
            graph.update(self.export(graph, revision), format="metagraph", discard_edits=True)
        elif verb == "revert":
            graph.revert(revision, check=False)
        else:
            graph.restore(revision)
        self.steps.append(Step(graph, function, call, before, graph.head))

    def _mutate(self):
        """Commit one random edit, and return the name of its function and its call."""
        with self.graph.mutate(check=self.check) as m:
            function = self.chance.choice(["", "", *m.view.functions])
            body = m.function(function) if function else m
            verb, *arguments = call = random_edit(self.chance, body.view)
            getattr(body, verb)(*arguments)
        return function, call
