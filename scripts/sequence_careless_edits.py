"""Random mutations for sequences.py that take no care to fit the model. Most are invalid, and some happen to work."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sequence_edits import RULES, UNARY, Edit, Edits, negating_graph, nothing

import gstore
from gstore import DType

OPS = [*UNARY, "Rleu", "AddV2", "MatMul", "BiasAdd", "LogicalNot", "Softmax", "Identity", "Placeholder", "NoOp"]
DEVICES = ["", "/device:CPU:0", "/cpu:0", "cpu zero", "/device:"]
SHAPES = [[None, 3], [2, 3], [None, 4], [3], [], [None, 3, 3], None]
PATTERNS = ["Relu(x)", "Tanh(x)", "Neg(x)", "BiasAdd(x, y)", "MatMul(x, y)", "Mul(x, y)", "Identity(x)", "Relu("]
REPLACEMENTS = ["x", "y", "Rleu(x)", "LogicalNot(x)", "MatMul(x, x)", "AddV2(x, x)", "BiasAdd(y, x)", "Shape(x)"]
ATTRIBUTES = [
    ("T", DType.INT32),
    ("T", DType.DOUBLE),
    ("T", 1.5),
    ("dtype", DType.DOUBLE),
    ("transpose_a", True),
    ("transpose_b", True),
    ("keep_dims", True),
    ("data_format", "HWCN"),
    ("colour", "red"),
    ("_class", ["loc:@absent"]),
    ("value", np.float32([1, 2, 3])),
    ("value", np.float32([1, 2])),
    ("value", np.ones((3, 3), np.float32)),
    ("value", np.int32([1, 2, 3])),
]
Arguments = Callable[["CarelessEdits"], tuple[Any, ...]]


def can_end_a_loop(node: gstore.Node) -> bool:
    """Return whether a node gives counters or conditions. An edit to such a node could make a loop endless."""
    return not {DType.INT32, DType.BOOL}.isdisjoint(node.output_types)


def floats_of(body: gstore.View) -> list[str]:
    """Return the nodes that give floats, without those of the saver, which need a checkpoint's path."""
    restore_names = {each.name for each in body.values() if each.op == "RestoreV2"}
    floats = [each for each in body.values() if DType.FLOAT in each.output_types and each.name not in restore_names]
    return [each.name for each in floats if restore_names.isdisjoint(text.partition(":")[0] for text in each.inputs)]


class CarelessEdits(Edits):
    """Makes up one call of a verb, with arguments that are drawn without regard to each other."""

    def seldom(self, odd: list[Any], usual: Any) -> Any:
        """Return one of the odd values now and then, and otherwise the usual one."""
        return self.chance.choice(odd) if self.chance.random() < 0.15 else usual

    def one_of(self, values: list[Any]) -> Any:
        """Return one of the values."""
        return self.chance.choice(values)

    def target(self) -> str:
        """Return the name of a node to edit, which may be absent."""
        return self.seldom(["absent"], self.pick(each.name for each in self.body.values() if not can_end_a_loop(each)))

    def source(self) -> str:
        """Return the name of a node to read or wait for. Running it writes no file and no variable."""
        constants = [each.name for each in self.body.values() if each.op == "Const"]
        return self.seldom(["absent"], self.pick({*constants, *floats_of(self.body)}))

    def tensor(self) -> str:
        """Return the name of a tensor, which may be absent."""
        return self.source() + self.seldom([":1", ":7"], "")

    def name(self) -> str:
        """Return a name for a node, which may be taken or ill-formed."""
        return self.seldom(["", "two words", "_hidden", self.source()], self.new_name())

    def signature_key(self) -> str:
        """Return the key of a signature, which may be absent or reserved."""
        return self.seldom(["absent", "", "__saved_model_init_op"], self.key)

    def input_key(self) -> str:
        """Return the key of one of the signature's inputs, or of none."""
        return self.seldom(["absent"], self.pick(self.signature.inputs))

    def output_key(self) -> str:
        """Return the key of one of the signature's outputs, or of none."""
        return self.seldom(["absent"], self.pick(self.signature.outputs))

    def other_key(self) -> str:
        """Return a new key, which may be taken or unfit."""
        return self.one_of(["", "two words", "class", self.key, self.input_key(), self.output_key(), self.new_key()])

    def with_attribute(self) -> tuple[str, str, Any]:
        """Return a node, an attribute's key and a value. Mostly the node has that attribute already."""
        key, value = self.one_of(ATTRIBUTES)
        names = [each.name for each in self.body.values() if key in each.attrs and not can_end_a_loop(each)]
        return self.pick(names or [self.target()]), key, value

    def without_attribute(self) -> tuple[str, str]:
        """Return a node, and the key of one of its attributes."""
        name = self.target()
        return name, self.pick(self.body[name].attrs if name in self.body else ["T"])

    def top_level_tensor(self) -> str:
        """Return the name of a float tensor of the main graph, or of none."""
        return self.seldom(["absent"], self.pick(floats_of(self.view)))

    def signature_inputs(self) -> dict[str, str]:
        """Return inputs for a new signature, which may not be all that it needs."""
        tensors = {key: info.name for key, info in sorted(self.signature.inputs.items())}
        return self.one_of([tensors, tensors, {"a": self.top_level_tensor()}])

    def connections(self) -> dict[str, str]:
        """Return a `connect` for the negating graph under the prefix "p". It may be a cycle, or be reversed."""
        ours = self.one_of([self.input_key(), self.output_key(), self.top_level_tensor()])
        return self.one_of([{"p/given": ours}, {ours: "p/once"}, {"p/given": ours, self.input_key(): "p/once"}])

    def edit(self, verb: str) -> Edit:
        """Return a call of a verb. One that is meant for the whole model is now and then made in a function."""
        function = self.function if verb in OF_BODIES else self.seldom([self.function], "")
        return Edit([(verb, *VERBS[verb](self))], nothing, function, is_careless=True)


