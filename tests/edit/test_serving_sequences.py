"""Random sequences of the edits for serving. Both loaders must give the numbers that NumPy does."""

import itertools
import random

import numpy as np
import pytest
from graphs import commit
from loaders import DEFAULT, assert_same, needs_tensorflow, run_graph
from released import exported_bytes
from serving_models import FEEDS, expected, placeholder, save_version_1, save_version_2

from gstore import DType, proto

pytestmark = needs_tensorflow

KEYS = ["9z", "Zed", "a-c", "a_b", "b c", "x", "Y", "z", "_0", "é"]
STEPS = 10


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {1: save_version_1(folder / "1"), 2: save_version_2(folder / "2")}


def negation(name, dtype):
    typed = {"type": DType.FLOAT if dtype == "float32" else DType.DOUBLE}
    shape = {"shape": {"dim": [{"size": -1}, {"size": 3}]} if name != "given" else {"unknown_rank": True}}
    fed = {"name": name, "op": "Placeholder", "attr": {"dtype": typed, "shape": shape}}
    return proto.GraphDef(node=[fed, {"name": "negated", "op": "Neg", "input": [name], "attr": {"T": typed}}])


class Served:
    """What a signature should be by now. Each method makes up an edit and notes its effect, or gives None."""

    def __init__(self, graph, seed):
        self.graph = graph
        self.random = random.Random(seed)
        self.key = DEFAULT
        self.inputs = {"a": "a", "b": "b"}  # for each key, what it was at first
        self.outputs = {"scores": "scores", "total": "total"}  # with a minus for each negation
        self.types = {"a": "float32", "b": "float32"}
        self.is_frozen = False
        self.is_inlined = False  # then a splice is refused, until the model is frozen
        self.signs = {"a": 1, "b": 1}
        self.names = (f"n{number}" for number in itertools.count())

    def new_key(self, taken):
        return self.random.choice([key for key in KEYS if key not in taken])

    def rename_input(self):
        old, new = self.random.choice(sorted(self.inputs)), self.new_key(self.inputs)
        self.inputs[new] = self.inputs.pop(old)
        return "rename_input", old, new, self.key

    def rename_output(self):
        old, new = self.random.choice(sorted(self.outputs)), self.new_key(self.outputs)
        self.outputs[new] = self.outputs.pop(old)
        return "rename_output", old, new, self.key

    def add_output(self):
        key, op = self.new_key(self.outputs), self.random.choice(["Relu", "Sub"])
        found = self.graph.view().flatten(self.key).find(op=op)
        if not found:
            return None
        self.outputs[key] = op
        return "add_output", key, found[0].name, self.key

    def remove_output(self):
        if len(self.outputs) == 1:
            return None
        key = self.random.choice(sorted(self.outputs))
        del self.outputs[key]
        return "remove_output", key, self.key

    def rename_signature(self):
        old, self.key = self.key, self.new_key([self.key])
        return "rename_signature", old, self.key

    def remove_signature(self):
        return ("remove_signature", "other") if "other" in self.graph.view().signature_defs else None

    def set_shape(self):
        name = placeholder(self.graph, self.random.choice(sorted(self.inputs)), self.key)
        return "set_shape", name, [self.random.choice([2, None]), 3]

    def set_type(self):
        key = self.random.choice(sorted(self.inputs))
        self.types[self.inputs[key]] = self.random.choice(["float32", "float64"])
        return "set_attr", placeholder(self.graph, key, self.key), "dtype", np.dtype(self.types[self.inputs[key]])

    def splice_in_front(self):
        if self.is_inlined:
            return None
        old = self.random.choice(sorted(self.inputs))
        new, prefix = next(self.names), next(self.names)
        first = self.inputs[new] = self.inputs.pop(old)
        self.signs[first] *= -1
        return "splice", negation(new, self.types[first]), prefix, {old: f"{prefix}/negated"}, self.key

    def splice_behind(self):
        old, new, prefix = self.random.choice(sorted(self.outputs)), self.new_key(self.outputs), next(self.names)
        if old in self.inputs or self.is_inlined:
            return None
        self.outputs[new] = "-" + self.outputs[old]
        connect, outputs = {f"{prefix}/given": old}, {new: f"{prefix}/negated"}
        return "splice", negation("given", "float32"), prefix, connect, self.key, outputs

    def prune(self):
        return "prune", []

    def inline(self):
        self.is_inlined = not self.is_frozen
        return ("inline",)

    def freeze(self):
        self.is_frozen, self.is_inlined = True, False
        return "freeze", self.key

    def check(self):
        feeds = {key: self.signs[first] * FEEDS[first].astype(self.types[first]) for key, first in self.inputs.items()}
        numbers = expected(**FEEDS)
        wanted = {key: (-1) ** what.count("-") * numbers[what.lstrip("-")] for key, what in self.outputs.items()}
        assert_same(run_graph(self.graph, feeds, self.key), wanted)
        if "other" in self.graph.view().signature_defs:
            assert_same(run_graph(self.graph, FEEDS, "other"), {key: numbers[key] for key in ("scores", "total")})


WEIGHTS = {
    Served.rename_input: 3,
    Served.rename_output: 3,
    Served.add_output: 4,
    Served.remove_output: 2,
    Served.rename_signature: 1,
    Served.remove_signature: 1,
    Served.set_shape: 3,
    Served.set_type: 2,
    Served.splice_in_front: 2,
    Served.splice_behind: 2,
    Served.prune: 1,
    Served.inline: 2,
    Served.freeze: 1,
}


@pytest.mark.parametrize("seed", range(16))
def test_a_random_sequence_keeps_the_numbers_and_replays(memory, folders, seed):
    graph = memory.load("g", folders[2 if seed % 4 else 1])
    served = Served(graph, seed)
    for step in range(1, STEPS + 1):
        [make_up] = served.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        edit = make_up(served)
        if edit:
            warned = {fault.kind for fault in commit(graph, edit, check=True).warnings}
            assert warned <= ({"signature_changed"} if edit[0] == "splice" else set())
        if step in (STEPS // 2, STEPS):
            served.check()

    fork = graph.fork("fork", 1)
    for entry in sorted(graph.log(), key=lambda entry: entry.number)[1:]:
        commit(fork, ("run", entry.edits))
    assert exported_bytes(fork.view()) == exported_bytes(graph.view())
