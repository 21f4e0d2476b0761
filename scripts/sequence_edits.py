"""Random mutations for sequences.py, each with what it must leave of the model's results."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from graphs import FLOAT, graph_def, node

import gstore
from gstore import DType, proto


class Output(NamedTuple):
    """One output of one signature."""

    signature: str
    key: str


Results = dict[Output, np.ndarray]

UNARY = ["Relu", "Elu", "Tanh", "Neg", "Sigmoid"]
TRIVIAL = ["Identity", "StopGradient"]
TYPED = {"T": DType.FLOAT}
STEMS = ["Zed_", "_0", "m", "zz", "A"]  # which sort on both sides of the models' own keys
EQUAL_REWRITES = [
    ("Relu(x)", "Relu(Relu(x))"),
    ("Tanh(x)", "Neg(Tanh(Neg(x)))"),
    ("Sub(x, y)", "AddV2(x, Neg(y))"),
    ("Mul(x, y)", "Mul(y, x)"),
    ("BiasAdd(x, b)", "AddV2(x, b)"),
    ("Neg(Neg(x))", "x"),
    ("Relu(inner := Relu(_))", "inner"),
    ("(Identity | StopGradient)(x)", "x"),
    ("BiasAdd(MatMul(x, w), b)", "AddV2(b, MatMul(x, w))"),
]
OTHER_REWRITES = [("Relu(x)", "LeakyRelu(x, alpha=0.1)"), ("(Tanh | Elu)(x)", "Sigmoid(x)"), ("Neg(x)", "x")]
RULES = [
    gstore.Rules(),
    gstore.Rules(deny_ops=["Elu", "Leaky*"]),
    gstore.Rules(deny=["Neg(Tanh(_))", "Relu(Relu(_))"]),
    gstore.Rules(keep_signatures=["other"]),
]


def everything(before: Results) -> Results:
    """Return all the results, for an edit that changes none."""
    return before


def nothing(before: Results) -> Results:
    """Return no results, for an edit that may change any."""
    return {}


def only(is_kept: Callable[[Output], bool]) -> Callable[[Results], Results]:
    """Return a `keeps` for the outputs that pass a test."""
    return lambda before: {output: value for output, value in before.items() if is_kept(output)}


def moved(move: Callable[[Output], Output]) -> Callable[[Results], Results]:
    """Return a `keeps` that expects each result under the output that `move` gives."""
    return lambda before: {move(output): value for output, value in before.items()}


class Edit(NamedTuple):
    """Calls of a Mutation, each a method's name and its arguments. `keeps` gives the results that must follow."""

    calls: list[tuple[Any, ...]]
    keeps: Callable[[Results], Results] = everything
    function: str = ""
    is_careless: bool = False  # then the model may fail on the sizes that it is fed, which no check can know


class NoCandidateError(Exception):
    """The model has nothing that this edit could apply to."""


def negating_graph() -> proto.GraphDef:
    """Return a graph in which `once` is minus `given`, through a function, and `twice` is `given` again."""
    floats = {"list": {"type": [DType.FLOAT]}}
    graph = graph_def(
        node("given Placeholder", dtype=FLOAT, shape={"shape": {"unknown_rank": True}}),
        node("once PartitionedCall given", f={"func": {"name": "negate"}}, Tin=floats, Tout=floats),
        node("twice Neg once", T=FLOAT),
    )
    graph.library.function.add(
        signature={"name": "negate", "input_arg": [{"name": "x", **FLOAT}], "output_arg": [{"name": "y", **FLOAT}]},
        node_def=[node("minus Neg x", T=FLOAT)],
        ret={"y": "minus:y:0"},
    )
    return graph


def behind_an_identity(scope: str, m: gstore.Mutation, match: gstore.Match) -> gstore.Handle:
    """Build the matched op again, on an Identity of its operand."""
    root = match.root
    operand = m.build(f"{scope}/{root.name}/operand", "Identity", match["x"])
    return m.build(f"{scope}/{root.name}/again", root.op, operand)


