"""After random forks, merges, picks, reverts and drops, every change that was not undone is there.

Each edit gives one setting of a small model a value that it never had. The test keeps its own record of the writes that
each graph knows of, and of the writes that each of them replaced. A merge must conflict, or give each setting the value
of a write that nothing has replaced. TensorFlow then runs the graphs, and must compute what those values say.
"""

import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from bodies import typed
from calls import call, function
from graphs import FLOAT, graph_def, node

import gstore
from gstore.core import tensor

CASES = int(os.environ.get("GSTORE_TEST_CASES", "25"))
FIRST_SEED = int(os.environ.get("GSTORE_TEST_SEED", "0"))
STEPS = 16
OPS = {"Neg": np.negative, "Tanh": np.tanh, "Sin": np.sin, "Cos": np.cos, "Atan": np.arctan, "Square": np.square}
# By node: the value of the constants `c` and `k`, the name of `sum`, and the op of `y`. Later nodes are there or not.
FIRST_SETTINGS = {"c": 0.5, "k": 0.25, "sum": "sum", "y": "Neg"}
X = 0.125


def first_model():
    def constant(name):
        value = tensor.from_array(np.float32(FIRST_SETTINGS[name]))
        return node(f"{name} Const", dtype=FLOAT, value={"tensor": value})

    specs = ("x Placeholder", "sum AddV2 x c", "y Neg sum")
    graph = graph_def(constant("c"), *map(typed, specs), call("out y", "f"))
    graph.library.function.append(function("f", "a Placeholder", constant("k"), "scaled Mul a k", y="scaled"))
    return graph


def settings_of(graph):
    view = graph.view()
    constants = {"c": view["c"], "k": view.functions["f"]["k"]}
    found = {name: each.attrs["value"].numpy().item() for name, each in constants.items()}
    return (
        found
        | {"sum": view["y"].inputs[0], "y": view["y"].op}
        | {name: True for name in view if name.startswith("extra")}
    )


def differing(one, other):
    return sorted(name for name in one | other if one.get(name) != other.get(name))


@dataclass(frozen=True, eq=False)
class Write:
    setting: str
    value: object
    replaces: frozenset
    is_edit: bool = False  # unlike an undoing, a repeat or the resolution of a conflict


class Branch:
    """A graph, with the writes that it knows of, and the settings and own writes of each revision."""

    def __init__(self, graph, known):
        self.graph = graph
        self.known = set(known)
        self.settings = {1: settings_of(graph)}
        self.knowledge = {1: frozenset(known)}
        self.writes = {}
        self.has_picked = False

    @property
    def head(self):
        return max(self.settings)

    @property
    def now(self):
        return self.settings[self.head]

    def standing(self, setting):
        writes = {each for each in self.known if each.setting == setting}
        return writes.difference(*(each.replaces for each in writes))

    def write(self, setting, value, is_edit=False):
        made = Write(setting, value, frozenset(each for each in self.known if each.setting == setting), is_edit)
        self.known.add(made)
        return made

    def record(self, revision, settings, writes=()):
        if revision:
            self.settings[revision] = settings
            self.writes[revision] = {each.setting: each for each in writes}
        self.knowledge[self.head] = frozenset(self.known)


