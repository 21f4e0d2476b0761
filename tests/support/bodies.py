"""One description of some nodes, as a main graph or as a function's body. Tests write and expect flat ports."""

from graphs import FLOAT, INT, graph_def, node
from released import exported_bytes

from gstore import proto

FUNCTION = "f"
# The input suffix of each flat port in a function body, where that is not `output:PORT`.
# Every SparseSplit here splits in two.
SPELLINGS = {
    "Relu": ["activations:0"],
    "Neg": ["y:0"],
    "Tanh": ["y:0"],
    "Cast": ["y:0"],
    "Mul": ["z:0"],
    "Sub": ["z:0"],
    "MatMul": ["product:0"],
    "ReadVariableOp": ["value:0"],
    "Unique": ["y:0", "idx:0"],
    "TopKV2": ["values:0", "indices:0"],
    "SparseSplit": [f"output_{output}:{index}" for output in ("indices", "values", "shape") for index in (0, 1)],
}


def typed(spec, device="", **attrs):
    """Return a node with the attributes that its op needs for floats, unless `attrs` says otherwise."""
    op, *inputs = spec.split()[1:]
    regular_count = sum(text[0] != "^" for text in inputs)
    needed = {
        "NoOp": {},
        "Placeholder": {"dtype": FLOAT},
        "Const": {"dtype": INT, "value": {"tensor": {"dtype": 3, "int_val": [0]}}},
        "Cast": {"SrcT": INT, "DstT": FLOAT},
        "IdentityN": {"T": {"list": {"type": [1] * regular_count}}},
        "Split": {"T": FLOAT, "num_split": {"i": 2}},
        "SparseSplit": {"T": FLOAT, "num_split": {"i": 2}},
    }
    return node(spec, device, **needed.get(op, {"T": FLOAT}) | attrs)


def spelled(text, ops):
    """Return a flat input as a function body writes it. `ops` has each node's op, and lacks the arguments."""
    name, _, port = text.partition(":")
    if name not in ops:
        return text
    port = int(port or 0)
    return f"{name}:{SPELLINGS[ops[name]][port]}" if ops[name] in SPELLINGS else f"{name}:output:{port}"


def function_def(name, nodes, results):
    """Return a FunctionDef of the nodes, in which placeholders become arguments.

    `results` maps each result, a float, to the tensor that it returns.
    """
    function = proto.FunctionDef(signature={"name": name})
    ops = {each.name: each.op for each in nodes if each.op != "Placeholder"}
    for each in nodes:
        if each.op == "Placeholder":
            function.signature.input_arg.add(name=each.name, type=each.attr["dtype"].type)
        else:
            function.node_def.append(each)
            function.node_def[-1].input[:] = [spelled(text, ops) for text in each.input]
    for key, text in results.items():
        function.signature.output_arg.add(name=key, **FLOAT)
        function.ret[key] = spelled(text, ops)
    return function


def with_port(text):
    """Return a tensor's name with an explicit port."""
    return text if ":" in text else f"{text}:0"


class MainBody:
    """Nodes loaded as a main graph. Its placeholders and results are the inputs and outputs of a signature."""

    def __init__(self, store, nodes, results):
        outputs = {key: {"name": with_port(text)} for key, text in results.items()}
        inputs = {each.name: {"name": with_port(each.name)} for each in nodes if each.op == "Placeholder"}
        signature = {"inputs": inputs, "outputs": outputs}
        message = proto.MetaGraphDef(graph_def=graph_def(*nodes), signature_def={"serve": signature})
        self.graph = store.load("g", message)

    def edit(self, verb, *arguments, check=None):
        """Commit one edit, given by its method's name, and return its result."""
        with self.graph.mutate(check=check) as m:
            return getattr(m, verb)(*arguments)

    def nodes(self):
        """Return the exported nodes, without the placeholders."""
        return [each for each in self.graph.view().to_graph_def().node if each.op != "Placeholder"]

    def results(self):
        """Return the tensor of each of the signature's outputs, by key."""
        message = proto.MetaGraphDef.FromString(exported_bytes(self.graph.view()))
        return {key: info.name.removesuffix(":0") for key, info in message.signature_def["serve"].outputs.items()}

    def spell(self, text):
        """Return a flat input as this body writes it, which is unchanged."""
        return text


class FunctionBody:
    """Nodes loaded as a function's body, with the same methods as `MainBody`."""

    def __init__(self, store, nodes, results):
        message = graph_def()
        message.library.function.append(function_def(FUNCTION, nodes, results))
        self.graph = store.load("g", message)

    def edit(self, verb, *arguments, check=None):
        """Commit one edit of the function, given by its method's name, and return its result."""
        with self.graph.mutate(check=check) as m:
            return getattr(m.function(FUNCTION), verb)(*arguments)

    def nodes(self):
        """Return the function's exported nodes."""
        return list(self._exported().node_def)

    def results(self):
        """Return the tensor of each of the function's results, by name."""
        return dict(self._exported().ret)

    def spell(self, text):
        """Return a flat input as this body writes it."""
        return spelled(text, {each.name: each.op for each in self.nodes()})

    def _exported(self):
        """Return the function as it is exported now."""
        [function] = self.graph.view().to_graph_def().library.function
        return function