OF_BODIES: dict[str, Arguments] = {
    "add_node": lambda e: (
        e.name(),
        e.one_of(OPS),
        [e.tensor()],
        e.one_of(DEVICES),
        e.seldom([{}], {"T": DType.FLOAT}),
    ),
    "build": lambda e: (e.name(), e.one_of(OPS), *(e.tensor() for _ in range(e.one_of([1, 2])))),
    "remove_node": lambda e: (e.target(),),
    "set_name": lambda e: (e.target(), e.name()),
    "set_op": lambda e: (e.target(), e.one_of(OPS)),
    "set_device": lambda e: (e.target(), e.one_of(DEVICES)),
    "set_fanin": lambda e: (e.target(), e.one_of([0, 0, 0, 1, 2]), e.tensor()),
    "remove_fanin": lambda e: (e.target(), e.one_of([0, 1])),
    "add_control": lambda e: (e.target(), e.source()),
    "remove_control": lambda e: (e.target(), e.source()),
    "set_attr": CarelessEdits.with_attribute,
    "remove_attr": CarelessEdits.without_attribute,
    "rename": lambda e: (e.target(), e.name()),
    "rename_scope": lambda e: (e.target().partition("/")[0], e.name()),
    "rewire": lambda e: (e.target(), e.tensor()),
    "remove": lambda e: (e.target(),),
    "bypass": lambda e: (e.target(),),
    "extract": lambda e: ([e.tensor()], e.one_of([[], [e.tensor()]])),
    "prune": lambda e: ([e.target()],),
    "rewrite": lambda e: (e.one_of(PATTERNS), e.one_of(REPLACEMENTS)),
    "fold_constants": lambda e: (),
    "fold_batch_norms": lambda e: (),
    "replace_device": lambda e: (e.one_of(["*", "*CPU*"]), e.one_of(DEVICES)),
    "sort": lambda e: (),
    "run": lambda e: ([{"do": e.seldom(["set_opp"], "set_op"), "node": e.target(), "op": e.one_of(OPS)}],),
}
OF_MODELS: dict[str, Arguments] = {
    "set_rules": lambda e: (e.one_of([*RULES, gstore.Rules(deny_ops=["*"])]),),
    "set_shape": lambda e: (e.seldom([e.target()], e.placeholder()), e.one_of(SHAPES)),
    "set_variable": lambda e: (e.pick([*e.view.variables, "absent"]), e.one_of([[1, 2, 3], [1, 2], 1.5, "text"])),
    "slice_variable": lambda e: (
        e.pick([*e.view.variables, "absent"]),
        e.one_of([[0], [1, 0], [5], []]),
        e.one_of([0, -1, 2]),
    ),
    "extend_variable": lambda e: (e.pick([*e.view.variables, "absent"]), e.one_of([[1.0], [[1, 2, 3]], "text"])),
    "quantize": lambda e: (e.one_of(["int8", "float16", "int4"]), e.one_of([0, 1024, -1])),
    "rename_input": lambda e: (e.input_key(), e.other_key(), e.signature_key()),
    "rename_output": lambda e: (e.output_key(), e.other_key(), e.signature_key()),
    "add_output": lambda e: (e.other_key(), e.seldom(["absent"], e.pick(e.flat)), e.signature_key()),
    "remove_output": lambda e: (e.output_key(), e.signature_key()),
    "rename_signature": lambda e: (e.signature_key(), e.other_key()),
    "remove_signature": lambda e: (e.signature_key(),),
    "add_signature": lambda e: (e.other_key(), e.signature_inputs(), {"y": e.top_level_tensor()}),
    "inline": lambda e: (),
    "freeze": lambda e: (e.one_of([None, "absent", e.key]),),
    "splice": lambda e: (negating_graph(), "p", e.connections(), e.signature_key(), {e.other_key(): "p/twice"}),
}
VERBS = OF_BODIES | OF_MODELS
LIKELY_TO_BREAK_A_NODE = ["add_node", "set_op", "set_fanin", "remove_fanin", "add_control", "set_attr", "remove_attr"]


def careless_edit(edits: CarelessEdits) -> Edit:
    """Return a careless call of any verb. The primitives come most often, since only the commit's check guards them."""
    return edits.edit(edits.one_of([*VERBS, *LIKELY_TO_BREAK_A_NODE * 9]))