def is_rows(each: gstore.Node) -> bool:
    """Return whether a node gives a batch of rows of floats."""
    dims = each.output_shapes[0].dims if each.output_types == (DType.FLOAT,) else None
    return dims is not None and len(dims) == 2 and dims[0] in (None, 2)


def node_name(info: proto.TensorInfo) -> str:
    """Return the name of the node behind a signature's input or output."""
    return info.name.partition(":")[0]


class Edits:
    """Makes up one edit of a view, around one of its signatures and in one body that this runs."""

    def __init__(self, chance: random.Random, view: gstore.View, signatures: list[str]) -> None:
        self.chance = chance
        self.view = view
        self.signatures = signatures
        self.key = chance.choice(signatures)
        self.signature = view.signature_defs[self.key]
        self.flat = view.flatten(self.key)
        bodies = {"", *self.flat.functions, *(each.origin.function for each in self.flat.values())}
        self.function = chance.choice(sorted(bodies))
        self.body = view.functions[self.function] if self.function else view

    def pick(self, candidates: Any) -> Any:
        """Return one of the candidates. Raise NoCandidateError if there is none."""
        ordered = sorted(candidates)
        if not ordered:
            raise NoCandidateError
        return self.chance.choice(ordered)

    def any_node(self) -> str:
        """Return the name of a node of the body."""
        return self.pick(each.name for each in self.body.values() if not each.stand_in)

    def node_of(self, ops: list[str]) -> str:
        """Return the name of a node with one of these ops."""
        return self.pick(each.name for each in self.body.values() if each.op in ops)

    def rows(self) -> str:
        """Return the name of a node that gives a batch of rows."""
        return self.pick(each.name for each in self.body.values() if is_rows(each))

    def new_name(self) -> str:
        """Return a name for a node, which an earlier edit may have taken."""
        return f"{self.chance.choice(['', 'scope/'])}n{self.chance.randrange(30)}"

    def new_key(self, old: str = "k") -> str:
        """Return a key that ends as the old one does, since that letter chooses what an input is fed."""
        return self.chance.choice(STEMS) + old[-1]

    def in_body(self, *calls: tuple[Any, ...], **options: Any) -> Edit:
        """Return an edit that makes these calls in the chosen body."""
        return Edit(list(calls), function=self.function, **options)

    def set_op(self) -> Edit:
        """Give an activation another op."""
        return self.in_body(("set_op", self.node_of(UNARY), self.pick(UNARY)), keeps=nothing)

    def set_fanin(self) -> Edit:
        """Give an activation another operand."""
        return self.in_body(("set_fanin", self.node_of(UNARY), 0, self.rows()), keeps=nothing)

    def set_device(self) -> Edit:
        """Put a node on the CPU."""
        return self.in_body(("set_device", self.any_node(), "/device:CPU:0"))

    def set_attr(self) -> Edit:
        """Give a node a short or a long note."""
        return self.in_body(("set_attr", self.any_node(), "_note", self.chance.choice([1, "x" * 600])))

    def remove_attr(self) -> Edit:
        """Remove a node's note or its shape annotation."""
        return self.in_body(("remove_attr", self.any_node(), self.pick(["_note", "_output_shapes"])))

    def add_control(self) -> Edit:
        """Make a node wait for a constant."""
        constant = self.node_of(["Const"])
        return self.in_body(("add_control", self.node_of(UNARY + TRIVIAL), constant))

    def remove_control(self) -> Edit:
        """Remove a control input."""
        waiting = self.pick(each.name for each in self.body.values() if each.controlling_fanins and is_rows(each))
        return self.in_body(("remove_control", waiting, self.pick(self.body[waiting].controlling_fanins)))

    def replace_node(self) -> Edit:
        """Remove an activation, and add it again."""
        old = self.body[self.node_of(UNARY)]
        return self.in_body(("remove_node", old.name), ("add_node", old.to_node_def()))

    def set_name(self) -> Edit:
        """Rename a node with the primitive, and put an Identity under its old name."""
        old, new = self.node_of(UNARY), self.new_name()
        return self.in_body(
            ("set_name", old, new), ("add_node", old, "Identity", [self.output_of(old, new)], "", TYPED)
        )

    def output_of(self, name: str, new_name: str) -> str:
        """Return the input that reads a node of UNARY once it has a new name. In a function, that names its output."""
        output = "activations" if self.body[name].op in ("Relu", "Elu") else "y"
        return f"{new_name}:{output}:0" if self.function else new_name

    def remove_fanin(self) -> Edit:
        """Turn a difference into the negation of its first operand."""
        name = self.node_of(["Sub"])
        return self.in_body(("remove_fanin", name, 1), ("set_op", name, "Neg"), keeps=nothing)

    def reset(self) -> Edit:
        """Apply a harmless change, then stage a mistake and discard it."""
        name = self.any_node()
        return self.in_body(("set_attr", name, "_note", 2), ("apply",), ("set_op", name, "Rleu"), ("reset",))

    def run(self) -> Edit:
        """Rename a node by an edit in its JSON form."""
        return self.in_body(("run", [{"do": "rename", "old": self.any_node(), "new": self.new_name()}]))

    def rewire(self) -> Edit:
        """Make the consumers of one tensor of rows read another, which may be an input."""
        return self.in_body(("rewire", self.rows(), self.rows()), keeps=nothing)

    def rewrite_by_function(self) -> Edit:
        """Put an Identity behind the operand of each Neg and Tanh, with a replacement that is a function."""
        return self.in_body(("rewrite", "(Neg | Tanh)(x)", partial(behind_an_identity, self.new_name())))

    def insert(self) -> Edit:
        """Put a new node between a tensor and its consumers."""
        op, name, tensor = self.pick(UNARY + TRIVIAL), self.new_name(), self.rows()
        keeps = everything if op in TRIVIAL else nothing
        return self.in_body(("build", name, op, tensor), ("rewire", tensor, name), keeps=keeps)

    def build(self) -> Edit:
        """Add a node that nothing reads."""
        return self.in_body(("build", self.new_name(), self.pick(UNARY), self.rows()))

    def rename(self) -> Edit:
        """Rename a node."""
        return self.in_body(("rename", self.any_node(), self.new_name()))

    def rename_scope(self) -> Edit:
        """Rename a node's scope."""
        scope = self.any_node().rpartition("/")[0]
        return self.in_body(("rename_scope", scope, self.new_name()))

    def remove(self) -> Edit:
        """Remove an activation that nothing reads."""
        unread = [each.name for each in self.body.values() if each.op in UNARY and not each.regular_fanouts]
        return self.in_body(("remove", self.pick(unread)))

    def bypass(self) -> Edit:
        """Bypass an activation or an identity."""
        name = self.node_of(UNARY + TRIVIAL)
        return self.in_body(("bypass", name), keeps=everything if self.body[name].op in TRIVIAL else nothing)

    def prune(self) -> Edit:
        """Prune the body."""
        return self.in_body(("prune", [self.any_node()] if self.function else []))

    def sort(self) -> Edit:
        """Sort the body."""
        return self.in_body(("sort",))

    def replace_device(self) -> Edit:
        """Put every node on the CPU, or on no device."""
        return Edit([("replace_device", "*", self.pick(["", "/device:CPU:0"]))])

    def extract(self) -> Edit:
        """Keep only one output."""
        key = self.pick(self.signature.outputs)
        kept = Output(self.key, key)
        return Edit([("extract", [self.signature.outputs[key].name])], only(lambda output: output == kept))

    def cut(self) -> Edit:
        """Cut the main graph at a tensor of rows."""
        tensors = sorted(info.name for info in self.signature.outputs.values())
        cut = self.pick(each.name for each in self.view.values() if is_rows(each))
        return Edit([("extract", tensors, [cut])], nothing)

    def rewrite(self) -> Edit:
        """Rewrite by a pattern, in the whole model or in the chosen body."""
        texts = self.pick(EQUAL_REWRITES + OTHER_REWRITES)
        keeps = everything if texts in EQUAL_REWRITES else nothing
        return Edit([("rewrite", *texts)], keeps, self.pick(["", self.function]))

    def fold_constants(self) -> Edit:
        """Fold the constants of the whole model or of the chosen body."""
        return Edit([("fold_constants",)], function=self.pick(["", self.function]))

    def fold_batch_norms(self) -> Edit:
        """Fold the constants, and then the batch norms."""
        return Edit([("fold_constants",), ("fold_batch_norms",)])

    def set_rules(self) -> Edit:
        """Give the graph other rules."""
        return Edit([("set_rules", self.chance.choice(RULES))])

    def set_variable(self) -> Edit:
        """Give a variable a random value."""
        variable = self.view.variables[self.pick(self.view.variables)]
        value = np.random.default_rng(self.chance.randrange(100)).normal(size=variable.shape.dims)
        return Edit([("set_variable", variable.name, value.round(1).tolist())], nothing)

    def weight(self) -> str:
        """Return the name of a variable, or of a constant that was one."""
        return self.pick(self.view.variables or [name for name in ("kernel", "bias", "head") if name in self.view])

    def grow_and_cut(self) -> Edit:
        """Grow a vector, and cut it back."""
        name = self.pick([name for name in ("bias", "shift") if name in self.view.variables])
        return Edit([("extend_variable", name, [7.0]), ("slice_variable", name, [0, 1, 2])], nothing)

    def slice_variable(self) -> Edit:
        """Reorder or cut a weight's last axis."""
        indices = self.chance.sample(range(3), self.chance.choice([3, 3, 2, 1]))
        return Edit([("slice_variable", self.weight(), indices)], nothing, is_careless=len(indices) < 3)

    def quantize(self) -> Edit:
        """Freeze the signature, and quantize it."""
        return Edit([("freeze", self.key), ("quantize", self.chance.choice(["float16", "int8"]), 0)], nothing)

    def splice_itself(self) -> Edit:
        """Join the model to a copy of itself, with its variables."""
        old = Output(self.key, self.pick(self.signature.outputs))
        new, prefix = Output(self.key, self.new_key()), f"twin{self.chance.randrange(99)}"
        connect = {f"{prefix}/{node_name(info)}": key for key, info in self.signature.inputs.items()}
        outputs = {new.key: f"{prefix}/{self.signature.outputs[old.key].name}"}
        return Edit(
            [("splice", self.view, prefix, connect, self.key, outputs)], lambda before: before | {new: before[old]}
        )

    def placeholder(self) -> str:
        """Return the name of the node behind one of the signature's inputs."""
        return node_name(self.signature.inputs[self.pick(self.signature.inputs)])

    def set_shape(self) -> Edit:
        """Fix or open an input's batch size."""
        return Edit([("set_shape", self.placeholder(), [self.chance.choice([2, None]), 3])])

    def set_type(self) -> Edit:
        """Make an input a float or a double."""
        return Edit([("set_attr", self.placeholder(), "dtype", self.pick(["float", "double"]))])

    def rename_input(self) -> Edit:
        """Give an input another key."""
        old = self.pick(self.signature.inputs)
        return Edit([("rename_input", old, self.new_key(old), self.key)])

    def rename_output(self) -> Edit:
        """Give an output another key."""
        old = Output(self.key, self.pick(self.signature.outputs))
        new = Output(self.key, self.new_key())
        return Edit([("rename_output", old.key, new.key, self.key)], moved(lambda each: new if each == old else each))

    def add_output(self) -> Edit:
        """Make a float tensor an output."""
        tensor = self.pick(each.name for each in self.flat.values() if each.output_types == (DType.FLOAT,))
        return Edit([("add_output", self.new_key(), tensor, self.key)])

    def remove_output(self) -> Edit:
        """Remove an output."""
        gone = Output(self.key, self.pick(self.signature.outputs))
        return Edit([("remove_output", gone.key, self.key)], only(lambda output: output != gone))

    def rename_signature(self) -> Edit:
        """Give the signature another key."""
        new = self.new_key()

        def move(output: Output) -> Output:
            """Return where an output is after the rename."""
            return Output(new, output.key) if output.signature == self.key else output

        return Edit([("rename_signature", self.key, new)], moved(move))

    def remove_signature(self) -> Edit:
        """Remove another signature."""
        gone = self.pick(set(self.signatures) - {self.key})
        return Edit([("remove_signature", gone)], only(lambda output: output.signature != gone))

    def add_signature(self) -> Edit:
        """Add a signature that serves one of this signature's outputs."""
        old = Output(self.key, self.pick(self.signature.outputs))
        new = Output(self.new_key(), "copy")
        is_version_2 = any(".ATTRIBUTES" in each.key for each in self.view.variables.values())
        named = self.view.flatten().signature_defs.get(self.key) if is_version_2 else self.signature
        if named is None:
            raise NoCandidateError
        inputs = {key: info.name for key, info in sorted(named.inputs.items())}
        call = "add_signature", new.signature, inputs, {new.key: named.outputs[old.key].name}
        return Edit([call], lambda before: before | {new: before[old]})

    def inline(self) -> Edit:
        """Inline the main graph's calls."""
        return Edit([("inline",)])

    def freeze(self) -> Edit:
        """Freeze the signature."""
        return Edit([("freeze", self.key)], only(lambda output: output.signature == self.key))

    def splice_in_front(self) -> Edit:
        """Negate an input twice before the model reads it."""
        key, prefix = self.pick(self.signature.inputs), self.new_name()
        tensor = (
            self.signature.inputs[key].name if key in self.signature.outputs else key
        )  # a key means the output first
        connect = {key: f"{prefix}/twice", f"{prefix}/given": tensor}
        return Edit([("splice", negating_graph(), prefix, connect, self.key)])

    def splice_behind(self) -> Edit:
        """Add the negation of an output as a new output."""
        old = Output(self.key, self.pick(self.signature.outputs))
        new = Output(self.key, self.new_key())
        prefix = self.new_name()
        call = "splice", negating_graph(), prefix, {f"{prefix}/given": old.key}, self.key, {new.key: f"{prefix}/once"}
        return Edit([call], lambda before: before | {new: -before[old]})


