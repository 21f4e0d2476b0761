"""Random models, exported without TensorFlow but with all the noise that it adds to each export."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from bodies import function_def, typed
from graphs import FLOAT, node
from variable_models import handle, meta_graph_of, saver, write_model

from gstore import DType, proto
from gstore.core import tensor

WIDTH = 3
RESOURCE = {"type": DType.RESOURCE}
BATCH = {"dim": [{"size": -1}, {"size": WIDTH}]}
STRING = {"type": DType.STRING}


@dataclass(eq=False)
class Layer:
    """One layer of a model.

    A "dense" layer has variables, a "scale" a constant, a "mix" a second input, and a "gate" two branches.
    """

    kind: str
    activation: str
    kernel: np.ndarray
    bias: np.ndarray
    transposes: bool = False
    other: "Layer | None" = None  # what a mix subtracts. None is the model's input
    is_swapped: bool = False  # whether it subtracts the other way round


@dataclass
class Recipe:
    """What a model computes and offers, apart from the names and numbers that each export picks."""

    layers: list[Layer]
    input_key: str = "x"
    output_key: str = "y"
    vocabulary: bytes = b"a\nb\n"
    signatures: list[str] = field(default_factory=lambda: ["serving_default", "serve"])


def random_layer(chance, kind, earlier):
    """Return a random layer of one kind. All have the same shape, and as before training, many biases are equal."""
    numbers = np.random.default_rng(chance.getrandbits(32))
    kernel = numbers.normal(size=(WIDTH, WIDTH)).astype(np.float32)
    bias = np.full(WIDTH, chance.choice([0, 0, chance.random()]), np.float32)
    return Layer(kind, chance.choice(["Relu", "Relu", "Neg"]), kernel, bias, other=chance.choice([None, *earlier[:-1]]))


def random_recipe(chance):
    """Return a recipe of ten random layers, with at least one of each kind."""
    kinds = ["dense", "scale", "mix", "gate", *chance.choices(["dense", "dense", "scale", "mix", "gate"], k=5)]
    layers = []
    for kind in ["dense", *chance.sample(kinds, len(kinds))]:
        layers.append(random_layer(chance, kind, layers))
    return Recipe(layers)


def types(*dtypes):
    """Return an attribute that lists the given types."""
    return {"list": {"type": [each["type"] for each in dtypes]}}


def call(spec, function, argument_types):
    """Return a node that calls a function with one float result."""
    return node(spec, f={"func": {"name": function}}, Tin=types(*argument_types), Tout=types(FLOAT))


def constant(name, array):
    """Return a float Const that holds an array."""
    return node(f"{name} Const", dtype=FLOAT, value={"tensor": tensor.from_array(array)})


class Export:
    """One export of a recipe to a folder. `scopes` has the name that each layer got.

    A `steady` export numbers its layers and functions from the start, as a new process does.
    """

    def __init__(self, recipe, folder, chance, steady=False):
        self.chance = chance
        self.function_numbers = itertools.count(100 if steady else chance.randrange(90, 120))
        counters = defaultdict(lambda: itertools.count(0 if steady else chance.randrange(4)))
        self.scopes = {each: f"{each.kind}_{next(counters[each.kind])}".removesuffix("_0") for each in recipe.layers}
        self.model = f"functional_{next(counters['model'])}".removesuffix("_0")
        self.functions = []
        dense = [layer for layer in recipe.layers if layer.kind == "dense"]
        self.weights = {
            f"{self.scopes[each]}/{part}": getattr(each, part) for each in dense for part in ("kernel", "bias")
        }
        self.folder = self.write(recipe, folder)

    def function(self, stem, nodes, result):
        """Add a function of the nodes in shuffled order, and return its numbered name."""
        arguments = [each for each in nodes if each.op == "Placeholder"]
        others = [each for each in nodes if each.op != "Placeholder"]
        name = f"{stem}_{next(self.function_numbers)}"
        function = function_def(name, arguments + self.chance.sample(others, len(others)), {"identity": result})
        function.arg_attr[0].attr["_user_specified_name"].s = b"%d" % self.chance.randrange(1000)
        self.functions.append(function)
        return name

    def argument(self, variable):
        """Return the name of the function argument that passes a variable."""
        return f"{self.model}_{variable}_resource".replace("/", "_")

    def layer_nodes(self, layer, source, other):
        """Return the nodes of one layer, which reads `source`, and for a mix also `other`."""
        own = self.scopes[layer]
        scope = f"{self.model}/{own}"
        if layer.kind == "gate":
            branches = {}
            for key, op in (("then_branch", layer.activation), ("else_branch", "Identity")):
                body = [typed("a Placeholder"), typed(f"{own}/cond/{op} {op} a")]
                branches[key] = {"func": {"name": self.function(f"{own}_cond_{key}", body, f"{own}/cond/{op}")}}
            spec = f"{scope}/cond StatelessIf {source} {source}"
            return [node(spec, Tcond=FLOAT, Tin=types(FLOAT), Tout=types(FLOAT), **branches)]
        if layer.kind == "mix":
            operands = f"{other} {source}" if layer.is_swapped else f"{source} {other}"
            nodes = [typed(f"{scope}/Sub Sub {operands}")]
        elif layer.kind == "scale":
            nodes = [constant(f"{scope}/y", layer.kernel[0]), typed(f"{scope}/Mul Mul {source} {scope}/y")]
        else:
            nodes = [
                node(f"{scope}/Cast/Read ReadVariableOp {self.argument(own + '/kernel')}", dtype=FLOAT),
                node(f"{scope}/Add/Read ReadVariableOp {self.argument(own + '/bias')}", dtype=FLOAT),
                typed(f"{scope}/MatMul MatMul {source} {scope}/Cast/Read", transpose_b={"b": layer.transposes}),
                typed(f"{scope}/BiasAdd BiasAdd {scope}/MatMul {scope}/Add/Read"),
            ]
        return [*nodes, typed(f"{scope}/{layer.activation} {layer.activation} {nodes[-1].name}")]

    def traced(self, recipe):
        """Add the functions of one signature, and return its wrapper's name. Each signature has its own trace."""
        arguments = [typed("inputs Placeholder")]
        arguments += [node(f"{self.argument(name)} Placeholder", dtype=RESOURCE) for name in self.weights]
        nodes = list(arguments)
        outputs = {None: "inputs"}
        source = "inputs"
        for layer in recipe.layers:
            nodes += self.layer_nodes(layer, source, outputs[layer.other])
            source = outputs[layer] = nodes[-1].name
        model = self.function("__inference___call__", [*nodes, typed(f"Identity Identity {source}")], "Identity")
        spec = "StatefulPartitionedCall StatefulPartitionedCall " + " ".join(each.name for each in arguments)
        inner = call(spec, model, [FLOAT, *[RESOURCE] * len(self.weights)])
        return self.function("__inference_signature_wrapper", [*arguments, inner], inner.name)

    def write(self, recipe, folder):
        """Write the SavedModel with its checkpoint and its asset, and return the folder."""
        seed = np.array([self.chance.getrandbits(31), 0], np.int64)
        variables = self.weights | {"seed_generator/seed_generator_state": seed}
        keys = {name: f"variables/{at}" for at, name in enumerate(self.chance.sample(list(variables), len(variables)))}
        arrays = {keys[name]: array for name, array in variables.items()}
        nodes = [handle(name, array) for name, array in variables.items()]
        for each in nodes:
            each.attr["shared_name"].s = each.name.encode()
        asset_path = bytes(folder / "words.txt")
        nodes += [
            node("asset_path Const", dtype=STRING, value={"tensor": tensor.from_array(np.array(asset_path, object))}),
            node("table HashTableV2", key_dtype=STRING, value_dtype=STRING, shared_name={"s": bytes(folder)}),
            node("fill InitializeTableFromTextFileV2 table asset_path", key_index={"i": -2}, value_index={"i": -2}),
            "NoOp NoOp ^fill",
        ]
        signatures = {"__saved_model_init_op": {"outputs": {"__saved_model_init_op": {"name": "NoOp"}}}}
        for number, key in enumerate(recipe.signatures):
            fed, caller = f"{key}_{recipe.input_key}", f"StatefulPartitionedCall_{number}"
            spec = f"{caller} StatefulPartitionedCall {fed} " + " ".join(self.weights)
            nodes += [
                typed(f"{fed} Placeholder", shape={"shape": BATCH}),
                call(spec, self.traced(recipe), [FLOAT, *[RESOURCE] * len(self.weights)]),
            ]
            signatures[key] = {
                "inputs": {recipe.input_key: {"name": f"{fed}:0", "dtype": 1, "tensor_shape": BATCH}},
                "outputs": {recipe.output_key: {"name": f"{caller}:0", "dtype": 1, "tensor_shape": BATCH}},
            }
        asset = proto.AssetFileDef(tensor_info={"name": "asset_path:0"}, filename="words.txt")
        meta_graph = meta_graph_of(*nodes, *saver(keys, arrays), signature_def=signatures, asset_file_def=[asset])
        meta_graph.graph_def.library.function.extend(self.chance.sample(self.functions, len(self.functions)))
        write_model(folder, meta_graph, arrays)
        (folder / "assets").mkdir()
        (folder / "assets/words.txt").write_bytes(recipe.vocabulary)
        return folder