class History:
    """One random history."""

    def __init__(self, store, seed, outcomes):
        self.store = store
        self.chance = random.Random(seed)
        self.outcomes = outcomes
        self.numbers = iter(range(1, 1000))
        self.unused_ops = list(OPS)[1:]
        self.steps = [f"seed {seed}"]
        first = Branch(store.load("g0", first_model()), [Write(*each, frozenset()) for each in FIRST_SETTINGS.items()])
        self.branches = [first]
        self.fork(first)

    def step(self):
        weights = {self.edit: 5, self.merge: 5, self.cross: 1, self.pick: 3, self.revert: 4, self.fork: 1, self.drop: 1}
        [action] = self.chance.choices(list(weights), list(weights.values()))
        may_stop = [gstore.ConflictError] if action in (self.pick, self.revert) else []
        with suppress(*may_stop):
            action(self.chance.choice(self.branches))

    def other_than(self, branch):
        return self.chance.choice([each for each in self.branches if each is not branch])

    def fork(self, branch):
        if len(self.branches) < 4:
            self.branches.append(Branch(branch.graph.fork(f"g{next(self.numbers)}"), branch.known))
            self.steps.append(f"{self.branches[-1].graph.name} forks {branch.graph.name}@{branch.head}")

    def drop(self, branch):
        if len(self.branches) > 2 and not branch.has_picked:  # a drop forgets what the graph has picked
            self.steps.append(f"drop {branch.graph.name}")
            self.branches.remove(branch)
            self.store.drop(branch.graph.name)

    def edit(self, branch):
        number = next(self.numbers)
        setting = self.chance.choice([*branch.now, f"extra{number}"])
        with branch.graph.mutate() as m:
            if setting in ("c", "k"):
                value = float(number)
                m.function("f" if setting == "k" else "").set_attr(setting, "value", np.float32(value))
            elif setting == "sum":
                value = f"sum_of{number}"
                m.rename(branch.now[setting], value)
            elif setting == "y":
                if not self.unused_ops:
                    return
                value = self.unused_ops.pop()
                m.set_op(setting, value)
            elif setting in branch.now:
                value = None
                m.remove(setting)
            else:
                value = True
                m.build(setting, "Neg", "out")
        self.steps.append(f"{branch.graph.name}@{m.revision} sets {setting} to {value}")
        settings = {name: each for name, each in (branch.now | {setting: value}).items() if each is not None}
        branch.record(m.revision, settings, [branch.write(setting, value, is_edit=value is not None)])

    def revert(self, branch):
        if branch.head > 1:
            number = self.chance.randint(2, branch.head)
            revision = branch.graph.revert(number)
            self.steps.append(f"{branch.graph.name}@{revision} reverts {number}")
            after = self.checked_change(branch, branch.settings[number], branch.settings[number - 1])
            writes = [branch.write(name, after.get(name)) for name in differing(branch.now, after)]
            branch.record(revision, after, writes)

    def pick(self, branch):
        source = self.other_than(branch)
        if source.head == 1:
            return
        number = self.chance.randint(2, source.head)
        revision = branch.graph.cherry_pick(source.graph, number)
        self.steps.append(f"{branch.graph.name}@{revision} picks {source.graph.name}@{number}")
        after = self.checked_change(branch, source.settings[number - 1], source.settings[number])
        writes = []
        for name in differing(branch.now, after):
            picked = source.writes[number].get(name)
            if picked is None or picked in branch.known:
                picked = branch.write(name, after.get(name))
            branch.known.add(picked)
            writes.append(picked)
        branch.has_picked |= bool(revision)
        branch.record(revision, after, writes)

    def checked_change(self, branch, old, new):
        """Assert that a branch has got the change from `old` to `new` and no other, and return its settings."""
        after = settings_of(branch.graph)
        wanted = branch.now | {name: new.get(name) for name in differing(old, new)}
        assert not differing(after, wanted), self.steps
        return after

    def cross(self, branch):
        other, head = self.other_than(branch), branch.head
        self.merge(branch, other)
        self.merge(other, branch, head)

    def merge(self, branch, other=None, number=None):
        other = other or self.other_than(branch)
        number = number or other.head
        name = f"{other.graph.name}@{number}"
        prefer, conflicting = None, set()
        try:
            revision = branch.graph.merge(name)
        except gstore.NotFoundError as error:  # no common revision has outlived the drops
            assert error.kind == "unrelated"
            return
        except gstore.ConflictError as error:
            prefer = self.chance.choice(["ours", "theirs"])
            conflicting = {each.node.partition("_")[0] for each in error.conflicts if each.field != "input 0"}
            revision = branch.graph.merge(name, prefer)
        self.steps.append(f"{branch.graph.name}@{revision} merges {name}, with {prefer} for {conflicting}")
        self.outcomes["conflict" if prefer else "merged"] += 1

        after = settings_of(branch.graph)
        preferred = branch.now if prefer == "ours" else other.settings[number]
        branch.known |= other.knowledge[number]
        for setting in sorted({each.setting for each in branch.known} | after.keys()):
            value = after.get(setting)
            if setting in conflicting:
                assert value == preferred.get(setting), (setting, self.steps)
                branch.write(setting, value)
            else:
                standing = branch.standing(setting)
                assert value in {each.value for each in standing}, (setting, self.steps)
                assert all(each.value == value for each in standing if each.is_edit), (setting, self.steps)
        branch.record(revision, after)

    def assert_tensorflow_agrees(self, tf):
        fetches, wanted = [], []
        with tf.Graph().as_default():
            x = tf.constant(X)
            for branch in self.branches:
                settings = branch.now
                extras = [name for name in settings if name.startswith("extra")]
                message = tf.compat.v1.GraphDef.FromString(branch.graph.view().to_graph_def().SerializeToString())
                message.library.function[0].signature.name = branch.graph.name  # one graph holds all the versions
                next(each for each in message.node if each.name == "out").attr["f"].func.name = branch.graph.name
                fetches += tf.import_graph_def(message, {"x": x}, [f"{name}:0" for name in ("out", *extras)])
                out = OPS[settings["y"]](X + settings["c"]) * settings["k"]
                wanted += [out, *(-out for _ in extras)]
            config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
            with tf.compat.v1.Session(config=config) as session:
                np.testing.assert_allclose(session.run(fetches), wanted, rtol=1e-4, err_msg=str(self.steps))


def test_every_change_that_was_not_undone_is_there(tf, memory):
    outcomes = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        history = History(memory, seed, outcomes)
        for _ in range(STEPS):
            history.step()
        history.assert_tensorflow_agrees(tf)
        for name in list(memory):
            memory.drop(name)
    assert outcomes["merged"] > 3 * outcomes["conflict"] > 0