Kind = Callable[[Edits], Edit]

ALWAYS_POSSIBLE = [Edits.rename, Edits.rewrite, Edits.add_output]
OF_NODES = [
    Edits.set_op,
    Edits.set_fanin,
    Edits.set_device,
    Edits.set_attr,
    Edits.remove_attr,
    Edits.add_control,
    Edits.remove_control,
    Edits.replace_node,
    Edits.set_name,
    Edits.remove_fanin,
    Edits.reset,
    Edits.run,
    Edits.rewire,
    Edits.rewrite_by_function,
    Edits.insert,
    Edits.build,
    Edits.rename_scope,
    Edits.remove,
    Edits.bypass,
    Edits.sort,
    Edits.replace_device,
    Edits.set_rules,
    Edits.set_variable,
    Edits.grow_and_cut,
    Edits.slice_variable,
]
OF_SIGNATURES = [
    Edits.set_shape,
    Edits.set_type,
    Edits.rename_input,
    Edits.rename_output,
    Edits.remove_output,
    Edits.rename_signature,
    Edits.remove_signature,
    Edits.add_signature,
    Edits.splice_in_front,
    Edits.splice_behind,
    Edits.splice_itself,
]
OF_MODELS = [
    Edits.prune,
    Edits.extract,
    Edits.cut,
    Edits.fold_constants,
    Edits.fold_batch_norms,
    Edits.inline,
    Edits.freeze,
    Edits.quantize,
]


def random_kinds(chance: random.Random) -> list[Kind]:
    """Return a few kinds for one sequence. Among all kinds, two that get in each other's way would seldom meet."""
    some = chance.sample(OF_NODES, 5) + chance.sample(OF_SIGNATURES, 4) + chance.sample(OF_MODELS, 3)
    return [chance.choice(ALWAYS_POSSIBLE), *some]


def random_edit(chance: random.Random, kinds: list[Kind], new_edits: Callable[[], Edits]) -> Edit:
    """Return an edit of one of these kinds. Each try gets its signature and its body from `new_edits`."""
    while True:
        make_up = chance.choice(kinds)
        try:
            return make_up(new_edits())
        except NoCandidateError:
            continue
